"""Likely values for a parameter, from its annotation, its name and its docstring."""

import enum
import inspect
import itertools
import re
import sys
from collections.abc import Iterable, Iterator
from dataclasses import replace
from typing import Protocol

import torch

from compliance.scan import collaborators, docstrings, values
from compliance.scan.docstrings import SIZE
from compliance.scan.parameters import REQUIRED, Parameter, constructor_of, is_record
from compliance.scan.uses import is_a_time, is_a_width, is_used_as_a_number, use_of
from compliance.scan.values import COUNTING, Built, Constant, Items, Ref, Tensor, Text, Value

_SQUARE, _ROW = Tensor((SIZE, SIZE)), Tensor((SIZE,))
_FIXED = Tensor((SIZE, SIZE), bounds=(0, 1), requires_grad=False)
_STATISTIC = Tensor((SIZE,), bounds=(0.5, 1.5), requires_grad=False)
_CLASSES, _INDICES, _MASK = _ROW.typed("int64"), _SQUARE.typed("int64"), _SQUARE.typed("bool")
_TIMES = (_ROW.within(0.1, 0.9), _CLASSES, Constant(0.5), Constant(1))
_LENGTHS = _CLASSES.within(2, 3)
_LAYERS = (Built(Ref("torch.nn", "Tanh")), Built(Ref("torch.nn", "Linear"), (Constant(SIZE),) * 2))
_STAND_IN = Text("StandIn()")
NETWORKS = (_LAYERS[1], _STAND_IN)
_FUNCTIONS = (Ref("torch", "tanh"), Ref("torch", "mul"), Ref("torch.nn", "Identity"))

