# The backend's first call: versions of PyTorch, cached graphs, tuning and the report.
# SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception

import copy
import inspect
import runpy
import tomllib

import fuser
import pytest
import torch
import torch.nn.functional as F
from fuser._private import torch_versions
from fuser._private.torch_backend import cuda_graphs, pickling, regions
from support import ROOT, needs_torch
from torch.fx.experimental.proxy_tensor import make_fx
from torch.utils.checkpoint import checkpoint

caches_graphs = needs_torch("2.11", "an older PyTorch caches only for Inductor")


@pytest.mark.parametrize("version", ["2.7.1+cu126", "2.17.0.dev20270101", "3.0.0a0"])
def test_a_version_outside_the_range(monkeypatch, version):
    monkeypatch.setattr(torch, "__version__", version)
    with pytest.raises(fuser.FuserError, match="need PyTorch 2.8 to 2.16, but [23]"):
        runpy.run_path(torch_versions.__file__)


def test_the_declared_range(monkeypatch):
    project = tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]
    (_, oldest), (_, newest) = torch_versions.OLDEST, torch_versions.NEWEST
    assert project["optional-dependencies"]["torch"] == [
        f"torch>=2.{oldest},<2.{newest + 1}"
    ]
    monkeypatch.setattr(torch, "__version__", "3.0.0")
    monkeypatch.setenv("FUSER_NEWER_TORCH", "1")
    assert runpy.run_path(torch_versions.__file__)["INSTALLED"] == (3, 0)


def test_the_trees_of_cuda_graphs_take_our_arguments(monkeypatch):
    """Without a GPU, this is all that another PyTorch can show of `reduce-overhead`."""
    from torch._inductor import cudagraph_trees

    signature, calls = inspect.signature(cudagraph_trees.cudagraphify), []

    def record(run, inputs, *args, **kwargs):
        calls.append(signature.bind(run, inputs, *args, **kwargs).arguments)
        return run, run(inputs)

    monkeypatch.setattr(cudagraph_trees, "cudagraphify", record)
    monkeypatch.setattr(
        cuda_graphs, "_find_devices", lambda _: {torch.device("cuda:0")}
    )
    x = torch.ones(4)
    module = make_fx(lambda x, y: (y.add_(x),), tracing_mode="fake")(x, x.clone())
    run = cuda_graphs.Recorder().wrap(sum, "inference", module)
    assert pickling.dumps(run) and run([x, x]).tolist() == [2] * 4
    assert [(c["device_index"], c["mutated_input_idxs"]) for c in calls] == [(0, (1,))]


@pytest.fixture
def traced(tmp_path, monkeypatch, caplog):
    """The kinds of the graphs that the backend has had to rewrite."""
    monkeypatch.setenv("FUSER_CACHE_DIR", str(tmp_path / "kernels"))
    monkeypatch.setenv("TORCHINDUCTOR_CACHE_DIR", str(tmp_path / "graphs"))
    # A failure then shows why a graph was not kept.
    for logger in ("fuser", "torch._functorch._aot_autograd.autograd_cache"):
        caplog.set_level("INFO", logger)
    kinds, rewrite = [], regions.rewrite

    def counting(module, kind, *args):
        kinds.append(kind)
        return rewrite(module, kind, *args)

    monkeypatch.setattr(regions, "rewrite", counting)
    return kinds


def start_again(device, function, dynamic=False, **options):
    torch.compiler.reset()
    fuser.clear_cache()
    options["device"] = device.name
    return torch.compile(
        function, backend="fuser", fullgraph=True, dynamic=dynamic, options=options
    )


class Model(torch.nn.Module):
    def __init__(self):
        super().__init__()
        self.linear, self.norm = torch.nn.Linear(8, 8), torch.nn.BatchNorm1d(8)

    def forward(self, x):
        x = checkpoint(lambda x: F.gelu(self.linear(x)), x, use_reentrant=False)
        logits = self.norm(x) * torch.tensor([1.0, 2.0] * 4, device=x.device)
        return logits.sin().mean(), logits


