"""The samples that all of an op's checks share, and the limits on how many there are."""

import functools
from collections.abc import Callable, Iterable, Iterator
from typing import TypeVar

from compliance.calls.captured import Captured
from compliance.engine.failures import Skip
from compliance.engine.reaching import Reach
from compliance.engine.sample import Sample
from compliance.engine.subject import Subject
from opinfo import DescriptorError, SampleInput
from opinfo.declared import VARIANTS

MOST_SAMPLES = 10_000
MOST_BYTES = 1 << 30  # of all of an op's samples, if they are more than a few
FEW_SAMPLES = 16
Entry = TypeVar("Entry")


class SampleSet:
    def __init__(self, subject: Subject) -> None:
        self.subject = subject
        self.reach = Reach(subject.op.op)

    @property
    def chosen(self) -> list[Sample]:
        """The descriptor's samples, or the one that the options pick."""
        if isinstance(made := self._made, DescriptorError):
            raise made
        wanted = self.subject.options.sample
        if made and wanted and wanted > len(made):
            raise DescriptorError(f"there is no sample {wanted}: the op has {len(made)}")
        return [sample for sample in made if wanted in (None, sample.number)]

    @functools.cached_property
    def captured(self) -> Captured:
        """What the op reaches beside its arguments, as the first sample generator left it."""
        return self.capture()

    def capture(self) -> Captured:
        op = self.subject.op
        return Captured([op.op, op.ref, *(getattr(op, f"{name}_variant") for name in VARIANTS)])

    def declared(
        self, field: str, kind: type[Entry], sample_of: Callable[[Entry], Sample]
    ) -> dict[Sample, Entry]:
        """What one of the descriptor's optional generators yields, by its sample."""
        subject = self.subject
        if getattr(subject.op, field) is None:
            raise Skip(f"the op declares no `{field}`")
        subject.reseed()
        return dict(self._bounded(field, subject.op.generate(field, subject.make, kind), sample_of))

    @functools.cached_property
    def _made(self) -> list[Sample] | DescriptorError:
        """A refusal is kept too, so that each check does not wait for it again."""
        subject = self.subject
        numbers: list[int] = []

        def numbered(given: SampleInput) -> Sample:
            numbers.append(len(numbers) + 1)
            return Sample(subject, given, numbers[-1], numbers)

        subject.reseed()
        try:
            made = self._bounded("sample_inputs", subject.op.samples(subject.make), numbered)
            with self.reach.following_constructors():
                samples = [sample for sample, _ in made]
            for argument in subject.op.mutates:
                if samples and not any(sample.select([argument]) for sample in samples):
                    known = ", ".join(dict.fromkeys(n for sample in samples for n in sample.names))
                    problem = f"names {argument!r}, which holds no tensor in any sample"
                    subject.op.reject("mutates", f"{problem} (the tensors are {known})")
        except DescriptorError as mistake:
            return DescriptorError(str(mistake))  # its traceback would hold the samples
        return samples

    def _bounded(
        self, field: str, entries: Iterable[Entry], sample_of: Callable[[Entry], Sample]
    ) -> Iterator[tuple[Sample, Entry]]:
        size = 0
        for count, entry in enumerate(entries, start=1):
            size += (sample := sample_of(entry)).size
            if count > MOST_SAMPLES or (count > FEW_SAMPLES and size > MOST_BYTES):
                most = f"{MOST_SAMPLES:,} samples" if count > MOST_SAMPLES else "1 GiB of samples"
                problem = f"yields more than {most}, which is the limit; does it ever end?"
                self.subject.op.reject(field, problem)
            yield sample, entry
