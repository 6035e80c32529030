"""What a rerun of a scan costs, over a cold scan. It exits 1 if a ratio misses its bound.

    python benchmarks/cache.py kornia.losses kornia/losses/psnr.py [CHECKOUT...]

The installed package is copied into a new project, where the last function of the file is edited.
Each CHECKOUT holds an earlier version of composite-compliance, to compare the cold scan with.
"""

import ast
import importlib.util
import shutil
import sys
import tempfile
from pathlib import Path

from commands import scan
from scan import FUNCTION
from tables import table


def edit_last_function(file: Path) -> None:
    lines = file.read_text().splitlines(keepends=True)
    nodes = ast.walk(ast.parse("".join(lines)))
    functions = (it for it in nodes if isinstance(it, ast.FunctionDef))
    statement = max(functions, key=lambda it: it.lineno).body[-1]
    lines.insert(statement.lineno - 1, " " * statement.col_offset + "edited = True\n")
    file.write_text("".join(lines))


def main(target: str, edited: str, *checkouts: str) -> bool:
    package = target.partition(".")[0]
    with tempfile.TemporaryDirectory() as scratch:
        small, real = Path(scratch, "small"), Path(scratch, "real")
        small.mkdir()
        (small / "made.py").write_text("".join(map(FUNCTION.format, range(20))))
        first, again = (scan(small, "made")[0] for _ in range(2))
        rows = [("20 functions, nothing changed", again, first, 0.15)]

        (source,) = importlib.util.find_spec(package).submodule_search_locations
        shutil.copytree(source, real / package)
        earlier = {it: scan(real, target, checkout=Path(it).resolve()) for it in checkouts}
        cold, results = scan(real, target)
        rows.append((f"{target}, nothing changed", scan(real, target)[0], cold, 0.05))
        edit_last_function(real / edited)
        seconds, rerun = scan(real, target)
        ops = {it["op"] for it in rerun if not it.get("cached")}
        rows.append((f"an edit of {edited}, which {len(ops)} ops run", seconds, cold, 0.3))
    for name, (seconds, theirs) in earlier.items():
        now, then = (sum(it["samples"] for it in run) for run in (results, theirs))
        rows.append((f"cold, over {name}: {now} samples against {then}", cold, seconds, 0.7))
    cells = ([name, f"{a:.1f}", f"{b:.1f}", f"{a / b:.1%}", f"{c:.0%}"] for name, a, b, c in rows)
    print(table(["run", "CPU seconds", "over", "ratio", "bound"], *cells))
    return all(seconds <= bound * whole for _, seconds, whole, bound in rows)


if __name__ == "__main__":
    sys.exit(not main(*sys.argv[1:]))
