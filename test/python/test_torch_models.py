# Whole models under torch.compile: tiny on the simulator, full on the GPU.
# SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception

import collections
import copy
import os
import subprocess
import sys

import fuser
import pytest
import torch
import torch.nn.functional as F
from support import Device
from torch import nn

transformers = pytest.importorskip("transformers")

# Products, convolutions, attention, and ops whose shape depends on the data.
NOT_OURS = ("mm.", "convolution", "attention", "nonzero")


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


def qwen3_moe(full):
    experts = {"num_experts": 4, "num_experts_per_tok": 2, "moe_intermediate_size": 8}
    config = transformers.Qwen3MoeConfig(
        **TINY, **experts, num_key_value_heads=1, experts_implementation="batched_mm"
    )
    return language_model(config, transformers.AutoModelForCausalLM, full)


def mamba(full):
    config = transformers.MambaConfig(
        vocab_size=50, hidden_size=8, state_size=4, num_hidden_layers=1
    )
    return language_model(config, transformers.AutoModelForCausalLM, full=False)


def t5(full):
    sizes = {"d_model": 16, "d_kv": 8, "d_ff": 24, "num_layers": 1, "num_heads": 2}
    config = transformers.T5Config(vocab_size=50, decoder_start_token_id=0, **sizes)
    return language_model(config, transformers.AutoModelForSeq2SeqLM, full)


def classifier(config):
    model = transformers.AutoModelForImageClassification.from_config(config)
    return model, {"pixel_values": torch.randn(2, 3, 16, 16), "labels": torch.arange(2)}


def swin(full):
    stages = {"embed_dim": 8, "depths": [2, 1], "num_heads": [2, 2], "window_size": 2}
    return classifier(
        transformers.SwinConfig(image_size=16, drop_path_rate=0.0, **stages)
    )


def convnext(full):
    stages = {"num_stages": 2, "hidden_sizes": [4, 8], "depths": [1, 1]}
    return classifier(transformers.ConvNextConfig(**stages))


Output = collections.namedtuple("Output", "loss logits")


class UNet(nn.Module):
    def __init__(self):
        super().__init__()
        self.down, self.middle, self.up = (
            nn.Sequential(nn.Conv2d(a, b, 3, padding=1), nn.GroupNorm(2, b), nn.SiLU())
            for a, b in [(3, 4), (4, 8), (12, 4)]
        )

    def forward(self, images, labels):
        skip = self.down(images)
        low = self.middle(F.max_pool2d(skip, 2))
        high = F.interpolate(low, scale_factor=2, mode="bilinear")
        logits = self.up(torch.cat([skip, high], 1))
        return Output(F.cross_entropy(logits, labels), logits)


def unet(full):
    return UNet(), {
        "images": torch.randn(2, 3, 8, 8),
        "labels": torch.randint(4, (2, 8, 8)),
    }


class GraphAttention(nn.Module):
    def __init__(self):
        super().__init__()
        self.project, self.score = nn.Linear(8, 8), nn.Linear(16, 1)

    def forward(self, x, edges, labels):
        h, (source, target) = self.project(x), edges
        scores = F.leaky_relu(self.score(torch.cat([h[source], h[target]], 1)))[:, 0]
        zeros = scores.new_zeros(len(x))
        peak = zeros.scatter_reduce(
            0, target, scores.detach(), "amax", include_self=False
        )
        weights = (scores - peak[target]).exp()
        weights = weights / zeros.index_add(0, target, weights)[target]
        logits = F.elu(h.index_add(0, target, weights[:, None] * h[source]))
        return Output(F.cross_entropy(logits, labels), logits)


def graph_network(full):
    batch = {"edges": torch.randint(20, (2, 90)), "labels": torch.randint(8, (20,))}
    return GraphAttention(), {"x": torch.randn(20, 8), **batch}


MODELS = [gpt2, bert, llama, qwen3_moe, mamba, t5]
MODELS += [resnet50, swin, convnext, unet, graph_network]


def train_once(model, run, batch):
    """The logits, the gradients and the buffers, each as one vector."""
    output = run(**batch)
    output.loss.backward()
    groups = [output.logits], [p.grad for p in model.parameters()], model.buffers()
    return [
        torch.cat([x.detach().double().flatten() for x in (output.loss, *group)])
        for group in groups
    ]


@pytest.mark.parametrize("build", MODELS, ids=lambda f: f.__name__)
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
    left = {(str(op), why) for report in reports for op, why in report.left}
    assert not {x for x in left if not any(word in x[0] for word in NOT_OURS)}
    assert all(report.fused for report in reports) and reports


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
