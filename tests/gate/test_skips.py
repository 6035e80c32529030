"""A skip is no repair: what can no longer be checked fails the gate, and keeps its entries."""

import pytest
import tomlkit

from compliance import UsageError
from compliance.gate.accept import accept, ensure_editable

F, G, MODULE = "lib.ops.f", "lib.ops.g", "lib.ops"


@pytest.fixture
def scan(project):
    """Gives the statuses of a scan's results, and keeps what it would print in `scan.said`."""

    def run(*results, accepting=False, scope=("lib",)):
        gate = project.gate(dict.fromkeys(it.op for it in results), is_scan=True, scope=scope)
        said = [accept(gate, results, "known")] if accepting else []
        judged = list(map(gate.judge, results))
        run.said = "\n".join([*said, *gate.notices(), *(it.reason or "" for it in judged)])
        return [result.status for result in judged]

    run.sound = lambda op=F, **fields: project.result(op=op, **fields)
    run.faulty = lambda op=F, **fields: project.result(project.finding(), op=op, **fields)
    run.skip = lambda op=F, kind="not-called", **fields: project.result(
        op=op, status="skipped", samples=0, skip_kind=kind, **fields
    )
    run.file = lambda: tomlkit.parse(project.file.read_text()).unwrap()
    return run


@pytest.mark.parametrize("has_record", [True, False])
@pytest.mark.parametrize(
    ("op", "kind"), [(F, "not-called"), (F, "no-tensor"), (MODULE, "not-imported")]
)
def test_a_listed_op_that_is_not_called_is_an_error(project, scan, op, kind, has_record):
    project.expect({"op": F, "scanned": True})
    if has_record:
        scan(scan.faulty(), accepting=True)
    broken = scan.skip(op, kind, check="vmap")  # not even the entry's check
    for accepting in (False, True, True, False):
        assert scan(broken, accepting=accepting) == ["error"]
        assert "entry 1 of expected-failures.toml can no longer be checked" in scan.said
        assert "no longer finds" not in scan.said
    assert len(project.entries()) == 1
    assert scan(scan.faulty()) == ["xfailed"]


def test_the_way_out_is_to_delete_the_entry_and_accept(project, scan):
    scan(scan.faulty(), accepting=True)
    project.file.write_text(project.file.read_text().partition("[[expected]]")[0])
    assert scan(scan.skip()) == ["error"]
    assert "record it with --accept" in scan.said
    assert scan(scan.skip(), accepting=True) == ["skipped"]


def test_an_entry_is_not_missed_outside_its_own_setting(project, scan):
    project.expect({"op": F}, {"op": G, "device": "cuda"}, {"op": G, "torch": "<2"})
    assert scan(scan.skip(dtype="float16"), scan.skip(G)) == ["skipped", "skipped"]


def test_an_empty_record_fails_the_first_op_that_cannot_be_called(scan):
    assert scan(scan.skip()) == ["skipped"]
    scan(scan.sound(), accepting=True)
    assert scan.file() == {"format": 1, "scanned": ["lib"]}
    new = scan.skip(), scan.skip("lib.plots", "not-imported"), scan.sound(G, left_out=("a=True",))
    assert scan(*new) == ["error"] * 3
    assert scan(*new, accepting=True) == scan(*new) == ["skipped", "skipped", "passed"]
    assert scan.file()["not_called"] == [
        {"op": F},
        {"op": G, "option": "a=True"},
        {"op": "lib.plots"},
    ]
    assert scan(scan.sound(G, left_out=("a=True", "b=True"))) == ["error"]


def test_an_op_that_becomes_abstract_fails_until_it_is_accepted(scan):
    scan(scan.sound(), accepting=True)
    assert scan(scan.skip(F, "abstract")) == ["error"]
    assert scan(scan.skip(F, "abstract"), accepting=True) == ["skipped"]
    assert scan.file()["not_called"] == [{"op": F}]


def test_the_record_blocks_only_what_it_covers(scan):
    scan(scan.sound(), accepting=True)
    others = scan.skip("library.f"), scan.skip(G, "no-tensor")
    assert scan(*others, scope=["lib", "library"]) == ["skipped", "skipped"]


def test_shards_and_keywords_record_the_ops_that_they_saw(scan):
    scan(scan.sound(), accepting=True, scope=())
    assert scan(scan.skip(), scan.skip(G)) == ["error", "skipped"]
    scan(scan.skip(G), accepting=True, scope=())
    assert scan(scan.skip(), scan.skip(G)) == ["error", "skipped"]
    scan(scan.sound(), scan.skip(G), scan.sound("ns.op"), accepting=True)
    assert scan.file() == {"format": 1, "scanned": ["lib", "ns.op"], "not_called": [{"op": G}]}


def test_a_gap_in_another_dtype_excuses_only_that_dtype(scan):
    scan(scan.sound(), scan.skip(dtype="float16"), scan.skip(G), accepting=True)
    results = scan.skip(), scan.skip(dtype="float16"), scan.skip(G, dtype="float16")
    assert scan(*results) == ["error", "skipped", "skipped"]


def test_a_gap_that_closes_is_named_and_then_dropped(project, scan):
    scan(scan.skip(), scan.skip(G), scan.skip("lib.gone"), accepting=True)
    project.file.write_text(project.file.read_text().replace('g"},', 'g"},  # needs a GPU'))
    assert scan(scan.sound(), scan.skip(G)) == ["passed", "skipped"]
    assert f"no longer needs these in `not_called`: {F}, lib.gone;" in scan.said
    scan(scan.sound(), scan.skip(G), accepting=True)
    assert "# needs a GPU" in project.file.read_text()
    assert scan(scan.skip(), scan.skip(G)) == ["error", "skipped"]


