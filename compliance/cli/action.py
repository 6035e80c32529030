"""What action.yml needs to know of a project. Run as a module, it prints a step's outputs."""

import contextlib
import hashlib
import os
import platform
from pathlib import Path

from compliance.errors import UsageError
from compliance.project.config import Config, find_config
from compliance.running.cache.digests import FOLDER
from opinfo.expected import torch_version

_INPUTS = ("TARGETS", "SCAN", "ARGS")


def commands() -> list[str]:
    """Those that the inputs ask for, or else the settings."""
    targets, scan = (os.environ.get(name, "").strip() for name in _INPUTS[:2])
    config = _config()
    asked = (targets, scan) if targets or scan else (config.targets, config.scan)
    return [name for name, it in zip(("check", "scan"), asked, strict=True) if it] or ["check"]


def outputs() -> dict[str, str]:
    """Each job of a matrix keeps a cache of its own, as a saved one cannot be added to."""
    job = [os.environ.get(name, "") for name in ("GITHUB_JOB", *_INPUTS)]
    job += [platform.system(), platform.python_version(), torch_version(), Path.cwd().name]
    key = hashlib.sha256(repr(job).encode()).hexdigest()[:16]
    return {"cache": str(_config().root / FOLDER), "key": f"compliance-{key}"}


def _config() -> Config:
    with contextlib.suppress(UsageError):  # the command itself will say what is wrong
        return find_config()
    return Config(Path.cwd())


if __name__ == "__main__":
    print(*(f"{name}={value}" for name, value in outputs().items()), sep="\n")
