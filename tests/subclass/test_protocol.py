"""A correct subclass gets no error from the protocol, and each planted fault gets its own."""

import pytest
import torch
from faults import FAULTS
from styles import CORRECT, UNALIASED, Bare, Corrected, Int8, Naive, Traceable, aten, described

import compliance
from compliance.rules import OF_SUBCLASSES
from compliance.systems.private import fake_mesh
from opinfo import protocol

PROBES = {op.name.removeprefix("protocol."): op for op in protocol.OPS}


def run(subclass, *probes, **options):
    ops = [PROBES[name] for name in probes] or protocol.OPS
    return compliance.run(ops, under=[described(subclass, **options)], checks="none")


@pytest.mark.parametrize("style", CORRECT, ids=lambda style: style.__name__)
def test_a_correct_subclass_gets_no_error(style):
    if style.__name__ == "BothHandlers" and torch.__version__ < "2.7":
        pytest.skip("this torch prints a tensor as it compiles, and the style's repr reads values")
    report = compliance.run(protocol.OPS, under=[described(style)])
    failed = {r.op for r in report.results if r.status not in ("passed", "skipped")}
    assert failed == ({"protocol.views"} if style in UNALIASED else set()), str(report)
    skipped = {r.op for r in report.results if (r.check, r.status) == ("mine", "skipped")}
    can_compile = hasattr(style, "__tensor_flatten__")
    assert skipped == (set() if can_compile else {"protocol.flatten", "protocol.compiled"})


@pytest.mark.parametrize("name", FAULTS)
def test_a_planted_fault_is_an_error(name):
    probe, rule, faulty = FAULTS[name]
    report = run(faulty, probe)
    errors = [finding for finding in report.findings if finding.severity == "error"]
    assert rule in {finding.rule for finding in errors}, str(report)
    assert all(it.file.endswith(("faults.py", "styles.py")) for it in errors), str(report)


def uncorrected(*packets):
    class Uncorrected(Corrected):
        @classmethod
        def finish(cls, func, args, kwargs, result):
            style = Naive if func.overloadpacket in packets else Corrected
            return style.finish.__func__(cls, func, args, kwargs, result)

    return Uncorrected


@pytest.mark.parametrize("packet", [aten.view, aten.t, aten.slice, aten.detach], ids=str)
def test_a_view_with_a_storage_of_its_own_is_an_error(packet):
    report = run(uncorrected(packet), "views")
    assert {(it.rule, it.severity) for it in report.findings} == {("broken-view", "error")}
    assert "`return_and_correct_aliasing` would see to that" in report.findings[0].message


def test_that_is_a_warning_for_one_of_several_views():
    report = run(uncorrected(aten.unbind), "views")
    assert [(it.rule, it.severity) for it in report.findings] == [("not-offered", "warning")]


@pytest.mark.skipif(not torch.distributed.is_available(), reason="this torch has no DTensor")
def test_torchs_dtensor_flattens():
    from torch.distributed.tensor import DTensor

    with fake_mesh(torch.device("cpu"), 1) as mesh:
        replicated = compliance.Subclass(
            "replicated", lambda t: DTensor.from_local(t, mesh), DTensor.to_local
        )
        report = compliance.run(PROBES["flatten"], under=[replicated], checks="none")
    assert [result.status for result in report.results] == ["passed"], str(report)


def test_every_probe_finds_some_fault():
    assert {probe for probe, _, _ in FAULTS.values()} == PROBES.keys()
    assert {op.rule for op in protocol.OPS} <= OF_SUBCLASSES.keys()


def test_a_finding_names_the_operator_and_its_own_line():
    class Faulty(Corrected):
        @staticmethod
        def compute(func, args, kwargs):
            result = func(*args, **kwargs)
            if func is aten.t.default:
                result = result.clone()
            return result

    (finding,) = run(Faulty, "views").findings
    assert (finding.operator, finding.source.strip()) == (
        "aten.t.default",
        "result = result.clone()",
    )
    assert finding.message.startswith("after a write through `x.t()`, `x` is ")


@pytest.mark.parametrize(
    ("style", "probe"),
    [
        (Naive, "returns_target"),
        (Naive, "reshaped_in_place"),
        (Corrected, "composites"),
        (Bare, "deepcopy"),
        (Traceable, "compiled"),
    ],
)
def test_an_optional_part_that_is_lacking_is_a_warning(style, probe):
    report = run(style, probe)
    assert report.ok
    assert [(it.rule, it.severity) for it in report.findings] == [("not-offered", "warning")]


def test_an_optional_operator_that_is_missing_is_a_warning():
    report = run(Int8, "out", "random", inference_only=True)
    assert report.ok
    assert {(it.rule, it.severity) for it in report.findings} == {("missing-operator", "warning")}
    assert "aten.normal_.default" in str(report).partition("what to write next")[2]


def test_what_the_subclass_does_not_take_or_do_is_skipped():
    def takes(tensor):
        return isinstance(tensor, torch.nn.Parameter) and not tensor.is_complex()

    report = run(Corrected, "views", "lazy_bits", "optimizer", takes=takes, inference_only=True)
    assert [(result.status, result.reason) for result in report.results] == [
        ("passed", None),
        ("skipped", "the subclass does not take c64[16, 128]"),
        ("skipped", "the subclass is for inference only"),
    ]


def test_without_a_subclass_the_probes_are_skipped():
    report = compliance.run(PROBES["views"], under="vmap")
    assert {(result.status, result.reason) for result in report.results} == {
        ("skipped", "it tests a subclass of yours, which `under` names")
    }


def test_the_class_is_left_as_it_was():
    _, _, faulty = FAULTS["CopiesViewsCorrected"]

    def state():
        """Python adds a class's annotations when they are first read."""
        own = {name: value for name, value in vars(faulty).items() if "__annotat" not in name}
        return own, vars(Naive)["__torch_dispatch__"]

    before = state()
    assert not run(faulty, "views").ok
    assert state() == before
