# The examples of hand-written fusions, and a Llama that trains with two of them.
# SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception

import importlib
import os
import runpy
import subprocess
import sys

import pytest
import torch
from support import ROOT, needs_torch

FUSIONS = ROOT / "docs" / "examples" / "fusions"


@pytest.mark.parametrize("path", sorted(FUSIONS.glob("*.py")), ids=lambda p: p.stem)
def test_an_example(path, capsys):
    if path.stem == "llama":
        pytest.skip("the tests below train it")
    runpy.run_path(str(path), run_name="__main__")
    assert "match" in capsys.readouterr().out


@pytest.mark.parametrize("mode", [None, "default", "reduce-overhead"])
def test_a_llama_trains_to_eagers_losses(device, monkeypatch, mode):
    pytest.importorskip("transformers")
    if mode == "reduce-overhead" and device.name == "sim":
        pytest.skip("CUDA graphs need a GPU")
    monkeypatch.syspath_prepend(FUSIONS)
    llama = importlib.import_module("llama")
    width, layers, steps, rate = (
        (256, 2, 30, 1e-3) if device.name == "cuda" else (16, 1, 4, 1e-2)
    )
    fused, eager = (
        llama.make_llama(f, width, layers).to(device.torch) for f in (True, False)
    )
    if mode:
        torch.compiler.reset()
        options = {"device": device.name, "cuda_graphs": mode != "default"}
        fused = torch.compile(fused, backend="fuser", fullgraph=True, options=options)
    tokens = torch.randint(4 * width, (2, width // 2), device=device.torch)
    got, want = (llama.train(model, tokens, steps, rate) for model in (fused, eager))
    torch.testing.assert_close(got, want, rtol=1e-4, atol=1e-4)
    assert want[-1] < 0.95 * want[0]


TWO_PROCESSES = """
import sys, fuser, llama, torch
from torch import distributed, multiprocessing
from torch.distributed.fsdp import fully_shard
from torch.utils.checkpoint import checkpoint

# Both ranks inherit the backend's imports.
COMPILED = {"backend": torch._dynamo.lookup_backend("fuser"), "options": {"device": "sim"}}
# A layer of `transformers` sets a context variable.
torch._dynamo.config.skip_fwd_side_effects_in_bwd_under_checkpoint = True

class Checkpointed(torch.nn.Module):
    def __init__(self, layer):
        super().__init__()
        self.layer = layer

    def forward(self, *args, **kwargs):
        return checkpoint(self.layer, *args, use_reentrant=False, **kwargs)

def replicated(is_fused, is_compiled):
    model = torch.nn.parallel.DistributedDataParallel(llama.make_llama(is_fused))
    return torch.compile(model, **COMPILED) if is_compiled else model

def sharded(is_fused, is_compiled):
    model = llama.make_llama(is_fused, dropout=0.3)
    mesh = distributed.init_device_mesh("cpu", (2,))
    layer = model.model.layers[0] = Checkpointed(model.model.layers[0])
    if is_compiled:
        layer.compile(fullgraph=True, **COMPILED)
    fully_shard(layer, mesh=mesh)
    return fully_shard(model, mesh=mesh)

def work(rank):
    distributed.init_process_group("gloo", f"file://{sys.argv[1]}", rank=rank, world_size=2)
    tokens = torch.randint(64, (2, 8), generator=torch.Generator().manual_seed(rank))
    for make in (replicated, sharded):
        want = llama.train(make(False, False), tokens, 3)
        for is_compiled in (False, True):
            hits = fuser.cache_info().hits
            got = llama.train(make(True, is_compiled), tokens, 3)
            torch.testing.assert_close(got, want, rtol=1e-5, atol=1e-5)
            assert fuser.cache_info().hits > hits
    distributed.destroy_process_group()

torch.set_num_threads(1)
multiprocessing.start_processes(work, nprocs=2, start_method="fork")
"""


@needs_torch("2.11", "an older Dynamo allows no side effect in a checkpoint")
def test_under_ddp_and_under_fsdp2_with_checkpoints_and_dropout(tmp_path):
    pytest.importorskip("transformers")
    environment = os.environ | {"GLOO_SOCKET_IFNAME": "lo", "CUDA_VISIBLE_DEVICES": ""}
    command = [sys.executable, "-c", TWO_PROCESSES, tmp_path / "store"]
    subprocess.run(command, cwd=FUSIONS, env=environment, check=True, timeout=600)