# Each row is a kind of value: the annotations that take it, and its guesses, likeliest first.
_MANY = r"\b(?:list|sequence|iterable|tuple|collection)\["
_KINDS: dict[str, tuple[str, tuple[object, ...]]] = {
    "callable": (r"callable(\[.*\])?|\btype\[.*\]", (*_FUNCTIONS, *_LAYERS)),
    "dict": (r"\b(dict|mapping)\b(\[.*\])?", (Items((_SQUARE,), keys=("x",)), Items((), keys=()))),
    "tensors": (_MANY + r".*?tensor.*?\]", ([_SQUARE] * 2, [_SQUARE], [_SQUARE] * 3, [_ROW] * 2)),
    "ints": (_MANY + r".*?int.*?\]|\.size\b", ((2, 2), (SIZE,), (1, 1), (SIZE, SIZE), (0,), (1,))),
    "floats": (_MANY + r".*?(float|number).*?\]", ((0.5, 0.5), (2.0, 2.0), (0.5,), (0.5,) * 3)),
    "bools": (_MANY + r"bool.*?\]", ([True] * 3, [True] * 2)),
    "strs": (_MANY + r"str.*?\]", (["a", "b"],)),
    "layers": (_MANY + r".*?module.*?\]", (list(_LAYERS),)),
    "tensor": (r"tensor|\.parameter\b", (_SQUARE, _ROW, _CLASSES, _INDICES, _MASK, Tensor(()))),
    "layer": (r"\bmodule\b", _LAYERS),
    "int": (r"\b(sym)?int\b", (SIZE, 2, 1, 0, 3, 8, -1)),
    "float": (r"\b(float|number|scalar|complex)\b", (0.5, 2.0, 1.0, 0.0, 2)),
    "bool": (r"\bbool\b", (False, True)),
    "str": (r"\bstr\b", ("mean", "none", "constant")),
    "dtype": (r"dtype|scalartype", (Text("make.dtype"), Text("torch.int64"))),
    "device": (r"\bdevice\b", (Text("make.device"),)),
    "layout": (r"\blayout\b", (Text("torch.strided"), Text("torch.sparse_csr"))),
    "format": (r"memory_?format", (Text("torch.contiguous_format"),)),
    "none": (r"optional|\bnone", (None,)),
}
# By the end of a name. Of the first row that matches, the guesses that the annotation allows.
_NAMES: dict[str, tuple[object, ...]] = {
    r"^(dim|axis|dimension)s?\d?|^(start|source)_?(dim)?": (1, 0, -1, (1,), (0, 1), (-2, -1)),
    r"^(n|num)_(tokens|labels|targets|indices|timesteps|images|modules|blocks)": (SIZE, 2, 8),
    r"(layer|block|stage)_(index|idx|id)": (0, 1),
    r"timesteps?": (0, 1, 999, _CLASSES, Tensor((), "int64", (0, 1)), _ROW),
    r"path|file|filename|dir|directory|folder|url|name|prefix|suffix": ("a",),
    r"mask|cond|condition": (_MASK, _ROW.typed("bool"), _FIXED),
    r"index|indices|idx|ids|tokens|inds": (_CLASSES, _INDICES, 0, (1, 2)),
    r"offsets|ptr": (replace(_CLASSES, exactly=COUNTING), (0, 1)),
    r"lengths?|lens|batch_sizes|repeats|counts": (_LENGTHS, 2, (2,) * SIZE),
    r"^target\w*|targets?|true|gt|truth": (_FIXED, _CLASSES, _INDICES),
    r"labels?|classes_?id": (_CLASSES, _INDICES, _FIXED),
    r"running_\w+": (_STATISTIC,),
    r"^b_\w+|bias": (_ROW, True),
    r"pos_weight|class_weights?": (_STATISTIC,),
    r"images?\d?|imgs?\d?": (Tensor((2, 3, 8, 8), bounds=(0, 1)),),
    r"eps|epsilon|[ar]?tol|rcond": (1e-5,),
    r"(kernel|window|filter)_?(size|len|length)?|ksize": (3, 2, (3, 3), (2, 2), (1, 1)),
    r"strides?|dilation|groups|layers|depth|step": (1, 2, (1, 1), (2, 2)),
    r"pad|padding|padding_idx|offset|level|start|min|low": (0, 1, (0, 0), (1, 1), 0.0, "same"),
    r"heads?|nhead|chunks|sections|patch_size|^k|top_?k|factor|order|degree": (2, 1, 2.0),
    r"^(spatial_dims|n_?dims?)": (2,),
    r"shape|sizes": ((SIZE,), (SIZE, SIZE), SIZE),
    r"^n|^(n|num|d)_\w+|steps|size|features|channels?|chans|ch|planes|dims?|width|height|bins": (
        *(SIZE, 2, 8),
        *((SIZE, SIZE), (2, 2)),
    ),
    r"^p|prob|rate|dropout|ratio|momentum|^q": (0.5, 0.0, 2, "fro"),
    r"^ord": (2, "fro"),
    r"amount|fraction": (0.5,),
    r"alpha|beta|gamma|scale|margin|temperature|tau|threshold|sigma|std|^lambd\w*|max|high": (
        *(0.5, 1.5, 2),
        *((0.5, 0.5), _STATISTIC),
    ),
    r"keepdims?|inplace|^(is|use|with|has)_\w+|training|train": (False, True),
    r"reduction|reduce": ("mean", "sum", "none"),
    r"equation|eqn|pattern": ("ij,jk->ik", "a b -> b a", "b *"),
    r"dtype": (Text("make.dtype"),),
    r"device": (Text("make.device"),),
    r"^f|fn|func|function|activation|act|criterion": (*_FUNCTIONS, *_LAYERS),
    r"model|module|net|network|layer|encoder|decoder|backbone|block": _LAYERS[::-1],
    r"tensors|^xs|list": ([_SQUARE] * 2,),
}
# Where nothing says what a parameter takes.
_FOR_CALLS = ("tensor", "float", "int", "ints", "tensors")
_FOR_CONSTRUCTORS = ("int", "float", "layer", "ints", "tensor")
_NEVER_A_TENSOR = (
    r"(^|_)(size|dims?|axis|eps|steps|heads|channels|path|dir|url|name|device|dtype)$|^n(um)?_"
)
_NEVER_A_NUMBER = r"x|inputs?|tensor|logits|hidden_states"
_TYPE_AFTER_A_COLON = r"\s*: ?(?:an? )?((?:list of |tuple of )?\w+(?=[),])|(?:int|float)\b.{0,20})"
_DEEPEST_BUILT = 2
_MOST_WORDS = 4


