"""Asks the repairs what they would do about one finding. It runs nothing."""

import importlib
from dataclasses import dataclass

from compliance.engine.wording import first_line
from compliance.fix.spot import Spot
from compliance.fix.syntax.edits import Edit, Refusal
from compliance.fix.syntax.helpers import IS_EVER
from compliance.fix.table import repairs_for


@dataclass(frozen=True)
class Proposals:
    edits: list[Edit]  # safe and unsafe, the best first
    refusals: list[Refusal]  # why other repairs have none


def proposals_for(spot: Spot) -> Proposals:
    """The order is that of the table of repairs, with the last resorts at the end."""
    if spot.finding.function == IS_EVER:
        return Proposals([], [Refusal("this is a validation's read, which the real systems allow")])
    edits: dict[object, Edit] = {}
    refusals: list[Refusal] = []
    for row in repairs_for(spot.finding.rule):
        module = importlib.import_module(f"compliance.fix.repairs.{row.name}")
        try:
            for edit in module.edits(spot):
                if edit.is_sound:
                    edits.setdefault((*edit.changes, edit.new_code), edit)
        except Refusal as refusal:
            refusals.append(refusal)
        except Exception as error:  # one odd line must not cost the other patches
            refusals.append(Refusal(f"`{row.name}` cannot rewrite it: {first_line(error)}"))
    return Proposals(sorted(edits.values(), key=lambda it: it.is_last_resort), refusals)
