"""Names the C++ function that made a call."""

import re

from subclasses import private

# Dispatcher, binding and generated glue: never the formula that a person wrote.
_GLUE = re.compile(
    r"c10::|std::|pybind11::|at::_ops::|at::Tensor(Base)?::|at::\w+$|at::(impl|detail|indexing)::"
    r"|at::\(anonymous namespace\)|torch::(ADInplaceOrView|detail|impl|jit|unwind|Captured)"
    r"|torch::autograd::(\w+$|impl::|Node::|PyNode|basicAutograd|autogradNot)"
    r"|at::(compositeimplicitautograd|compositeexplicitautograd|redispatch)"
    r"|\(anonymous namespace\)::(python|Concrete)|torch::handle_torch|\?\?|_?Py|THP"
    r"|at::native::(item|is_nonzero)$"
)
_CALL = re.compile(r"at::_ops::\w+::call")
_INTERPRETER = re.compile(r"_?PyEval|torch::autograd::Engine")


def cpp_caller(stack: object) -> str | None:
    """The C++ function that called the operator, or None if Python did or symbols are missing."""
    try:
        names = [_bare(name) for name in private.cpp_function_names(stack)]
    except RuntimeError:  # torch cannot unwind on every platform
        return None
    called = False  # the frames before the operator's `call` are its own dispatch
    for name in names:
        if not called:
            called = bool(_CALL.match(name))
        elif _INTERPRETER.match(name):
            break
        elif "::" in name and not _GLUE.match(name):
            return name
    return None


def autograd_kernel_of(function: str) -> str | None:
    """The operator whose generated autograd kernel this is. That is where its jvp formula is."""
    if "::VariableType::" not in function:
        return None
    return re.sub(r"_[A-Z]\w*$", "", function.rpartition("::")[2])  # add__Tensor is add_


def _bare(symbol: str) -> str:
    """The qualified name, without return type, template arguments and parameters."""
    anonymous = "(anonymous namespace)"
    symbol = symbol.replace(anonymous, "\0")
    while (shorter := re.sub(r"<[^<>]*>", "", symbol)) != symbol:
        symbol = shorter
    name = symbol.partition("(")[0].strip().rpartition(" ")[2]
    return name.removesuffix("::operator").replace("\0", anonymous)