def guesses_for(parameter: Parameter, depth: int = 0) -> list[Value]:
    """Likeliest first."""
    stated = list(stated_for(parameter, depth))
    kinds = kinds_of(parameter) if parameter.annotation else _kinds_of_default(parameter)
    named: list[Value] = list(_TIMES) if is_a_time(parameter) else _by_name(parameter.name)
    if is_a_width(parameter):
        named.insert(0, Constant(SIZE))
    if stated or kinds not in ([], ["none"]):
        named = [guess for guess in named if _kind_of(guess) in kinds]
    elif use_of(parameter).is_text:
        kinds, named = ["str"], []
    elif _rules_out_tensors(parameter):
        return [Constant(None)]
    else:
        kinds = [*(_FOR_CALLS if parameter.role == "calls" else _FOR_CONSTRUCTORS), *kinds]
        if re.search(_NEVER_A_TENSOR, parameter.name.lower()) or is_used_as_a_number(parameter):
            kinds = [kind for kind in kinds if not kind.startswith("tensor")]
            named = [guess for guess in named if not values.tensors_of(guess)]
        elif re.fullmatch(_NEVER_A_NUMBER, parameter.name) and not parameter.builds:
            kinds = [kind for kind in kinds if kind not in ("float", "int", "ints")]
    if "str" in kinds:
        stated += map(Constant, docstrings.words_in(parameter.doc))
    rows = (map(values.of, _KINDS[kind][1]) for kind in kinds)
    typed = [guess for column in itertools.zip_longest(*rows) for guess in column if guess]
    is_unknown = not named and (kinds[:1] == ["tensor"] or docstrings.shapes_in(parameter.doc))
    if "tensor" in kinds and (parameter.annotation or is_unknown or _starts_with_tensor(named)):
        named = [*_as_documented(parameter, [*named, *typed]), *named]
    if not stated:
        named = _as_used(named, parameter, depth)
    if parameter.is_required and not parameter.annotation:
        typed += instances(collaborators.namesakes_of(parameter), parameter, depth)
        typed.append(Constant(None))
    if any(isinstance(it, Built) and it.is_module for it in stated) and not parameter.is_variadic:
        typed.append(_STAND_IN)  # the package's own may not take what they are given here
    found = [_fitted(guess, parameter) for guess in (*stated, *named, *typed)]
    return list({repr(guess): guess for guess in found}.values())


def _by_name(name: str) -> list[Value]:
    rows = (row for key, row in _NAMES.items() if re.search(f"(^|_)({key})$", name.lower()))
    return list(map(values.of, next(rows, ())))


def is_named_as_a_tensor(name: str) -> bool:
    return _starts_with_tensor(_by_name(name))


def _starts_with_tensor(guesses: list[Value]) -> bool:
    return any(map(values.tensors_of, guesses[:1]))


def kinds_of(parameter: Parameter) -> list[str]:
    """Those that its annotation allows."""
    text, found = re.sub(r"literal\[.*?\]", "", parameter.annotation.lower()), []
    for member in (member for it in (parameter, *parameter.items) for member in it.members):
        # The name of a class of the user's says nothing.
        if isinstance(member, type) and collaborators.is_buildable(member):
            text = text.replace(f"{member.__module__}.{member.__qualname__}".lower(), "")
    for kind, (pattern, _) in _KINDS.items():
        text, count = re.subn(pattern, "", text)
        if count:
            found.append(kind)
    if found in ([], ["none"]) and re.search(r"\b(list|tuple|sequence)\b", text):
        found = ["ints", "tensors", "floats", *found]
    return sorted(found, key=lambda kind: kind != "tensor")


