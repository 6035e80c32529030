"""Why something went wrong, before it becomes a finding."""

from collections.abc import Hashable, Iterable
from dataclasses import KW_ONLY, dataclass

from compliance.engine import wording
from compliance.model import Anchor, Detail
from compliance.rules.of_subclasses import MISSING
from subclasses.location import Place, Site


@dataclass(frozen=True)
class Pointer:
    """A note that names another place. The finding gets the words, and the anchor."""

    text: str
    anchor: Anchor

    def __str__(self) -> str:
        return self.text


Notes = tuple[str | Pointer, ...]


@dataclass(frozen=True)
class Cause:
    """The fields that it shares with `Finding` mean the same."""

    rule: str
    message: str
    site: Site | None = None
    notes: Notes = ()
    _: KW_ONLY
    help: str | None = None  # if the rule's own does not fit
    operator: str | None = None
    node: str | None = None  # the autograd node that was running
    submodules: tuple[str, ...] = ()  # in which it shows
    detail: Detail | None = None
    function_class: str | None = None
    torch_gap: bool = False
    predicted: bool = False
    raised: str | None = None

    @property
    def is_vague(self) -> bool:
        """Whether it may be only the effect of another, as when torch refuses a wrong shape."""
        if self.rule == "wrong-fake-kernel":
            return self.torch_gap
        return self.rule in ("system-error", "mismatch")

    @property
    def key(self) -> Hashable:
        """Causes of one rule at one line are one finding, but one line refuses many operators."""
        if self.site is None or self.rule == MISSING:
            return self.operator
        return self.site.file, self.site.line

    @property
    def related(self) -> tuple[Anchor, ...]:
        return tuple(note.anchor for note in self.notes if isinstance(note, Pointer))

    def worded_notes(self, check: str) -> tuple[str, ...]:
        notes = [str(note) for note in self.notes]
        if self.submodules:
            count = len(self.submodules)
            others = f"; it shows in {count} submodules" if count > 1 else ""
            notes.insert(0, f"in the submodule `{self.submodules[0]}`{others}")
        if self.torch_gap:
            notes.append("this is a gap in torch, and no fault of the op's")
        if self.predicted:
            notes.append(f"{check} stopped at an earlier error; this line will probably fail next")
        return tuple(notes)


def made_at(site: Site, what: str, maker: str) -> Pointer:
    text = f"{what} was made at {wording.shown_site(site)}, by `{maker}`"
    return Pointer(text, Anchor("made-at", *_place_of(site)))


def reached_from(site: Site) -> Pointer:
    text = f"reached from {wording.shown_site(site)}"
    return Pointer(text, Anchor("reached-from", *_place_of(site)))


def defined_at(site: Site) -> Pointer:
    text = f"it is defined at {wording.shown_site(site)}"
    return Pointer(text, Anchor("defined-at", *_place_of(site)))


def _place_of(site: Site) -> tuple[str, int, str]:
    return wording.shown_path(site.file), site.line, site.function


def notes_on(place: Place, site: Site | None = None) -> Notes:
    """What else there is to say of a place, beside the site that is shown."""
    notes: list[str | Pointer] = []
    if place.in_torch not in (None, site or place.site) and place.in_torch:
        notes.append(f"inside torch, at {wording.shown_site(place.in_torch)}")
    if place.callers:  # the line may be in a helper that many ops share
        notes.append(reached_from(place.callers[0]))
    return tuple(notes)


def submodules_among(first: str | None, alike: Iterable[str | None] = ()) -> tuple[str, ...]:
    """The submodule of a cause, and then the others that do the same."""
    return tuple(dict.fromkeys([first, *filter(None, alike)])) if first else ()


def is_in_batch_norm(operator: str | None, place: Place) -> bool:
    inside = f"{place.in_torch.file} {place.in_torch.name}" if place.in_torch else ""
    return "batchnorm" in f"{operator} {inside}".replace("_", "")
