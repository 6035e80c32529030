"""How the cost grows with the number of tensors, here and in torch's checker.

python benchmarks/tensors.py
"""

from __future__ import annotations

import time
from collections.abc import Callable
from typing import Any

import rival
import torch

import compliance


def polynomial(*terms: torch.Tensor) -> torch.Tensor:
    total = terms[0]
    for index, term in enumerate(terms[1:]):
        total = total * term if index % 2 else total + term
    return total


def vectors(count: int) -> list[torch.Tensor]:
    return [(torch.rand(3) + 0.5).requires_grad_() for _ in range(count)]


def timed(function: Callable[..., Any], *args: Any, **kwargs: Any) -> tuple[float, Any]:
    start = time.process_time()
    result = function(*args, **kwargs)
    return time.process_time() - start, result


def main() -> None:
    torch.set_num_threads(1)
    check_theirs = rival.theirs.check_forward_ad_formula
    # Neither pays for what torch imports on first use.
    compliance.check(polynomial, vectors(3))
    check_theirs(polynomial, vectors(3), {}, assert_equal_fn=rival.assert_equal)

    args = vectors(7)
    ours, report = timed(compliance.check, polynomial, args, checks=["forward_ad"])
    assert report.results[0].status == "passed", report
    theirs, _ = timed(check_theirs, polynomial, args, {}, assert_equal_fn=rival.assert_equal)
    print(
        f"forward AD, 7 tensors: ours {ours:.3f} s, torch {theirs:.1f} s, {theirs / ours:.0f} times"
    )
    for count in (8, 16, 32, 64):
        seconds, report = timed(compliance.check, polynomial, vectors(count))
        assert report.ok, report
        runs = sum(result.runs for result in report.results)
        print(f"default checks, {count} tensors: {runs} runs, {seconds:.2f} s")


if __name__ == "__main__":
    main()
