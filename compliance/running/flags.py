"""Each option, declared once. The command and the plugin make their flags from this table."""

from collections.abc import Callable
from dataclasses import dataclass

from compliance.checklist import CHECKS, TIERS, checks_for
from compliance.options import DEFAULT_DEVICE, DEFAULT_DTYPE, Options
from compliance.writers.outputs import FORMATS


@dataclass(frozen=True)
class Flag:
    """`--NAME` for the command, and `--compliance-NAME` for pytest. A list may be repeated."""

    name: str
    metavar: str
    summary: str
    type: Callable[[str], object] = str
    default: float | str | None = None

    @property
    def key(self) -> str:
        return self.name.replace("-", "_")

    @property
    def help(self) -> str:
        return f"{self.summary} Default: {self.default}." if self.default else self.summary


REPORT_FLAGS = [Flag(name, "FILE", summary) for name, summary in FORMATS.items()]
FLAGS = [
    Flag(
        "checks",
        "A,B",
        f"The checks to run, 'all' or 'none': {', '.join(CHECKS)}. "
        f"Default: {', '.join(checks_for(None, None))}, and those that an op declares.",
        list,
    ),
    Flag(
        "under",
        "A,B",
        f"Also run 'all' ({', '.join(TIERS['all'])}), 'production' "
        f"({', '.join(TIERS['production'])}), some of those, 'none', "
        "or MODULE:NAME of a compliance.Subclass.",
        list,
    ),
    Flag("device", "D,E", "Devices to run descriptors on.", list, DEFAULT_DEVICE),
    Flag("dtype", "T,U", "Dtypes of descriptors' samples.", list, DEFAULT_DTYPE),
    Flag("seed", "N", "Seeds samples and cotangents.", int, Options.seed),
    Flag("sample", "N", "Only sample N of each descriptor, counted from 1.", int),
    Flag("search", "N", "Also try N examples of each op's strategy.", int, Options.search),
    Flag("mixing", "HOW", "Which mixes to run: guided or exhaustive.", str.lower, Options.mixing),
    Flag("expected-failures", "FILE", "The known findings. Default: expected-failures.toml."),
    Flag("accept", "", "Add new findings to that list, and drop stale entries.", bool, False),
    Flag("reason", "TEXT", "Why the accepted findings are expected."),
    *REPORT_FLAGS,
]
DEFAULT_TIMEOUT = 300
TIMEOUT = Flag("timeout", "S", "Seconds for each check; 0: no limit.", float, DEFAULT_TIMEOUT)
WATCH_FLAGS = [
    Flag(
        "watch",
        "PACKAGE",
        "Check the calls that the tests make to a package's Functions, operators and modules. "
        "Also takes package.module:function, globs such as 'package.*:*', and namespace::operator.",
        list,
    ),
    Flag("watch-ignore", "GLOB", "Do not watch the ops with these names.", list),
    Flag("watch-calls", "N", "Distinct calls to keep of each op.", int, 8),
    Flag("watch-size", "MIB", "Leave out larger calls.", float, 4),
    Flag("watch-tensors", "N", "Of a module with more tensors, check only its parts.", int, 256),
    Flag("watch-timeout", "S", TIMEOUT.summary, float, TIMEOUT.default),
]
