"""The variables of one function: where they are bound and read, and which hold tensors."""

import functools
import itertools
import re
from collections.abc import Collection, Iterable, Iterator, Mapping
from dataclasses import dataclass

import libcst as cst
import torch

from compliance.fix.syntax import nodes
from compliance.fix.syntax.answers import Answers
from compliance.fix.syntax.nodes import assigned, code, elements, method_of, names_in, walk, within
from compliance.fix.syntax.source import Function, Source

ABOUT_A_TENSOR = {"shape", "size", "dim", "ndim", "numel", "dtype", "device", "item", "tolist"}
Loop = cst.For | cst.While
_DEFERRED = cst.BaseComp | cst.Lambda | cst.SimpleStatementSuite
_EXITS = cst.Return | cst.Break | cst.Continue


@dataclass(frozen=True)
class Binding:
    name: cst.Name
    value: cst.BaseExpression
    node: cst.CSTNode  # the name is bound once this has run
    is_part: bool = False  # the name gets only a part of the value, as in `name, _ = value`
    loop: cst.For | cst.CompFor | None = None  # as in `for name in value`

    @property
    def is_item(self) -> bool:
        return self.loop is not None


def bindings_in(root: cst.CSTNode) -> Iterator[Binding]:
    for node in walk(root):
        pairs, after, loop = assigned(node), node, None
        if isinstance(node, cst.For | cst.CompFor):
            pairs, after, loop = _iterated(node.target, node.iter), node.iter, node
        elif isinstance(node, cst.NamedExpr):
            pairs = [(node.target, node.value)]
        elif isinstance(node, cst.WithItem) and node.asname:
            pairs = [(node.asname.name, node.item)]
        for target, value in pairs:
            for name in _names_of(target):
                is_part = name is not target or loop is not None or isinstance(node, cst.WithItem)
                yield Binding(name, value, after, is_part, loop)


def _iterated(
    target: cst.BaseExpression, over: cst.BaseExpression
) -> list[tuple[cst.BaseExpression, cst.BaseExpression]]:
    """Each part of a loop's target, with what it is an item of, through `zip` and `enumerate`."""
    parts = elements(target) or []
    if isinstance(over, cst.Call) and not any(arg.star for arg in over.args):
        given = nodes.positional(over)
        if code(over.func) == "enumerate" and len(parts) == 2:
            return [(parts[0], nodes.expression("range(0)")), *_iterated(parts[1], given[0])]
        if code(over.func) == "zip" and len(parts) == len(given):
            return [pair for it in zip(parts, given, strict=True) for pair in _iterated(*it)]
    return [(target, over)]


def _names_of(target: cst.BaseExpression) -> list[cst.Name]:
    parts = [name for part in elements(target) or () for name in _names_of(part)]
    return [target] if isinstance(target, cst.Name) else parts


def parameters_of(function: Function) -> list[cst.Param]:
    it = function.params
    every = (*it.posonly_params, *it.params, it.star_arg, *it.kwonly_params, it.star_kwarg)
    return [param for param in every if isinstance(param, cst.Param)]


