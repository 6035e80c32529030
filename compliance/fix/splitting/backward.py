"""What a split asks of `backward`."""

from collections.abc import Iterable, Iterator, Mapping, Sequence

import libcst as cst

from compliance.fix.assumptions import Assumption
from compliance.fix.splitting.classes import delegations, method
from compliance.fix.splitting.forward import Forward, is_classmethod
from compliance.fix.syntax import facts, nodes
from compliance.fix.syntax.aliasing import is_new, origins
from compliance.fix.syntax.nodes import Changes, code, only, replaced, statement, within
from compliance.fix.syntax.scope import Scope, bindings_in
from compliance.fix.syntax.source import Refusal
from compliance.fix.syntax.uses import uses_of


def savable_attributes(
    family: Sequence[cst.ClassDef], forwards: Mapping[cst.ClassDef, Forward]
) -> dict[str, bool]:
    """The attributes of ctx that held a tensor and can be saved, and whether they always do."""
    root, *others = forwards.values()
    scope = root.scope
    is_straight = len(root.calls("save_for_backward")) == len(root.save_lines) < 2
    is_straight &= len(within(root.function, cst.Return)) == 1
    is_shared = all(delegations(it.original) for it in others)
    if not (is_straight and is_shared) or any(method(cls, "jvp") for cls in family):
        return {}

    backwards = list(filter(None, (method(cls, "backward") for cls in family)))
    if not all(map(_can_take_more, backwards)):
        return {}
    read = {it.attr.value for backward in backwards for it in within(backward, cst.Attribute)}
    names = [it for it in root.stores if it in read and f"{root.ctx}.{it}" in scope.dtypes]
    return {it: facts.is_tensor(scope, _as_given(root, it)) for it in names}


def _can_take_more(backward: cst.FunctionDef) -> bool:
    """Whether it only unpacks the saved tensors in its own block, or counts them from the first."""
    pairs = (pair for line in backward.body.body for pair in nodes.assigned(only(line) or line))
    unpacked = [value for it, value in pairs if nodes.elements(it) and "*" not in code(it)]
    items = (it for it in within(backward, cst.Subscript) if code(it.slice[0]).isdigit())
    known = {*unpacked, *(it.value for it in items)}
    uses = (it for it in within(backward, cst.Attribute) if it.attr.value.startswith("saved_"))
    return known.issuperset(uses)


def assumptions_of_saving(forward: Forward, names: Iterable[str]) -> Iterator[Assumption]:
    """Autograd refuses a saved tensor that was written since, and takes any attribute."""
    for name in names:
        if not _is_only_for_ctx(forward.scope, _as_given(forward, name)):
            yield Assumption(f"nothing writes `{forward.ctx}.{name}` before the backward")


def _as_given(forward: Forward, name: str) -> cst.BaseExpression:
    """What the original `forward` stores in the attribute last."""
    pairs = (pair for node in nodes.walk(forward.original) for pair in nodes.assigned(node))
    stores = [value for target, value in pairs if forward.attribute(target) == name]
    return stores[-1] if stores else forward.original.name


def _is_only_for_ctx(scope: Scope, value: cst.BaseExpression) -> bool:
    try:
        made = origins(scope, value)
    except Refusal:
        return False
    uses = (use for it in made for use in uses_of(scope, it))
    escapes = (it for it in uses if it.kind in ("returned", "passed", "kept"))
    return all(is_new(scope, it) for it in made) and all(
        code(it.node).startswith("ctx") for it in escapes
    )


def assumptions_of_defaults(cls: cst.ClassDef, forward: Forward) -> Iterator[Assumption]:
    """`apply` now fills in default arguments, and only a plain tuple can be given more Nones."""
    backward = method(cls, "backward")
    if backward and any(it.default for it in forward.inputs):
        values = (it.value for it in within(backward, cst.Return) if it.value)
        lists = {it.name.value for it in bindings_in(backward) if nodes.elements(it.value)}
        if any("tuple" in code(it) or code(it) in lists for it in values):
            yield Assumption("`backward` returns a gradient for each default argument too")


def changes(
    cls: cst.ClassDef, saved: Mapping[str, bool], forward: Forward, has_extras: bool
) -> Changes:
    if not (old := method(cls, "backward")):
        return {}
    new = replaced(old, _padded(old, forward.inputs))
    new = replaced(new, _reading_saved(new, saved)) if saved else new
    if has_extras:
        new = new.with_changes(
            params=new.params.with_changes(star_arg=cst.Param(cst.Name("_"), star="*"))
        )
    return {old: new}


def _padded(backward: cst.FunctionDef, inputs: Sequence[cst.Param]) -> Changes:
    """`apply` now fills in default arguments, and autograd wants a gradient for each."""
    required, changes = sum(it.default is None for it in inputs), Changes()
    for node in within(backward, cst.Return):
        values = node.value and (nodes.elements(node.value) or [node.value] * (required == 1))
        is_open = within(node, cst.StarredElement) or "(None,)" in code(node)
        if values and len(values) < len(inputs) and not is_open:
            texts = [*map(code, values), *["None"] * (len(inputs) - len(values))]
            changes[node] = nodes.small(f"return {', '.join(texts)}")
    return changes


def _reading_saved(backward: cst.FunctionDef, saved: Mapping[str, bool]) -> Changes:
    """It unpacks these too, and no longer reads them from ctx."""
    ctx, body = backward.params.params[is_classmethod(backward)].name.value, backward.body.body
    reads = {it: it.attr.value for it in within(backward, cst.Attribute) if code(it.value) == ctx}
    reads = {node: name for node, name in reads.items() if name in saved}
    copies = [it for it in body if any(code(only(it) or it) == f"{n} = {ctx}.{n}" for n in saved)]
    taken = {name for line in body if line not in copies for name in nodes.names_in(line)}
    taken -= {name for line in copies for name in nodes.names_in(line)}
    names = {it: f"saved_{it}" if it in taken else it for it in saved}
    unsure = ((names[it], f"{ctx}.{it}") for it in saved if not saved[it])
    fallbacks = [statement(f"{new} = {old} if {new} is None else {new}") for new, old in unsure]
    changes: Changes = {node: cst.Name(names[name]) for node, name in reads.items()}
    changes |= {line: [] for line in copies}
    for line in body:
        for target, value in nodes.assigned(only(line) or line):
            if code(value) != f"{ctx}.saved_tensors" or not (parts := nodes.elements(target)):
                continue
            earlier = (it for it in body[: body.index(line)] if it not in copies)
            is_in_time = not any(node in reads for it in earlier for node in nodes.walk(it))
            added = names.values() if is_in_time else "_" * len(saved)
            changes[target] = nodes.expression(", ".join([*map(code, parts), *added]))
            if is_in_time:
                new = replaced(line, {target: changes.pop(target)}).with_changes(leading_lines=())
                return changes | {line: [new, *fallbacks]}
    targets = ["*_"] * ("saved_tensors" in code(backward)) + [*names.values()]
    unpack = f"{nodes.tuple_of(targets)} = {ctx}.saved_tensors"
    first = body[nodes.is_docstring(body[0])]
    rest = [] if first in copies else [replaced(first, changes).with_changes(leading_lines=())]
    return changes | {first: [statement(unpack), *fallbacks, *rest]}
