"""The real faults in torch's op database, by op.

tests/torch_db/test_faults.py confirms each with vmap or FakeTensorMode, where either applies.
"""

from opinfo.expected import ExpectedFailure


def _write(check: str, reason: str, torch: str | None = None) -> ExpectedFailure:
    return ExpectedFailure(check, "mixed-inplace", reason, torch=torch)


_STATISTICS = _write(
    "forward", "in training it writes statistics of the input into running_mean and running_var"
)
_RENORM = _write("forward", "with max_norm it rescales the indexed rows of weight in place")
_THROUGH_THE_MEAN = "the gradient through the mean is added in place to the one through the output"
_RESIZE = ExpectedFailure("forward", "resize", "resizing is what the op is for")


def _chunked(torch: str, dtypes: tuple[str, ...], inplace: int, out: int) -> list[ExpectedFailure]:
    """How many lines are at fault depends on the release, and on the accumulator's dtype."""
    reason = "its backward accumulates chunks into buffers that are made from one operand"
    return [
        ExpectedFailure("backward", rule, reason, count=count, torch=torch, dtype=dtype)
        for dtype in dtypes
        for rule, count in (("mixed-inplace", inplace), ("mixed-out", out))
    ]


FAULTS: dict[str, list[ExpectedFailure]] = {
    "item": [ExpectedFailure("forward", "item", "reading the value is what the op is for")],
    "narrow": [ExpectedFailure("forward", "item", "a tensor `start` is read with item()")],
    "tensor_split": [
        ExpectedFailure("forward", "item", "a 0-dim tensor of sections is read with item()"),
        ExpectedFailure("forward", "data-access", "a tensor of indices is read through a pointer"),
    ],
    "resize_": [_RESIZE],
    "resize_as_": [_RESIZE],
    "linalg.matrix_rank": [
        ExpectedFailure(
            "forward",
            "mixed-out",
            "it sums through out= into a result made from the matrix, though a tensor tolerance "
            "may be the subclass",
        )
    ],
    "native_batch_norm": [_STATISTICS],
    "_native_batch_norm_legit": [_STATISTICS],
    "nn.functional.batch_norm": [_STATISTICS],
    "nn.functional.instance_norm": [_STATISTICS],
    "native_group_norm": [_write("backward", _THROUGH_THE_MEAN, torch="<2.14")],
    "nn.functional.embedding": [_RENORM],
    "nn.functional.embedding_bag": [_RENORM],
    "nn.functional.gaussian_nll_loss": [
        ExpectedFailure("forward", "item", "it validates `var` with `if torch.any(var < 0)`"),
        _write(
            "forward_ad", "`var.clamp_` writes a tangent that depends on `var` into the old tangent"
        ),
    ],
    "nn.functional.poisson_nll_loss": [
        _write(
            "forward_ad",
            "with full=True, `loss += stirling` writes a tangent that depends on `target` into "
            "one that does not",
        )
    ],
    "nn.functional.linear_cross_entropy.chunked_none": [
        *_chunked("==2.13.*", ("float32", "float64"), inplace=7, out=5),
        *_chunked("==2.13.*", ("float16", "bfloat16"), inplace=8, out=4),
        *_chunked(">=2.14", ("float32", "float64"), inplace=10, out=6),
        *_chunked(">=2.14", ("float16", "bfloat16"), inplace=10, out=5),
    ],
}
