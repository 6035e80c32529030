"""`compliance fix`."""

import contextlib
import re
import sys
import tempfile
from collections.abc import Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any

import click

from compliance.cli.gating import GatedRun, keyword_option, take_sigterm_as_interrupt
from compliance.cli.output import FAILED, PASSED, flag_options, terminal
from compliance.cli.scan import title, warn_of_caveats
from compliance.diagnostics.escaping import visible
from compliance.diagnostics.wording import first_few
from compliance.errors import UsageError
from compliance.project.config import find_config
from compliance.project.devices import start_torch
from compliance.project.files import write_atomically
from compliance.project.ownership import project_root
from compliance.running.flags import FLAGS, TIMEOUT

if TYPE_CHECKING:
    from compliance.scan.session import Scan

# The name of a scan's descriptors. It lies in this package, so no finding points into them.
_UNSEEN = str(Path(__file__).with_name("<descriptors>"))
_FLAGS = [it for it in FLAGS if it.name in ("checks", "under", "seed", "expected-failures")]


@click.command()
@click.argument("targets", nargs=-1, metavar="[TARGET]...")
@click.option("--scan", multiple=True, metavar="PACKAGE", help="Take the ops that `scan` finds.")
@click.option("--diff", is_flag=True, help="Print a unified diff, and write nothing.")
@click.option("--unsafe-fixes", is_flag=True, help="Also try repairs that rest on an assumption.")
@keyword_option
@flag_options(*_FLAGS, TIMEOUT)
@click.option("-j", "--jobs", type=int, metavar="N", help="Worker processes. Default: the cores.")
def fix(
    targets: Sequence[str], scan: Sequence[str], diff: bool, unsafe_fixes: bool, **given: Any
) -> None:
    """Repair what the checks find, with patches that are run before they are kept.

    A TARGET is as for `compliance check`. With --scan, --under defaults to all. The status is 0 if
    no error is left, or would be.
    """
    config, keyword = find_config(), given["keyword"]
    if scan:
        config = config.for_scan()
    # Only to refuse mistakes. `under` is left to the workers, as it may import the project.
    run = GatedRun.read({**given, "under": "all", "shard": None}, config)
    start_torch()  # only now, so that the mistakes above fail fast

    from compliance.fix import search, summary
    from compliance.fix.files import Files
    from compliance.fix.syntax.source import Refusal
    from compliance.fix.trial.copy import Copy
    from compliance.scan.session import scanning

    take_sigterm_as_interrupt()
    files, scanned, remarks = Files(project_root(targets)), None, []
    with contextlib.ExitStack() as stack:
        if scan:
            warn_of_caveats()
            session = stack.enter_context(scanning(scan, config.root, run.timeout))
            session.find_all(keyword)
            if not session.called:
                raise UsageError(f"{session.summary}; `compliance scan` says why")
            folder = Path(stack.enter_context(tempfile.TemporaryDirectory(prefix="compliance-")))
            descriptors = folder / "scanned_ops.py"
            text = session.file_text(title(scan), folder)
            write_atomically(descriptors, f"exec(compile({text!a}, {_UNSEEN!a}, 'exec'))\n")
            remarks.append(_uncalled(session))
            targets, scanned = (*targets, str(descriptors)), session.importing.workspace()
        copy = Copy(targets, given, config, scanned)
        outcome = search.repair(copy, files, _tell, unsafe=unsafe_fixes)
    try:
        if diff:
            click.echo(files.diff(outcome.state.copy.texts), nl=False)
        else:
            files.write(outcome.state.copy.texts)
    except Refusal as refusal:
        click.echo(f"error: {visible(str(refusal))}", err=True)
        sys.exit(FAILED)
    said = summary.render(outcome, is_written=not diff, remarks=remarks)
    if scanned:  # an op's error may name the folder that it was given to work in
        said = re.sub(rf"{re.escape(str(scanned.scratch))}([/\\]tmp\w+)?", "<scratch>", said)
    click.echo(said, err=diff)
    sys.exit(PASSED if summary.is_clean(outcome) else FAILED)


def _uncalled(session: "Scan") -> str:
    """What the scan could not call or import, and so nothing was checked or compared on."""
    missed = [it.callee.name for it in session.found if it.problem and it.skip_kind != "no-tensor"]
    lines = [session.summary]
    for label, names in (("never called", missed), ("not imported", [*session.listing.unimported])):
        if names:
            lines.append(f"{label}: {first_few(names)}; `compliance scan` says why")
    return "\n".join(map(visible, lines))


def _tell(progress: str) -> None:
    if terminal(stderr=True):
        click.secho(visible(progress), dim=True, err=True)