def ref_to(value: object) -> Ref | None:
    """Of a class or a function, if it can be imported."""
    name = getattr(value, "__name__", "")
    homes = ("torch.nn", "torch.nn.functional", "torch", getattr(value, "__module__", None) or "")
    home = next((it for it in homes if getattr(sys.modules.get(it), name, None) is value), None)
    return Ref(home, name) if home and name else None


def constant_of(value: object) -> Value | None:
    if isinstance(value, enum.Enum):
        kind = ref_to(type(value))
        return kind and replace(kind, path=f"{kind.path}.{value.name}")
    is_literal = type(value) in (int, float, complex, bool, str, bytes, type(None))
    return Constant(value) if is_literal else None


def _kinds_of_default(parameter: Parameter) -> list[str]:
    if parameter.default is REQUIRED or parameter.default is None:
        doc = re.sub(r"[`*]|:\w+:", "", parameter.doc)
        documented = re.match(r"\s*\(([^()]*)\)", doc) or re.match(_TYPE_AFTER_A_COLON, doc)
        return kinds_of(Parameter("", annotation=documented[1])) if documented else []
    return [_kind_of(values.of(parameter.default))]


def _kind_of(guess: Value) -> str:
    match guess:
        case Items(items=(first, *_)):
            kind = f"{_kind_of(first)}s"
        case Constant():
            kind = type(guess.value).__name__
        case Text():
            kind = guess.source.removeprefix("make.")
        case _:
            kind = {Tensor: "tensor", Built: "layer"}.get(type(guess), "callable")
    return kind if kind in _KINDS else "none"


def stated_for(parameter: Parameter, depth: int = 0) -> Iterator[Value]:
    """What its annotation names: literals, the members of an enum, an instance of a class."""
    for member in parameter.members:
        if isinstance(member, enum.EnumMeta):
            yield from filter(None, map(constant_of, member))
        elif not isinstance(member, type):
            yield from filter(None, [constant_of(member)])
        else:
            yield from instances(collaborators.standing_for(member, parameter), parameter, depth)
    items = [replace(it, role=parameter.role, owner=parameter.owner) for it in parameter.items]
    rows = [list(stated_for(it, depth)) for it in items]
    if len(items) == 1:
        nested = guesses_for(items[0], depth)[:2] if items[0].items else []
        yield from _in_lists(rows[0] or nested)
    elif any(rows) or len({it.annotation for it in items}) > 1:  # a tuple of unlike things
        yield Items(tuple(guesses_for(it, depth)[0] for it in items))
    if not parameter.members and (literal := re.search(r"Literal\[.*", parameter.annotation)):
        yield from map(Constant, docstrings.words_in(literal[0]))


