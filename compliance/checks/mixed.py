"""What the checks that mix plain and wrapped tensors have in common."""

from collections.abc import Hashable, Iterator

from compliance import private
from compliance.calls.tensor_sets import NO_TENSORS, TensorSet, picked
from compliance.checks.base import Check
from compliance.engine import diagnosis, wording
from compliance.engine.causes import Cause
from compliance.engine.failures import PlainFailure, Skip
from compliance.engine.judging import Mismatch, Observation
from compliance.engine.mixing import Mixer, smallest_mix
from compliance.engine.sample import Sample
from compliance.engine.sample_set import SampleSet
from compliance.engine.scenario import Scenario
from compliance.engine.tally import Tally
from compliance.errors import UsageError
from subclasses.location import Site
from subclasses.recorder import Event


class MixedCheck(Check):
    def __init__(self, sample_set: SampleSet, tally: Tally) -> None:
        super().__init__(sample_set, tally)
        self.mixer = Mixer(exhaustive=self.subject.options.mixing == "exhaustive")

    def scenarios(self, sample: Sample) -> Iterator[Scenario]:
        """The main scenario, then the others. It may raise `Skip` or `PlainFailure`."""
        raise NotImplementedError

    def is_earlier(self, event: Event, scenario: Scenario, mix: TensorSet) -> bool:
        """Whether the event belongs to an earlier phase, which this one has to repeat."""
        return False

    def formula_site(self, scenario: Scenario) -> Site | None:
        """Where to point for a wrong value, if not at the op."""
        return None

    def examine(self, sample: Sample) -> None:
        self.note_what_is_not_mixed(sample)
        self._explore(sample)
        if separated := sample.separated:
            try:
                self._explore(separated)
            except (Skip, PlainFailure, UsageError):
                self.tally.note("a tensor that is passed twice was not mixed with itself")

    def note_what_is_not_mixed(self, sample: Sample) -> None:
        if left_alone := sample.independent - sample.mixable:
            names = wording.listed(picked(sample.names, left_alone))
            self.tally.note(f"not wrapped, being a subclass or a nested tensor already: {names}")
        for tensors in sample.out_of_reach:
            self.tally.note(tensors.note("wrapped"))
        if sample.written_out and not private.schemas_of(sample.function):
            self.tally.note("the op writes `out`, so that was a subclass whenever any tensor was")

    def _explore(self, sample: Sample) -> None:
        for scenario in self.scenarios(sample):
            # An op need not support every side scenario.
            if not scenario.has_stand_in and scenario.plain_error:
                continue
            seen = self.mixer.explore(scenario)
            self.tally.runs += 1 + len(seen)
            # Mixed runs first: what the scratch run adds to them needs no subclass at all.
            for (mix, scratch), observation in sorted(seen.items(), key=lambda run: run[0][1]):
                self.tally.note(*observation.unseen)
                for event in observation.events:
                    self._report(event, scenario, mix, scratch)
                if observation.mismatch:
                    self._report_mismatch(observation.mismatch, scenario, mix)

    def conclude(self) -> None:
        findings = self.tally.findings
        # Where out= is a fault, the warning about using out= at all adds nothing.
        for rule, cause in list(findings):
            if rule in ("mixed-out", "resize"):
                findings.pop(("out-call", cause), None)

    def _report(self, event: Event, scenario: Scenario, mix: TensorSet, scratch: bool) -> None:
        key = diagnosis.key_of(event)
        if (event.rule, key) in self.tally.findings or self.is_earlier(event, scenario, mix):
            return

        def same(observation: Observation) -> list[Event]:
            events = observation.events
            return [e for e in events if e.rule == event.rule and diagnosis.key_of(e) == key]

        mix = NO_TENSORS if scratch else smallest_mix(scenario, mix, lambda seen: bool(same(seen)))
        event = same(scenario.observe(mix))[0] if mix else event
        found = diagnosis.cause_of(event, scenario.sample, scenario.observations)
        self._report_in_mix(found, key, scenario, mix)

    def _report_mismatch(self, mismatch: Mismatch, scenario: Scenario, mix: TensorSet) -> None:
        place = mismatch.raised_at
        key = place or "a wrong value"
        if ("mismatch", key) in self.tally.findings:
            return

        def same(observation: Observation) -> bool:
            return observation.mismatch is not None and observation.mismatch.raised_at == place

        mix = smallest_mix(scenario, mix, same)
        message = (scenario.observe(mix).mismatch or mismatch).message
        site = (place.site if place else None) or self.formula_site(scenario)
        self._report_in_mix(Cause("mismatch", message, site), key, scenario, mix)

    def _report_in_mix(
        self, cause: Cause, key: Hashable, scenario: Scenario, mix: TensorSet
    ) -> None:
        wrapped = [scenario.source_name(index) for index in sorted(mix)]
        plain = [scenario.source_name(index) for index in sorted(scenario.sources - mix)]
        when = wording.being_subclasses(wrapped, plain) if mix else "the resized tensor is plain"
        if condition := scenario.describe():
            when += f", and {condition}"
        when += f" ({scenario.sample.describe()})"
        self.report(scenario.sample, cause, key=key, when=when, wrapped=wrapped)
