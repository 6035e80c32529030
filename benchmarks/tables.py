"""Markdown tables for the reports."""

from typing import Any


def table(*rows: Any) -> str:
    head, *body = ([str(cell) for cell in row] for row in rows)
    return "\n".join(f"| {' | '.join(row)} |" for row in (head, ["---"] * len(head), *body))
