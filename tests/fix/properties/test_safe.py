"""Each safe repair on generated programs that meet its conditions: the new code is the old."""

import torch

FLOATS = (torch.float16, torch.bfloat16, torch.float32, torch.float64)
FRESH = ("x * 2", "x.clone()", "x + x", "torch.neg(x)", "x.abs()", "torch.zeros_like(x)")
CALLS = 30


def example(*shapes):
    generator = torch.Generator().manual_seed(0)
    return [torch.randn(shape, generator=generator) for shape in shapes]


def pairs(draw, numbers=False, **options):
    tensors = [draw.tensor(**options) for _ in range(CALLS)]
    return [(x, draw.operand(x.shape, numbers=numbers, **options)) for x in tensors]


def check(old, repair, given, calls, batches=True, **options):
    edits = old.safe_edits(repair, given, **options)
    assert edits, old.source
    new = [old.assert_same(it, calls) for it in edits]
    if batches:
        old.assert_batches(new[0], given)
    return new[0]


def test_out_of_place(program, draw):
    steps = ["y += w", "y -= w", "y *= w", "y /= w", "y.add_(w, alpha=2)", "y.mul_(w).abs_()"]
    steps += ["y = y.clamp_(min=w)", "y = y.neg_().sub_(w).mul_(w)", "y = (y + 1).mul_(w)"]
    old = program(f"""
        def f(x{draw.choice([": Tensor", ""])}, w{draw.choice([": Tensor", ""])}):
            y = {draw.choice(FRESH)}
            {draw.choice(steps)}  # here
            return y
        """)
    calls = pairs(draw, numbers="w: Tensor" not in old.source)
    calls += [(1.5, 2), (2, draw.tensor())] * ("x: Tensor" not in old.source)
    check(old, "out_of_place", example((2, 3), (3,)), calls)


def test_lifting(program, draw):
    steps = ["y.diagonal().add_(w)", "y.narrow(0, 0, 2).copy_(w)", "y[0] = w", "y[..., 1:] *= w"]
    steps += ["y.masked_fill_(w > 0, 1)", "y[0] += w * 2", "y[0], y[1] = w, -w", "y.T[0] = w"]
    steps += ["y[1:].div_(w)", "y[:1].clamp_(max=w)", "y = (y * 1).masked_fill_(w > 0, 1)"]
    steps += ["for i in range(len(y)):\n                y[i] = x[i] * w"]
    step = draw.choice(steps)
    old = program(f"""
        def f(x: Tensor, w{draw.choice([": Tensor", ""])}):
            y = {draw.choice(FRESH)}
            {step}  # here
            return y
        """)
    tensors = [draw.tensor() for _ in range(CALLS)]
    numbers = "w: Tensor" not in old.source
    calls = [(x, draw.operand(x.shape[1:], numbers=numbers)) for x in tensors]
    check(old, "lifting", example((3, 3), ()), calls)


def test_factories_of_what_is_written(program, draw):
    makers = ["zeros(x.shape", "ones(x.size()", "full(x.shape, 2.5", "full(x.shape, 3"]
    dtype = draw.choice(["", ", dtype=x.dtype", ", dtype=torch.float64"])
    old = program(f"""
        def f(x: Tensor):
            y = torch.{draw.choice(makers)}{dtype}, device=x.device)
            {draw.choice(["y[1:] = x[:-1]", "y[0] = x[-1]", "y.copy_(x)"])}  # here
            return y
        """)
    check(old, "factories", example((3, 2)), [(draw.tensor(),) for _ in range(CALLS)])


def test_factories_of_what_meets_a_dtensor(program, draw):
    makers = [
        "arange(n",
        "arange(0, 2 * n, 2",
        "arange(1, n + 1",
        "eye(n",
        "ones(n",
        "zeros((1, n)",
    ]
    makers += ["tensor([1, 2.5, -3]", "tensor([1, 2, 3]", "tensor(0.5", "arange(start=0, end=n"]
    dtype = draw.choice(["", ", dtype=x.dtype", ", dtype=torch.float16"])
    old = program(f"""
        def f(x: Tensor):
            n = x.shape[-1]
            return x * torch.{draw.choice(makers)}{dtype}{draw.choice(["", ", device=x.device"])})  # here
        """)
    calls = [(draw.tensor(),) for _ in range(CALLS)]
    check(old, "factories", example((3, 3)), calls, rule="mixed-operands")


