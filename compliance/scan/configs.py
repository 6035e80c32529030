"""Small config objects. A default one often describes a model that no check could build."""

import functools
import inspect
import re
import sys
from collections.abc import Sequence
from dataclasses import replace

from compliance.scan import guesses, package, values
from compliance.scan.parameters import Parameter, constructor_of, constructors_of
from compliance.scan.sources import source_of
from compliance.scan.values import Built, Constant, Items, Ref, Value

WIDTH = 16
NAMESPACE = Ref("types", "SimpleNamespace")  # stands in where no config class is found
_LARGE = 128
_MOST_CHOICES = 3
_CONFIG_CLASS = r"(Config|Configuration|Cfg|Args|Hparams|HParams|Settings)$"
_CONFIG_NAME = r"(.*_)?(config|configuration|cfg|hparams)|args"
# By the end of a field's name, the most that it may be. The first row that matches decides.
_MOST = {
    r"(token_id|token_index|padding_idx)": 1,
    r"(layers?|blocks|depths?|heads?|query_groups|per_tok(en)?|top_?k)": 2,
    r"(experts?|patch_size|groups|window|window_size)": 4,
    r"(head_dim|head_size|d_kv|d_head|dim_head|rank)": 8,
    r"(intermediate_size|inner|d_ff|d_mlp|(ffn|mlp|ff)_\w*(dim|size))": 24,
    r"(vocab_size|vocab|labels|classes)": 32,
    r"(positions?|position_embeddings|seq_len|length|ctx|block_size)": 40,
    r"(sizes?|d_model|embd|dims?|width|channels|features)": WIDTH,
}


def guesses_for(parameter: Parameter) -> list[Value]:
    """Those of `guesses`, with a small config wherever one is needed."""
    return _configs_for(parameter) or list(map(_with_small_ones, guesses.guesses_for(parameter)))


def takes_config(parameter: Parameter) -> bool:
    return bool(_configs_for(parameter))


def _with_small_ones(value: Value) -> Value:
    if not isinstance(value, Built | Items):
        return value
    if isinstance(value, Built) and _is_config_class(kind := value.kind.resolve()):
        return small(kind) or value
    return replace(value, items=tuple(map(_with_small_ones, value.items)))


def _configs_for(parameter: Parameter) -> list[Value]:
    """Nothing, unless the parameter takes a config object."""
    if parameter.is_variadic:
        return []
    classes = [it for it in parameter.members if isinstance(it, type) and _is_config_class(it)]
    is_named = re.fullmatch(_CONFIG_NAME, parameter.name) and not parameter.annotation
    if not (classes or (is_named and (parameter.is_required or parameter.default is None))):
        return []
    read = _fields_read(parameter)
    # An annotation may name only the base of the class that has the fields.
    near = [it for it in _configs_near(parameter) if not classes or issubclass(it, classes[0])]
    options = sorted([*classes, *near], key=lambda kind: -len(read & _names_in(kind)))
    smalls = (small(kind, filled=it) for kind in options[:2] for it in (False, True))
    found = list(filter(None, smalls))
    if read and not classes:
        names = tuple(sorted(read))
        found.append(Built(NAMESPACE, tuple(map(field_for, names)), names, is_module=False))
    return list({repr(it): it for it in found}.values())


def field_for(name: str) -> Value:
    return _required(Parameter(name, role="builds"))


def choices_for(field: Parameter) -> list[Value]:
    """A few values to try for one field of an object, other than its default."""
    likely = [_required(field), *guesses.guesses_for(field, depth=1)[:_MOST_CHOICES]]
    if "str" in guesses.kinds_of(field):
        words = package.words_given_for(field.name, package.home_of(field.owner))
        likely = [*map(Constant, words), *likely]
    return [it for it in likely if it != guesses.constant_of(field.default)]


def is_nothing(default: object) -> bool:
    return default is None or (type(default) is int and default <= 0)


def small_defaults(parameters: Sequence[Parameter]) -> list[Value | None]:
    """For each parameter, what to pass in place of its default, if these are a large model's."""
    shrunk = [_shrunk(it.name, it.default) if it.builds else it.default for it in parameters]
    pairs = [
        (it.default, new) if type(new) is int and new != it.default else None
        for it, new in zip(parameters, shrunk, strict=True)
    ]
    is_large = any(isinstance(old, int) and old >= _LARGE for old, _ in filter(None, pairs))
    return [Constant(pair[1]) if pair and is_large else None for pair in pairs]


