"""Peak memory of checking torch's op database, over that of importing it and running the floor.

python benchmarks/memory.py
"""

from __future__ import annotations

import contextlib
import resource
import subprocess
import sys
import warnings


def peak_of(work: str) -> int:
    import rival
    import torch

    import compliance
    from opinfo.torch_db import OPS

    torch.set_num_threads(1)
    warnings.simplefilter("ignore")
    if work == "checks":
        assert compliance.run(OPS).ok
    else:
        for op in OPS:
            for check in rival.CHECKS:
                with contextlib.suppress(Exception):  # not every op has every derivative
                    rival.floor(op.theirs, check)
    return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss


def main() -> None:
    if len(sys.argv) > 1:
        print(peak_of(sys.argv[1]))
        return
    floor, checks = (
        int(subprocess.check_output([sys.executable, __file__, work]).split()[-1]) / 1024
        for work in ("floor", "checks")
    )
    print(f"floor {floor:.0f} MiB, checks {checks:.0f} MiB, {checks / floor:.2f} times")


if __name__ == "__main__":
    main()
