# Times a training step of small language models under each torch.compile backend.
# SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception

from __future__ import annotations

import statistics
import time
from typing import Any

import torch

from fuser_bench.timing import Clock

MODELS = ("train-gpt2", "train-llama")
_STEPS = 10


def build(name: str, small: bool) -> tuple[torch.nn.Module, torch.Tensor]:
    """A model with seeded weights and no dropout, and a batch of tokens."""
    import transformers

    torch.manual_seed(0)
    config: Any
    if name == "train-gpt2":
        tiny = {"n_layer": 1, "n_embd": 32, "n_head": 2, "vocab_size": 100}
        dropouts = dict.fromkeys(("resid_pdrop", "embd_pdrop", "attn_pdrop"), 0.0)
        config = transformers.GPT2Config(**dropouts, **(tiny if small else {}))
    else:
        config = transformers.LlamaConfig(
            vocab_size=100 if small else 32000,
            hidden_size=32 if small else 1024,
            intermediate_size=48 if small else 2816,
            num_hidden_layers=1 if small else 8,
            num_attention_heads=2 if small else 16,
            num_key_value_heads=1 if small else 4,
        )
    config.use_cache = False
    model = transformers.AutoModelForCausalLM.from_config(config)
    # Without this, GPT-2 logs a warning, which breaks the graph before the loss.
    model.loss_type = "ForCausalLM"
    return model.train(), torch.randint(
        config.vocab_size, (2, 8) if small else (8, 1024)
    )


def measure(name: str, system: str, clock: Clock) -> dict[str, Any]:
    """Forward and backward under bfloat16 autocast, then PyTorch's fused AdamW."""
    clock.release()
    torch.compiler.reset()
    with torch.device(clock.device):
        model, tokens = build(name, clock.small)
    optimizer = torch.optim.AdamW(model.parameters(), lr=1e-4, fused=True)

    def loss_of(module: Any) -> torch.Tensor:
        with torch.autocast(clock.device, torch.bfloat16):
            return module(input_ids=tokens, labels=tokens).loss

    with torch.no_grad():
        expected = loss_of(model).item()
    compiled: Any = model
    if system != "eager":
        options = {"device": "sim"} if system == "fuser" and clock.small else None
        compiled = torch.compile(model, backend=system, options=options)

    def step() -> tuple[float, float]:
        start = time.perf_counter()
        loss = loss_of(compiled)
        loss.backward()
        optimizer.step()
        optimizer.zero_grad()
        clock.synchronize()
        return time.perf_counter() - start, loss.item()

    first, loss = step()
    if not abs(loss - expected) <= 2.0**-7 * expected:
        raise ValueError(f"the loss is {loss}, but eager PyTorch's is {expected}")
    steps = [step() for _ in range(1 if clock.small else _STEPS)]
    seconds = statistics.median(seconds for seconds, _ in steps)
    return {"us": seconds * 1e6, "first_call_s": first, "last_loss": steps[-1][1]}