class Scope:
    """`dtypes` has the variables that held a tensor when the op ran."""

    def __init__(self, source: Source, function: Function, dtypes: Mapping[str, torch.dtype]):
        self.source, self.function, self.dtypes = source, function, dtypes
        self.parameters = [param.name.value for param in parameters_of(function)]
        self.bindings = list(bindings_in(function.body))
        self.not_local = {it.name.value for it in within(function.body, cst.NameItem)}
        self.answers = Answers()
        self._reaching: dict[tuple[str, cst.CSTNode], tuple[list[Binding], bool]] = {}

    def of(self, node: cst.CSTNode) -> "Scope":
        """That of the function around another node of the file."""
        function = self.source.function_around(node) or self.function
        other = self if function is self.function else Scope(self.source, function, {})
        other.answers = self.answers
        return other

    def annotation(self, name: str) -> tuple[str, bool]:
        """A parameter's, without spaces and quotes, and whether its default is None."""
        (param,) = (it for it in parameters_of(self.function) if it.name.value == name)
        text = code(param.annotation.annotation) if param.annotation and not param.star else ""
        return text.strip("'\"").replace(" ", ""), code(param.default or param.name) == "None"

    def is_cotangent(self, name: str) -> bool:
        """Whether it is the only gradient that a Function's `backward` is given."""
        is_backward = code(getattr(self.function, "name", cst.Name("_"))) == "backward"
        return is_backward and self.parameters[-2:] == ["ctx", name]

    def reads(self, name: str) -> list[cst.Name]:
        bound = {binding.name for binding in self.bindings}
        return [it for it in self._names if it.value == name and it not in bound]

    def reaching(self, name: str, at: cst.CSTNode) -> tuple[list[Binding], bool]:
        """The bindings that may hold at `at`, and whether the name's value on entry may too."""
        if (name, at) not in self._reaching:
            self._reaching[name, at] = self._find_reaching(name, at)
        return self._reaching[name, at]

    def _find_reaching(self, name: str, at: cst.CSTNode) -> tuple[list[Binding], bool]:
        own = [it for it in self.bindings if it.name.value == name]
        around = set(self.source.ancestors(at))
        for it in [it for it in own if isinstance(it.loop, cst.CompFor)]:
            # A comprehension's variable is its own.
            whole = next(
                up for up in self.source.ancestors(it.name) if isinstance(up, cst.BaseComp)
            )
            if whole in around and it.node not in around:
                return [it], False
            own.remove(it)
        earlier = [it for it in own if self.source.is_before(it.node, at)]
        certain = [it for it in earlier if self._is_bound_before(it, at)]
        loops = [
            it for it in self.loops(at) if not (certain and it in self.loops(certain[-1].node))
        ]
        later = [it for it in own if it not in earlier and {*loops} & {*self.loops(it.node)}]
        since = earlier[earlier.index(certain[-1]) :] if certain else earlier
        return [*since, *later], not certain and (name in self.parameters or not own)

    def only_value(self, name: cst.Name) -> cst.BaseExpression | None:
        """What the variable was bound to, if it can hold nothing else here."""
        held, on_entry = self.reaching(name.value, name)
        is_single = len(held) == 1 and not on_entry and not held[0].is_part
        return held[0].value if is_single else None

    def is_read_after(self, name: str, at: cst.CSTNode) -> bool:
        """Whether the value that the name has at `at` may be read once that has run."""
        held, on_entry = self.reaching(name, at)
        for read in (it for it in self.reads(name) if not self._is_deleted(it)):
            shared = [it for it in self.loops(read) if it in self.loops(at)]
            comes_round = any(it not in self.loops(b.node) for it in shared for b in held)
            if self.source.is_before(at, read) or comes_round or (shared and on_entry):
                there, from_entry = self.reaching(name, read)
                if (on_entry and from_entry) or any(it in held for it in there):
                    return True
        return False

    def loops(self, node: cst.CSTNode) -> list[cst.CSTNode]:
        """The innermost first."""
        return [it for it in self.source.ancestors(node) if isinstance(it, Loop)]

    def tensors_in(self, node: cst.CSTNode) -> list[str]:
        """The variables whose values go into it."""
        return list(
            dict.fromkeys(it for it in map(code, self._operands(node)) if it in self.dtypes)
        )

    def is_tensor(self, node: cst.CSTNode) -> bool:
        """Whether it was one when the op ran, or seems to be one. `facts` says if it always is."""
        made = (self.source.torch_function(it) for it in self._operands(node))
        if self.tensors_in(node) or any(it not in (None, "finfo", "iinfo") for it in made):
            return True
        given = (code(it) for it in self._operands(node) if isinstance(it, cst.Name))
        return any("Tensor" in self.annotation(it)[0] for it in given if it in self.parameters)

    def is_conditional(self, node: cst.CSTNode) -> bool:
        """Whether its statement can run without it."""
        line = self.source.line_of(node)
        for inner in self.source.ancestors(node):
            if inner is line:
                break
            outer = self.source.parent(inner)
            is_first = inner in (getattr(outer, "test", None), getattr(outer, "left", None))
            is_choice = isinstance(outer, cst.IfExp | cst.BooleanOperation | cst.If | cst.Assert)
            if (is_choice and not is_first) or isinstance(outer, _DEFERRED):
                return True
        return False

    def runs_whenever(self, node: cst.CSTNode, other: cst.CSTNode) -> bool:
        """Whether a call that runs `other`, and raises nothing, runs `node` too."""
        source, line = self.source, self.source.line_of(node)
        if self.is_conditional(node) or source.around(node, cst.Try):
            return node is other
        if line in source.ancestors(other) or self._always_runs_before(node, other):
            return True
        exits = (it for it in walk(self.function.body) if isinstance(it, _EXITS))
        may_leave = any(source.is_before(other, it) and source.is_before(it, line) for it in exits)
        is_in_exit = isinstance(nodes.only(source.line_of(other)), cst.Return)
        return source.parent(line) in source.ancestors(other) and not (may_leave or is_in_exit)

    def feeding(self, values: Iterable[cst.CSTNode], at: cst.CSTNode) -> list[str]:
        """The tensors at `at` that the values come from, the nearest first."""
        found: dict[str, None] = {}
        pending = list(values)
        for node in pending:
            for operand in self._operands(node):
                if isinstance(operand, cst.Name | cst.Attribute) and code(operand) not in found:
                    found[code(operand)] = None
                    pending += [it.value for it in self.bindings if it.name.value == code(operand)]
        return [it for it in found if it in self.visible(at)]

    def visible(self, at: cst.CSTNode) -> list[str]:
        """The variables that hold a tensor whenever `at` runs."""

        def is_bound(name: str) -> bool:
            own = (it for it in self.bindings if it.name.value == name)
            is_set = any(self._is_bound_before(it, at) for it in own)
            return is_set or (name in self.parameters and not self._is_optional(name, at))

        return [name for name in self.dtypes if is_bound(name.partition(".")[0])]

    def fresh_name(self, wish: str, taken: Collection[str] = ()) -> str:
        used = {*(name.value for name in self._names), *self.parameters, *taken}
        names = (f"{wish}{number}" if number > 1 else wish for number in itertools.count(1))
        return next(it for it in names if it not in used)

    def _is_bound_before(self, binding: Binding, at: cst.CSTNode) -> bool:
        if binding.loop:  # it may have no rounds
            return binding.loop in self.loops(at) and self.source.is_before(binding.node, at)
        is_certain = not self.is_conditional(binding.node)
        return is_certain and self._always_runs_before(binding.node, at)

    def _is_deleted(self, name: cst.Name) -> bool:
        statement = self.source.around(name, cst.Del)
        return statement is not None and name in _names_of(statement.target)

    def _is_optional(self, name: str, at: cst.CSTNode) -> bool:
        """Whether a parameter may be None or a number there, though the samples gave a tensor."""
        (param,) = (it for it in parameters_of(self.function) if it.name.value == name)
        tests = (it.test for it in self.source.ancestors(at) if isinstance(it, cst.If))
        is_asked = re.search(rf"\b{name} is |isinstance\({name}\b", code(self.function.body))
        return bool(param.default or is_asked) and not any(name in names_in(it) for it in tests)

    def _always_runs_before(self, node: cst.CSTNode, at: cst.CSTNode) -> bool:
        source = self.source
        block = source.parent(source.line_of(node))
        while isinstance(source.parent(block), cst.With):
            block = source.parent(source.parent(block))
        is_suite = source.around(node, cst.SimpleStatementSuite) is not None
        return source.is_before(node, at) and block in source.ancestors(at) and not is_suite

    def _operands(self, node: cst.CSTNode) -> Iterator[cst.CSTNode]:
        """Its parts, but for those of which it takes only the shape or a Python number."""
        method = method_of(node)
        name = node.attr.value if isinstance(node, cst.Attribute) else method and method[1]
        is_builtin = isinstance(node, cst.Call) and code(node.func) in ("len", "int", "float")
        if name in ABOUT_A_TENSOR or is_builtin:
            return
        yield node
        for child in nodes.parts_of(node):
            yield from self._operands(child)

    @functools.cached_property
    def _names(self) -> list[cst.Name]:
        return within(self.function.body, cst.Name)
