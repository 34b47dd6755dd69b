# Exports programs to linalg with the real JAX and torch-mlir.
# SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
"""An argument is written as `sizes[:type[<limit]]`: "4,6" is f32 noise, and
"a,3:i32<5" holds integers below 5. A letter is a dynamic size."""

import dataclasses
import functools
import warnings
from collections.abc import Callable

import ml_dtypes
import numpy as np
import pytest
import torch

_TYPES = {
    "": np.float32,
    "f16": np.float16,
    "bf16": ml_dtypes.bfloat16,
    "bool": np.bool_,
    "i8": np.int8,
    "i32": np.int32,
    "i64": np.int64,
    "u8": np.uint8,
    "u32": np.uint32,
}
#: The sizes that a program is exported with, and others.
SIZES = ({"a": 5, "b": 7}, {"a": 12, "b": 4})
_LEAST_SIZE = 4


@dataclasses.dataclass
class Argument:
    sizes: list[str]
    dtype: type
    limit: int

    @staticmethod
    def parse(text):
        sizes, _, rest = text.partition(":")
        name, _, limit = rest.partition("<")
        return Argument(
            sizes.split(",") if sizes else [], _TYPES[name], int(limit or 0)
        )

    def get_shape(self, sizes):
        return [sizes.get(size) or int(size) for size in self.sizes]

    def make(self, random, sizes):
        draw = functools.partial(random.integers, 0, self.limit)
        values = (draw if self.limit else random.standard_normal)(self.get_shape(sizes))
        return np.asarray(values).astype(self.dtype)


def to_torch(array):
    if array.dtype == ml_dtypes.bfloat16:
        return torch.from_numpy(array.view(np.int16)).view(torch.bfloat16)
    return torch.from_numpy(np.array(array))


class Program:
    def __init__(self, function: Callable, *arguments: str):
        self.function = function
        self.arguments = list(map(Argument.parse, arguments))
        sizes = {size for argument in self.arguments for size in argument.sizes}
        self.symbols = sorted(filter(str.isalpha, sizes))

    def make_inputs(self, sizes=SIZES[0]):
        random = np.random.default_rng(0)
        return [argument.make(random, sizes) for argument in self.arguments]

    def make_examples(self):
        """Tensors whose memory is never touched."""
        return [
            torch.empty(
                x.get_shape(SIZES[0]), dtype=to_torch(np.zeros(0, x.dtype)).dtype
            )
            for x in self.arguments
        ]


class Jax(Program):
    def export(self):
        """The module, as an object of JAX's own MLIR."""
        jax = pytest.importorskip("jax")
        from jax.interpreters import mlir
        from jaxlib.mlir import ir, passmanager
        from jaxlib.mlir.dialects import stablehlo

        _register_once(stablehlo.register_stablehlo_passes)
        bounds = [f"{symbol} >= {_LEAST_SIZE}" for symbol in self.symbols]
        shape = functools.partial(
            jax.export.symbolic_shape, scope=jax.export.SymbolicScope(bounds)
        )
        exported = jax.export.export(jax.jit(self.function), platforms=["cpu"])(
            *(
                jax.ShapeDtypeStruct(shape(",".join(x.sizes)), x.dtype)
                for x in self.arguments
            )
        )
        with mlir.make_ir_context():
            module = ir.Module.parse(exported.mlir_module())
            pipeline = "builtin.module(stablehlo-legalize-to-linalg)"
            passmanager.PassManager.parse(pipeline).run(module.operation)
        return module

    def evaluate(self, inputs):
        import jax

        with jax.default_device(jax.devices("cpu")[0]):
            results = jax.tree.leaves(jax.jit(self.function)(*inputs))
        return [to_torch(np.array(result)) for result in results]


@functools.cache
def _register_once(register):
    register()


class Torch(Program):
    def export(self):
        fx = pytest.importorskip("torch_mlir.fx")

        class Model(torch.nn.Module):
            def __init__(self, function):
                super().__init__()
                self.function = function

            def forward(self, *inputs):
                return self.function(*inputs)

        inputs = self.make_examples()
        dynamic = tuple(
            {
                axis: torch.export.Dim.DYNAMIC
                for axis, size in enumerate(argument.sizes)
                if size.isalpha()
            }
            for argument in self.arguments
        )
        with warnings.catch_warnings(action="ignore"):
            return fx.export_and_import(
                Model(self.trace()),
                *inputs,
                dynamic_shapes=(dynamic,),
                output_type="linalg-on-tensors",
            )

    def trace(self):
        return self.function

    def evaluate(self, inputs):
        results = self.function(*map(to_torch, inputs))
        results = results if isinstance(results, tuple) else [results]
        return [result.detach() for result in results]


class TorchGradient(Torch):
    """The gradient in the first argument, which `torch.export` takes as a graph."""

    def __init__(self, function, *arguments):
        gradient = torch.func.grad(lambda *inputs: function(*inputs).sin().sum())
        super().__init__(gradient, *arguments)

    def trace(self):
        from torch.fx.experimental.proxy_tensor import make_fx

        return make_fx(self.function)(*map(to_torch, self.make_inputs()))


class JaxGradient(Jax):
    def __init__(self, function, *arguments):
        import jax

        gradient = jax.grad(lambda *inputs: jax.numpy.sin(function(*inputs)).sum())
        super().__init__(gradient, *arguments)