def test_a_fault_is_gone_only_if_no_further_option_raises(project, scan):
    never = "device=True"
    scan(scan.faulty(left_out=(never,)), accepting=True)
    for accepting in (False, True, True):
        assert scan(scan.sound(left_out=(never, "fast=True")), accepting=accepting) == ["error"]
        assert "cannot be called with fast=True" in scan.said
    assert scan(scan.sound(left_out=(never,))) == ["xpassed"]
    assert scan(scan.sound(left_out=(never,)), accepting=True) == ["passed"]
    assert project.entries() == []


def test_a_run_of_another_check_does_not_accept_a_broken_branch_for_the_entry(scan):
    scan(scan.faulty(), accepting=True)
    assert scan(scan.sound(check="vmap", left_out=("fast=True",)), accepting=True) == ["passed"]
    assert scan(scan.sound(left_out=("fast=True",))) == ["error"]


def test_an_old_entry_learns_what_is_unchecked_while_its_fault_shows(project, scan):
    project.expect({"op": F, "scanned": True})
    gaps = {"left_out": ("device=True",), "skipped_samples": 1}
    assert scan(scan.faulty(**gaps)) == scan(scan.faulty(**gaps), accepting=True) == ["xfailed"]
    assert scan(scan.sound(**gaps)) == ["xpassed"]
    scan(scan.faulty(), accepting=True)
    assert project.entries()[0].keys().isdisjoint(gaps)


@pytest.mark.parametrize(
    ("fields", "status"),
    [
        ({"skipped_samples": 1}, "xpassed"),
        ({"skipped_samples": 2}, "error"),
        ({"samples": 1, "skipped_samples": 1, "status": "skipped"}, "error"),
        ({"skipped_samples": 3, "status": "skipped", "skip_kind": "unavailable"}, "skipped"),
        ({"skipped_samples": 2, "dtype": "float16"}, "passed"),
    ],
)
def test_skipped_samples_and_systems_that_are_turned_off(project, fields, status):
    accept(project.gate(), [project.result(project.finding(), skipped_samples=1)], "known")
    gate, result = project.gate(), project.result(**fields)
    assert gate.judge(result).status == status
    assert project.gate(partial=True).judge(result).ok
    accept(gate, [result], "later")
    assert len(project.entries()) == (status != "xpassed")


def test_entries_of_a_removed_op_are_named_and_dropped(project, scan):
    scan(scan.faulty(), scan.skip("lib.plots", "not-imported"), accepting=True)
    rest = scan.sound(G), scan.skip("lib.plots", "not-imported")
    assert scan(*rest) == ["passed", "skipped"]
    assert f"the scan no longer finds: {F}" in scan.said
    scan(*rest, accepting=True)
    assert f"1 dropped; the scan no longer finds {F}" in scan.said
    assert project.entries() == []


@pytest.mark.parametrize(
    ("entry", "scope"),
    [
        ({"op": F}, ()),
        ({"op": F}, ("lib.other", "li")),
        ({"op": F}, ("lib::",)),
        ({"op": F, "scanned": False}, ("lib",)),
        ({"op": F, "torch": "<2"}, ("lib",)),
        ({"op": "lib.ops._scanned_by_name"}, ("lib",)),
        ({"op": "lib.tests.helpers.f"}, ("lib",)),
    ],
)
def test_an_op_that_the_scan_did_not_look_for_is_not_removed(project, scan, entry, scope):
    project.expect({"scanned": True, **entry})
    scan(scan.sound(G), accepting=True, scope=scope)
    assert len(project.entries()) == 1


def test_a_package_leaves_the_entries_of_its_namespace_alone(project, scan):
    scan(scan.faulty("lib.nms"), accepting=True, scope=["lib::"])
    scan(scan.sound(), accepting=True)
    assert len(project.entries()) == 1
    scan(scan.sound(), accepting=True, scope=["lib", "lib::"])
    assert project.entries() == []


def test_a_class_of_a_private_module_may_be_behind_any_broken_one(project, scan):
    scan(scan.faulty("lib._impl.Layer"), accepting=True)
    for _ in range(2):
        assert scan(scan.skip("lib.layers", "not-imported"), accepting=True) == ["error"]
    scan(scan.sound(), accepting=True)
    assert project.entries() == []


def test_an_untidy_record_is_edited_in_place(project, scan):
    project.file.write_text(
        'Scanned = [" lib "]\nNot_Called = [{OP = " lib.ops.f", dtype = "Half"}]'
    )
    assert scan(scan.skip(dtype="float16"), scan.skip(G)) == ["skipped", "error"]
    results = scan.skip(dtype="float16"), scan.skip(G), scan.faulty("lib.h")
    assert scan(*results, accepting=True) == scan(*results) == ["skipped", "skipped", "xfailed"]


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ('scanned = "lib"', "`scanned` must be a list of names"),
        ('not_called = "lib.f"', "`not_called` must be a list"),
        ('not_called = ["lib.f"]', "not_called: must be a table"),
        ('not_called = [{option = "a"}]', "not_called: `op` is required"),
        ('not_called = [{op = "f", optoin = "a"}]', "did you mean 'option'"),
        ('[[not_called]]\nop = "f"', "rewrite the"),
    ],
)
def test_mistakes_in_the_record(project, text, message):
    project.file.write_text(text)
    with pytest.raises(UsageError, match=message):
        ensure_editable(project.gate())
