# Scalar maths, written as Python expressions and recorded as arith and math ops.
# SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
"""A formula such as `lambda x: 1 / (1 + (-x).math("exp"))` runs once on `Element`s,
and leaves its ops in a `Body`. The same formula serves a `fuser.map`, a combiner
and a scalar on the host."""

from __future__ import annotations

import math
import struct
from typing import TypeAlias

import ml_dtypes
import numpy as np

from fuser._private import dtypes
from fuser._private.dtypes import DataType
from fuser._private.errors import DefinitionError
from fuser._private.graph import Graph

Term: TypeAlias = "Element | float"
# The functions that have a quicker form, which is good enough for 16 bits.
_HAVE_COARSE_FORM = ("erf", "exp", "exp2", "log", "log2", "tanh")


def convert_number(number: float, dtype: DataType) -> float:
    """What `Element.to` would make of the number in a kernel."""
    if dtype is DataType.Bool:
        return bool(number)
    if dtype is DataType.Double:
        return float(number)
    if dtypes.is_float(dtype):
        with np.errstate(all="ignore"):
            single = np.asarray(number).astype(np.float32)
            return float(single.astype(getattr(ml_dtypes, dtype.value, dtype.value)))
    if isinstance(number, float):
        wide = dtype if dtypes.width(dtype) >= 32 else DataType.Int32
        low, high = dtypes.integer_range(wide)
        number = 0 if math.isnan(number) else min(max(number, low), high)
    low, high = dtypes.integer_range(dtype)
    return (int(number) - low) % (high - low + 1) + low


def literal(number: float, dtype: DataType) -> str:
    """An MLIR attribute for an integer, a float32 or a float64."""
    number = convert_number(number, dtype)
    if dtype is DataType.Bool:
        return "true" if number else "false"
    if not dtypes.is_float(dtype):
        text = str(number)
    elif math.isfinite(number):
        mantissa, e, exponent = repr(number).partition("e")
        text = mantissa + ("" if "." in mantissa else ".0") + e + exponent
    else:
        code = ">d" if dtype is DataType.Double else ">f"
        text = "0x" + struct.pack(code, number).hex().upper()
    return f"{text} : {dtypes.mlir_type(dtype)}"


class Body:
    """The ops that a formula has run."""

    def __init__(self, graph: Graph) -> None:
        self.graph = graph
        self.arguments: list[Element] = []
        self.lines: list[str] = []

    def argument(self, dtype: DataType) -> Element:
        self.arguments.append(Element(self, self.graph.fresh("a"), dtype))
        return self.arguments[-1]

    def emit(self, text: str, dtype: DataType) -> Element:
        result = Element(self, self.graph.fresh("e"), dtype)
        self.lines.append(f"{result.ref} = {text}")
        return result

    def constant(self, number: float, dtype: DataType) -> Element:
        wide = dtypes.compute_type(dtype)
        result = self.emit(f"arith.constant {literal(number, wide)}", wide).to(dtype)
        result.constant = convert_number(number, dtype)
        return result

    def region(self, *results: Element) -> str:
        arguments = ", ".join(f"{a.ref}: {a.type}" for a in self.arguments)
        refs = ", ".join(result.ref for result in results)
        types = ", ".join(result.type for result in results)
        ops = (f"  {line}" for line in (*self.lines, f"fuser.yield {refs} : {types}"))
        return "\n".join(("{", f"^bb0({arguments}):", *ops, "}"))


