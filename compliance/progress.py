"""How far a check has got. A worker keeps it in memory that its parent can read."""

from collections.abc import MutableSequence

SAMPLE, SAMPLES, RUNS = range(3)
Progress = MutableSequence[int]  # three whole numbers, at those places


def in_words(progress: Progress) -> str:
    sample, samples, runs = progress
    return f"sample {sample:,} of {samples:,}, run {runs:,}" if sample else ""