def _as_used(named: list[Value], parameter: Parameter, depth: int) -> list[Value]:
    """The guesses from its name, after those from what the code does with it."""
    use = use_of(parameter)
    if use.words and parameter.is_required:
        return [*map(Constant, use.words[:_MOST_WORDS]), *named]
    if use.is_dict and not use.attributes and kinds_of(parameter)[:1] in ([], ["dict"]):
        keys, held = use.keys or ("x",), "Tensor" if "Tensor" in parameter.annotation else ""
        items = (guesses_for(Parameter(it, annotation=held, role=parameter.role))[0] for it in keys)
        return [Items(tuple(items), keys=keys), *named]
    if use.is_flag and parameter.builds and not (parameter.annotation or _by_name(parameter.name)):
        return [Constant(False), Constant(True), *named]
    found = instances(collaborators.fitting(use, parameter), parameter, depth)
    if use.is_called and not use.attributes:  # anything that can be called may do
        callables = [it for it in named if _kind_of(it) in ("layer", "callable")]
        plain: list[Value] = [*_LAYERS[::-1], *_FUNCTIONS]
        # Where an annotation allows any, one of the package's would only bring its own faults.
        found = callables + (plain + found if parameter.annotation else found + plain)
        if use.is_given_several:
            found.insert(0, _STAND_IN)
    is_undocumented = not _kinds_of_default(parameter)  # or it may say that it is a number
    if use.is_tensor and parameter.builds and is_undocumented:
        found += [] if is_named_as_a_tensor(parameter.name) else [_ROW, _SQUARE]
    if use.unpacked and is_undocumented and not (parameter.builds or _by_name(parameter.name)):
        found += (values.of((it,) * use.unpacked) for it in (SIZE, (2, 2), _SQUARE))
    return [*(_in_lists(found) if use.is_many else found), *named]


def instances(kinds: Iterable[type], parameter: Parameter, depth: int = 0) -> list[Value]:
    """Of each class, built from the first guesses for what it needs."""
    found: list[Value] = []
    for kind in kinds if depth < _DEEPEST_BUILT else ():
        if ref := ref_to(kind):
            needed = [it for it in constructor_of(kind) if it.is_required]
            if is_record(kind):  # it holds data, which gets gradients as an argument does
                needed = [replace(it, role=parameter.role) for it in needed]
            items = tuple(guesses_for(it, depth + 1)[0] for it in needed)
            names = tuple(
                it.name for it in needed if it.kind is not inspect.Parameter.POSITIONAL_ONLY
            )
            found.append(Built(ref, items, names, issubclass(kind, torch.nn.Module)))
    return found


def _in_lists(items: list[Value]) -> list[Value]:
    return [Items((it,) * count, is_list=True) for count in (2, 1) for it in items]


def _rules_out_tensors(parameter: Parameter) -> bool:
    """A tensor may well work where an array is meant, but its faults there are no one's concern."""
    classes = [it for it in parameter.members if isinstance(it, type) and it is not type(None)]
    are_structural = (
        it.__module__ == "collections.abc" or Protocol in it.__mro__ for it in classes
    )
    return bool(classes) and not any(are_structural)


def _as_documented(parameter: Parameter, guesses: list[Value]) -> Iterator[Tensor]:
    tensor = next(guess for guess in guesses if isinstance(guess, Tensor))
    text = f"{parameter.annotation} {parameter.doc}"
    if dtypes := docstrings.dtypes_in(re.sub(r"\b[Ii]nt\b(?!\[)", "", text))[:1]:
        is_certain = re.search(r"(long|bool|int)(tensor|\[)", text.lower())
        tensor = tensor.typed(dtypes[0]) if is_certain or not tensor.requires_grad else tensor
    if tensor.dtype is None and re.search(r"\[0, ?1\]|between 0 and 1|probabilit", text):
        tensor = tensor.within(0.1, 0.9)
    yield from map(tensor.shaped, docstrings.shapes_in(text)[:3])
    yield tensor


def _fitted(guess: Value, parameter: Parameter) -> Value:
    """As the list or tuple that is stated, and with no gradient where none can flow."""
    fixed = re.search(r"tuple\[((?:[\w.]+, )+[\w.]*\w)\]", parameter.annotation.lower())
    length = parameter.length or (fixed[1].count(",") + 1 if fixed else None)
    if isinstance(guess, Items) and guess.keys is None and length not in (None, len(guess.items)):
        guess = Items(guess.items[:1] * (length or 0))
    if isinstance(guess, Items) and list in parameter.members and tuple not in parameter.members:
        guess = replace(guess, is_list=True)
    if parameter.role != "calls" or (parameter.is_written and parameter.name != "self"):
        return values.mapped(guess, Tensor, lambda it: replace(it, requires_grad=False))
    return guess
