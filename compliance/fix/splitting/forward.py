"""A `forward` that takes ctx, and what it does with that."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace

import libcst as cst

from compliance.fix.syntax import nodes
from compliance.fix.syntax.nodes import (
    Changes,
    assigned,
    code,
    names_in,
    only,
    replaced,
    statement,
    within,
)
from compliance.fix.syntax.scope import Scope, bindings_in

OUTPUT = "_compliance_output"  # stands for setup_context's last parameter, until that has a name


@dataclass(frozen=True)
class Forward:
    scope: Scope
    original: cst.FunctionDef  # which the scope is of
    function: cst.FunctionDef
    ctx: str
    inputs: list[cst.Param]

    def changed(self, changes: Changes) -> Forward:
        return replace(self, function=replaced(self.function, changes))

    def is_about_ctx(self, line: cst.CSTNode) -> bool:
        node = only(line)
        if isinstance(node, cst.Expr):
            return isinstance(node.value, cst.Call) and self.ctx in names_in(node)
        targets = targets_of(line)
        return bool(targets) and all(map(self.attribute, targets))

    def attribute(self, node: cst.CSTNode) -> str | None:
        """The "dim" of `ctx.dim`."""
        is_of_ctx = isinstance(node, cst.Attribute) and code(node.value) == self.ctx
        return code(node).rpartition(".")[2] if is_of_ctx else None

    def calls(self, method: str, root: cst.CSTNode | None = None) -> list[cst.Call]:
        """Those of one of ctx's methods."""
        found = within(root or self.function, cst.Call)
        return [it for it in found if self.attribute(it.func) == method]

    def held_tensor(self, name: str) -> bool:
        """Whether a variable did, or the attribute of ctx that it stands for."""
        return bool({name, f"{self.ctx}.{name}"} & self.scope.dtypes.keys())

    def is_input(self, name: str) -> bool:
        """Whether it is a parameter that keeps its value."""
        return name in self.scope.parameters and self.is_constant(name)

    def is_constant(self, name: str) -> bool:
        """Whether it is a variable that gets only one value."""
        count = sum(it.name.value == name for it in self.scope.bindings)
        return count + (name in self.scope.parameters) == 1

    @property
    def save_lines(self) -> list[cst.CSTNode]:
        """Those with `ctx.save_for_backward` that always run."""
        lines = (it for it in self.function.body.body if only(it))
        return [it for it in lines if self.calls("save_for_backward", it)]

    @property
    def stores(self) -> dict[str, tuple[cst.CSTNode, cst.BaseExpression]]:
        """The line and the value of each `ctx.name = value` that always runs."""
        pairs = ((line, assigned(only(line) or line)) for line in self.function.body.body)
        alone = ((line, *each[0]) for line, each in pairs if len(each) == 1)
        return {name: (line, it) for line, target, it in alone if (name := self.attribute(target))}

    def saving(self, attributes: Mapping[str, bool]) -> Forward:
        """With these among the saved tensors, at their end. Each says if it is always a tensor.

        One that may be a number also stays an attribute, and is then saved as None.
        """
        stores = [(*self.stores[it], attributes[it]) for it in attributes if it in self.stores]
        if not stores:
            return self
        values = [it for save in self.calls("save_for_backward") for it in nodes.arguments(save)]
        for _, value, is_sure in stores:
            asked = f" if isinstance({code(value)}, {self.scope.source.torch}.Tensor) else None"
            values.append(code(value) + asked * (not is_sure))
        changes: dict[cst.CSTNode, list[cst.CSTNode]] = {line: [] for line in self.save_lines}
        changes |= {line: [line] * (not is_sure) for line, _, is_sure in stores}
        last = max(changes, key=self.function.body.body.index)
        changes[last].append(statement(f"{self.ctx}.save_for_backward({', '.join(values)})"))
        return self.changed({**changes})

    def remembering(self, names: Sequence[str]) -> tuple[Forward, list[str]]:
        """With a second name for each variable that is bound again after ctx has read it."""
        body, changes = self.function.body.body, Changes()
        aliases = {name: name for name in names}
        for place, line in ((i, it) for i, it in enumerate(body) if self.is_about_ctx(it)):
            rebound = {it.name.value for later in body[place:] for it in bindings_in(later)}
            reads = [it for it in within(line, cst.Name) if it.value in rebound & {*names}]
            new = {it.value: self.scope.fresh_name(f"saved_{it.value}") for it in reads}
            renamed = replaced(line, {it: cst.Name(new[it.value]) for it in reads})
            copies = [statement(f"{alias} = {name}") for name, alias in new.items()]
            changes[line] = [*copies, renamed.with_changes(leading_lines=())]
            aliases |= new
        return self.changed(changes), [*aliases.values()]


def is_classmethod(function: cst.FunctionDef) -> bool:
    return "classmethod" in [code(it.decorator) for it in function.decorators]


def targets_of(line: cst.CSTNode) -> list[cst.BaseExpression]:
    targets = (target for target, _ in assigned(only(line) or line))
    return [it for target in targets for it in nodes.elements(target) or [target]]
