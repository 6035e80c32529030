"""The functions that a patch may add to a file.

TorchScript takes them all. `fx.wrap` keeps a symbolic trace out of those that ask about shapes.
"""

AS_WRITTEN, READY_FOR, SPREAD, IS_EVER = "_as_written", "_ready_for", "_spread", "_is_ever"

HELPERS = {
    AS_WRITTEN: '''\
@{torch}.fx.wrap
def _as_written(result: {torch}.Tensor, target: {torch}.Tensor) -> {torch}.Tensor:
    """What an in-place step would have left in `target`."""
    if result.shape != target.shape:
        raise RuntimeError("the operand does not broadcast to the target")
    if result.is_floating_point() and not target.is_floating_point():
        raise RuntimeError("the result can't be cast to the target's dtype")
    return result.to(target.dtype)
''',
    READY_FOR: '''\
def _ready_for(target: {torch}.Tensor, value: {torch}.Tensor) -> {torch}.Tensor:
    """A copy of `target` that is batched, or a subclass, if `value` is."""
    keep = value.new_ones((), dtype={torch}.bool, device=target.device)
    keep = keep & target.new_ones((), dtype={torch}.bool)
    return {torch}.where(keep, target, value.sum().to(target))
''',
    SPREAD: '''\
@{torch}.fx.wrap
def _spread(mask: {torch}.Tensor, x: {torch}.Tensor, dim: int = 0) -> {torch}.Tensor:
    """What `mask` selects as an index from `dim` on, with the shape of `x`."""
    end = dim + mask.dim()
    if mask.shape != x.shape[dim:end]:
        raise IndexError("the shape of the mask does not match the tensor's")
    mask = mask.reshape(list(mask.shape) + [1] * (x.dim() - end))
    return {torch}.ones_like(x, dtype={torch}.bool) & mask.to(x.device)
''',
    IS_EVER: '''\
def _is_ever(test: {torch}.Tensor, answer: bool) -> bool:
    """Whether `bool(test) == answer`, in any row of a batch. False if traced."""
    if not {torch}.jit.is_scripting():
        if isinstance(test, {torch}.Tensor):
            if {torch}.compiler.is_compiling():
                return False
            rows = {torch}.func.debug_unwrap(test.reshape(()).bool() == answer)
            has_values = rows.untyped_storage().device.type != "meta"
            return has_values and bool(rows.any())
    return bool(test) == answer
''',
}


def is_helper_in(text: bytes, name: str) -> bool:
    """Whether a file's function of that name is ours, which its docstring shows."""
    return name in HELPERS and HELPERS[name].split('"""')[1].encode() in text
