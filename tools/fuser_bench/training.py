# Times a training step of small language models under each torch.compile backend.
# SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception

from __future__ import annotations

import statistics
import time
from typing import Any

import torch

from fuser_bench.timing import Clock

MODELS = ("train-gpt2", "train-llama")
_STEPS = 25
# Both sides round to bfloat16, in other places. A gradient's error grows with depth.
_LOSS_TOLERANCE = 2.0**-7
_GRADIENT_TOLERANCE = 2.0**-3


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


class Trainer:
    """Forward and backward under bfloat16 autocast, then PyTorch's fused AdamW."""

    def __init__(self, name: str, system: str, clock: Clock) -> None:
        """Takes the first step, and checks its loss and gradients."""
        self._clock = clock
        with torch.device(clock.device):
            model, self._tokens = build(name, clock.small)
        self._optimizer = torch.optim.AdamW(model.parameters(), lr=1e-4, fused=True)
        self._run: Any = model
        # This also loads cuBLAS's and cuDNN's kernels, for every system alike.
        expected = [self._differentiate(), *(p.grad for p in model.parameters())]
        model.zero_grad()
        clock.release()

        start = time.perf_counter()
        if system != "eager":
            options = {"device": "sim"} if system == "fuser" and clock.small else None
            self._run = torch.compile(model, backend=system, options=options)
        found = [self._differentiate(), *(p.grad for p in model.parameters())]
        self._optimizer.step()
        clock.synchronize()
        self._first_seconds = time.perf_counter() - start

        names = ["the loss", *(f"{n}'s gradient" for n, _ in model.named_parameters())]
        for what, got, want in zip(names, found, expected, strict=True):
            error = float((got - want).norm() / want.norm())
            if not error <= (_GRADIENT_TOLERANCE if want.ndim else _LOSS_TOLERANCE):
                raise ValueError(f"{what} is {error:.1%} off eager PyTorch's")
        model.zero_grad()

    def _differentiate(self) -> torch.Tensor:
        with torch.autocast(self._clock.device, torch.bfloat16):
            loss = self._run(input_ids=self._tokens, labels=self._tokens).loss
        loss.backward()
        return loss.detach()

    def _step(self) -> None:
        self._differentiate()
        self._optimizer.step()
        self._optimizer.zero_grad()

    def measure(self) -> dict[str, Any]:
        """`us` is a step's wall time, and `host_us` the time until its last launch."""
        clock, walls, hosts = self._clock, [], []
        for _ in range(1 if clock.small else _STEPS):
            clock.synchronize()
            start = time.perf_counter()
            self._step()
            hosts.append(time.perf_counter() - start)
            clock.synchronize()
            walls.append(time.perf_counter() - start)
        kernels = [(name[:120], us) for name, us in clock.trace(self._step)]
        return {
            "us": statistics.median(walls) * 1e6,
            "host_us": statistics.median(hosts) * 1e6,
            "kernels_us": sum(us for _, us in kernels),
            "first_call_s": self._first_seconds,
            "launches": len(kernels),
            "kernels": kernels,
        }
