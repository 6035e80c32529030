"""What an operator writes and reveals, read once from its schema and tags."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from typing import Any

import torch

from subclasses import private
from subclasses.private import Operator

Bound = dict[str, Any]  # a call's arguments by name
_RESIZERS = {"aten::resize_", "aten::resize_as_", "aten::set_", "aten::_resize_output_"}
_SIZE_COMPARISONS = {"aten::is_same_size", "aten::_has_same_storage_numel"}
_TRAINING_FLAGS = ("training", "train", "use_input_stats")
# They write running statistics, which torch declares nowhere. SyncBatchNorm calls the last.
_SILENT_WRITERS = ("aten::batch_norm_update_stats", "aten::batch_norm_gather_stats")
_STATISTICS = ("running_mean", "running_var")


@dataclass(frozen=True)
class Written:
    """An argument that the operator may write."""

    name: str
    is_out: bool
    flag: str | None  # it is written only while this argument is true


@dataclass(frozen=True, slots=True)
class OperatorInfo:
    operator: Operator
    name: str
    kernel: Callable[..., Any]
    arguments: tuple[str, ...]
    written: tuple[Written, ...]
    is_builtin: bool
    is_composite: bool
    compares_sizes: bool
    is_view: bool  # one view of its one tensor, which comes first
    is_elementwise: bool  # with a kernel of its own, one result, and nothing for a rule to look at
    resizes: bool
    reshapes_in_place: bool
    reads_item: bool
    depends_on_data: bool
    needs_a_look: bool  # false for the many operators that no rule concerns

    def bind(self, args: Sequence[object], kwargs: dict[str, object]) -> Bound:
        return dict(zip(self.arguments, args, strict=False), **kwargs)

    def is_composite_for(self, args: Sequence[object]) -> bool:
        """A composite arrives whole when autograd is off, as in inference mode. It also does when
        it has a kernel just for a nested or sparse operand, and that kernel is opaque."""
        return self.is_composite and not any(
            tensor.is_nested or tensor.layout is not torch.strided
            for arg in args
            for tensor in tensors_in(arg)
        )

    def writes(self, bound: Bound) -> Iterator[Written]:
        """The arguments that this call writes."""
        for written in self.written:
            if bound.get(written.name) is not None and bound.get(written.flag or "", True):
                yield written

    def sources(self, bound: Bound, written: Written, position: int) -> Iterator[torch.Tensor]:
        """The operands whose values can reach the tensor at `position` of a written argument."""
        if self.is_builtin and written.name in _STATISTICS:
            # Statistics come from the input or its moments, never from the weight or the bias.
            moments = [bound[name] for name in ("mean", "invstd", "counts") if name in bound]
            yield from moments or [bound[self.arguments[0]]]
            return
        target = bound[written.name]
        outs = {other.name for other in self.written if other.is_out}
        # ATen's foreach and fused operators pair their lists up by position.
        paired = len(target) if self.is_builtin and isinstance(target, list | tuple) else None
        for name, value in bound.items():
            if name not in outs:
                is_paired = isinstance(value, list | tuple) and len(value) == paired
                yield from tensors_in(value[position] if is_paired else value)


def tensors_in(value: object) -> list[torch.Tensor]:
    """The tensors of one operator argument, which is a value or a flat list."""
    items = value if isinstance(value, list | tuple) else (value,)
    return [item for item in items if isinstance(item, torch.Tensor)]


# Keyed by id, as an operator hashes in Python. Each entry keeps its operator alive.
known_operators: dict[int, OperatorInfo] = {}


def info_of(operator: Operator) -> OperatorInfo:
    if id(operator) not in known_operators:
        known_operators[id(operator)] = _read_info(operator)
    return known_operators[id(operator)]


def _read_info(operator: Operator) -> OperatorInfo:
    schema = private.schema(operator)
    arguments = tuple(argument.name for argument in schema.arguments)
    written = tuple(_written_arguments(operator, arguments))
    tags = set(operator.tags)
    is_composite = private.is_composite(operator)
    is_builtin = operator.namespace == "aten"
    reads_item = schema.name == "aten::_local_scalar_dense"
    revealing = {torch.Tag.data_dependent_output, torch.Tag.dynamic_output_shape}
    depends_on_data = not reads_item and bool(tags & revealing or "::index_put" in schema.name)
    needs_a_look = bool(written) or is_composite or reads_item or depends_on_data
    is_pointwise = is_builtin and torch.Tag.pointwise in tags and len(schema.returns) == 1
    return OperatorInfo(
        operator=operator,
        name=str(operator),
        kernel=private.kernel_of(operator),
        arguments=arguments,
        written=written,
        is_builtin=is_builtin,
        is_composite=is_composite,
        compares_sizes=schema.name in _SIZE_COMPARISONS,
        is_view=is_builtin and not is_composite and _is_simple_view(schema),
        is_elementwise=is_pointwise and not needs_a_look and private.has_device_kernel(operator),
        resizes=schema.name in _RESIZERS,
        reshapes_in_place=torch.Tag.inplace_view in tags,
        reads_item=reads_item,
        depends_on_data=depends_on_data,
        needs_a_look=needs_a_look,
    )


def _is_simple_view(schema: torch.FunctionSchema) -> bool:
    takes_tensors = ["Tensor" in str(argument.type) for argument in schema.arguments]
    if takes_tensors[:1] != [True] or any(takes_tensors[1:]) or len(schema.returns) != 1:
        return False
    (result,) = schema.returns
    is_alias = result.alias_info is not None and not result.alias_info.is_write
    return is_alias and str(result.type) == "Tensor"


def _written_arguments(operator: Operator, names: tuple[str, ...]) -> Iterator[Written]:
    schema = private.schema(operator)
    flag = next((name for name in _TRAINING_FLAGS if name in names), None)
    for argument in schema.arguments:
        if argument.alias_info is not None and argument.alias_info.is_write:
            yield Written(argument.name, argument.is_out, None)
        elif flag and private.may_write(operator, argument.name, **{flag: True}):
            yield Written(argument.name, False, flag)
        elif schema.name.startswith(_SILENT_WRITERS) and argument.name in _STATISTICS:
            yield Written(argument.name, False, None)
