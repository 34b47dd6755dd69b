# Compares a compiled function with eager PyTorch, in all that a caller can see.
# SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception

from __future__ import annotations

import collections
import contextlib
import dataclasses
import logging.handlers
import math
from collections.abc import Callable, Iterator, Sequence
from typing import Any, TypeAlias

import torch

from fuser_fuzz.programs.cuda_rules import AsOnCuda
from fuser_fuzz.programs.noise import Noise

#: Gives a list of tensors.
Function: TypeAlias = Callable[..., Any]
#: Makes fresh arguments on a device, and the leaves whose gradients are wanted.
Call: TypeAlias = Callable[[str], tuple[list[Any], list[Any]]]
#: The details of each fault, by its call, its kind and the tensor that has it.
Faults: TypeAlias = dict[tuple[int, str, str], str]

# A bound is this many times the farthest that a noisy run strayed.
_MARGIN = 4
# A few runs nearly always suffice. Before a value is called wrong, many more look for
# a rare event that would explain it, such as a tie that breaks the other way.
_RUNS = (2, 16, 256)
_STRENGTHS = (1, 1, 1, 0.25, 1, 0, 1, 0.05)


@dataclasses.dataclass
class Observation:
    """What one call did."""

    error: str = ""
    #: Copies on the host, by a name such as "output 0".
    values: dict[str, torch.Tensor] = dataclasses.field(default_factory=dict)
    #: Everything else, by its kind and the name of its tensor.
    facts: dict[tuple[str, str], Any] = dataclasses.field(default_factory=dict)


def _gradients(roots: list[Any], leaves: list[Any], mode: Any) -> Sequence[Any]:
    if not (roots := [y for y in roots if y.requires_grad]) or not leaves:
        return []
    generator = torch.Generator().manual_seed(0)
    seeds = [torch.randn(y.shape, generator=generator).to(y) for y in roots]
    with mode:
        found = torch.autograd.grad(roots, leaves, seeds, allow_unused=True)
    # Autograd adds zeros freely, which loses their signs, and may leave them out.
    return [
        torch.zeros_like(x) if g is None else g + 0.0 for x, g in zip(leaves, found)
    ]


