"""What the explanations need to know of a system. Each system declares its own."""

from collections.abc import Callable, Iterable
from dataclasses import dataclass
from typing import Literal, NamedTuple

from compliance.calls.tensor_sets import TensorSet
from compliance.checks.backward import BackwardScenario
from compliance.checks.forward import ForwardScenario
from compliance.engine.call import Call
from compliance.engine.scenario import Scenario
from compliance.explaining.known_errors import Known
from compliance.rules import RULES
from subclasses.recorder import Event


class WrapperRun(NamedTuple):
    """A mix of our wrapper that stands for one of the system's runs."""

    scenario: Scenario
    mix: TensorSet
    when: str


class Advice(NamedTuple):
    """The help that is true under this system, where no help is true under all."""

    validation: str  # for a read of a value that only guards an error
    raw_access: str  # for NumPy and the like


@dataclass(frozen=True, kw_only=True)
class Traits:
    kind: str  # what it makes of a tensor, such as "a fake tensor"
    is_compiled: bool  # Dynamo runs the op, so there are no Python frames to follow
    # The staticmethods that it asks of a Function. Only torch.func's transforms ask for any.
    needs: tuple[Literal["setup_context", "vmap", "jvp"], ...]
    wrapper_runs: Callable[[Call], Iterable[WrapperRun]]  # to find what it would meet next
    breaks: Callable[[Event], bool]  # whether it would stop at what the wrapper saw there
    advice: Advice
    own_errors: tuple[Known, ...] = ()  # what only it means by an error. These are tried first

    @property
    def is_transform(self) -> bool:
        return "setup_context" in self.needs


# For a system that runs ordinary tensors, so that our wrapper foretells nothing.
ON_PLAIN_TENSORS = Traits(
    kind="a tensor",
    is_compiled=False,
    needs=(),
    wrapper_runs=lambda call: (),
    breaks=lambda event: False,
    advice=Advice(
        validation="validate in the caller", raw_access="read the tensor with torch operators"
    ),
)


def backward_of(forward: ForwardScenario, call: Call) -> BackwardScenario | None:
    if not call.differentiable or forward.plain_error:
        return None
    return BackwardScenario(forward, call.differentiable)


def all_converted(call: Call) -> Iterable[WrapperRun]:
    """For a system that runs forward and backward with every tensor converted."""
    sample, when = call.sample, "every tensor is converted"
    forward = ForwardScenario(sample, call.inputs, call.function)
    given = call.given & sample.mixable
    yield WrapperRun(forward, given, when)
    if backward := backward_of(forward, call):
        yield WrapperRun(backward, given | (backward.sources - sample.everything), when)


def operator_name(event: Event) -> str:
    """`mul_` for "aten.mul_.Tensor"."""
    return (event.operator or "..").split(".")[1]


def needs_values(event: Event) -> bool:
    """Whether Python reads a tensor's values, or a shape comes from them."""
    if event.rule == "data-dependent":  # the wrapper warns of more than the systems refuse
        shapes = ("nonzero", "index", "masked_select", "_unique2", "unique_dim")
        return operator_name(event) in (*shapes, "equal", "allclose")
    return event.rule in ("item", "data-access")


def breaks_without_values(event: Event) -> bool:
    """For tensors that have a storage, but nothing in it."""
    asks_for_memory = operator_name(event) in ("untyped_storage", "storage", "data_ptr")
    return needs_values(event) and not asks_for_memory


def breaks_a_transform(event: Event) -> bool:
    if event.rule == "data-dependent":
        return needs_values(event) or operator_name(event).startswith("index_put")
    return RULES[event.rule].family is not None
