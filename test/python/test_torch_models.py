# Whole models under torch.compile: tiny on the simulator, full on the GPU.
# SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception

import copy
import os
import subprocess
import sys

import fuser
import pytest
import torch
from support import Device

transformers = pytest.importorskip("transformers")

# What is neither pointwise, nor a reduction, nor a normalization.
NOT_OURS = (
    "mm",
    "convolution",
    "attention",
    "embedding_dense",
    "index",
    "empty",
)


def language_model(config, auto, full):
    for name in list(vars(config)):
        if "drop" in name and getattr(config, name):
            setattr(config, name, 0.0)
    config.use_cache = False
    tokens = torch.randint(config.vocab_size, (2, 128 if full else 6))
    return auto.from_config(config), {"input_ids": tokens, "labels": tokens}


def gpt2(full):
    tiny = {"n_layer": 1, "n_embd": 16, "n_head": 2, "vocab_size": 50, "n_positions": 8}
    config = transformers.GPT2Config(**({} if full else tiny))
    return language_model(config, transformers.AutoModelForCausalLM, full)


TINY = {
    "vocab_size": 50,
    "hidden_size": 16,
    "intermediate_size": 24,
    "num_hidden_layers": 1,
    "num_attention_heads": 2,
}


def bert(full):
    config = transformers.BertConfig(**({} if full else TINY))
    return language_model(config, transformers.AutoModelForMaskedLM, full)


def llama(full):
    small = {
        "hidden_size": 512,
        "intermediate_size": 1376,
        "num_hidden_layers": 4,
        "num_attention_heads": 8,
    }
    config = transformers.LlamaConfig(
        **(small if full else TINY), num_key_value_heads=2 if full else 1
    )
    return language_model(config, transformers.AutoModelForCausalLM, full)


def resnet50(full):
    tiny = {"embedding_size": 4, "hidden_sizes": [16], "depths": [1]}
    config = transformers.ResNetConfig(num_labels=10, **({} if full else tiny))
    images = torch.randn(8, 3, 128, 128) if full else torch.randn(2, 3, 16, 16)
    model = transformers.ResNetForImageClassification(config)
    return model, {"pixel_values": images, "labels": torch.randint(10, (len(images),))}


def train_once(model, run, batch):
    """The logits, the gradients and the buffers, each as one vector."""
    output = run(**batch)
    output.loss.backward()
    groups = [output.logits], [p.grad for p in model.parameters()], model.buffers()
    return [
        torch.cat([x.detach().double().flatten() for x in (output.loss, *group)])
        for group in groups
    ]


@pytest.mark.parametrize(
    "build", [gpt2, bert, llama, resnet50], ids=lambda f: f.__name__
)
def test_matches_eager(device, build, monkeypatch):
    monkeypatch.setattr(torch.backends.cudnn, "allow_tf32", False)
    with torch.device(device.torch):
        model, batch = build(full=device.name == "cuda")
    eager, oracle = copy.deepcopy(model.train()), copy.deepcopy(model).double()
    wide_batch = {
        k: x.double() if x.is_floating_point() else x for k, x in batch.items()
    }
    compiled, reports = device.compile(model, fullgraph=False)
    results = (
        train_once(model, compiled, batch),
        train_once(eager, eager, batch),
        train_once(oracle, oracle, wide_batch),
    )
    # Depth amplifies rounding, so eager PyTorch's own error sets the scale.
    for ours, theirs, exact in zip(*results):
        assert (ours - exact).norm() <= 4 * (
            theirs - exact
        ).norm() + 1e-6 * exact.norm()
    fused = sum(len(report.fused) for report in reports)
    missed = [
        op
        for r in reports
        for op, _ in r.left
        if not any(word in str(op) for word in NOT_OURS)
    ]
    assert fused >= 0.95 * (fused + len(missed)) > 0, missed


def train_as_one_rank(rank, rendezvous):
    torch.set_num_threads(1)
    torch.distributed.init_process_group(
        "gloo", f"file://{rendezvous}", rank=rank, world_size=2
    )
    torch.manual_seed(0)
    model, batch = llama(full=False)
    oracle = copy.deepcopy(model).double()
    oracle(**batch).loss.backward()
    compiled, _ = Device("sim").compile(model, fullgraph=False)
    parallel = torch.nn.parallel.DistributedDataParallel(compiled)
    parallel(**{name: x[rank : rank + 1] for name, x in batch.items()}).loss.backward()
    for got, want in zip(model.parameters(), oracle.parameters()):
        torch.testing.assert_close(got.grad.double(), want.grad, rtol=1e-4, atol=1e-6)
    counts = fuser.cache_info()
    assert counts.compiles + counts.disk_hits > 0
    torch.distributed.destroy_process_group()


def test_two_ddp_processes_share_a_cache(tmp_path):
    cache = tmp_path / "cache"
    environment = {
        **os.environ,
        "FUSER_CACHE_DIR": str(cache),
        "GLOO_SOCKET_IFNAME": "lo",
        "CUDA_VISIBLE_DEVICES": "",
    }
    command = [sys.executable, __file__, tmp_path / "meet"]
    subprocess.run(command, env=environment, check=True, timeout=600)
    assert any(path.is_file() for path in cache.rglob("*"))


if __name__ == "__main__":
    # The ranks fork from here, so that PyTorch and the model are imported once.
    llama(full=False)
    torch.multiprocessing.start_processes(
        train_as_one_rank, (sys.argv[1],), 2, start_method="fork"
    )
