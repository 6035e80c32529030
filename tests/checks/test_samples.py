import pytest
import torch
import torch.nn.functional as F

from opinfo import SampleInput


def affine(x, weight=None, bias=0.0):
    return (x if weight is None else x * weight) + bias


def messages(result):
    return [(finding.rule, finding.message.split("`")[1]) for finding in result.findings]


def test_arguments_that_matter_in_any_sample_pass(run):
    def samples(make):
        yield SampleInput(make(0), make(0), 1.0)
        yield SampleInput(make(3), make(3), 1.0)

    result = run("samples", affine, samples)
    assert (result.status, result.findings) == ("passed", ())


@pytest.mark.parametrize("keywords", [{}, {"bias": 0.0}])
def test_an_argument_left_at_its_default_is_a_warning(run, keywords):
    result = run("samples", affine, lambda make: SampleInput(make(3), make(3), **keywords))
    assert (result.status, messages(result)) == ("passed", [("untested-argument", "bias")])


def test_a_weight_of_ones_fails(run):
    result = run("samples", affine, lambda make: SampleInput(make(3), torch.ones(3), 1.0))
    assert (result.status, messages(result)) == ("failed", [("inert-argument", "weight")])


def test_an_argument_that_changes_only_a_gradient_passes(run):
    def surrogate(x, scale=1.0):
        return x.detach() + (x - x.detach()) * scale

    result = run("samples", surrogate, lambda make: SampleInput(make(3), scale=2.0))
    assert (result.status, result.findings) == ("passed", ())


def test_keywords_behind_kwargs_are_audited(run):
    result = run("samples", lambda x, **rest: x, lambda make: SampleInput(make(3), scale=2))
    assert messages(result) == [("inert-argument", "scale")]


def test_a_builtins_parameters_come_from_its_schema(run):
    result = run("samples", F.softplus, lambda make: SampleInput(make(3), 2.0))
    assert messages(result) == [("untested-argument", "threshold")]


def test_randomness_does_not_pass_for_an_effect(run):
    def noisy(x, scale=1.0):
        return F.dropout(x)

    result = run("samples", noisy, lambda make: SampleInput(make(30), 2.0))
    assert messages(result) == [("inert-argument", "scale")]
