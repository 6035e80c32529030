"""Finds a Function, and the classes that share its `forward`."""

from collections.abc import Sequence

import libcst as cst

from compliance.fix.spot import Spot
from compliance.fix.syntax.nodes import assigned, code, is_docstring, only, statement, within
from compliance.fix.syntax.source import Refusal, Source


def function_at(spot: Spot) -> tuple[Source, cst.ClassDef]:
    if not spot.finding.function_class:
        raise Refusal("the Function is not one that the project defines")
    return spot.reached_class(spot.finding.function_class)


def method(cls: cst.ClassDef, name: str) -> cst.FunctionDef | None:
    functions = (it for it in cls.body.body if isinstance(it, cst.FunctionDef))
    return next((it for it in functions if it.name.value == name), None)


def parent_of(cls: cst.ClassDef, among: Sequence[cst.ClassDef]) -> cst.ClassDef | None:
    bases = [code(base.value) for base in cls.bases]
    return next((it for it in among if it.name.value in bases and it is not cls), None)


def delegations(function: cst.FunctionDef) -> list[cst.Call]:
    """Its calls of another class's `forward` with its own `ctx`."""
    params = [it.name.value for it in function.params.params[:2]]
    calls = (it for it in within(function.body, cst.Call) if code(it.func).endswith(".forward"))
    return [it for it in calls if it.args and code(it.args[0].value) in params]


def family_of(source: Source, cls: cst.ClassDef) -> list[cst.ClassDef]:
    """The class whose `forward` it ends up in, then all that inherit from that one."""
    classes = [it for it in source.all(cst.ClassDef) if source.parent(it) is source.parent(cls)]
    while not (forward := method(cls, "forward")) or delegations(forward):
        if not (parent := parent_of(cls, classes)):
            raise Refusal(f"the `forward` of `{cls.name.value}` is not in its file")
        cls = parent
    family = [cls]
    for other in classes:
        if parent_of(other, family):
            family.append(other)
    names = {it.name.value for it in family}
    for other in source.all(cst.ClassDef):
        if other not in family and any(code(base.value) in names for base in other.bases):
            raise Refusal(f"`{other.name.value}` builds on the old signature of `forward`")
    for use in (it for it in source.all(cst.Attribute) if it.attr.value == "forward"):
        if code(use.value) in names and source.around(use, cst.ClassDef) not in family:
            raise Refusal(f"`{code(use)}` is called directly, with the old signature")
    return family


def with_generated_rule(cls: cst.ClassDef) -> cst.ClassDef:
    body = list(cls.body.body)
    given = {code(name): code(it) for line in body for name, it in assigned(only(line) or line)}
    if given.get("generate_vmap_rule") == "False":
        raise Refusal("the Function says that no vmap rule may be generated")
    if "generate_vmap_rule" in given or "vmap" in given or method(cls, "vmap"):
        return cls
    place, blank = int(is_docstring(body[0])), cst.EmptyLine(indent=False)
    rule = statement("generate_vmap_rule = True").with_changes(leading_lines=[blank] * place)
    for index, first in enumerate(body[place : place + 1], place):
        if isinstance(first, cst.FunctionDef):
            comments = [it for it in first.leading_lines if it.comment]
            body[index] = first.with_changes(leading_lines=[blank, *comments])
    body.insert(place, rule)
    return cls.with_changes(body=cls.body.with_changes(body=body))