class Element:
    """A scalar in a formula. A Python number takes the other operand's type."""

    def __init__(self, body: Body, ref: str, dtype: DataType) -> None:
        self.body = body
        self.ref = ref
        self.dtype = dtype
        self.type = dtypes.mlir_type(dtype)
        self.is_float = dtypes.is_float(dtype)
        self.is_unsigned = dtypes.is_unsigned(dtype)
        self.width = dtypes.width(dtype)
        self.constant: float | None = None

    def like(self, term: Term) -> Element:
        if isinstance(term, Element):
            return term
        return self.body.constant(term, self.dtype)

    def op(self, name: str, *others: Term, flags: str = "") -> Element:
        refs = ", ".join(self.like(term).ref for term in (self, *others))
        fastmath = flags and f" fastmath<{flags}>"
        return self.body.emit(f"{name} {refs}{fastmath} : {self.type}", self.dtype)

    def math(self, name: str, *others: Term) -> Element:
        is_coarse = self.body.graph.coarse and name in _HAVE_COARSE_FORM
        return self.op(f"math.{name}", *others, flags="afn" if is_coarse else "")

    def fma(self, factor: Term, term: Term) -> Element:
        """`self * factor + term`, rounded once."""
        return self.math("fma", factor, term) if self.is_float else self * factor + term

    def over(self, divisor: Term) -> Element:
        """The quotient inside a function, which need not be correctly rounded."""
        flags = "afn" if self.body.graph.coarse else "arcp"
        return self.op("arith.divf", divisor, flags=flags)

    def arith(self, real: str, signed: str, unsigned: str, other: Term) -> Element:
        name = real if self.is_float else unsigned if self.is_unsigned else signed
        return self.op(f"arith.{name}", other)

    def compare(self, real: str, signed: str, unsigned: str, other: Term) -> Element:
        predicate = real if self.is_float else unsigned if self.is_unsigned else signed
        name = "arith.cmpf" if self.is_float else "arith.cmpi"
        text = f"{name} {predicate}, {self.ref}, {self.like(other).ref} : {self.type}"
        return self.body.emit(text, DataType.Bool)

    def _convert(self, name: str, dtype: DataType) -> Element:
        text = f"arith.{name} {self.ref} : {self.type} to {dtypes.mlir_type(dtype)}"
        return self.body.emit(text, dtype)

    def bitcast(self, dtype: DataType) -> Element:
        if dtypes.mlir_type(dtype) == self.type:
            return Element(self.body, self.ref, dtype)
        return self._convert("bitcast", dtype)

    def to(self, dtype: DataType) -> Element:
        if dtype is self.dtype:
            return self
        # Narrow floats convert to and from float32 alone, as they do in PyTorch.
        ends = (self.dtype, dtype)
        narrow = any(dtypes.compute_type(end) is not end for end in ends)
        if narrow and DataType.Float not in ends:
            return self.to(DataType.Float).to(dtype)
        if dtype is DataType.Bool:
            return self.ne(0)
        width = dtypes.width(dtype)
        if self.is_float and dtypes.is_float(dtype):
            return self._convert("extf" if width > self.width else "truncf", dtype)
        if dtypes.is_float(dtype):
            return self._convert("uitofp" if self.is_unsigned else "sitofp", dtype)
        if self.is_float:
            if width < 32:
                return self.to(DataType.Int32).to(dtype)
            name = "fptoui" if dtypes.is_unsigned(dtype) else "fptosi"
            return self._convert(name, dtype)
        if width == self.width:
            return self.bitcast(dtype)
        extend = "extui" if self.is_unsigned else "extsi"
        return self._convert(extend if width > self.width else "trunci", dtype)

    def __add__(self, other: Term) -> Element:
        return self.arith("addf", "addi", "ori" if self.width == 1 else "addi", other)

    def __sub__(self, other: Term) -> Element:
        if self.dtype is DataType.Bool:
            raise DefinitionError("cannot subtract or negate bools; use logical ops")
        return self.arith("subf", "subi", "subi", other)

    def __mul__(self, other: Term) -> Element:
        return self.arith("mulf", "muli", "andi" if self.width == 1 else "muli", other)

    def __truediv__(self, other: Term) -> Element:
        return self.arith("divf", "divsi", "divui", other)

    def __mod__(self, other: Term) -> Element:
        """C's remainder, which has the dividend's sign."""
        return self.arith("remf", "remsi", "remui", other)

    def __radd__(self, other: float) -> Element:
        return self + other

    def __rsub__(self, other: float) -> Element:
        return self.like(other) - self

    def __rmul__(self, other: float) -> Element:
        return self * other

    def __rtruediv__(self, other: float) -> Element:
        return self.like(other) / self

    def __neg__(self) -> Element:
        return self.op("arith.negf") if self.is_float else 0 - self

    def __abs__(self) -> Element:
        if self.is_float:
            return self.math("absf")
        return self if self.is_unsigned else select(self < 0, -self, self)

    def __and__(self, other: Term) -> Element:
        return self.op("arith.andi", other)

    def __or__(self, other: Term) -> Element:
        return self.op("arith.ori", other)

    def __xor__(self, other: Term) -> Element:
        return self.op("arith.xori", other)

    def __invert__(self) -> Element:
        return self ^ -1

    def __lshift__(self, other: Term) -> Element:
        return self.op("arith.shli", other)

    def __rshift__(self, other: Term) -> Element:
        """A logical shift."""
        return self.op("arith.shrui", other)

    def __lt__(self, other: Term) -> Element:
        return self.compare("olt", "slt", "ult", other)

    def __le__(self, other: Term) -> Element:
        return self.compare("ole", "sle", "ule", other)

    def __gt__(self, other: Term) -> Element:
        return self.compare("ogt", "sgt", "ugt", other)

    def __ge__(self, other: Term) -> Element:
        return self.compare("oge", "sge", "uge", other)

    def eq(self, other: Term) -> Element:
        return self.compare("oeq", "eq", "eq", other)

    def ne(self, other: Term) -> Element:
        return self.compare("une", "ne", "ne", other)

    def isnan(self) -> Element:
        return self.compare("uno", "ne", "ne", self)

    def maximum(self, other: Term) -> Element:
        return self.arith("maximumf", "maxsi", "maxui", other)

    def minimum(self, other: Term) -> Element:
        return self.arith("minimumf", "minsi", "minui", other)


def select(condition: Element, if_true: Term, if_false: Term) -> Element:
    """One of two terms, of which at least one is an `Element`."""
    model = next(term for term in (if_true, if_false) if isinstance(term, Element))
    refs = f"{condition.ref}, {model.like(if_true).ref}, {model.like(if_false).ref}"
    return model.body.emit(f"arith.select {refs} : i1, {model.type}", model.dtype)
