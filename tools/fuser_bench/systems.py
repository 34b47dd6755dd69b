# The systems under test, behind one interface.
# SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception

from __future__ import annotations

import functools
import importlib
from collections.abc import Callable, Sequence
from typing import Any

import fuser
import torch

from fuser_bench.cases import ALL_CASES, Case
from fuser_bench.timing import Call
from fuser_bench.workloads import jax, jnp


class Eager:
    can_capture = True
    #: Whether it compiles while others do. The quick compilers wait for their turn.
    compiles_ahead = False
    is_checked = False

    def reset(self) -> None:
        """Forgets what it has compiled."""

    def start(self, cases: Sequence[Case]) -> None:
        """May begin to compile these."""

    def check(self, case: Case, *compared: list[Any]) -> None:
        """Takes the inputs, the outputs and the oracle's outputs."""
        case.check(*compared)

    def prepare(self, case: Case, tensors: list[torch.Tensor]) -> Callable[..., Any]:
        return case.workload.torch

    def convert(self, case: Case, tensors: list[torch.Tensor]) -> list[Any]:
        """The arguments of the prepared function."""
        return tensors

    def wait(self, outputs: Any) -> None:
        """Returns once the work for `outputs` is at least on the device's queue."""

    def bind(self, function: Callable[..., Any], arguments: list[Any]) -> Call:
        return functools.partial(function, *arguments)


class Inductor(Eager):
    compiles_ahead = True

    def __init__(self) -> None:
        # The cases of one workload share a function, and each stays compiled.
        importlib.import_module("torch._dynamo").config.recompile_limit = len(ALL_CASES)

    def prepare(self, case: Case, tensors: list[torch.Tensor]) -> Callable[..., Any]:
        return torch.compile(case.workload.torch, dynamic=False, fullgraph=True)


class Jax(Eager):
    # XLA launches on streams of its own.
    can_capture = False

    def prepare(self, case: Case, tensors: list[torch.Tensor]) -> Callable[..., Any]:
        return jax.jit(lambda *inputs: case.workload.jax(*inputs))

    def convert(self, case: Case, tensors: list[torch.Tensor]) -> list[Any]:
        return [jnp.from_dlpack(x) for x in tensors]

    def wait(self, outputs: Any) -> None:
        jax.block_until_ready(outputs)


class FuserInJax(Jax):
    is_checked = True

    def prepare(self, case: Case, tensors: list[torch.Tensor]) -> Callable[..., Any]:
        jit = importlib.import_module("fuser.jax").jit
        return jit(lambda *inputs: case.workload.jax(*inputs))

    def check(self, case: Case, *compared: list[Any]) -> None:
        tensors, arrays, expected = compared
        outputs = [torch.from_dlpack(array) for array in arrays]
        # JAX's indices have 32 bits.
        widened = [y if y.is_floating_point() else y.long() for y in outputs]
        case.check(tensors, widened, expected)


class Fuser(Eager):
    is_checked = True

    def __init__(self, static: bool = False) -> None:
        self._static = static

    def reset(self) -> None:
        fuser.clear_cache()

    def prepare(self, case: Case, tensors: list[torch.Tensor]) -> Callable[..., Any]:
        return case.define(tensors, self._static).execute

    def convert(self, case: Case, tensors: list[torch.Tensor]) -> list[Any]:
        return [case.arguments(tensors)]


SYSTEMS: dict[str, Callable[[], Eager]] = {
    "fuser": Fuser,
    "fuser-static": functools.partial(Fuser, static=True),
    "fuser-jax": FuserInJax,
    "eager": Eager,
    "inductor": Inductor,
    "jax": Jax,
}