def test_devices(program, draw):
    makers = ["arange(x.shape[-1])", "linspace(0, 1, 3)", "eye(3)", "tensor([1, 2, 3])", "rand(3)"]
    old = program(f"""
        def f(x: Tensor):
            made = torch.{draw.choice(makers)}{draw.choice(["", ".float()", " + 1"])}  # here
            return {draw.choice(["x + made", "made.exp() * x.abs()", "torch.maximum(x, made)"])}
        """)
    calls = [(draw.tensor(),) for _ in range(CALLS)]
    new = check(old, "devices", example((3, 3)), calls, batches=False, rule="wrong-device")
    assert new.f(torch.empty(3, 3, device="meta")).is_meta


def masked_pairs(draw, **options):
    """The second is as long as the first in its leading dimensions, but for a few."""
    tensors = [draw.tensor(**options) for _ in range(CALLS)]
    shapes = [draw.choice([x.shape, x.shape, x.shape[:1], (1,), x.shape[::-1]]) for x in tensors]
    return [(x, draw.tensor(shape)) for x, shape in zip(tensors, shapes, strict=True)]


MASKS = ("x > 0", "w > 0", "~x.isnan()", "(w < 1) & (w != 0)", "torch.isfinite(x)", "x.max() > 1")
STEPS = ("{}", "{}.log()", "torch.sqrt({}) * 2", "1 / {}", "({} - 1).abs()", "{0} * {0}")


def test_masks_that_are_reduced(program, draw):
    reduction = draw.choice(["sum", "sum", "mean", "mean", "prod", "norm", "any", "all"])
    step = draw.choice(STEPS[:1] if reduction == "prod" else STEPS)
    lines = draw.choice(
        [
            f"return ({step.format('x[m]')}).{reduction}()  # here",
            f"kept = x[m]  # here\n            return torch.{reduction}({step.format('kept')})",
        ]
    )
    old = program(f"""
        def f(x: Tensor, w: Tensor):
            m = {draw.choice(MASKS)}
            {lines}
        """)
    # torch's gradient of a product with an infinity differs from one rank to another.
    calls = masked_pairs(draw, finite=reduction == "prod")
    check(old, "masks", example((3, 3), (3,)), calls)


def test_masks_that_are_assigned(program, draw):
    values = ["0", "-1e9", "2.5", 'float("inf")', draw.choice(STEPS).format("x[m]"), "-y[m]"]
    old = program(f"""
        def f(x: Tensor, w: Tensor):
            y = {draw.choice([*FRESH, "torch.ones(x.shape, dtype=x.dtype)"])}
            m = {draw.choice(MASKS)}
            y[m] {draw.choice(["=", "=", "+="])} {draw.choice(values)}  # here
            return y
        """)
    check(old, "masks", example((3, 3), (3,)), masked_pairs(draw))


def test_shortcuts(program, draw):
    old = program(f"""
        def f(x: Tensor):
            y = {draw.choice(FRESH)}
            m = {draw.choice(["x > 1", "x.isnan()", "x < -1000"])}
            if {draw.choice(["m.any()", "torch.any(m)", "m.sum() > 0"])}:  # here
                {draw.choice(["y[m] = 0", "y = y.masked_fill(m, 0)"])}
            return y.contiguous()
        """)
    calls = [(draw.tensor(),) for _ in range(CALLS)]
    check(old, "shortcuts", example((3, 3)), calls, batches=False, rule="item")


def test_out_argument(program, draw):
    makers = ["torch.empty(x.shape, dtype=x.dtype)", "torch.empty_like(x)", "x.new_zeros(x.shape)"]
    makers += ["torch.zeros(x.shape)"]
    steps = ["torch.add(x, 2, out=y)", "torch.div(x, 255.0, out=y)", "torch.mul(x, x, out=y)"]
    made, step = draw.choice(makers), draw.choice(steps)
    if draw.random() < 0.3:
        made, step = "torch.zeros(x.shape[1:], dtype=torch.float64)", "torch.sum(x, 0, out=y)"
    old = program(f"""
        def f(x: Tensor):
            y = {made}
            {step}  # here
            return y
        """)
    check(old, "out_argument", example((3, 2)), [(draw.tensor(),) for _ in range(CALLS)])


