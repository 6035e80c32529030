"""The JSON report, and the way back from it. docs/report.schema.json describes the format."""

import dataclasses
import functools
import json
import os
import reprlib
import types
from collections.abc import Callable
from dataclasses import replace
from pathlib import Path
from typing import Any, Literal, TypeVar, Union, get_args, get_origin, get_type_hints

from compliance.errors import UsageError
from compliance.model import FORMAT, Anchor, Record, Result
from compliance.report import Report

_KINDS = {str: "a string", int: "a whole number", bool: "true or false"}
_Record = TypeVar("_Record", bound=Report | Record)


def render(report: Report) -> str:
    return json.dumps(report.to_dict(), indent=2) + "\n"


def load(path: str | os.PathLike[str]) -> Report:
    """Reads a report. Unknown keys are ignored, since a format may gain optional ones."""
    try:
        data = json.loads(Path(path).read_bytes())
    except OSError as error:
        raise UsageError(f"cannot read {path}: {error.strerror}") from None
    except (ValueError, RecursionError) as error:
        raise UsageError(f"{path} is not JSON: {error}") from None
    version = data.get("format") if isinstance(data, dict) else None
    if type(version) is not int or version < 1:
        raise UsageError(f'{path} is not a compliance report: it has no "format" number')
    if version > FORMAT:
        raise UsageError(
            f"{path} has format {version}, newer than format {FORMAT} that this version reads; "
            "upgrade composite-compliance"
        )
    try:
        report = _convert_record(Report, data, "report")
    except UsageError as error:
        raise UsageError(f"{path} is not a valid compliance report: {error}") from None
    pairs = zip(report.results, data["results"], strict=True)
    results = (result if "skip_kind" in keys else _upgraded(result) for result, keys in pairs)
    return replace(report, results=tuple(results))


def result_from(data: object) -> Result:
    return _convert_record(Result, data, "result")


def _upgraded(result: Result) -> Result:
    """A report from before `skip_kind` has only words for what the writers read from fields."""
    findings = []
    for finding in result.findings:
        for note in finding.notes:
            if note.startswith("torch can decompose it"):
                finding = replace(finding, detail="decomposable")
            elif (caller := note.removeprefix("called from the C++ function ")) != note:
                finding = replace(finding, related=(Anchor("cpp-caller", function=caller),))
        findings.append(finding)
    if (result.reason or "").startswith("not called: "):
        result = replace(result, skip_kind="not-called")
    return replace(result, findings=tuple(findings))


def _convert(kind: Any, value: object, where: str) -> object:
    """`value` as the annotation `kind` describes it."""
    origin, parts = get_origin(kind), get_args(kind)
    if origin in (Union, types.UnionType):
        (present,) = (part for part in parts if part is not types.NoneType)
        return None if value is None else _convert(present, value, where)
    if origin is Literal:
        if value not in parts:
            raise _wrong(where, f"one of {', '.join(parts)}", value)
        return value
    if origin is tuple:
        return _convert_tuple(parts, value, where)
    if isinstance(kind, type) and issubclass(kind, Record):
        return _convert_record(kind, value, where)
    if type(value) is not kind:
        raise _wrong(where, _KINDS[kind], value)
    return value


def _convert_tuple(kinds: tuple[object, ...], value: object, where: str) -> tuple[object, ...]:
    if not isinstance(value, list):
        raise _wrong(where, "a list", value)
    if kinds[-1] is Ellipsis:
        kinds = kinds[:1] * len(value)
    elif len(kinds) != len(value):
        raise _wrong(where, f"a list of {len(kinds)} items", value)
    return tuple(_convert(kinds[i], item, f"{where}[{i}]") for i, item in enumerate(value))


def _convert_record(record: type[_Record], value: object, where: str) -> _Record:
    if not isinstance(value, dict):
        raise _wrong(where, "an object", value)
    fields: dict[str, Any] = {}
    kinds = _annotations(record)
    for field in dataclasses.fields(record):
        if field.name in value:
            fields[field.name] = _convert(
                kinds[field.name], value[field.name], f"{where}.{field.name}"
            )
        elif field.default is field.default_factory is dataclasses.MISSING:
            raise UsageError(f'{where} has no "{field.name}"')
    return record(**fields)


_annotations: Callable[[type], dict[str, object]] = functools.cache(get_type_hints)


def _wrong(where: str, wanted: str, value: object) -> UsageError:
    return UsageError(f"{where} must be {wanted}, not {reprlib.repr(value)}")
