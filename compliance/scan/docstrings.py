"""Reads shapes, dtypes and choices out of prose: a docstring, an annotation or an error."""

import re

from compliance.scan.values import Shape

SIZE = 4  # of a dimension that nothing is known of. Equal sizes make most shapes fit together
_SIZES = {r"b|bs|batch.*|minibatch|\*\w*|\.\.\.|…": 2, r"i?[hw](_?in)?|height|width": 8}
_DIMENSION = r"""['"]?(?:[A-Za-z*][\w*]*|\d{1,4}|\.\.\.|…)['"]?"""
_SHAPES = (
    (rf"[(\[]\s*({_DIMENSION}(?:\s*,\s*{_DIMENSION}){{0,5}})\s*,?\s*[)\]]", r"\s*,\s*"),
    (r"(?<![\w*])((?:[A-Z*]|\d{1,3})(?: ?x ?(?:[A-Z*]|\d{1,3})){1,5})\b", r" ?x ?"),
    (rf"""(?:Tensor, |pattern )['"]({_DIMENSION}(?: {_DIMENSION}){{0,5}})""", " "),
)
_NOT_DIMENSIONS = re.compile(r".*tensor|optional|int|float|bool|str|none|true|false|list|tuple")
_DTYPES = {
    r"\blong|int64|\bintege?r|\bint\b|\bindices\b|\bindex tensor|discrete": "int64",
    r"\bbool": "bool",
    r"complex": "complex64",
    r"int32|\bint\b": "int32",
    r"uint8|\bbyte": "uint8",
    r"\bint8|\bchar\b": "int8",
    r"\bdouble|float64": "float64",
    r"\bhalf\b|\bfloat16": "float16",
}
_NUMBERS = {"one": 1, "two": 2, "three": 3, "four": 4, "five": 5}


def about(name: str, doc: str) -> str:
    """The entries for a parameter, in Google's, NumPy's or Sphinx's style, and under `Shape`."""
    label = rf"(?:[-*] +|:param +(?:\w+ +)?|:type +|:attr:)?[*`]*{re.escape(name)}[*`]*"
    entry = rf"^( *){label}(?= *[(:]| +of shape| +-)(.*(?:\n\1 +.*)*)"
    return " ".join(text for _, text in re.findall(entry, doc, re.MULTILINE | re.IGNORECASE))


def shapes_in(text: str) -> list[Shape]:
    """Such as (2, 3, 8, 8) for `(*, 3, H, W)` or `Bx3xHxW`."""
    text = re.sub(r"\\(?:text|mathrm)|[{}]|\\(?=_)", "", text).replace("\\times", "x")
    found = []
    for pattern, separator in _SHAPES:
        for match in re.finditer(pattern, text):
            names = [name.strip("'\"").lower() for name in re.split(separator, match[1])]
            shape = tuple(map(_size_of, names))
            if all(shape) and not any(map(_NOT_DIMENSIONS.fullmatch, names)):
                found.append((match.start(), shape))
    return list(dict.fromkeys(shape for _, shape in sorted(found)))


def _size_of(name: str) -> int:
    if name.isdecimal():
        return int(name)
    return next((size for key, size in _SIZES.items() if re.fullmatch(key, name)), SIZE)


def dtypes_in(text: str) -> list[str]:
    return [dtype for key, dtype in _DTYPES.items() if re.search(key, text.lower())]


def numbers_in(text: str) -> list[int]:
    words = re.findall(
        rf"(?<![\w.])\d{{1,4}}(?!\d|\.\d)|(?<=\dx)\d{{1,4}}|\b(?:{'|'.join(_NUMBERS)})\b", text
    )
    return list(dict.fromkeys(_NUMBERS.get(word) or int(word) for word in words))


def words_in(text: str) -> list[str]:
    """Those in quotes, which may be the values of an option."""
    return list(dict.fromkeys(re.findall(r"""['"`]([A-Za-z][\w+-]{0,30})['"`]""", text)))
