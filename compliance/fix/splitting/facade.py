"""A forward can hand `setup_context` what it computed only as outputs, which callers must not see.

So the Function gets a private name, and a class of the old name applies it and drops them.
Overriding `apply` would not do: torch.func calls it again, and torch.compile ignores it.
"""

import re
from collections.abc import Iterator
from typing import Any

import libcst as cst

from compliance.fix.splitting.classes import method
from compliance.fix.splitting.forward import Forward, is_classmethod
from compliance.fix.splitting.slicing import Split, split
from compliance.fix.syntax.nodes import code, only, replaced, statement, within
from compliance.fix.syntax.scope import bindings_in, parameters_of
from compliance.fix.syntax.source import Source


def other_use(cls: cst.ClassDef) -> str:
    """A pattern for the uses that only the real class can serve."""
    return rf"\b{re.escape(cls.name.value)}\.(?!apply\b)\w"


def is_possible(source: Source, cls: cst.ClassDef) -> bool:
    backward, name = method(cls, "backward"), cls.name.value
    uses = (it for it in source.all(cst.Attribute) if re.match(other_use(cls), code(it)))
    return (
        backward is not None
        and not isinstance(backward.params.star_arg, cst.Param)
        and not any(method(cls, it) for it in ("jvp", "vmap", "symbolic"))
        and all(cls in source.ancestors(it) for it in uses)
        and not any(it.value == f"_{name}" for it in source.all(cst.Name))
    )


def returning_intermediates(forward: Forward, plain: Split) -> Iterator[Split]:
    """Only the tensors if that is enough, as vmap has a rule for those."""
    body = forward.function.body.body
    if within(forward.function, cst.Return) != [only(body[-1])] or not plain.costly:
        return
    always = {it.name.value for line in body if only(line) for it in bindings_in(line)}
    always |= {*forward.scope.parameters, *forward.scope.visible(forward.last_written)}
    names = [it for it in plain.intermediates if it in always]
    tensors = [it for it in names if it in forward.scope.dtypes]
    for chosen in filter(None, (tensors, [*tensors, *(it for it in names if it not in tensors)])):
        changed, extras = forward.remembering(chosen)
        mark = f"{forward.ctx}.mark_non_differentiable({', '.join(extras[: len(tensors)])})"
        result = split(changed.ending_with([statement(mark)] * bool(tensors)), extras)
        if not result.costly:
            yield result
            return


def around(source: Source, function: cst.ClassDef, returning: Split) -> list[Any]:
    name, outputs = function.name.value, returning.outputs
    applies = {it.value for it in within(function, cst.Attribute) if it.attr.value == "apply"}
    own = (it for it in within(function, cst.Name) if it.value == name and it not in applies)
    inner = replaced(function, {it: cst.Name(f"_{name}") for it in own})
    forward = returning.methods[0]
    params = parameters_of(forward)[is_classmethod(forward) :]
    declared = [code(it.with_changes(comma=cst.MaybeSentinel.DEFAULT)).strip() for it in params]
    passed = [f"{it.star}{it.name.value}" for it in params]
    step = source.module.default_indent
    lines = (
        f"class {name}:",
        f'{step}"""`_{name}`, without the outputs that only its backward needs."""\n',
        f"{step}@staticmethod",
        f"{step}def apply({', '.join(declared)}):",
        f"{step * 2}return _{name}.apply({', '.join(passed)})[{f':{outputs}' if outputs else 0}]",
    )
    gap = [cst.EmptyLine(indent=False)] * 2
    outer = statement("\n".join(lines)).with_changes(leading_lines=gap)
    return [inner.with_changes(leading_lines=()), outer]
