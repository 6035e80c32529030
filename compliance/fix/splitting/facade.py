"""A forward can hand `setup_context` what it computed only as outputs, which callers must not see.

So the Function gets a private name, and a class of the old name applies it and drops them.
Overriding `apply` would not do: torch.func calls it again, and torch.compile ignores it.
"""

import re
from collections.abc import Sequence
from dataclasses import replace

import libcst as cst

from compliance.fix.splitting.classes import method
from compliance.fix.splitting.forward import Forward, is_classmethod
from compliance.fix.splitting.slicing import Split, split
from compliance.fix.syntax.nodes import code, elements, only, replaced, statement, within
from compliance.fix.syntax.scope import bindings_in, parameters_of
from compliance.fix.syntax.source import Source

_NONE = cst.MaybeSentinel.DEFAULT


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


def returning_intermediates(forward: Forward, plain: Split) -> Split | None:
    """Only the tensors if that is enough, as vmap has a rule for those."""
    body, scope = forward.function.body.body, forward.scope
    if within(forward.function, cst.Return) != [only(body[-1])]:
        return None
    lines = [
        it for line in body for it in (line.body.body if isinstance(line, cst.With) else [line])
    ]
    always = {it.name.value for line in lines if only(line) for it in bindings_in(line)}
    always |= {*scope.parameters, *scope.visible(forward.original.body.body[-1])}
    names = [it for it in plain.intermediates if it in always]
    tensors = [it for it in names if forward.held_tensor(it)]
    choices = filter(None, (tensors, [*tensors, *(it for it in names if it not in tensors)]))
    splits = (split(_returning(*forward.remembering(it), len(tensors))) for it in choices)
    return next((it for it in splits if not (it.costly or it.hazard)), None)


def _returning(forward: Forward, extras: Sequence[str], tensors: int) -> Forward:
    """That many of the extras, the first, are tensors."""
    mark = statement(f"{forward.ctx}.mark_non_differentiable({', '.join(extras[:tensors])})")
    outputs = statement(f"return {', '.join([*map(code, _outputs(forward)), *extras])}")
    last = forward.function.body.body[-1]
    function = forward.changed({last: [*[mark] * bool(tensors), outputs]}).function
    returns = function.returns and cst.Annotation(cst.Name("tuple"))
    # The class of the old name fills in the default arguments.
    inputs = [it.with_changes(default=None, equal=_NONE) for it in forward.inputs]
    return replace(forward, function=function.with_changes(returns=returns), inputs=inputs)


def _outputs(forward: Forward) -> list[cst.BaseExpression]:
    (value,) = (it.value or cst.Name("None") for it in within(forward.function, cst.Return))
    return elements(value) or [value]


def around(function: cst.ClassDef, old: Forward) -> list[cst.CSTNode]:
    name, outputs = function.name.value, len(_outputs(old))
    applies = {it.value for it in within(function, cst.Attribute) if it.attr.value == "apply"}
    own = (it for it in within(function, cst.Name) if it.value == name and it not in applies)
    inner = replaced(function, {it: cst.Name(f"_{name}") for it in own})
    params = parameters_of(old.function)[1 + is_classmethod(old.function) :]
    declared = ", ".join(code(it.with_changes(comma=_NONE)).strip() for it in params)
    passed = ", ".join(f"{it.star}{it.name.value}" for it in params)
    outer = statement(
        f'class {name}:\n    """`_{name}`, without the outputs that only its backward needs."""\n\n'
        f"    @staticmethod\n    def apply({declared}):\n"
        f"        return _{name}.apply({passed})[{f':{outputs}' if outputs > 1 else 0}]"
    )
    gap = [cst.EmptyLine(indent=False)] * 2
    return [inner.with_changes(leading_lines=()), outer.with_changes(leading_lines=gap)]
