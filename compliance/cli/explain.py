"""`compliance explain`."""

import textwrap

import click

from compliance.options import rule_name
from compliance.rules import RULES


@click.command()
@click.argument("rule", required=False)
def explain(rule: str | None) -> None:
    """Say what a rule means, and how to repair it. Without RULE, list the rules."""
    if rule is None:
        width = max(map(len, RULES))
        for each in RULES.values():
            click.echo(f"{each.name:{width}}  {each.severity:7}  {each.summary}")
        return
    found = RULES[rule_name(rule)]
    heading = f"{found.name} ({found.severity}): {found.summary}"
    paragraphs = (heading, found.explanation, f"help: {found.help}")
    click.echo("\n\n".join(textwrap.fill(p, 79, break_on_hyphens=False) for p in paragraphs))
