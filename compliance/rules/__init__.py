"""The table of rules."""

from compliance.rules import of_checks, of_subclasses, of_systems
from compliance.rules.rule import Rule as Rule

OF_SUBCLASSES = {rule.name: rule for rule in of_subclasses.TABLE}
RULES = {rule.name: rule for rule in (*of_checks.TABLE, *of_systems.TABLE)} | OF_SUBCLASSES