def small(kind: type, *, filled: bool = False) -> Value | None:
    """An instance with a few layers and small widths.

    If it is `filled`, a size that defaults to -1, 0 or None is set too, as it may be required.
    Of the parts that default to None it then has only the first, as they may exclude each other.
    """
    if (ref := guesses.ref_to(kind)) is None:
        return None
    given: dict[str, Value] = {}
    parts = getattr(kind, "sub_configs", None) or {}  # as transformers lists a model's parts
    has_a_part = False
    for parameter in fields_of(kind):
        inner = [parts.get(parameter.name), *parameter.members]
        classes = [it for it in inner if isinstance(it, type) and _is_config_class(it)]
        if classes and not issubclass(kind, classes[0]):
            is_optional = parameter.default is None and parameter.name not in parts
            if not (filled and is_optional and has_a_part):
                given[parameter.name] = small(classes[0], filled=filled) or Constant(None)
            has_a_part |= is_optional
        elif (filled and _is_unset(parameter)) or parameter.is_required:
            given[parameter.name] = _required(parameter)
        elif (shrunk := _shrunk(parameter.name, parameter.default)) != parameter.default:
            given[parameter.name] = values.of(shrunk)
    return Built(ref, tuple(given.values()), tuple(given), is_module=False)


def width_of(value: Value | None) -> int | None:
    """What a module that is built with this config expects of its input's last dimension."""
    for part in values.parts_of(value):
        if isinstance(part, Built) and re.search(f"{_CONFIG_CLASS}|Namespace", part.kind.path):
            named = zip(part.keywords[::-1], part.items[::-1], strict=False)
            numbers = [getattr(it, "value", None) for name, it in named if _most(name) == WIDTH]
            if widths := [it for it in numbers if type(it) is int]:
                return max(widths)
    return None


@functools.cache
def fields_of(kind: type) -> list[Parameter]:
    """With those of its bases, if it passes keywords on."""
    own = constructor_of(kind)
    if any(it.kind is inspect.Parameter.VAR_KEYWORD for it in own):
        own = [*own, *(it for base in constructors_of(kind) for it in base if not it.is_required)]
    by_name: dict[str, Parameter] = {}
    for parameter in own:
        if not parameter.is_variadic:
            by_name.setdefault(parameter.name, parameter)
    return list(by_name.values())


def _is_unset(parameter: Parameter) -> bool:
    is_size = _most(parameter.name) and guesses.kinds_of(parameter) == ["int"]
    return bool(is_size) and is_nothing(parameter.default)


def _required(parameter: Parameter) -> Value:
    takes_int = not parameter.annotation or "int" in guesses.kinds_of(parameter)
    if takes_int and (most := _most(parameter.name)):
        return Constant(most)
    return guesses.guesses_for(replace(parameter, role="builds"), depth=1)[0]


def _shrunk(name: str, default: object) -> object:
    if isinstance(default, list | tuple) and all(type(it) is int for it in default):
        return (
            [_shrunk(name, it) for it in default]
            if isinstance(default, list)
            else tuple(_shrunk(name, it) for it in default)
        )
    most = _most(name)
    is_fine = (
        name.endswith(("_id", "_index", "_idx")) and isinstance(default, int) and default < WIDTH
    )
    return min(default, most) if most and type(default) is int and not is_fine else default


def _most(name: str) -> int | None:
    return next((most for end, most in _MOST.items() if re.search(f"(^|_){end}$", name)), None)


def _is_config_class(kind: type) -> bool:
    return any(re.search(_CONFIG_CLASS, base.__name__) for base in kind.__mro__)


def _names_in(kind: type) -> set[str]:
    return {it.name for it in fields_of(kind)} | set(dir(kind))


def _fields_read(parameter: Parameter) -> set[str]:
    """By its owner, or by any code of that module if the owner passes it on."""
    source = source_of(parameter.owner)
    if re.search(rf"[(,=] ?{parameter.name}[,)]", source.partition(":\n")[2]):
        source = source_of(_module_of(parameter))
    return set(re.findall(rf"\b{parameter.name}\.(\w+)\b(?!\()", source))


def _configs_near(parameter: Parameter) -> list[type]:
    """The one that its owner names, and those that its module has, or else its package."""
    held = [getattr(parameter.owner, "config_class", None)]
    held += getattr(_module_of(parameter), "__dict__", {}).values()
    found = [it for it in held if isinstance(it, type) and _is_config_class(it)]
    if found or parameter.annotation or not parameter.is_required:
        return found
    statement = rf"class \w*{_CONFIG_CLASS.removesuffix('$')}\b"
    far = package.classes_far(package.home_of(parameter.owner), statement)
    return [it for it in far if _is_config_class(it) and _fields_read(parameter) & _names_in(it)]


def _module_of(parameter: Parameter) -> object:
    return sys.modules.get(package.home_of(parameter.owner))