def observe(
    function: Function, call: Call, device: str, mode: Any = None
) -> Observation:
    """Makes a call, and runs its ops under a dispatch mode if there is one."""
    mode = mode or contextlib.nullcontext()
    arguments, leaves = call(device)
    inputs = {f"input {n}": x for n, x in enumerate(arguments) if torch.is_tensor(x)}
    versions = {name: x._version for name, x in inputs.items()}
    try:
        with mode:
            outputs = function(*arguments)
        updated = [x for name, x in inputs.items() if x._version > versions[name]]
        gradients = _gradients([*outputs, *updated], leaves, mode)
        if device == "cuda":
            torch.cuda.synchronize()
    except Exception as error:  # noqa: BLE001
        return Observation(f"{type(error).__name__}: {error}")

    seen, owners = Observation(), dict[int, str]()
    tensors = inputs | {f"output {n}": y for n, y in enumerate(outputs)}
    tensors |= {f"gradient {n}": g for n, g in enumerate(gradients)}
    for name, x in tensors.items():
        seen.facts["type", name] = x.dtype, tuple(x.shape), x.device.type
        value, storage = x.detach(), x.untyped_storage()
        if name in inputs:
            seen.facts["version", name] = x._version > versions[name]
            # The gaps between an input's elements must stay as they were, too.
            value = value.as_strided([storage.nbytes() // x.element_size()], [1], 0)
        seen.values[name] = value.to("cpu", copy=True)
        if x.numel() and not name.startswith("gradient"):
            strides = [s if n > 1 else None for n, s in zip(x.shape, x.stride())]
            seen.facts["strides", name] = strides
            seen.facts["offset", name] = x.storage_offset()
            seen.facts["memory", name] = owners.setdefault(storage.data_ptr(), name)
            seen.facts["requires_grad", name] = x.requires_grad
    return seen


def _distance(a: torch.Tensor, b: torch.Tensor) -> torch.Tensor:
    """0 for the same bits or two NaNs, and infinite between integers or kinds of float."""
    if not a.is_floating_point():
        return torch.where(a == b, 0, math.inf).double()
    a, b = a.double(), b.double()
    gap = (a - b).abs().nan_to_num(math.inf, math.inf).clamp(min=math.ulp(0))
    is_same = (a == b) & (a.signbit() == b.signbit()) | a.isnan() & b.isnan()
    return gap.masked_fill(is_same, 0)


class Expectation:
    """What eager PyTorch does with one call, and how far each element may be from that."""

    def __init__(self, function: Function, call: Call, device: str) -> None:
        self._function, self._call, self._device = function, call, device
        self.eager = observe(function, call, device)
        self._as_it_ran = self.eager.values
        if device == "cpu" and not self.eager.error:
            rounded = observe(function, call, device, AsOnCuda())
            if rounded.error:
                raise RuntimeError(f"CUDA's rules cannot be applied: {rounded.error}")
            self.eager.values = rounded.values
        self._runs = 0
        self.bounds = {
            name: torch.zeros(x.shape, dtype=torch.float64)
            for name, x in self.eager.values.items()
        }

    def allow_eager_bits(self) -> None:
        """For a graph that the backend left to eager, which on the CPU is not CUDA's."""
        for name, want in self.eager.values.items():
            if (other := self._as_it_ran[name]).shape == want.shape:
                self.bounds[name].clamp_(min=_distance(other, want))

    def _widen_bounds(self, runs: int) -> None:
        for run in range(self._runs, runs):
            noise = Noise(run, _STRENGTHS[run % len(_STRENGTHS)])
            noisy = observe(self._function, self._call, self._device, noise)
            # Noise may push a value out of the range that an op accepts.
            if noisy.error:
                continue
            for name, want in self.eager.values.items():
                # A mask may choose another number of elements.
                other = noisy.values[name]
                gap = _distance(other, want) if other.shape == want.shape else math.inf
                self.bounds[name].clamp_(min=_MARGIN * gap)
        self._runs = max(self._runs, runs)

    def _wrong_values(self, got: Observation) -> Iterator[tuple[str, str]]:
        for name, want in self.eager.values.items():
            if got.facts.get(("type", name)) != self.eager.facts["type", name]:
                continue
            value, bound = got.values[name], self.bounds[name]
            if len(wrong := (_distance(value, want) > bound).nonzero()):
                at = tuple(wrong[0].tolist())
                share = f"{len(wrong)} of {want.numel()} elements"
                right = f"{want[at].item()} ± {bound[at].item():.3g}"
                yield (
                    name,
                    f"{share}, such as {value[at].item()} at {at} in place of {right}",
                )

    def faults(self, got: Observation) -> Iterator[tuple[str, str, str]]:
        """The kind, the tensor and the details of each."""
        if self.eager.error or got.error:
            if not self.eager.error:
                yield "error", "the call", got.error
            elif not got.error:
                yield "acceptance", "the call", f"eager gives {self.eager.error}"
            return
        for (kind, name), want in self.eager.facts.items():
            if (fact := got.facts.get((kind, name))) != want:
                yield kind, name, f"{fact} in place of {want}"
        for runs in _RUNS:
            self._widen_bounds(runs)
            if not (wrong := list(self._wrong_values(got))):
                return
        for name, details in wrong:
            yield "gradient" if name.startswith("gradient") else "value", name, details

    def tally(self) -> collections.Counter[str]:
        """How strictly it holds the elements that the call computes."""
        tally = collections.Counter[str]()
        for name, bound in self.bounds.items():
            if self.eager.facts.get(("version", name), True):
                tally["elements"] += bound.numel()
                # A zero whose sign is free counts as exact.
                tally["exact"] += int((bound <= _MARGIN * math.ulp(0)).sum())
                tally["unbounded"] += int(bound.isinf().sum())
        return tally


def _without_gradients(call: Call) -> Call:
    return lambda device: (call(device)[0], [])


def _aot_eager_as_on_cuda(graph: Any, inputs: Any) -> Any:
    from torch._dynamo.backends.debugging import aot_eager

    def compiler(module: Any, _: Any) -> Any:
        def run(arguments: list[Any]) -> Any:
            with AsOnCuda():
                return torch.fx.Interpreter(module).boxed_run(arguments)

        run._boxed_call = True  # type: ignore[attr-defined]
        return run

    return aot_eager(graph, inputs, fw_compiler=compiler, bw_compiler=compiler)


@contextlib.contextmanager
def _warnings() -> Iterator[list[logging.LogRecord]]:
    log, handler = logging.getLogger("fuser"), logging.handlers.BufferingHandler(1000)
    log.addHandler(handler)
    try:
        yield handler.buffer
    finally:
        log.removeHandler(handler)


class Comparison:
    """Several calls of one function, on "sim" or "cuda"."""

    def __init__(
        self,
        function: Function,
        calls: Sequence[Call],
        device: str,
        dynamic: bool | None = None,
        asserts: bool = False,
    ) -> None:
        """With `asserts`, a call would fail an assertion in one of eager's kernels."""
        self._function, self._calls, self._dynamic = function, calls, dynamic
        self._target, self._device = device, "cuda" if device == "cuda" else "cpu"
        # After such an assertion, the process can run nothing more on the GPU.
        eager = "cpu" if asserts else self._device
        self.expectations = [Expectation(function, call, eager) for call in calls]
        #: What the backend says of each graph.
        self.reports: list[Any] = []

    def _faults(self, calls: Sequence[Call], **backend: Any) -> Faults:
        torch.compiler.reset()
        compiled = torch.compile(self._function, dynamic=self._dynamic, **backend)
        faults: Faults = {}
        is_eager = False
        for number, call in enumerate(calls):
            with _warnings() as heard:
                got = observe(compiled, call, self._device)
            is_eager |= any("stays with PyTorch" in x.getMessage() for x in heard)
            if is_eager:
                self.expectations[number].allow_eager_bits()
            for kind, name, details in self.expectations[number].faults(got):
                faults[number, kind, name] = details
            if got.error:
                break
        return faults

    def theirs(self) -> Faults:
        """The faults of the backend `aot_eager`.

        An error in its backward pass must not hide those of its forward pass.
        """
        backend = "aot_eager" if self._device == "cuda" else _aot_eager_as_on_cuda
        faults = self._faults(self._calls, backend=backend)
        if any(kind == "error" for _, kind, _ in faults):
            calls = list(map(_without_gradients, self._calls))
            forward = self._faults(calls, backend=backend).items()
            faults |= {key: x for key, x in forward if "gradient" not in key[2]}
        return faults

    def run(self) -> tuple[Faults, Faults]:
        """Fuser's own faults, and those that it shares with `aot_eager`."""
        options = {"device": self._target, "report": self.reports.append}
        faults = self._faults(self._calls, backend="fuser", options=options)
        if not faults or not is_usable(self._device):
            return faults, {}
        shared = {key: faults.pop(key) for key in self.theirs() if key in faults}
        return faults, shared


def is_usable(device: str) -> bool:
    """Whether the device still works. A GPU does not after a fault in a kernel."""
    try:
        torch.ones(1, device=device).item()
    except RuntimeError:
        return False
    return True


def describe(faults: Faults) -> str:
    return "\n".join(
        f"{'an error' if kind == 'error' else f'wrong {kind}'} in {name}"
        f"{f' of call {call}' * (call > 0)}: {details}"
        for (call, kind, name), details in faults.items()
    )
