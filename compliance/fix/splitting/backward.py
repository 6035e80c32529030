"""What a split asks of `backward`."""

from collections.abc import Mapping, Sequence

import libcst as cst

from compliance.fix.splitting.classes import delegations, method
from compliance.fix.splitting.forward import Forward, is_classmethod
from compliance.fix.syntax import nodes
from compliance.fix.syntax.nodes import Changes, code, only, replaced, statement, within


def savable_attributes(
    family: Sequence[cst.ClassDef], forwards: Mapping[cst.ClassDef, Forward]
) -> list[str]:
    """The attributes of ctx that always hold a tensor, if they can join the saved ones."""
    root, *others = forwards.values()
    scope = root.scope
    is_straight = len(root.calls("save_for_backward")) == len(root.save_lines) < 2
    is_straight &= len(within(root.function, cst.Return)) == 1
    is_shared = all(delegations(it.original) for it in others)
    if not (is_straight and is_shared) or any(method(cls, "jvp") for cls in family):
        return []

    backwards = filter(None, (method(cls, "backward") for cls in family))
    read = {it.attr.value for backward in backwards for it in within(backward, cst.Attribute)}
    first = {it.name.value for it in root.inputs[:1]}
    return [
        name
        for name, (_, value) in root.stores.items()
        if name in read and f"{root.ctx}.{name}" in scope.dtypes
        if first.issuperset(scope.tensors_in(value)) or not scope.may_be_number(value)
    ]


def changes(cls: cst.ClassDef, saved: Sequence[str], forward: Forward, has_extras: bool) -> Changes:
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


def _reading_saved(backward: cst.FunctionDef, saved: Sequence[str]) -> Changes:
    """It unpacks these too, and no longer reads them from ctx."""
    ctx, body = backward.params.params[is_classmethod(backward)].name.value, backward.body.body
    reads = {it: it.attr.value for it in within(backward, cst.Attribute) if code(it.value) == ctx}
    reads = {node: name for node, name in reads.items() if name in saved}
    copies = [it for it in body if any(code(only(it) or it) == f"{n} = {ctx}.{n}" for n in saved)]
    taken = {name for line in body if line not in copies for name in nodes.names_in(line)}
    taken -= {name for line in copies for name in nodes.names_in(line)}
    names = {it: f"saved_{it}" if it in taken else it for it in saved}
    changes: Changes = {node: cst.Name(names[name]) for node, name in reads.items()}
    changes |= {line: [] for line in copies}
    for line in body:
        for target, value in nodes.assigned(only(line) or line):
            if code(value) == f"{ctx}.saved_tensors" and (parts := nodes.elements(target)):
                added = (names[it] if it in reads.values() else "_" for it in saved)
                return changes | {target: nodes.expression(", ".join([*map(code, parts), *added]))}
    targets = ["*_"] * ("saved_tensors" in code(backward)) + [*names.values()]
    unpack = f"{nodes.tuple_of(targets)} = {ctx}.saved_tensors"
    first = body[nodes.is_docstring(body[0])]
    rest = [] if first in copies else [replaced(first, changes).with_changes(leading_lines=())]
    return changes | {first: [statement(unpack), *rest]}
