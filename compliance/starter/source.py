"""The text of a starter file."""

import json
from pathlib import Path

from compliance.starter.subject import Subject
from compliance.starter.trials import Calls

_CALL = """\
# Each sample builds its own module, so that its parameters are seeded and mixed too.
def call(self, {0}**options):
    return self({0}**options)\n\n\n"""


def starter_source(subject: Subject, calls: Calls, folder: Path, root: Path) -> str:
    standard, statements = subject.imports(folder, root)
    needs_torch = any("torch." in sample for sample in calls.samples)
    op, wrapper = subject.expression, ""
    if subject.is_module_class:
        op, wrapper = "call", _CALL.format("".join(f"{name}, " for name in calls.parameters))
    mutates = f", mutates={json.dumps(calls.mutates)}" if calls.mutates else ""
    lines = [
        f'"""Describes {subject.name} for `compliance check`."""',
        "",
        *([*standard, ""] if standard else []),
        *(["import torch"] if needs_torch else []),
        "from opinfo import OpInfo, SampleInput",
        *([] if standard else [""]),
        *statements,
        f"\n\n{wrapper}def samples(make):",
        "    # Guessed from the signature. Yield a call for each branch that the op can take.",
        "    # `make` builds a random tensor, and takes torch.testing.make_tensor's keywords.",
        *(f"    yield SampleInput({sample})" for sample in calls.samples),
        f'\n\nop = OpInfo("{subject.name}", {op}, sample_inputs=samples{mutates})',
    ]
    return "\n".join(lines) + "\n"
