import pytest

import compliance
from opinfo import OpInfo, SampleInput


@pytest.fixture
def run():
    """Runs one check. `samples` takes `make`, and gives a SampleInput or several."""

    def run(check, op, samples=lambda make: SampleInput(make(2, 3)), options=None, **fields):
        def generate(make):
            made = samples(make)
            return [made] if isinstance(made, SampleInput) else made

        descriptor = OpInfo("case", op, generate, **fields)
        (result,) = compliance.run([descriptor], checks=[check], **options or {}).results
        return result

    return run


@pytest.fixture
def finding():
    """The message of a failed result's first finding, which must be of this rule."""

    def finding(result, rule):
        assert result.status == "failed", result
        assert result.findings[0].rule == rule
        return result.findings[0].message

    return finding
