import itertools
import sys
from textwrap import dedent, indent

import pytest
import torch

LIBRARY = """
import os, torch
from torch import nn

class Scale(torch.autograd.Function):
    @staticmethod
    def forward(ctx, x, y):
        ctx.save_for_backward(x, y)
        return x * y

    @staticmethod
    def backward(ctx, grad):
        x, y = ctx.saved_tensors
        return grad.clone().mul_(y), grad * x

scale = Scale.apply

class Affine(nn.Module):
    def __init__(self, n=3, fast=False, activation=torch.tanh):
        super().__init__()
        self.weight = nn.Parameter(torch.randn(n))
        self.bias = nn.Parameter(torch.randn(n))
        self.fast, self.activation = fast, activation

    def forward(self, x):
        y = x * self.weight
        return self.activation(y.add_(self.bias) if self.fast else y + self.bias)

def blend(x, y, *, inplace=False):
    return x.mul_(y) if inplace else (x + 1).mul_(y)

TABLE = {"blend": blend}
"""
_namespaces = (f"watched{number}" for number in itertools.count())  # operators are never undefined


@pytest.fixture
def watch(project):
    """Runs tests with these bodies under watch. `more` adds to the library."""

    def run(*bodies, more="", spec="lib", checks="forward,backward", flags=()):
        project.write("lib/__init__.py", LIBRARY + dedent(more))
        tests = (f"def test_{i}():\n{indent(dedent(b), '    ')}\n" for i, b in enumerate(bodies))
        header = "import pytest, lib\nfrom lib import *\nx, y = torch.ones(3), torch.arange(3.0)\n"
        project.write("test_lib.py", header + "".join(tests))
        return project.check(f"--compliance-watch={spec}", f"--compliance-checks={checks}", *flags)

    return run


def statuses(results, check="forward"):
    return {op: result["status"] for (op, name), result in results.items() if name == check}


def test_finds_faults_in_functions_and_modules(watch):
    outcome, results = watch("scale(x, y)", "Affine()(x)", "Affine(fast=True)(x)")
    outcome.assert_outcomes(passed=3)
    assert outcome.ret == 1
    assert statuses(results) == {"lib.Affine": "failed", "lib.Scale": "passed"}
    # No test took a gradient.
    (finding,) = results["lib.Scale", "backward"]["findings"]
    assert (finding["file"], finding["line"]) == ("lib/__init__.py", 14)
    (finding,) = results["lib.Affine", "forward"]["findings"]
    assert finding["wrapped"] == ["self.bias"]
    assert finding["rerun"].startswith("pytest test_lib.py::test_2 --compliance-watch lib:Affine ")
    outcome.stdout.fnmatch_lines(
        ["lib.Scale: forward passed, backward failed", "*add_(self.bias)*"]
    )


def test_a_clean_package_passes_and_is_left_unpatched(watch):
    before = dict(vars(torch.nn.Module)), dict(vars(torch.autograd.Function))
    outcome, results = watch("Affine()(x); nn.Linear(3, 3)(x)")
    assert (outcome.ret, statuses(results)) == (0, {"lib.Affine": "passed"})
    assert before == (dict(vars(torch.nn.Module)), dict(vars(torch.autograd.Function)))


@pytest.mark.parametrize("call", ["blend(x, y)", "TABLE['blend'](x, y=y)"])
def test_a_named_function_is_watched_through_any_alias(watch, call):
    same = """
    import inspect, pickle
    assert TABLE["blend"] is blend is pickle.loads(pickle.dumps(blend))
    assert str(inspect.signature(blend)) == "(x, y, *, inplace=False)"
    assert "mul_" in inspect.getsource(blend)
    """
    outcome, results = watch(call, same, spec="lib:blend")
    outcome.assert_outcomes(passed=2)
    assert results["lib.blend", "forward"]["findings"][0]["wrapped"] == ["y"]


def test_decorated_functions_methods_and_classes_can_be_named(watch):
    more = """
    @torch.no_grad()
    def quiet(x): return x + 1
    class Thing:
        def twice(self, x): return x * 2
    """
    spec = "lib:quiet,lib:Thing.twice,lib:scale"
    _, results = watch("quiet(x); Thing().twice(x); scale(x, y); Affine()(x)", more=more, spec=spec)
    assert set(statuses(results)) == {"lib.quiet", "lib.Thing.twice", "lib.Scale"}


