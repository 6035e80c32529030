import pytest
import torch
from hypothesis import strategies as st

from opinfo import DescriptorError, ErrorInput, ExpectedFailure, OpInfo, SampleInput, Subgradient
from opinfo.samples import LAYOUTS, Make

MAKE = Make(torch.device("cpu"), torch.float64)
SAMPLE = SampleInput(1)


def samples(make):
    yield SampleInput(make(2))


@pytest.mark.parametrize(
    ("fields", "message"),
    [
        ({"op": None}, "`op` is required"),
        ({"op": torch.autograd.Function}, "pass `Function.apply`"),
        ({"sample_inputs": None}, "`sample_inputs` is required"),
        ({"sample_inputs": [SAMPLE]}, "`sample_inputs` must be a function"),
        ({"inplace_varient": torch.sin_}, "did you mean `inplace_variant`"),
        ({"dtypes": ["float32"]}, "`dtypes` must hold dtype values"),
        ({"dtypes": []}, "`dtypes` is empty"),
        ({"mutates": [1.5]}, "`mutates` must hold"),
        ({"strategy": [SAMPLE]}, "`strategy` must be a Hypothesis strategy"),
        ({"expected_failures": [ExpectedFailure("forward", "item")]}, "`reason` is required"),
        ({"expected_failures": [{"why": "x"}]}, "unknown key 'why'"),
        ({"expected_failures": ExpectedFailure("a", "b", "c", torch="2")}, "version range"),
        ({"expected_failures": ExpectedFailure("a", "b", "c", count=0)}, "`count` must be"),
    ],
)
def test_a_mistake_names_the_op_and_the_field(fields, message):
    with pytest.raises(DescriptorError, match=f"OpInfo 'sine'.*{message}"):
        OpInfo("sine", **{"op": torch.sin, "sample_inputs": samples, **fields})


@pytest.mark.parametrize(
    ("item", "message"),
    [
        (SAMPLE, "must yield ErrorInputs, not SampleInput"),
        (ErrorInput((1,)), "`sample` must be a SampleInput"),
        (ErrorInput(SAMPLE, "negative"), "`raises` must be an exception class"),
        (ErrorInput(SAMPLE, match="("), "not a regular expression"),
        (ErrorInput(SAMPLE, phase="jvp"), "`phase` must be one of"),
        (ErrorInput(SAMPLE, variant="in-place"), "`variant` must be one of"),
        (ErrorInput(SAMPLE, torch="old"), "version range"),
    ],
)
def test_a_wrong_error_input_is_rejected(item, message):
    op = OpInfo("sine", torch.sin, samples, error_inputs=lambda make: [item])
    with pytest.raises(DescriptorError, match=f"'sine': `error_inputs`.*{message}"):
        list(op.generate("error_inputs", MAKE, ErrorInput))


def test_a_subgradient_must_pin_something():
    op = OpInfo("sine", torch.sin, samples, subgradients=lambda make: [Subgradient(SAMPLE, None)])
    with pytest.raises(DescriptorError, match="pins no gradient"):
        list(op.generate("subgradients", MAKE, Subgradient))


def test_a_strategy_is_given_or_returned():
    strategy = st.just(SAMPLE)
    for field in (strategy, lambda make: strategy):
        op = OpInfo("sine", torch.sin, samples, strategy=field)
        assert op.search_strategy(MAKE) is strategy
    with pytest.raises(DescriptorError, match=r"`strategy` must be.*not generator"):
        OpInfo("sine", torch.sin, samples, strategy=samples).search_strategy(MAKE)


@pytest.mark.parametrize("layout", LAYOUTS)
def test_make_tensor_keeps_values_and_is_a_leaf(layout):
    tensor = MAKE.tensor([[-0.0, 1, 2], [3, 4, 5]], layout=layout)
    assert tensor.tolist() == [[0, 1, 2], [3, 4, 5]] and tensor[0, 0].signbit()
    assert tensor.dtype == torch.float64 and tensor.is_leaf and tensor.requires_grad
    assert tensor.is_contiguous() == (layout == "contiguous")


def test_only_floating_tensors_require_grad():
    assert MAKE(2).requires_grad
    assert not MAKE(2, dtype=torch.int64).requires_grad
    assert not MAKE.tensor([1], dtype=torch.int64).requires_grad
