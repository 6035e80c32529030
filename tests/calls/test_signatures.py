"""From Python 3.14 on, annotations are evaluated when a signature is read."""

import inspect
import sys

import pytest
import torch

import compliance
from compliance.calls.signatures import signature_of

deferred = pytest.mark.skipif(sys.version_info < (3, 14), reason="annotations are evaluated early")


def defined(source):
    exec(source, names := {"__name__": "ops", "torch": torch})
    return names["op"]


def test_annotations_that_can_be_evaluated_are():
    op = defined("def op(x: torch.Tensor, scale: int = 2): ...")
    assert signature_of(op) == inspect.signature(op)


@deferred
@pytest.mark.parametrize("annotation", ["Tensor", "torch.Missing"])
def test_any_other_is_text(annotation):
    op = defined(f"def op(image: {annotation}): return image * image.sum().item()")
    assert signature_of(op).parameters["image"].annotation == annotation
    (finding,) = compliance.check(op, (torch.ones(3),), checks="forward").findings
    assert "`image`" in finding.when