def test_a_call_in_place_is_declared_so_without_excusing_the_others(watch):
    _, results = watch("blend(x.clone(), y, inplace=True)", spec="lib:blend")
    assert statuses(results) == {"lib.blend": "passed"}
    _, results = watch("blend(x.clone(), y, inplace=True); blend(x, y)", spec="lib:blend")
    (finding,) = results["lib.blend", "forward"]["findings"]
    assert "inplace" not in finding["when"]


def test_writes_are_declared_by_mark_dirty_but_not_by_happening(watch):
    more = """
    class Dirty(torch.autograd.Function):
        @staticmethod
        def forward(x, y): return x.add_(y)
        @staticmethod
        def setup_context(ctx, inputs, output): ctx.mark_dirty(inputs[0])
        @staticmethod
        def backward(ctx, grad): return grad, grad

    class Sloppy(nn.Module):
        def forward(self, x, y): return x.add_(y) * 2

    class Once(nn.Module):
        def forward(self, x):
            assert x.shape == (3,)
            return x.unsqueeze_(0)
    """
    calls = "Dirty.apply(x.clone(), y); Sloppy()(x.clone(), y); Once()(x.clone())"
    _, results = watch(calls, more=more)
    assert statuses(results) == {
        "lib.Dirty": "passed",
        "lib.Once": "passed",
        "lib.Sloppy": "failed",
    }
    assert results["lib.Dirty", "backward"]["status"] == "passed"


def operators(namespace):
    return f"""
    @torch.library.custom_op("{namespace}::mul", mutates_args=())
    def mul(x: torch.Tensor, y: torch.Tensor) -> torch.Tensor:
        return x * y

    mul.register_autograd(
        lambda ctx, grad: (grad.clone().mul_(ctx.saved_tensors[1]), None),
        setup_context=lambda ctx, inputs, output: ctx.save_for_backward(*inputs),
    )
    library = torch.library.Library("{namespace}", "FRAGMENT")
    library.define("shift(Tensor(a!) x, Tensor y) -> ()")
    library.impl("shift", lambda x, y: [x.add_(y), None][1], "CompositeImplicitAutograd")
    ops = torch.ops.{namespace}
    """


def test_operators_of_the_package_are_watched(watch):
    name = next(_namespaces)
    calls = "mul(x, y); ops.shift(x.clone(), y); torch.ops.aten.add(x, y)"
    _, results = watch(calls, more=operators(name))
    assert statuses(results) == {f"{name}.mul": "passed", f"{name}.shift": "passed"}
    assert results[f"{name}.mul", "backward"]["status"] == "failed"


def test_late_imports_nested_calls_and_borrowed_forwards(project, watch):
    late = """
    from lib import *
    class Base(torch.autograd.Function):
        @classmethod
        def forward(cls, ctx, x, k): return x * k
    class Double(Base):
        @classmethod
        def forward(cls, ctx, x): return super().forward(ctx, x, 2)
    class Heir(Scale): pass
    class Outer(nn.Module):
        def forward(self, x): return Heir.apply(Double.apply(x), x)
    """
    project.write("lib/late.py", late)
    _, results = watch("from lib.late import Outer; Outer()(x)")
    assert set(statuses(results)) == {"lib.late.Double", "lib.late.Heir", "lib.late.Outer"}
    assert set(statuses(results).values()) == {"passed"}


def test_modules_with_their_own_call_are_watched_as_their_callers_see_them(watch):
    more = """
    class Direct(nn.Module):
        def __call__(self, *args): return self.forward(*args)
        def forward(self, x, y): return (x + 1).mul_(y)
    class Nested(Direct):
        def __call__(self, pair): return super().__call__(*pair)
    class Unpacking(Affine):
        def __call__(self, batch): return super().__call__(batch["x"])
    """
    _, results = watch("Direct()(x, y); Nested()((x, y)); Unpacking()({'x': x})", more=more)
    assert statuses(results) == {
        "lib.Direct": "failed",
        "lib.Nested": "failed",
        "lib.Unpacking": "passed",
    }
    assert {(r["samples"], r["reason"]) for r in results.values()} == {(1, None)}


