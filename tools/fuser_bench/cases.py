# The benchmark's cases: a workload, a type and a shape each.
# SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception

from __future__ import annotations

import dataclasses
import math
from collections.abc import Iterator
from typing import Any

import torch
from fuser import DataType, FusionDefinition

from fuser_bench import workloads as w
from fuser_bench.report import MAIN_GROUPS

BF16, F32 = torch.bfloat16, torch.float32
# One unit in bfloat16's last place; for float32, room for sums of 2^27 terms.
TOLERANCE = {BF16: 2.0**-7, F32: 1e-4}


def as_list(outputs: Any) -> list[Any]:
    return list(outputs) if isinstance(outputs, tuple | list) else [outputs]


@dataclasses.dataclass(frozen=True)
class Case:
    group: str
    label: str
    workload: w.Workload
    dtype: torch.dtype
    shape: tuple[int, ...]
    #: The shape on the simulator.
    small_shape: tuple[int, ...]
    pattern: str = "random"

    @property
    def name(self) -> str:
        parts = [self.label, "bf16" if self.dtype is BF16 else "f32"]
        parts.append("x".join(map(str, self.shape)))
        return "-".join(parts if self.pattern == "random" else [*parts, self.pattern])

    def tensors(self, device: Any = "cpu", small: bool = False) -> list[torch.Tensor]:
        shapes = self.workload.shapes(self.small_shape if small else self.shape)
        wide = self.workload.wide_inputs
        first, *rest = (
            torch.randn(
                shape, dtype=F32 if index in wide else self.dtype, device=device
            )
            for index, shape in enumerate(shapes)
        )
        if self.pattern == "equal":
            first.fill_(1)
        elif self.pattern != "random":
            first = first.sort(descending=self.pattern == "reversed").values
        return [first, *rest]

    def arguments(self, tensors: list[torch.Tensor]) -> list[Any]:
        """What Fuser's `execute` takes."""
        return [*tensors, *self.workload.scalars]

    def define(
        self, tensors: list[torch.Tensor], static: bool = False
    ) -> FusionDefinition:
        with FusionDefinition() as fd:
            inputs: list[Any] = [
                fd.define_tensor(x.shape if static else [-1] * x.ndim, True, x.dtype)
                for x in tensors
            ]
            inputs += [fd.define_scalar(DataType.Int) for _ in self.workload.scalars]
            for y in as_list(self.workload.fuser(fd.ops, *inputs)):
                is_index = y.dtype is DataType.Int
                fd.add_output(y if is_index else fd.ops.cast(y, inputs[0].dtype))
        return fd

    def expected(self, tensors: list[torch.Tensor]) -> list[torch.Tensor]:
        return as_list(self.workload.reference(*(x.double() for x in tensors)))

    def bytes(self, tensors: list[torch.Tensor], outputs: list[Any]) -> int:
        """The inputs and the outputs, once each. Any system's index counts as int64."""
        written = (
            math.prod(y.shape) * (8 if "int" in str(y.dtype) else self.dtype.itemsize)
            for y in outputs
        )
        return sum(x.nbytes for x in tensors) + sum(written)

    def check(
        self, tensors: list[torch.Tensor], outputs: list[Any], expected: list[Any]
    ) -> None:
        """Raises `ValueError` unless `outputs` match the float64 oracle's."""
        types = [self.dtype if y.is_floating_point() else y.dtype for y in expected]
        wanted = [(y.shape, dtype) for y, dtype in zip(expected, types)]
        found = [(y.shape, y.dtype) for y in outputs]
        if found != wanted:
            raise ValueError(f"expected outputs {wanted}, but got {found}")
        pairs = zip(*(self.workload.observe(y, tensors) for y in (outputs, expected)))
        for number, (got, want) in enumerate(pairs):
            if want.is_floating_point():
                typical = want.square().mean().sqrt()
                limit = want.abs() * TOLERANCE[self.dtype] + typical * TOLERANCE[F32]
                right = (got - want).abs() <= limit + self.workload.absolute_tolerance
            else:
                right = got == want
            if not right.all():
                wrong = (~right).flatten()
                at = int(wrong.to(torch.uint8).argmax())
                raise ValueError(
                    f"output {number} is wrong in {int(wrong.sum())} of {len(wrong)} "
                    f"places; at {at}, {got.flatten()[at]} should be {want.flatten()[at]}"
                )


