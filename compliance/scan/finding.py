"""What a scan finds for one callee: its calls, or why it has none."""

import inspect
import re
from dataclasses import replace

import torch

from compliance.model import SkipKind
from compliance.running import confinement
from compliance.scan import polish, private, starts
from compliance.scan.callee import Signature
from compliance.scan.frontier import Attempt
from compliance.scan.keeping import Samples
from compliance.scan.records import Callee, Found
from compliance.scan.search import Search
from compliance.scan.sources import is_stub, source_of
from compliance.scan.trials import NO_TENSOR
from compliance.scan.ways import SearchFor, first_call

_TRIALS_FOR_FINITE_RESULTS = 60
_ABSTRACT = "it is abstract"
_FOR_ARRAYS = "it returns no tensor, and its module speaks only of NumPy"


def find_calls(callee: Callee, search_for: SearchFor) -> Found:
    search = search_for(Signature(callee))
    if problem := _why_abstract(search.signature):
        return Found(callee, problem=problem, skip_kind="abstract")
    if not _may_have_tensors(search):
        return Found(callee, problem=NO_TENSOR, skip_kind="no-tensor")
    documented = starts.from_examples(search).calls
    confinement.refusals.clear()  # the examples' own
    search, first = first_call(search, search_for)
    if error := first.outcome.error:
        for stub in () if callee.method else first.outcome.raised_in[:1]:
            if _is_left_to_subclasses(search.signature, stub.co_name):
                return Found(callee, problem=_ABSTRACT, skip_kind="abstract")
        kind: SkipKind = "no-tensor" if first.outcome.lacks_tensors else "not-called"
        if error == AssertionError.__name__ and (line := first.outcome.code.partition("\n")[0]):
            error += f": {line.strip()}"  # it has no message
        guess, problem = search.call_of(first), [*confinement.refusals, error][0]
        return Found(callee, (guess,), problem=problem, skip_kind=kind)
    gives_tensors = first.outcome.has_outputs or first.outcome.written
    if not gives_tensors and _is_numpy_code(search.signature):
        return Found(callee, (search.call_of(first),), problem=_FOR_ARRAYS)
    first = polish.polished(search, _finite_if_possible(search, first), starts.starts_of(search))
    samples = Samples(search, first)
    examples_apply = documented and not (search.signature.first or search.signature.heir)
    if examples_apply and all(search.attempt(it).outcome.raised for it in documented):
        samples.left_out.append(starts.EXAMPLES)
    return samples.found()


def _why_abstract(signature: Signature) -> str | None:
    method, value = signature.callee.method, signature.value
    if signature.is_module_class and not (method or private.has_forward(value)):
        return "it has no `forward`"
    own = method or signature.call_method
    if inspect.isabstract(value) or _is_left_to_subclasses(signature, own):
        return _ABSTRACT
    return None


def _may_have_tensors(search: Search) -> bool:
    signature = search.signature
    method, value = signature.callee.method, signature.value
    if method:  # a module's method may compute from its parameters alone
        source = source_of(signature.entry)
        returns = re.search(r"\breturn (?!self\b$|None)", source, re.MULTILINE)
        result = str(getattr(signature.entry, "__annotations__", {}).get("return", "Tensor"))
        has_tensors = signature.is_module_class and bool(returns) and "Tensor" in result
    else:
        has_tensors = signature.is_class or isinstance(value, torch.nn.Module)
    return has_tensors or search.moves.may_take_tensor


def _is_numpy_code(signature: Signature) -> bool:
    """NumPy takes a tensor for an array, but what goes wrong then is no one's concern."""
    source = source_of(inspect.getmodule(signature.entry))
    for_tensors = re.search(r"(?i)torch|tensor|\.(numpy|detach|cpu)\(", source)
    return bool(re.search(r"(?m)^(import|from) (numpy|scipy)\b", source)) and not for_tensors


def _is_left_to_subclasses(signature: Signature, method: str) -> bool:
    """Whether the method only raises NotImplementedError, and a subclass has one of its own."""
    if not (signature.is_class and is_stub(getattr(signature.value, method, None))):
        return False
    subclasses: list[type] = type.__subclasses__(signature.value)
    return any(method in vars(it) for it in subclasses)


def _finite_if_possible(search: Search, first: Attempt) -> Attempt:
    """A call with empty or non-finite results is the last resort."""
    if polish.mended(search, first, range(len(first.arguments))).outcome.is_sound:
        return first
    outcome = replace(first.outcome, error="")
    for attempt in search.nearby(Attempt(first.arguments, outcome), _TRIALS_FOR_FINITE_RESULTS):
        if not attempt.outcome.error and attempt.outcome.is_sound:
            return attempt
    return first
