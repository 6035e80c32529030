"""Calls as descriptors. A scan checks the very text that `--emit` writes."""

import re
import sys
import textwrap
from collections.abc import Sequence
from pathlib import Path
from types import ModuleType

import torch

from compliance.diagnostics.escaping import visible
from compliance.scan import values
from compliance.scan.imports import Imports
from compliance.scan.records import Call, Found
from opinfo import OpInfo, SampleInput

GUIDE = '''\
Each `yield` is one call. Add one for each branch that these do not take.
`make` builds a random tensor, with the keywords of torch.testing.make_tensor.
"""'''
_WIDTH = 79
_IMPORT = "from opinfo import OpInfo, SampleInput"
_CALLING = '''\
def calling(method):
    """Each sample builds an instance, so that its parameters are checked too."""

    @functools.wraps(method)
    def call(self, /, *args, **kwargs):
        return self(*args, **kwargs)

    return call'''
_INITIALISED = '''\
def initialised(module, /, *args, **kwargs):
    """A lazy module gets its parameters from its first call."""
    with torch.no_grad():
        module(*args, **kwargs)
    return SampleInput(module, *args, **kwargs)'''
_PREPARED = '''\
def prepared(instance, method, /, *args, **kwargs):
    """The op needs this method to have run."""
    getattr(instance, method)(*args, **kwargs)
    return instance'''
_RANDOMISED = '''\
def randomised(module):
    """Its constructor leaves the weights to the model around it."""
    for parameter in module.parameters():
        torch.nn.init.uniform_(parameter, -0.5, 0.5)
    return module'''
_STAND_IN = '''\
class StandIn(torch.nn.Module):
    """For a network that the op is given, whatever it passes to that."""

    def forward(self, /, *args, **kwargs):
        for value in (*args, *kwargs.values()):
            if isinstance(value, torch.Tensor):
                return value.tanh()
        raise TypeError("it is given no tensor")'''
_HELPERS = {"calling": _CALLING, "initialised": _INITIALISED}
_HELPERS |= {"prepared": _PREPARED, "randomised": _RANDOMISED, "StandIn": _STAND_IN}
# A file in this package, so that findings never point into the text.
_FILE = str(Path(__file__).with_name("<descriptors>"))


def sample_source(call: Call, imports: Imports) -> str:
    function = "initialised" if call.is_lazy else "SampleInput"
    return f"{function}({', '.join(call.parts(imports.name_of))})"


def evaluate(text: str, imports: Imports, **names: object) -> ModuleType:
    """Dynamo finds a function's module by its name, so each text gets a module of its own."""
    module = ModuleType(f"_compliance_scan_{len(sys.modules)}")
    given = {"torch": torch, "OpInfo": OpInfo, "SampleInput": SampleInput}
    vars(module).update(given | imports.objects() | names)
    exec(compile(text, _FILE, "exec"), vars(module))
    return module


def sample_of(call: Call, make: object) -> SampleInput:
    imports = Imports()
    text = "\n".join(_with_helpers([f"sample = {sample_source(call, imports)}"]))
    sample: SampleInput = evaluate(text, imports, make=make).sample
    return sample


def descriptor_of(found: Found) -> OpInfo:
    imports = Imports()
    module = evaluate(f"import functools\n{_body([found], imports)}", imports)
    sys.modules[module.__name__] = module
    op: OpInfo = module.op
    return op


def file_text(title: str, found: Sequence[Found], folder: Path, root: Path, also: list[str]) -> str:
    """`also` names the modules that must be imported for the sake of their operators."""
    imports = Imports()
    body = _body([it for it in found if it.calls], imports)
    standard, statements = imports.statements(folder, root, also)
    standard |= {"import functools"} if _CALLING in body else set()
    sections = [
        [f'"""{visible(title)}'.replace("\\", "/"), "", GUIDE],
        sorted(standard, key=lambda line: (line.startswith("from"), line)),
        ["import torch", _IMPORT] if "torch." in body else [_IMPORT],
        statements,
    ]
    head = "\n\n".join("\n".join(lines) for lines in sections if lines)
    problems = (f"{it.callee.name}: {it.problem}" for it in found if it.problem)
    left = [line for problem in problems for line in _comment(problem)]
    tail = "\n".join(["", "# Not called:", *left, ""]) if left else ""
    return f"{head}\n\n\n{body}\n{tail}"


def _body(found: Sequence[Found], imports: Imports) -> str:
    blocks, ops = [], []
    for it in found:
        op, value = imports.name_of(it.callee.ref), it.callee.ref.resolve()
        short = op.removesuffix(".apply").removesuffix(".default").split(".")
        short = short[3:] if short[:2] == ["torch", "ops"] else short[-1:]
        function = "_".join([*short, *filter(None, [it.callee.method])])
        function = imports.unused(f"{function}_samples") if found[1:] else "samples"
        lines = [
            f"def {function}(make):",
            *(line for each in it.remarks for line in _comment(each, "    ")),
        ]
        lines += (f"    yield {sample_source(call, imports)}" for call in it.calls)
        blocks.append("\n".join(lines))
        if it.callee.method:
            op = f"{op}.{it.callee.method}"
        elif isinstance(value, type):
            op = f"calling({op}.{'forward' if issubclass(value, torch.nn.Module) else '__call__'})"
        fields = [values.source(values.of(it.callee.name), str), op, function]
        if it.mutates:
            fields.append(f"mutates={values.source(values.of([*it.mutates]), str)}")
        ops.append(f"OpInfo({', '.join(fields)})")
    if len(ops) == 1:
        listed = f"op = {ops[0]}"
    else:
        listed = "\n".join(["OPS = [", *(f"    {it}," for it in ops), "]"])
    return "\n\n\n".join(_with_helpers([*blocks, listed]))


def _with_helpers(blocks: list[str]) -> list[str]:
    code = re.sub(r"(?m)^ *#.*", "", "\n".join(blocks))
    used = (text for name, text in _HELPERS.items() if re.search(rf"(?<![\w.]){name}\(", code))
    return [*used, *blocks]


def _comment(text: str, indent: str = "") -> list[str]:
    """Of its first line. ruff wraps code, but no comment."""
    start, line = f"{indent}# ", visible(text.partition("\n")[0])
    return textwrap.wrap(line, _WIDTH, initial_indent=start, subsequent_indent=f"{start}  ")
