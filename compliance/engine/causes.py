"""Why something went wrong, before it becomes a finding."""

from collections.abc import Hashable, Iterable
from dataclasses import dataclass

from compliance.engine import wording
from compliance.rules.of_subclasses import MISSING
from subclasses.location import Place, Site

IN_SUBMODULE = "in the submodule"


@dataclass(frozen=True)
class Cause:
    rule: str
    message: str
    site: Site | None = None
    notes: tuple[str, ...] = ()
    help: str | None = None  # if the rule's own does not fit
    operator: str | None = None

    @property
    def is_vague(self) -> bool:
        """Whether it may be only the effect of another, as when torch refuses a wrong shape."""
        return self.rule in ("system-error", "mismatch") or self.message.startswith("torch's fake")

    @property
    def key(self) -> Hashable:
        """Causes of one rule at one line are one finding, but one line refuses many operators."""
        if self.site is None or self.rule == MISSING:
            return self.operator
        return self.site.file, self.site.line


def notes_on(place: Place, site: Site | None = None) -> tuple[str, ...]:
    """What else there is to say of a place, beside the site that is shown."""
    notes = []
    if place.in_torch not in (None, site or place.site) and place.in_torch:
        notes.append(f"inside torch, at {wording.shown_site(place.in_torch)}")
    if place.callers:  # the line may be in a helper that many ops share
        notes.append(f"reached from {wording.shown_site(place.callers[0])}")
    return tuple(notes)


def notes_on_submodules(first: str | None, alike: Iterable[str | None] = ()) -> tuple[str, ...]:
    if not first:
        return ()
    count = len({first, *filter(None, alike)})
    return (f"{IN_SUBMODULE} `{first}`" + f"; it shows in {count} submodules" * (count > 1),)
