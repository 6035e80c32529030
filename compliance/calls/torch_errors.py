"""What torch's errors and warnings mean. Their wording is known only here and in `explaining`."""

import dis
import re
import traceback

import torch

from subclasses.location import Owner, Site

_FATAL = re.compile(
    r"can't allocate memory|not enough memory|(CUDA|MPS backend|XPU|HIP) out of memory"
    r"|std::bad_alloc|_ALLOC_FAILED|(CUDA|HIP) error: (out of memory|device-side assert|an illegal)"
)
_NO_DERIVATIVE = re.compile(
    r"derivative for .* is not implemented|no autograd formula|must implement (either )?the"
    r"|forward[- ](mode )?AD (with|is not|not)|differentiate twice"
    r"|support automatic differentiation"
    r"|not differentiable with respect to|incompatible with \.grad\(\)|does not support forward"
)
_LOOPS = re.compile(r"have not yet implemented the batching rule for ([\w:.]*\w)")
_BACKWARD_OF = re.compile(r"Error detected in (\S+?)\. Traceback of forward call")
_ASSERTIONS = ("_check_with", "_assert")  # in torch/__init__.py. They raise their caller's message


def is_fatal(error: BaseException) -> bool:
    """Whether memory ran out, or the device is lost."""
    if isinstance(error, MemoryError | torch.OutOfMemoryError):
        return True
    return isinstance(error, RuntimeError) and bool(_FATAL.search(str(error)))


def says_no_derivative(error: BaseException) -> bool:
    """Whether the derivative does not exist, rather than that it failed."""
    return isinstance(error, NotImplementedError) or bool(_NO_DERIVATIVE.search(str(error)))


def says_leaf_was_written(error: BaseException | None) -> bool:
    return "leaf Variable" in str(error)


def looped_operator(warning: object) -> str | None:
    """The operator without a batching rule, if the warning says that vmap loops over the rows."""
    match = _LOOPS.search(str(warning))
    return match[1] if match else None


def failed_node(warning: object) -> tuple[str, list[str]] | None:
    """If anomaly mode warns of an autograd node: its name, and the stack that made it."""
    match = _BACKWARD_OF.search(text := str(warning))
    return (match[1], text.partition("Previous calc")[0].splitlines()) if match else None


def is_raised_by_user(error: BaseException) -> bool:
    """Whether it comes from the user's own `raise`, `assert` or `torch._check`."""
    link = error.__traceback__
    if link is None:
        return False
    *callers, innermost = (frame.f_code for frame, _ in traceback.walk_tb(link))
    if innermost.co_name in _ASSERTIONS and innermost.co_filename == torch.__file__:
        innermost = next(code for code in reversed(callers) if code.co_filename != torch.__file__)
        return Site(innermost.co_filename, 0, "").owner is Owner.USER
    while link.tb_next is not None:
        link = link.tb_next
    is_a_raise = dis.opname[innermost.co_code[link.tb_lasti]] == "RAISE_VARARGS"
    return is_a_raise and Site(innermost.co_filename, 0, "").owner is Owner.USER