def test_scalars(program, draw):
    read = (
        f"x{draw.choice(['', '.abs()'])}.{draw.choice(['max', 'min', 'mean', 'median'])}().item()"
    )
    sign = draw.choice("+-*/")
    lines = draw.choice(
        [f"return x {sign} {read}  # here", f"s = {read}  # here\n            return x {sign} s"]
    )
    old = program(f"""
        def f(x: Tensor):
            {lines}
        """)
    check(old, "scalars", example((3, 2)), [(draw.tensor(),) for _ in range(CALLS)], rule="item")


def test_stacking(program, draw):
    parts = ", ".join(draw.sample(["x.sum()", "w.max()", "x.abs().sum() + 1", "w.sum()"], 2))
    maker = draw.choice([f"torch.tensor([{parts}], device=x.device)", f"x.new_tensor([{parts}])"])
    old = program(f"""
        def f(x: Tensor, w: Tensor):
            return {maker}  # here
        """)
    check(old, "stacking", example((3,), (3,)), pairs(draw), rule="item")


def test_copies(program, draw):
    options = draw.choice(["", ", dtype=torch.float64", ", dtype=w.dtype, device=w.device"])
    old = program(f"""
        def f(x{draw.choice([": Tensor", ""])}, w: Tensor):
            return torch.tensor(x{options})  # here
        """)
    calls = pairs(draw) + [([1, 2], torch.ones(1)), (2.5, torch.ones(1))] * ("x:" not in old.source)
    check(old, "copies", example((3,), (3,)), calls, rule="system-error")


def test_data_attribute(program, draw):
    values = [
        "x + (x.round() - x).data",
        "w * (x * 2).data",
        "x - x.data.sum()",
        "w * (x.data > 0)",
    ]
    old = program(f"""
        def f(x: Tensor, w: Tensor):
            return {draw.choice(values)}  # here
        """)
    check(old, "data_attribute", example((2, 3), (3,)), pairs(draw), rule="data-access")


def test_views(program, draw):
    views = ["x.view(-1)", "x.view(x.shape[0], -1)", "x.view_as(x)", "x.view(x.shape)"]
    old = program(f"""
        def f(x: Tensor):
            return {draw.choice(views)}{draw.choice(["", " * 2"])}  # here
        """)
    (edit, *_) = old.safe_edits("views", example((2, 3)), rule="strided-cotangent")
    taken = [x for x in (draw.tensor() for _ in range(CALLS)) if x.is_contiguous()]
    new = old.assert_same(edit, [(x,) for x in taken])
    assert new.f(torch.ones(2, 3).T).numel() == 6


def test_synonyms(program, draw):
    call = draw.choice(["x.moveaxis(", "torch.moveaxis(x, "])
    old = program(f"""
        def f(x: Tensor):
            return {call}{draw.choice(["0, -1", "source=1, destination=0"])})  # here
        """)
    check(old, "synonyms", example((2, 3)), [(draw.tensor(),) for _ in range(CALLS)])


FUNCTION = """
    class Step(torch.autograd.Function):
        @staticmethod
        def forward({ctx}x, slope=2.0):
            {forward}
        {setup}
        @staticmethod
        def backward(ctx, grad):
            (saved,) = ctx.saved_tensors
            return grad * saved * ctx.slope{nones}

    def f(x):
        return Step.apply(x)
    """


def test_setup_context(program, draw):
    saved = draw.choice(["x", "y", "x * 2", "centred", "x > 0"])
    lines = ["centred = x - x.sum()", f"y = {draw.choice(['centred.abs()', 'x * centred'])}"]
    lines += [f"ctx.save_for_backward({saved})"]
    lines.insert(draw.randrange(4), "ctx.slope = slope")
    forward = "\n            ".join([*lines, "return y"])
    old = program(FUNCTION.format(ctx="ctx, ", forward=forward, setup="", nones=""))
    given = [example((2, 3))[0].requires_grad_()]
    calls = [(draw.tensor(),) for _ in range(CALLS)]
    check(old, "setup_context", given, calls, function_class="Step")


def test_vmap_rule(program, draw):
    setup = """
        @staticmethod
        def setup_context(ctx, inputs, output):
            ctx.slope = inputs[1]
            ctx.save_for_backward(output)
    """
    forward = f"return {draw.choice(FRESH)}"
    old = program(FUNCTION.format(ctx="", forward=forward, setup=setup, nones=", None"))
    calls = [(draw.tensor(),) for _ in range(CALLS)]
    check(old, "vmap_rule", example((2, 3)), calls, function_class="Step")
