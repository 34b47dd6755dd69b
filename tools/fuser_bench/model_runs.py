# Compiles, checks and times a step of a whole model under one system.
# SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception

from __future__ import annotations

import copy
import re
import statistics
import time
from typing import Any

import torch
from torch import Tensor

from fuser_bench import backends, models
from fuser_bench.timing import Clock, replayed
from fuser_bench.turns import Turns

# Both sides round to bfloat16, in other places. An error grows with depth.
_LOSS_TOLERANCE = 2.0**-7
_GRADIENT_TOLERANCE = _LOGITS_TOLERANCE = 2.0**-3
# A gradient this far below the largest is rounding noise, as that of a key's bias is.
_NOISE = 2.0**-10
_CACHE_LENGTH, _PROMPT_LENGTH = 1024, 512
# The kernels of cuBLAS, cuDNN and attention. Inductor names its own after their ops,
# which may include those.
_LIBRARY = re.compile(
    r"^(?!triton_).*(nvjet|gemm|gemv|cutlass|cublas|splitKreduce|cudnn|xmma|flash|fmha"
    r"|convolve|conv2d_|wgrad|dgrad|fprop|nchwToNhwc|nhwcToNchw|nhwcAddPadding)"
)


class ModelRun:
    """Making one takes the first step, and checks it if the system is Fuser."""

    #: A time is the median of so many samples, each of so many steps in a row.
    samples, steps_in_a_row = 25, 1

    def __init__(self, name: str, system: str, turns: Turns, clock: Clock) -> None:
        self._system, self._turns, self._clock = system, turns, clock
        torch.manual_seed(0)
        with turns.hold():
            self._first_seconds = self._start(name)

    def _start(self, name: str) -> float:
        """Builds the model, and gives the seconds that its first step takes."""
        raise NotImplementedError

    def _step(self) -> Any:
        raise NotImplementedError

    def measure(self, graphs: bool) -> dict[str, Any]:
        """`us` is a step's wall time, and `host_us` the time until its last launch."""
        clock, walls, hosts = self._clock, [], []
        samples, steps = (1, 1) if clock.small else (self.samples, self.steps_in_a_row)
        for _ in range(samples):
            clock.synchronize()
            start = time.perf_counter()
            for _ in range(steps):
                self._step()
            hosts.append((time.perf_counter() - start) / steps)
            clock.synchronize()
            walls.append((time.perf_counter() - start) / steps)
        kernels = clock.trace(self._step)
        return {
            "us": statistics.median(walls) * 1e6,
            "host_us": statistics.median(hosts) * 1e6,
            "kernels_us": sum(us for _, us in kernels),
            "library_us": sum(us for name, us in kernels if _LIBRARY.match(name)),
            "peak_bytes": clock.peak_bytes(self._step),
            "first_call_s": self._first_seconds,
            "launches": len(kernels),
            "kernels": [(name[:120], us) for name, us in kernels],
        }


def _check_training(
    found: dict[str, Tensor], eager: dict[str, Tensor], exact: dict[str, Tensor]
) -> None:
    """Allows for eager's own distance from float32, which is large in a ResNet."""
    noise = _NOISE * max(float(x.norm()) for x in exact.values() if x.ndim)
    for what, want in exact.items():
        size, error = float(want.norm()), float((found[what] - want).norm())
        limit = (
            _GRADIENT_TOLERANCE * size + noise if want.ndim else _LOSS_TOLERANCE * size
        )
        if not error <= limit + 2 * float((eager[what] - want).norm()):
            raise ValueError(f"{what}, of norm {size:.3g}, is {error:.3g} off float32")


class Training(ModelRun):
    """Forward and backward under bfloat16 autocast."""

    def _start(self, name: str) -> float:
        clock = self._clock
        with torch.device(clock.device):
            self._job = models.TRAINED[name](clock.small)
        model = self._job.model
        self._optimizer = torch.optim.AdamW(
            model.parameters(), lr=1e-4, fused=True, capturable=clock.device == "cuda"
        )
        # This also loads cuBLAS's and cuDNN's kernels, for every system alike.
        eager = self._results(model)
        is_checked = self._system.startswith("fuser")
        exact = self._results(model, autocast=False) if is_checked else {}

        clock.synchronize()
        start = self._turns.now()
        self._run = backends.compile_for(self._system, model, clock.device)
        found = self._results(self._run)
        clock.synchronize()
        seconds = self._turns.now() - start
        if is_checked:
            _check_training(found, eager, exact)
        return seconds

    def measure(self, graphs: bool) -> dict[str, Any]:
        """With `graphs`, also replays the whole step as one CUDA graph."""
        result = super().measure(graphs)
        return result | replayed(self._clock, [self._step], 1) if graphs else result

    def _differentiate(self, run: Any, autocast: bool = True) -> Tensor:
        with torch.autocast(self._clock.device, torch.bfloat16, enabled=autocast):
            loss = self._job.loss(run)
        loss.backward()
        return loss.detach()

    def _results(self, run: Any, autocast: bool = True) -> dict[str, Tensor]:
        results = {"the loss": self._differentiate(run, autocast)}
        for name, parameter in self._job.model.named_parameters():
            results[f"{name}'s gradient"] = parameter.grad
        self._optimizer.zero_grad()
        return results

    def _step(self) -> None:
        self._differentiate(self._run)
        if self._job.is_optimized:
            self._optimizer.step()
        self._optimizer.zero_grad()


class Decoding(ModelRun):
    """One token after a prompt, with a static cache and in a CUDA graph."""

    # The host runs ahead, as in a server. All of the steps must fit in the cache.
    samples, steps_in_a_row = 9, 20

    def _start(self, name: str) -> float:
        clock = self._clock
        length, filled = (16, 4) if clock.small else (_CACHE_LENGTH, _PROMPT_LENGTH)
        build, batch = models.DECODED[name]
        with torch.device(clock.device):
            model = build(clock.small)
            prompt = torch.randint(model.config.vocab_size, (batch, filled))
        self._cache = models.transformers.StaticCache(
            config=model.config, max_cache_len=length
        )

        def logits(tokens: Tensor, cache: Any) -> Tensor:
            return model(tokens, past_key_values=cache, logits_to_keep=1).logits

        self._token = logits(prompt, self._cache).argmax(-1)
        spare = copy.deepcopy(self._cache)
        # A step warms up, the next records the graph, and the third replays it.
        for _ in range(3):
            want = logits(self._token, spare).float()

        clock.synchronize()
        start = self._turns.now()
        self._run = backends.compile_for(
            self._system, logits, clock.device, cuda_graphs=True
        )
        self._step()
        clock.synchronize()
        seconds = self._turns.now() - start
        self._step()
        error = float((self._step() - want).norm() / want.norm())
        if self._system.startswith("fuser") and not error <= _LOGITS_TOLERANCE:
            raise ValueError(f"the logits are {error:.1%} off eager PyTorch's")
        return seconds

    def _step(self) -> Any:
        torch.compiler.cudagraph_mark_step_begin()
        with torch.no_grad():
            return self._run(self._token, self._cache)


def start(name: str, system: str, turns: Turns, clock: Clock) -> ModelRun:
    kind = Training if name in models.TRAINED else Decoding
    return kind(name, system, turns, clock)