def test_a_hook_that_a_call_registers_stays_on_its_own_module(watch):
    more = """
    class Hooking(nn.Module):
        def __init__(self):
            super().__init__()
            self.first, self.second = nn.Identity(), nn.Identity()
        def forward(self, x):
            with self.first.register_forward_hook(lambda module, args, out: out.sum().item()):
                return self.second(x) + 1
    """
    _, results = watch("Hooking()(x)", more=more)
    assert {result["status"] for result in results.values()} == {"passed"}


def test_a_module_keeps_the_state_dict_hooks_that_its_call_depends_on(watch):
    more = """
    class Saving(nn.Module):
        def __init__(self):
            super().__init__()
            self.register_state_dict_post_hook(lambda module, state, *_: state.update(fast=1))
        def forward(self, x): return torch.ones(3).add_(x) if self.state_dict() else x + 1
    """
    _, results = watch("Saving()(x)", more=more, checks="forward")
    assert statuses(results) == {"lib.Saving": "failed"}


def test_a_fault_in_a_lambda_is_found_at_its_line(watch):
    more = "def shifted(): return Affine(activation=lambda t: torch.ones(3).add_(t))"
    _, results = watch("shifted()(x)", more=more, checks="forward")
    (finding,) = results["lib.Affine", "forward"]["findings"]
    assert (finding["file"], finding["source"]) == ("lib/__init__.py", more)


def test_where_a_tensor_stands_tells_calls_apart(watch):
    more = "def either(a, b): return a + 1 if b is None else torch.ones(3).add_(b)"
    _, results = watch("either(x, None); either(None, x)", more=more, spec="lib:either")
    assert statuses(results) == {"lib.either": "failed"}


def test_an_option_set_before_the_base_class_starts_tells_calls_apart(watch):
    more = """
    class Early(nn.Module):
        def __init__(self, fast):
            self.fast = fast
            super().__init__()
        def forward(self, x): return torch.ones(3).add_(x) if self.fast else x + 1
    """
    _, results = watch("Early(False)(x); Early(True)(x)", more=more)
    assert statuses(results) == {"lib.Early": "failed"}


@pytest.mark.parametrize(
    "mode", ["no_grad()", "inference_mode()", "autocast('cpu')", "device('cpu')"]
)
def test_calls_under_a_mode_are_checked(watch, mode):
    _, results = watch(f"with torch.{mode}: Affine(fast=True)(torch.ones(3))")
    assert statuses(results) == {"lib.Affine": "failed"}
    assert results["lib.Affine", "backward"]["status"] == "passed"


def test_what_is_left_out_is_named(watch):
    more = """
    class Other(torch.Tensor): pass
    state = {}
    class Needy(nn.Module):
        def forward(self, x): return x * state["k"]
    """
    outcome, results = watch(
        "Affine()(x)",
        "with pytest.raises(RuntimeError): Affine()(torch.ones(5))",
        "torch.vmap(Affine())(torch.ones(2, 3))",
        "Affine()(x.as_subclass(Other))",
        "Affine().to('meta')(x.to('meta'))",
        "Affine()(torch.ones(400, 3))",
        "state['k'] = 2; Needy()(x); state.clear()",
        more=more,
        flags=["--compliance-watch-size=0.001"],
    )
    assert outcome.ret == 0
    assert statuses(results) == {"lib.Affine": "passed", "lib.Needy": "skipped"}
    assert "KeyError: 'k'" in results["lib.Needy", "forward"]["reason"]
    for phrase in ("1 of 2 distinct", "torch.func", "subclass (Other)", "meta", "cap of 0.001 MiB"):
        assert phrase in results["lib.Affine", "forward"]["reason"]
        assert phrase in outcome.stdout.str()


MODELS = """
class Deep(nn.Sequential):
    def forward(self, x): return torch.ones(3).add_(super().forward(x))
class Flat(Deep): pass
"""


@pytest.mark.parametrize(
    ("spec", "most", "status"),
    [("lib", 3, "skipped"), ("lib", 4, "failed"), ("lib,lib:Deep", 3, "failed")],
)
def test_a_large_model_is_left_to_its_watched_parts_unless_it_is_named(watch, spec, most, status):
    flag = f"--compliance-watch-tensors={most}"
    call = """
    deep = Deep(Affine(), Affine(fast=True))
    deep[0].owner = deep
    deep[1].register_parameter("unused", None)
    deep[1].register_module("absent", None)
    deep(x)
    """
    _, results = watch(call, more=MODELS, spec=spec, checks="forward", flags=[flag])
    assert statuses(results) == {"lib.Affine": "failed", "lib.Deep": status}
    reason = results["lib.Deep", "forward"]["reason"] or ""
    assert ("over 3 parameters and buffers" in reason) == (status == "skipped")
    rerun = results["lib.Affine", "forward"]["findings"][0]["rerun"]
    assert rerun.endswith(flag.replace("=", " "))


