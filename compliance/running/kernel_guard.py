"""Has Linux refuse writes outside a folder, with Landlock. That binds C code and children too."""

import ctypes
import glob
import sys
from pathlib import Path

from compliance.project.paths import working_folder

# A GPU's driver opens its devices for writing, and names its threads in /proc.
_FOR_A_GPU = ("/dev/nvidia*", "/dev/dri", "/dev/kfd", "/dev/dxg", "/proc")
_SHARED_MEMORY = Path("/dev/shm")  # where locks and shared tensors live


def is_available() -> bool:
    if sys.platform != "linux":
        return False
    try:
        import landlock  # type: ignore[import-untyped]

        ctypes.set_errno(0)  # the package takes an old error for its own
        return bool(landlock.landlock_abi_version() > 0)
    except (ImportError, OSError, ValueError):  # ValueError: it cannot read the kernel's version
        return False


def allow_writes_only_in(*folders: Path) -> None:
    """For good, in this thread and in the threads and processes that it starts."""
    from landlock import FSAccess, Ruleset

    ctypes.set_errno(0)
    harmless = FSAccess.EXECUTE | FSAccess.READ_FILE | FSAccess.READ_DIR | FSAccess.IOCTL_DEV
    rules = Ruleset(FSAccess.all() & ~harmless)
    rules.allow(*folders)
    if _SHARED_MEMORY.is_dir() and not working_folder().is_relative_to(_SHARED_MEMORY):
        rules.allow(_SHARED_MEMORY)
    for pattern in ("/dev/null", "/dev/zero", *_FOR_A_GPU):
        rules.allow(*glob.glob(pattern), rules=FSAccess.WRITE_FILE)
    rules.apply()
