"""A copy costs what the tensors hold, and not what lies around them."""

import pytest
import torch

import compliance
from compliance.calls.copies import MOST_SPARE_BYTES, Copier

SIDE = 1500


@pytest.fixture(scope="module")
def large():
    return torch.arange(SIDE * SIDE, dtype=torch.float32).view(SIDE, SIDE)


def size(tensors):
    return sum(t.untyped_storage().nbytes() for t in tensors)


@pytest.mark.parametrize(
    "cut",
    [
        lambda t: (t[0, :3], t[-1, 5:8]),
        lambda t: (t[:3, :3], t[7, ::5]),
        lambda t: (t[:2].T, t[4, 1].expand(SIDE, SIDE)),
        lambda t: (t[5, 5:5], torch.view_as_complex(t[9].view(-1, 2)).conj()),
    ],
)
def test_a_slice_keeps_its_strides_and_leaves_its_base_behind(large, cut):
    copies = Copier(tensors := cut(large))()
    assert size(copies) < MOST_SPARE_BYTES
    for copy, tensor in zip(copies, tensors, strict=True):
        assert torch.equal(copy, tensor)
        assert (copy.stride(), copy.is_conj()) == (tensor.stride(), tensor.is_conj())


@pytest.mark.parametrize("cut", [lambda t: (t[:, 0], t[:, 1]), lambda t: (t[:, :2], t.T[5:7])])
def test_columns_lose_their_gaps_but_stay_non_contiguous(large, cut):
    copies = Copier(tensors := cut(large))()
    assert size(copies) < MOST_SPARE_BYTES
    assert all(map(torch.equal, copies, tensors))
    assert not any(copy.is_contiguous() for copy in copies)


@pytest.mark.parametrize("cut", [lambda t: (t[3, :8], t[3, 4:9]), lambda t: (t[:, :2], t[:, 1])])
def test_slices_that_overlap_still_do(large, cut):
    first, second = Copier(cut(large))()
    first.fill_(-1)
    assert second[0] == -1 and large.min() == 0


def test_a_small_base_is_kept_whole():
    (copy,) = Copier([torch.arange(9.0)[3:5]])()
    assert copy.as_strided((2,), (1,), 0).tolist() == [0, 1]


@pytest.mark.filterwarnings("ignore::UserWarning")
@pytest.mark.parametrize("layout", [torch.sparse_coo, torch.sparse_csr])
def test_a_sparse_tensor_is_not_made_dense(layout):
    def sparse(columns, values):
        return torch.sparse_coo_tensor([[0, 5], columns], values, (10**6, 10**6)).to_sparse(
            layout=layout
        )

    def other_for_subclasses(result):
        return lambda s: s * 2 if type(s) is torch.Tensor else result

    given = (sparse([1, 7], [1.0, 0.0]),)
    assert compliance.check(lambda s: s * 2, given, checks=["forward", "mutation", "samples"]).ok
    same = other_for_subclasses(sparse([1, 9], [2.0, 0.0]))
    assert compliance.check(same, given, checks=["forward"]).ok
    wrong = other_for_subclasses(sparse([1, 9], [2.0, 3.0]))
    (finding,) = compliance.check(wrong, given, checks=["forward"]).findings
    assert finding.message.endswith("is 3, not 0, at [5, 9]")
