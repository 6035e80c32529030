"""What every result depends on, apart from the project: the software, and the hardware."""

import os
import platform
import re
import sys
from collections.abc import Iterable
from pathlib import Path

from compliance.running.cache.digests import Digests, content_of, digest_of
from compliance.running.cache.inputs import OURS, TORCH

# What torch, its libraries and Python read in C, where no read is seen.
_VARIABLES = re.compile(
    r"(TORCH|PYTORCH|ATEN|OMP|MKL|ONEDNN|DNNL|CUDA|CUBLAS|NVIDIA|TRITON|NPY)\w*(?<!_DIR)"
    r"|CXX|PYTHON(OPTIMIZE|HASHSEED|WARNINGS)"
)
_KERNEL_FLAGS = re.compile(r"\b(?:avx\w*|amx\w*|fma|f16c|sse4\w*|sve\w*|asimd\w*|bf16|i8mm)\b")
# The lines of a RECORD that change with where a package is installed.
_OF_THE_PLACE = re.compile(rb"(?m)^(\.\./|[^,\n]*(\.dist-info/|\.pth,|\.pyc,|__editable__)).*\n")


def machine(digests: Digests, devices: Iterable[str]) -> dict[str, str]:
    """A digest of each part, under the words for it."""
    variables = filter(_VARIABLES.fullmatch, os.environ)
    return {
        "composite-compliance": _sources(OURS),
        "Python": digest_of([sys.version, sys.flags.optimize, platform.system()]),
        "torch": _sources([TORCH]),
        "an installed package": _distributions(),
        "Python's path": digest_of([digests.name_of(os.path.abspath(it)) for it in sys.path]),
        "a variable of torch's": digest_of(digests.of("variable", variables)),
        "the hardware": digest_of([_processor(), *map(_accelerator, devices)]),
    }


def _sources(folders: Iterable[str]) -> str:
    found = {}
    for top in folders:
        for folder, inside, names in os.walk(top):
            inside[:] = [it for it in inside if it not in ("__pycache__", "include")]
            for path in (Path(folder, it) for it in names if it.endswith(".py")):
                found[str(path)[len(top) :], Path(top).name] = content_of(path)
    return digest_of(sorted(found.items()))


def _distributions() -> str:
    """Their names and versions, and the installer's digest of each of their files."""
    found = []
    for folder in map(Path, dict.fromkeys(map(os.path.abspath, sys.path))):
        for info in sorted(folder.glob("*.dist-info")):
            record = (info / "RECORD").read_bytes() if (info / "RECORD").is_file() else b""
            found.append((info.name, digest_of(_OF_THE_PLACE.sub(b"", record))))
    return digest_of(found)


def _processor() -> list[str]:
    """The instructions by which torch picks its kernels."""
    description = Path("/proc/cpuinfo")
    if not description.is_file():
        return [platform.machine(), platform.processor()]
    first = description.read_text().partition("\n\n")[0]
    return [platform.machine(), *sorted(set(_KERNEL_FLAGS.findall(first)))]


def _accelerator(device: str) -> str:
    if not device.startswith("cuda"):
        return device
    import torch

    return str(torch.cuda.get_device_name(device))