def test_a_large_call_without_watched_parts_is_checked(watch):
    more = MODELS + "def through(model, *given): return torch.ones(3).add_(model(sum(given)))"
    calls = "through(Flat(nn.Linear(3, 3), nn.Linear(3, 3)), x, y)"
    flags = ["--compliance-watch-tensors=1"]
    _, results = watch(calls, more=more, spec="lib,lib:through", checks="forward", flags=flags)
    assert statuses(results) == {"lib.Flat": "failed", "lib.through": "failed"}


def test_a_rare_option_is_kept_among_many_shapes(watch):
    calls = """
    module = Affine()
    for n in [*range(1, 30)] * 20: module(torch.ones(n, 3))
    module.fast = True
    module(torch.ones(29, 3))
    """
    _, results = watch(calls, flags=["--compliance-watch-calls=3"])
    result = results["lib.Affine", "forward"]
    assert (result["status"], result["samples"]) == ("failed", 3)
    assert "checked 3 of 30 distinct calls" in result["reason"]


def test_the_tests_cannot_tell(watch):
    outcome, results = watch(
        """
        module = Affine()
        before = torch.get_rng_state()
        module(x)
        assert torch.equal(before, torch.get_rng_state())
        """,
        """
        import weakref
        module, input = Affine(4), torch.ones(4)
        module(input)
        references = weakref.ref(module), weakref.ref(module.weight), weakref.ref(input)
        del module, input
        assert [reference() for reference in references] == [None] * 3
        """,
        """
        if hasattr(torch.jit, "script"):  # newer torch has dropped it
            assert torch.jit.script(Affine())(x).shape == torch.jit.trace(Affine(), x)(x).shape
        """,
        """
        traced = torch.fx.symbolic_trace(nn.Sequential(Affine()))
        assert traced(x).shape == (3,) and len(traced.graph.nodes) == 7
        """,
        """
        module, seen = Affine(5), []
        module.register_forward_hook(lambda module, args, out: seen.append(out.sum().item()))
        module(torch.ones(5))
        assert len(seen) == 1
        """,
        "nn.utils.parametrizations.weight_norm(Affine(6))(torch.ones(6))",
    )
    outcome.assert_outcomes(passed=6)
    assert statuses(results) == {"lib.Affine": "passed"}
    assert results["lib.Affine", "forward"]["samples"] == 4
    assert "calls under torch.fx" in results["lib.Affine", "forward"]["reason"]


def test_compiled_code_still_compiles_whole(watch):
    more = """
    class Both(nn.Module):
        def forward(self, x, y): return blend(scale(x, y), y)
    """
    calls = """
    graphs = []
    def backend(graph, inputs):
        graphs.append(graph)
        return graph
    for n in range(12):  # more than the limit on recompiles of one frame
        code = "class Own(nn.Module):\\n def forward(self, x): return x + " + str(n)
        exec(code, globals())
        torch.compile(Own(), backend=backend, fullgraph=True)(x)
    torch.compile(Both(), backend=backend, fullgraph=True)(x.clone().requires_grad_(), y)
    torch.compile(blend, backend=backend, fullgraph=True)(x, y)
    assert len(graphs) == 14
    """
    outcome, _ = watch(calls, "Both()(x, y)", more=more, spec="lib,lib:blend", checks="forward")
    outcome.assert_outcomes(passed=2)


def test_a_crash_costs_only_its_check(watch):
    more = """
    class Fatal(nn.Module):
        def forward(self, x):
            return x + 1 if type(x) is torch.Tensor else os.abort()
    """
    outcome, results = watch("Fatal()(x); Affine()(x)", more=more, checks="forward")
    outcome.assert_outcomes(passed=1)
    assert (outcome.ret, statuses(results)) == (1, {"lib.Affine": "passed", "lib.Fatal": "crashed"})
    outcome.stdout.fnmatch_lines(["crashed: lib.Fatal, forward: *SIGABRT*"])
    flags = ["--compliance-watch-ignore=*.Fatal"]
    assert watch("Fatal()(x); Affine()(x)", more=more, flags=flags)[0].ret == 0