# fmt: off
_TABLE: dict[str, list[tuple[Any, ...]]] = {
    "pointwise": [
        ("bias_gelu", w.BiasGelu(), BF16, (16384, 4096), (6, 520)),
        ("swiglu", w.SwiGlu(), BF16, (8192, 28672), (6, 272)),
        ("rotary", w.Rotary(), BF16, (4, 32, 4096, 128), (2, 3, 5, 32)),
        ("add_transpose", w.AddTranspose(), F32, (8192, 8192), (72, 40)),
    ],
    "reductions": [
        ("sum_rows", w.Sum((1,)), F32, (16384, 4096), (6, 1024)),
        ("sum_columns", w.Sum((0,)), BF16, (32768, 4096), (300, 64)),
        ("sum_all", w.Sum((0,)), F32, (2**27,), (20000,)),
        ("var_mean_rows", w.VarMean((1,)), F32, (16384, 4096), (6, 1024)),
        ("var_mean_all", w.VarMean((0,)), F32, (2**27,), (20000,)),
        ("var_mean_nhwc", w.VarMean((0, 1, 2)), BF16, (256, 56, 56, 64), (4, 7, 7, 64)),
        ("argmax", w.Argmax(), BF16, (64, 128256), (3, 5000)),
        ("logsumexp", w.LogSumExp(), BF16, (4096, 50257), (3, 5027)),
    ],
    "normalizations": [
        ("layer_norm", w.LayerNorm(), BF16, (65536, 768), (9, 768)),
        ("layer_norm", w.LayerNorm(), BF16, (16384, 4096), (3, 4096)),
        ("layer_norm", w.LayerNorm(), BF16, (8, 4096), (2, 1024)),
        ("rms_norm", w.RmsNorm(), BF16, (524288, 128), (40, 128)),
        ("rms_norm", w.RmsNorm(), BF16, (16384, 4096), (3, 4096)),
        ("rms_norm", w.RmsNorm(), BF16, (1024, 131072), (2, 32768)),
        ("residual_rms_norm", w.ResidualRmsNorm(), BF16, (16384, 8192), (3, 2048)),
        ("softmax", w.Softmax(), BF16, (262144, 197), (21, 197)),
        ("softmax", w.Softmax(), BF16, (16384, 4096), (3, 4096)),
        ("softmax", w.Softmax(), BF16, (4096, 50257), (2, 5027)),
        ("softmax", w.Softmax(), BF16, (1024, 131072), (2, 32768)),
        ("softmax", w.Softmax(), F32, (512, 262144), (2, 16384)),
        ("softmax", w.Softmax(), F32, (4, 128256), (2, 8016)),
        ("layer_norm_backward", w.LayerNormBackward(), BF16, (32768, 1024), (24, 256)),
        ("layer_norm_backward", w.LayerNormBackward(), BF16, (16384, 4096), (6, 1024)),
        ("batch_norm", w.BatchNorm(), BF16, (128, 256, 56, 56), (4, 6, 8, 8)),
        ("group_norm_silu", w.GroupNormSilu(), BF16, (16, 320, 64, 64), (2, 64, 4, 4)),
    ],
    "order": [
        ("router", w.Router(8), F32, (16384, 128), (9, 128)),
        ("top50", w.TopK(50), F32, (1, 128256), (1, 8016)),
        ("top50", w.TopK(50), F32, (64, 128256), (3, 4008)),
        ("top32", w.TopK(32), BF16, (4096, 4096), (5, 1024)),
        ("top2048", w.TopK(2048), F32, (256, 65536), (2, 4096)),
        ("top100", w.TopK(100), F32, (1, 2**24), (1, 16384)),
        ("sort", w.Sort(), F32, (16384, 256), (6, 256)),
        ("sort", w.Sort(), F32, (64, 128256), (2, 4008)),
    ],
    "backward": [
        ("rms_norm_backward", w.RmsNormBackward(), BF16, (32768, 1024), (24, 256)),
        ("rms_norm_backward", w.RmsNormBackward(), BF16, (16384, 4096), (6, 1024)),
        ("softmax_backward", w.SoftmaxBackward(), BF16, (16384, 4096), (3, 4096)),
        ("softmax_backward", w.SoftmaxBackward(), BF16, (4096, 32768), (2, 8192)),
    ],
}
_SWEEP_WIDTHS = (
    256, 333, 512, 768, 1024, 1025, 2048, 3072, 4096, 4099, 5120, 8192, 12288, 16384,
    16385, 24576, 32768, 40448, 50257, 65536, 100003, 131072, 200000, 262144,
)
# fmt: on
# In bfloat16, an input of 256 MiB.
_SWEEP_ELEMENTS = 2**27


def _all_cases() -> Iterator[Case]:
    main = [Case(group, *row) for group, rows in _TABLE.items() for row in rows]
    yield from main
    for label, workload in (("softmax", w.Softmax()), ("rms_norm", w.RmsNorm())):
        for width in _SWEEP_WIDTHS:
            shape = (-(-_SWEEP_ELEMENTS // width), width)
            small = (2, min(width, 2048 + width % 8))
            yield Case("sweep", f"sweep_{label}", workload, BF16, shape, small)
    for case in main:
        if case.group != "order":
            continue
        for pattern in ("sorted", "reversed", "equal"):
            yield dataclasses.replace(case, group="patterns", pattern=pattern)
        if type(case.workload) is w.TopK:
            run_time = w.RunTimeTopK(case.workload.k)
            label = f"run_time_{case.label}"
            yield dataclasses.replace(
                case, group="run_time_k", label=label, workload=run_time
            )


ALL_CASES = {case.name: case for case in _all_cases()}
CASES = [case for case in ALL_CASES.values() if case.group in MAIN_GROUPS]
