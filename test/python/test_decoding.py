# Steps of transformers' unchanged decoders, with a static cache.
# SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception

import copy

import pytest
import torch
from fuser._private.torch_backend import products
from recording import Compiled

transformers = pytest.importorskip("transformers")


def prefill(model, prompt, length):
    """The cache after a prompt, and the logits of the next token."""
    cache = transformers.StaticCache(config=model.config, max_cache_len=length)
    return cache, model(prompt, past_key_values=cache, logits_to_keep=1).logits


def build(family, device, layers=2):
    """Small on the simulator, and with the layers of Llama 3.2 1B on a GPU."""
    scale, group = (16, 4) if device.name == "cuda" else (1, 2)
    config = getattr(transformers, f"{family}Config")(
        vocab_size=128 * scale,
        hidden_size=128 * scale,
        intermediate_size=128 * scale * group,
        num_hidden_layers=layers,
        num_attention_heads=2 * scale,
        num_key_value_heads=2 * scale // group,
        head_dim=64,
    )
    with torch.device(device.torch):
        model = transformers.AutoModelForCausalLM.from_config(config)
    return model.to(torch.bfloat16).eval().requires_grad_(False)


@pytest.mark.parametrize(("family", "batch"), [("Llama", 1), ("Qwen3", 4)])
@torch.no_grad()
def test_logits_are_as_close_to_float64_as_eagers(device, family, batch, monkeypatch):
    monkeypatch.setattr(products, "_LEAST_ELEMENTS", 0)
    model = build(family, device)
    exact = copy.deepcopy(model).double()
    filled, length = (512, 1024) if device.name == "cuda" else (5, 16)
    tokens = torch.randint(128, (batch, filled + 6), device=device.torch)
    theirs, _ = prefill(model, tokens[:, :filled], length)
    ours = copy.deepcopy(theirs)
    wide, _ = prefill(exact, tokens[:, :filled], length)

    compiled = Compiled(device, lambda x: model(x, past_key_values=ours).logits)
    errors = torch.zeros(2, dtype=torch.float64)
    for token in tokens[:, filled:].split(1, 1):
        token = token.clone(memory_format=torch.contiguous_format)
        want = exact(token, past_key_values=wide).logits.cpu()
        found = compiled(token)[0], model(token, past_key_values=theirs).logits.cpu()
        errors += torch.stack([(x - want).square().sum() for x in found])
    print("root of the squared errors, Fuser's and eager's:", errors.sqrt().tolist())
    # Both round in the same places, so they differ only by chance.
    assert errors[0].sqrt() <= 1.1 * errors[1].sqrt()
    # Four products, the rotary embeddings and attention's two kernels in each layer.
    assert compiled.launches <= 2 * 7 + 8


@pytest.mark.slow
@torch.no_grad()
def test_a_pretrained_model_gives_eagers_tokens(device):
    name = "HuggingFaceTB/SmolLM2-135M-Instruct"
    tokenizer = transformers.AutoTokenizer.from_pretrained(name)
    model = transformers.AutoModelForCausalLM.from_pretrained(name, dtype=torch.float32)
    model = model.to(device.torch).eval()
    prompt = tokenizer("The capital of France is", return_tensors="pt").input_ids
    theirs, logits = prefill(model, prompt.to(device.torch), 16)
    ours = copy.deepcopy(theirs)

    compiled = Compiled(device, lambda x: model(x, past_key_values=ours).logits)
    got = want = logits.argmax(-1)
    for _ in range(3):
        got = compiled(got)[0].argmax(-1)
        want = model(want, past_key_values=theirs).logits.argmax(-1)
        assert got.tolist() == want.tolist()
    assert not compiled.reports[0].left
