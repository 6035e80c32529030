import pickle

import pytest
import torch

from compliance.watch.packing import pickled

VALUES = torch.tensor([[1.0, -0.0, torch.nan], [torch.inf, 2.5, -3.0]])
TENSORS = {
    "transposed": VALUES.t(),
    "a column": VALUES[:1, 2],
    "bfloat16": VALUES.bfloat16(),
    "bool": VALUES > 0,
    "conjugate": (torch.arange(3.0) * 1j).conj(),
    "a scalar": torch.tensor(7),
    "empty": torch.ones(0, 3),
    "sparse": torch.eye(2).to_sparse(),
}


@pytest.mark.parametrize("name", TENSORS)
def test_a_tensor_comes_back_the_same(name):
    (back,) = pickle.loads(pickled([TENSORS[name]]))
    torch.testing.assert_close(back, TENSORS[name], rtol=0, atol=0, equal_nan=True)
