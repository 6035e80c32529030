"""`y[index] = value` becomes `select_scatter`, `slice_scatter`, `cat` or `index_put`."""

from collections.abc import Iterator

import libcst as cst

from compliance.fix.spot import Spot
from compliance.fix.syntax.aliasing import require_temporary
from compliance.fix.syntax.edits import Edit
from compliance.fix.syntax.nodes import Changes, Small, atom, bare, code, literal, small
from compliance.fix.syntax.scope import Scope
from compliance.fix.syntax.selecting import is_boolean
from compliance.fix.syntax.writes import ItemAssignment

_MOST_DIMENSIONS = 3  # that are indexed; more would nest too deep to read
_LONGEST = 120


def edits(spot: Spot) -> Iterator[Edit]:
    for write in filter(None, map(ItemAssignment.of, spot.nodes(Small))):
        scope = spot.scope(write.node)
        if not any(is_boolean(scope, index) for index in write.indices):
            require_temporary(scope, write.target, write.node, write.name)
            is_advanced = any(scope.is_tensor(it) for it in write.indices)
            for text in (_by_tensors if is_advanced else _by_positions)(scope, write):
                change: Changes = {write.node: small(f"{write.name} = {text}")}
                summary, is_long = "the item assignment is out of place", len(text) > _LONGEST
                yield Edit(scope.source, summary, change, is_last_resort=is_long)


def _as_tensor(scope: Scope, write: ItemAssignment) -> str:
    value = bare(write.value)
    return value if scope.is_tensor(write.value) else f"{write.name}.new_full((), {value})"


def _by_tensors(scope: Scope, write: ItemAssignment) -> Iterator[str]:
    name, value = write.name, _as_tensor(scope, write)
    if all(scope.is_tensor(it) and not isinstance(it, cst.Slice) for it in write.indices):
        indices = ", ".join(map(code, write.indices)) + "," * (len(write.indices) == 1)
        for it in (value, f"{atom(value)}.to({name}.dtype)"):
            yield f"{name}.index_put(({indices}), {it})"
    elif (along := write.along()) and not isinstance(along[1], cst.Slice):
        dim, index = along[0], code(along[1])
        if not scope.is_tensor(write.value):
            yield f"{name}.index_fill({dim}, {index}, {bare(write.value)})"
        for it in (atom(value), f"{atom(value)}.expand_as({code(write.target)})"):
            put = f"index_put(({index},), {it}.movedim({dim}, 0))"
            yield f"{name}.movedim({dim}, 0).{put}.movedim(0, {dim})"


def _by_positions(scope: Scope, write: ItemAssignment) -> Iterator[str]:
    """Assignment broadcasts and converts the value. DTensor refuses the scatters' backward."""
    if not 0 < len(write.partial) <= _MOST_DIMENSIONS or "None" in write.texts:
        return
    value = _as_tensor(scope, write)
    expanded = f"{atom(value)}.expand_as({code(write.target)})"
    for text in (
        value,
        expanded,
        *(f"{atom(it)}.to({write.name}.dtype)" for it in (value, expanded)),
    ):
        for insert in (_scattered, _joined):
            whole: str | None = text
            for place in reversed(write.partial):
                whole = whole and insert(scope, write, place, whole)
            yield from filter(None, [whole])


def _scattered(scope: Scope, write: ItemAssignment, place: int, value: str) -> str:
    index, dim, base = write.indices[place], _dim(write, place), _part(write, place, ":")
    if not isinstance(index, cst.Slice):
        return f"{base}.select_scatter({value}, {dim}, {code(index)})"
    bounds = {"start": index.lower, "end": index.upper, "step": index.step}
    given = "".join(f", {key}={code(bound)}" for key, bound in bounds.items() if bound)
    return f"{base}.slice_scatter({value}, dim={dim}{given})"


def _joined(scope: Scope, write: ItemAssignment, place: int, value: str) -> str | None:
    index, dim = write.indices[place], _dim(write, place)
    if isinstance(index, cst.Slice) and not index.step:
        start, stop = (it and code(it) for it in (index.lower, index.upper))
    elif (number := literal(index)) is not None or _counts_up(scope, index):
        start, stop = code(index), f"{code(index)} + 1" if number is None else str(number + 1)
        value, stop = f"{atom(value)}.unsqueeze({dim})", None if stop == "0" else stop
    else:
        return None
    parts = [_part(write, place, f":{start}")] * (start not in (None, "0"))
    parts += [value, *[_part(write, place, f"{stop}:")] * (stop is not None)]
    return f"{scope.source.torch}.cat({scope.source.list_of(parts)}, dim={dim})"


def _counts_up(scope: Scope, index: cst.CSTNode) -> bool:
    """Whether it is a loop's counter, and so never -1."""
    held = scope.reaching(index.value, index)[0] if isinstance(index, cst.Name) else []
    return bool(held) and all(code(it.value).startswith(("range(", "enumerate(")) for it in held)


def _dim(write: ItemAssignment, place: int) -> int:
    """Once the indices before it have been applied."""
    dropped = sum(
        not isinstance(write.indices[it], cst.Slice) for it in write.partial if it < place
    )
    return write.dim_at(place) - dropped * (write.dim_at(place) >= 0)


def _part(write: ItemAssignment, place: int, index: str) -> str:
    """With the indices before `place`, this one there, and none after it."""
    texts = [*write.texts[:place], index]
    texts += [":"] * (len(write.texts) - len(texts)) * ("..." in texts)
    while texts and texts[-1] in (":", "...") and ("..." not in texts or {*texts} <= {":", "..."}):
        texts.pop()
    return f"{write.name}[{', '.join(texts)}]" if texts else write.name
