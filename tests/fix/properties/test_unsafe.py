"""Each repair that is never safe, on generated programs and calls that meet its assumption."""

import pytest
import torch

WIDE = (torch.float32, torch.float64)


def only_edit(old, repair, given):
    edits = old.edits(repair, given, rule="item")
    assert edits and all(it.assumptions for it in edits), old.source
    return edits[0]


def test_branches(program, draw):
    test = draw.choice(["n > 1", "n > 1 and n < 30", "not n <= 2", "n.item() > 5"])
    first, second = draw.sample(["x / n", "x * 2", "x * n.log()", "x - n.sqrt()", "-x"], 2)
    old = program(f"""
        def f(x):
            n = x.abs().sum() + 1
            if {test}:  # here
                return {first}
            return {second}
        """)
    given = [torch.tensor([0.5, -2.0])]
    calls = [(draw.tensor(dtypes=WIDE, finite=True),) for _ in range(30)]
    edit = only_edit(old, "branches", given)
    assert "where(" not in edit.new_code.split("return torch.where(")[1]
    old.assert_batches(old.assert_same(edit, calls), given)


def test_scatter(program, draw):
    old = program(f"""
        def f(x, i, w):
            y = x * 2
            y[i] {draw.choice(["= w", "= 0.5", "+= w"])}  # here
            return y
        """)
    given = [torch.ones(3, 2), torch.tensor(1), torch.tensor([2.0, 3.0])]
    tensors = [draw.tensor((3, 2), WIDE) for _ in range(30)]
    indices = [
        torch.tensor(1),
        torch.tensor([2, 0]),
        torch.tensor(-1),
        torch.tensor([], dtype=torch.long),
    ]
    calls = [(x, draw.choice(indices), draw.tensor((2,), [x.dtype])) for x in tensors]
    old.assert_batches(old.assert_same(only_edit(old, "scatter", given), calls), given)


def test_validations(program, draw):
    bad = ["(x < 0).any()", "x.min() < 0", "not torch.all(x >= 0)", "x.min().item() < 0"]
    bad += ["x.dim() > 9 or (x < 0).any()", "x.numel() and not 0 <= x.min() <= 1e9"]
    bad += ["(x < 0).any() and (x != 0).any()", "not (x.min() >= 0 and x.max() < 1e9)"]
    test = draw.choice(bad)
    statement, kind = draw.choice(
        [
            (f"if {test}:  # here\n                raise ValueError('negative')", ValueError),
            (f"assert not ({test}), 'negative'  # here", AssertionError),
        ]
    )
    old = program(f"""
        def f(x):
            {statement}
            return x * 2
        """)
    good, wrong = torch.tensor([1.0, 2.0]), torch.tensor([1.0, -2.0])
    edit = only_edit(old, "validations", [good])
    if not hasattr(torch.func, "debug_unwrap"):
        pytest.skip("the helper needs torch 2.7")
    new = old.assert_same(edit, [(good,), *((draw.tensor(),) for _ in range(30))])
    old.assert_batches(new, [good])
    assert new.f(good.to("meta")).is_meta
    gradient = torch.func.grad(lambda x: new.f(x).sum())
    for run, bad_input in [
        (new.f, wrong),
        (gradient, wrong),
        (torch.vmap(new.f), torch.stack([good, wrong])),
    ]:
        with pytest.raises(kind, match="negative"):
            run(bad_input)