def test_the_life_of_an_expected_failure(watch):
    tests = ("Affine(fast=True)(x)", "Affine()(x)")
    accept = ["--compliance-accept", "--compliance-reason=old"]
    assert watch(*tests, flags=accept)[0].ret == 0
    outcome, results = watch(*tests)
    assert (outcome.ret, statuses(results)) == (0, {"lib.Affine": "xfailed"})
    for part in (["-k", "test_1"], ["test_lib.py::test_1"]):  # says nothing about the fault
        assert statuses(watch(*tests, flags=part)[1]) == {"lib.Affine": "passed"}
    for whole in ([], ["test_lib.py"]):
        outcome, results = watch(tests[1], flags=whole)
        assert (outcome.ret, statuses(results)) == (1, {"lib.Affine": "xpassed"})


def test_accepted_faults_share_a_file_with_those_of_descriptors(project, watch):
    watch("Affine(fast=True)(x)", flags=["--compliance-accept", "--compliance-reason=old"])
    descriptor = "op = OpInfo('neg', torch.neg, lambda make: [SampleInput(make(3))])"
    project.write("ops.py", f"import torch\nfrom opinfo import *\n{descriptor}")
    project.write("pyproject.toml", "[tool.compliance]\ntargets = ['ops.py']")
    command = [sys.executable, "-m", "compliance", "check", "--accept", "--reason=new"]
    listed = project.root / "expected-failures.toml"
    accepted = listed.read_text()
    assert project.pytester.run(*command).ret == 0
    assert listed.read_text() == accepted
    for text, message in (("", "give it `watched = true`"), ("watched = 1", "true or false")):
        listed.write_text(accepted.replace("watched = true", text))
        assert message in project.refusal("--compliance")


def test_xdist_gives_the_same_report(project, watch):
    name = next(_namespaces)
    tests = [
        f"torch.manual_seed(0); Affine(fast=True)(torch.ones({n}, 3))" for n in range(9, 0, -1)
    ]
    tests += ["scale(x, y)", "scale(y, x)", "ops.mul(x, y)", "blend(x.double(), y.double())"]
    tests += ["torch.manual_seed(0); Affine(activation=lambda t: t * x)(y)"]
    setup = {"more": operators(name), "spec": "lib,lib:blend"}
    _, alone = watch(*tests, **setup)
    outcome, split = watch(*tests, **setup, flags=["-n", "2"])
    outcome.assert_outcomes(passed=len(tests))
    assert outcome.ret == 1
    assert len(project.report()["results"]) == 8
    assert split == alone


@pytest.mark.parametrize("spec", ["lib", "lib:blend", "json,lib:Scale"])
def test_having_watched_nothing_is_an_error(project, watch, spec):
    outcome, _ = watch(
        "scale(x, y)" if "," in spec else "nn.ReLU()(x)", spec=spec, checks="forward"
    )
    outcome.assert_outcomes(passed=1)
    assert outcome.ret == pytest.ExitCode.USAGE_ERROR
    outcome.stdout.fnmatch_lines(
        [f"error: --compliance-watch {spec.split(',')[0]} watched nothing*"]
    )
    assert not project.report()["complete"]


@pytest.mark.parametrize(
    ("flag", "message"),
    [
        ("--compliance-watch=lbi", "unknown package 'lbi'"),
        ("--compliance-watch=lib/ops.py", "as it is imported"),
        ("--compliance-watch=lib.blend", "did you mean lib:blend"),
        ("--compliance-watch=lib:blent", "did you mean 'blend'"),
        ("--compliance-watch=lib:TABLE", "it is a dict"),
        ("--compliance-watch-calls=0", "must be 1 or more"),
        ("--compliance-watch-tensors=0", "must be 1 or more"),
    ],
)
def test_mistakes_are_refused_before_the_tests_run(project, flag, message):
    project.write("lib/__init__.py", LIBRARY)
    project.write("test_lib.py", "import lib\ndef test(): open('ran', 'w').close()")
    assert message in project.refusal("--compliance-watch=lib", flag)
    assert not (project.root / "ran").exists()
