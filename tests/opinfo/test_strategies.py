import pytest
import torch
from hypothesis import find, given, settings

from opinfo import strategies
from opinfo.samples import Make

QUICK = settings(derandomize=True, database=None, deadline=None, max_examples=40)
THOROUGH = settings(QUICK, max_examples=500)


@QUICK
@given(strategies.tensors(low=-0.25, high=3))
def test_tensors_stay_in_range(tensor):
    assert tensor.requires_grad and ((tensor >= -0.25) & (tensor <= 3)).all()


@QUICK
@given(strategies.broadcastable_shapes(3))
def test_shapes_broadcast(shapes):
    assert len(shapes) == 3 and len(torch.broadcast_shapes(*shapes)) <= 3


@pytest.mark.parametrize("value", ["0.0", "-0.0", "-1.0", "-3.3", "7.1"])
def test_scalars_favour_zeros_negatives_and_bounds(value):
    found = find(strategies.scalars(-3.3, 7.1), lambda x: repr(x) == value, settings=THOROUGH)
    assert repr(found) == value


@pytest.mark.parametrize(
    "wanted", [lambda t: t.ndim == 0, lambda t: t.numel() == 0, lambda t: not t.is_contiguous()]
)
def test_tensors_reach_the_awkward_cases(wanted):
    assert wanted(find(strategies.tensors(), wanted, settings=THOROUGH))


@pytest.mark.parametrize("dtype", [torch.complex64, torch.uint8, torch.bool])
def test_samples_take_the_dtype_under_test(dtype):
    strategy = strategies.samples(strategies.tensors((2,)), 3, alpha=strategies.scalars())
    with strategies.bound_to(Make(torch.device("cpu"), dtype)):
        sample = find(strategy, lambda _: True, settings=QUICK)
    assert (sample.args[0].dtype, sample.args[1], sample.kwargs) == (dtype, 3, {"alpha": 1.0})


def test_an_empty_range_is_refused():
    with pytest.raises(ValueError, match="in order"):
        strategies.scalars(1, 0)
