import pytest
import torch

import compliance


@pytest.fixture(autouse=True)
def seeded():
    torch.manual_seed(0)


@pytest.fixture
def verdict():
    """Checks a function of vectors. Gives the one result, and its errors as (rule, wrapped)."""

    def run(function, *args, check="forward", **options):
        if not args:
            count = function.__code__.co_argcount
            args = [(torch.rand(3) + 0.5).requires_grad_(check != "forward") for _ in range(count)]
        (result,) = compliance.check(function, args, checks=[check], **options).results
        errors = [f for f in result.findings if f.severity == "error"]
        return result, sorted((finding.rule, *finding.wrapped) for finding in errors)

    return run
