import dataclasses
import json
import re
import typing
from pathlib import Path

import jsonschema
import pytest

from compliance import model
from compliance.errors import UsageError
from compliance.writers.json import load, render

SCHEMA = json.loads((Path(__file__).parents[2] / "docs/report.schema.json").read_text())
FILE = Path("report.json")


@pytest.mark.parametrize("fixture", ["every_status", "hostile"])
@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig"])
def test_a_report_fits_the_schema_and_comes_back_equal(request, fixture, encoding):
    report = request.getfixturevalue(fixture)
    FILE.write_text(render(report), encoding=encoding)
    jsonschema.validate(json.loads(render(report)), SCHEMA)
    assert load(FILE) == report


def test_the_schema_keeps_up_with_the_records():
    result, finding = SCHEMA["$defs"]["result"], SCHEMA["$defs"]["finding"]
    for record, schema in (model.Run, SCHEMA), (model.Result, result), (model.Finding, finding):
        fields = dataclasses.fields(record)
        required = {field.name for field in fields if field.default is dataclasses.MISSING}
        assert set(schema["properties"]) - {"format"} == {field.name for field in fields}
        assert set(schema["required"]) - {"format"} == required
    assert {*result["properties"]["status"]["enum"]} == {*typing.get_args(model.Status)}


def test_optional_keys_may_be_missing_and_new_ones_are_ignored(build):
    FILE.write_text('{"format": 1, "torch": "2.13.0", "seed": 0, "results": [], "later": 1}')
    assert load(FILE) == build.report()


def test_a_report_from_before_the_fields_gets_them_from_its_words(build):
    notes = ["torch can decompose it into other operators", "called from the C++ function at::f"]
    case = {"op": "f", "check": "vmap", "device": "cpu", "dtype": "float32"}
    failed = {
        **case,
        "status": "failed",
        "findings": [{"rule": "a", "message": "b", "notes": notes}],
    }
    skipped = {**case, "status": "skipped", "reason": "not called: it takes no tensor"}

    def loaded(result):
        FILE.write_text(json.dumps(build.report().to_dict() | {"results": [result]}))
        return load(FILE)

    (finding,) = loaded(failed).findings
    assert finding.detail == "decomposable"
    assert finding.related == (model.Anchor("cpp-caller", function="at::f"),)
    assert not loaded(skipped).ok
    assert loaded({**skipped, "skip_kind": "inapplicable"}).ok


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        (None, "cannot read report.json: No such file"),
        (b"", "is not JSON"),
        (b'{"format": 1, "tor', "is not JSON"),
        (b"\x89PNG\xff", "is not JSON"),
        (b"[]", "is not a compliance report"),
        (b'{"format": "1"}', "is not a compliance report"),
        (b'{"format": 2}', "has format 2, newer than format 1"),
        (b'{"format": 1}', 'report has no "torch"'),
    ],
)
def test_a_bad_file_is_refused(content, cause):
    if content is not None:
        FILE.write_bytes(content)
    with pytest.raises(UsageError, match=cause):
        load(FILE)


@pytest.mark.parametrize(
    ("change", "cause"),
    [
        ({"status": "fine"}, "results[0].status must be one of failed, crashed"),
        ({"runs": True}, "runs must be a whole number, not True"),
        ({"op": None}, "op must be a string, not None"),
        ({"findings": {}}, "findings must be a list"),
        ({"findings": [3]}, "findings[0] must be an object"),
        ({"findings": [{"rule": "a", "message": "b", "columns": [1]}]}, "a list of 2 items"),
    ],
)
def test_a_wrong_value_is_named(every_status, change, cause):
    data = every_status.to_dict()
    data["results"][0].update(change)
    FILE.write_text(json.dumps(data))
    with pytest.raises(UsageError, match=re.escape(cause)):
        load(FILE)
    with pytest.raises(jsonschema.ValidationError):
        jsonschema.validate(data, SCHEMA)
