"""The table of rules."""

from compliance.rules import of_checks, of_production, of_subclasses, of_systems
from compliance.rules.rule import Rule as Rule

OF_SUBCLASSES = {rule.name: rule for rule in of_subclasses.TABLE}
OF_PRODUCTION = {rule.name: rule for rule in of_production.TABLE}
RULES = {rule.name: rule for rule in (*of_checks.TABLE, *of_systems.TABLE)}
RULES |= OF_PRODUCTION | OF_SUBCLASSES


def are_alike(first: str, second: str) -> bool:
    """Whether two rules at one line are most likely two names for one fault."""
    family = RULES[first].family
    return first == second or (family is not None and family == RULES[second].family)