@caches_graphs
@pytest.mark.parametrize("how", [{}, {"dynamic": True}, {"cuda_graphs": True}], ids=str)
def test_a_warm_start_traces_and_compiles_nothing(device, traced, how):
    model = Model().to(device.torch)
    eager = copy.deepcopy(model)
    for _ in range(2):
        compiles = fuser.cache_info().compiles
        compiled = start_again(device, model, **how)
        for rows in (20, 28, 20) if "dynamic" in how else (20, 20, 20):
            x = torch.randn(rows, 8, device=device.torch)
            for run in (compiled, eager):
                run.zero_grad()
                run(x)[0].backward()
            torch.testing.assert_close(model.state_dict(), eager.state_dict())
            torch.testing.assert_close(
                model.linear.weight.grad, eager.linear.weight.grad
            )
    assert traced == ["forward", "backward"]
    assert fuser.cache_info().compiles == compiles


@caches_graphs
def test_random_numbers_come_back(device, traced):
    def function(x):
        return F.dropout(x).sin()

    x, results = torch.rand(64, device=device.torch), []
    for _ in range(2):
        compiled = start_again(device, function)
        torch.manual_seed(1)
        results.append((compiled(x), compiled(-x), len(traced)))
    torch.testing.assert_close(*results, rtol=0, atol=0)
    assert (results[1][0].isclose((2 * x).sin()) | (results[1][0] == 0)).all()


@caches_graphs
def test_what_changes_a_graph_changes_its_key(sim, traced):
    def function(x, y):
        x.add_(1)
        return (x @ y) * torch.ones(())

    def check(inputs, **options):
        got, want = inputs(), inputs()
        result = start_again(sim, function, **options)(*got)
        torch.testing.assert_close((result, got), (function(*want), want))

    def apart():
        return torch.ones(32, 32), torch.eye(32)

    check(apart)
    check(apart)
    assert len(traced) == 1
    check(lambda: torch.arange(64.0 * 32).view(64, 32).unfold(0, 32, 16)[:2].unbind())
    check(apart, precise=True)
    for dtype in (torch.bfloat16, torch.float16):
        with torch.autocast("cpu", dtype):
            check(apart)
    assert len(traced) == 5


@caches_graphs
def test_a_custom_op_is_traced_again(sim, traced):
    for factor in (2, 3):

        @torch.library.custom_op("fuser_tests::scale", mutates_args=())
        def scale(x: torch.Tensor) -> torch.Tensor:
            return x.clone()

        scale.register_fake(torch.empty_like)
        scale.register_autograd(lambda ctx, gradient, n=factor: gradient * n)
        x = torch.ones(2, requires_grad=True)
        start_again(sim, lambda x, op=scale: op(x).sum())(x).backward()
        assert x.grad.tolist() == [factor] * 2


@caches_graphs
def test_errors_name_the_present_line_of_a_cached_graph(sim, traced, tmp_path):
    script = tmp_path / "model.py"
    for shift in (0, 0, 3):
        script.write_text("\n" * shift + "def read(x, index):\n    return x[index] * 2")
        compiled = start_again(sim, runpy.run_path(str(script))["read"])
        with pytest.raises(fuser.KernelFault, match=f"model.py:{2 + shift}: "):
            compiled(torch.ones(4), torch.tensor([1, 4]))
    assert len(traced) == 2


def test_autotuning_happens_once(device, traced, caplog):
    def function(x, total):
        total += x.sum(1)

    x = torch.randint(9, (8, 256), device=device.torch).float()
    total = torch.zeros(8, device=device.torch)
    for _ in range(2):
        compiled = start_again(device, function, autotune=2)
        compiled(x, total)
        compiled(x, total)
    assert torch.equal(total, 4 * x.sum(1))
    assert sum("[2/2]" in line for line in caplog.messages) == 1


def test_max_autotune(cuda, traced, caplog):
    torch.compiler.reset()
    compiled = torch.compile(F.softmax, backend="fuser", mode="max-autotune")
    for _ in range(4):
        x = torch.randn(512, 1024, device="cuda")
        torch.testing.assert_close(compiled(x, 1), x.softmax(1))
    assert sum(line.startswith("best: ") for line in caplog.messages) == 1


def test_the_report_shows_kernels_and_traffic(device):
    def function(x, w):
        for _ in range(2):
            x = x.softmax(1) @ w
        return x

    compiled, reports = device.compile(function)
    compiled(device.put(torch.randn(100, 64)), device.put(torch.randn(64, 64)))
    (report,) = reports
    (plan,) = report.plans
    assert (plan.calls, plan.schedulers) == (2, ["inner_persistent"])
    assert (report.launches, report.bytes) == (2, 4 * 100 * 64 * 4)
    line = f"2 x {__file__}:{function.__code__.co_firstlineno + 2}: 51.2 kB in "
    assert line in str(report)
