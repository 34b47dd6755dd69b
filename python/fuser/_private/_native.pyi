# The interface of the native module, which is built from python/native.
# SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
"""Failures are raised as the classes of `fuser._private.errors`."""

from collections.abc import Callable, Sequence
from typing import Any, ClassVar, Literal, TypeAlias, TypedDict, final

from fuser._private.dtypes import DataType

_Stage: TypeAlias = Literal["input", "front", "schedule", "gpu", "llvm", "ptx"]

class _Launch(TypedDict):
    name: str
    grid: tuple[int, int, int]
    block: tuple[int, int, int]
    cluster: tuple[int, int, int]
    shared_bytes: int
    cooperative: bool
    # The bytes of the buffers that the kernel is given, once each.
    bytes: int

class _Explanation(TypedDict):
    # The `fuser.report` attribute, as plain lists, dicts, strings and numbers.
    report: list[dict[str, Any]]
    # The launches that these inputs cause, in order. Empty grids are left out.
    launches: list[_Launch]
    # What the variant assumes, one sentence for each guard.
    guards: list[str]
    workspace_bytes: int
    chip: str

class _KernelProfile(_Launch):
    seconds: float
    # Both are for one thread, and 0 on the simulator.
    registers: int
    local_bytes: int

class _Profile(TypedDict):
    device: str
    # Bytes a second; 0 where the device does not say.
    peak_bandwidth: float
    kernels: list[_KernelProfile]

def load(
    source: bytes, function: str | None, foreign: dict[str, Callable[..., Any]]
) -> Program | Model:
    """Imports a module of any producer. The keys of `foreign` are claimed first."""

@final
class Model:
    """A function that has control flow, or reads elements on the host."""

    @property
    def programs(self) -> list[Program]: ...
    def start(
        self, inputs: Sequence[Any], with_earlier: bool
    ) -> list[tuple[Program, list[Any]]]:
        """Runs all but the last call of a program, and returns that.

        `with_earlier` puts the first call of each other program before it.
        """

@final
class Program:
    """One function of an MLIR module, compiled on demand for each kind of input.

    Making one only parses and verifies the text (`DefinitionError`). Programs with
    equal text share their compiled variants, and any thread may call them.

    An input is a NumPy array, any DLPack tensor, or, for a scalar argument, a
    Python or NumPy number or a one-element array (which is read back). Outputs are
    in the framework and on the device of the first tensor. A result that has
    `fuser.alias` is that input object itself. Where no input is a tensor, `like`
    stands in for one; without it the outputs are NumPy arrays.
    """

    def __init__(
        self, source: str | bytes, function: str | None = None, name: str | None = None
    ) -> None: ...
    def __call__(self, inputs: Sequence[Any], like: Any = None, /) -> list[Any]:
        """Runs it for a graph of `torch.compile`, which keeps autograd informed."""

    def execute(
        self, inputs: Sequence[Any], like: Any = None, with_updated: bool = False, /
    ) -> list[Any]:
        """Runs it for anyone else, so that PyTorch is never misled in silence.

        The results that have `fuser.alias` are left out, unless `with_updated`.
        """

    def prepare(self, examples: Sequence[Any], gpu: int | None) -> None:
        """Compiles the variant that such inputs would need, and runs nothing.

        A tensor is given as its sizes, its strides and its offset in elements from
        an aligned address. Without `gpu`, the variant is the simulator's.
        """

    def explain_examples(
        self, examples: Sequence[Any], gpu: int | None
    ) -> _Explanation:
        """`explain`, for inputs as `prepare` takes them."""

    def describe_results(self) -> dict[str, Any]:
        """See `mlir::fuser::runtime::Program::describeResults`."""

    # If it is set, the next `__call__` is first tuned, unless such a one has been.
    candidates_for_next_call: int
    @property
    def source(self) -> tuple[bytes, str, str]:
        """The arguments that make an equal program."""

    def emit(
        self,
        stage: _Stage,
        inputs: Sequence[Any] | None = None,
        chip: str | None = None,
    ) -> str:
        """Compiles as far as `stage`, and returns the text.

        "input" is the source with `fuser.example` and `fuser.device` set, and
        "front" is that after the size passes. Without `inputs` the source's own
        examples apply. `chip` defaults to that of the inputs' device.
        """

    def explain(
        self, inputs: Sequence[Any], chip: str | None = None
    ) -> _Explanation: ...
    def profile(
        self, inputs: Sequence[Any], repeats: int = 20, like: Any = None
    ) -> _Profile: ...
    def autotune(
        self,
        inputs: Sequence[Any],
        max_candidates: int,
        progress: Callable[[str], object],
    ) -> dict[str, Any]: ...

def builders() -> list[tuple[Any, ...]]:
    """The fields of `table.Builder`, for each entry of the builders' table."""

@final
class Value:
    """A tensor or a scalar of a definition; see `mlir::fuser::build::Node`."""

    name: str
    graph: Any
    dtype: DataType
    is_tensor: bool
    is_input: bool
    is_view: bool
    constant: Any
    rank: int
    sizes: list[int | Value]
    # With -1 for each dynamic size.
    static_shape: list[int]
    unexpanded: Value
    # The name of its op and the number of its result. A complex one has none.
    source: tuple[str, int] | None
    # For the size of a tensor's axis, that tensor's name and the axis.
    extent: tuple[str, int] | None
    def size(self, axis: int, /) -> int | Value: ...

@final
class Definition:
    """See `mlir::fuser::build::Definition`. `graph` is a weak reference."""

    def __init__(self, graph: Callable[[], Any], is_scheduled: bool, /) -> None: ...
    def enter(self, file: str, line: int, is_coarse: bool, /) -> None: ...
    def call(
        self, name: str, args: Sequence[Any], kwargs: dict[str, Any], /
    ) -> Any: ...
    def map(self, formula: Callable[..., Any], operands: Sequence[Value], /) -> Any: ...
    def print(self, is_precise: bool, asserts: bool, is_invariant: bool, /) -> str: ...
    def inputs(self) -> list[Value]: ...
    def arguments(self) -> list[tuple[str, int, bool, bool, str]]: ...
    def complex_outputs(self) -> list[bool]: ...

_Term: TypeAlias = Element | float
_Binary: TypeAlias = Callable[[Element, _Term], Element]

@final
class Element:
    """A scalar in a formula, which must not outlive the formula's call."""

    dtype: DataType
    __add__: ClassVar[_Binary]
    __radd__: ClassVar[_Binary]
    __sub__: ClassVar[_Binary]
    __rsub__: ClassVar[_Binary]
    __mul__: ClassVar[_Binary]
    __rmul__: ClassVar[_Binary]
    __truediv__: ClassVar[_Binary]
    __mod__: ClassVar[_Binary]
    __and__: ClassVar[_Binary]
    __or__: ClassVar[_Binary]
    __xor__: ClassVar[_Binary]
    __lshift__: ClassVar[_Binary]
    __rshift__: ClassVar[_Binary]
    __lt__: ClassVar[_Binary]
    __le__: ClassVar[_Binary]
    __gt__: ClassVar[_Binary]
    __ge__: ClassVar[_Binary]
    eq: ClassVar[_Binary]
    ne: ClassVar[_Binary]
    maximum: ClassVar[_Binary]
    minimum: ClassVar[_Binary]
    over: ClassVar[_Binary]
    like: ClassVar[_Binary]
    def __neg__(self) -> Element: ...
    def __invert__(self) -> Element: ...
    def __abs__(self) -> Element: ...
    def isnan(self) -> Element: ...
    def to(self, dtype: DataType, /) -> Element: ...
    def fma(self, factor: _Term, term: _Term, /) -> Element: ...
    def math(self, name: str, /, *others: _Term) -> Element: ...

def select(condition: Element, if_true: _Term, if_false: _Term, /) -> Element: ...
def term(a: Element, b: Element, /) -> Element:
    """A product that only a sum reads, and that it need not round first."""

sizes: Any

# An op's name, a result's number and, for a kernel's input, that kernel's number.
_Name: TypeAlias = tuple[str, int, int | None]

@final
class Draft:
    """A function whose kernels are being scheduled; see `mlir::fuser::Schedule`.

    `source` is a program's "front" stage. Sizes and enums are passed as text. A
    primitive that adds a stage returns its name.
    """

    def __init__(self, source: str, whole: bool, /) -> None: ...
    #: Whether the source had kernels already.
    was_scheduled: bool
    def is_defined(self, name: str, /) -> bool: ...
    def set_location(self, file: str, line: int, /) -> None: ...
    # Each as (op, result, element type, shape, whether it reduces).
    def tensors(self) -> list[tuple[str, int, str, list[int], bool]]: ...
    def find(self, x: _Name, /) -> None: ...
    def assume(self, size: str, min: int, max: int, factor: int, /) -> None: ...
    def commit_guards(self) -> None: ...
    def objection(self, scheduler: str, kernel: int, /) -> str: ...
    def heuristics(self, scheduler: str, kernel: int, /) -> dict[str, int]: ...
    def apply(self, scheduler: str, kernel: int, values: dict[str, int], /) -> None: ...
    def record_automatic(self) -> list[str]: ...
    def finish(self) -> str: ...
    def print_tensor(self, x: _Name, /) -> str: ...
    def print_schedule(self) -> str: ...
    def draw_tensor(self, x: _Name, /) -> str: ...
    def draw_fusion(self) -> str: ...
    def split(self, x: _Name, axis: int, factor: str, is_inner: bool, /) -> None: ...
    def merge(self, x: _Name, axis: int, /) -> None: ...
    def reorder(self, x: _Name, moves: list[tuple[int, int]], /) -> None: ...
    def parallelize(self, x: _Name, axis: int, kind: str, /) -> None: ...
    def align(self, x: _Name, axis: int, row: int, multiple: int, /) -> None: ...
    def rfactor(self, x: _Name, axes: list[int], /) -> str: ...
    def cache_after(self, x: _Name, /) -> str: ...
    def cache_before(self, x: _Name, /) -> str: ...
    def cache_fork(self, x: _Name, /) -> str: ...
    def set_memory_type(self, x: _Name, kind: str, /) -> None: ...
    def swizzle(self, x: _Name, period: int, /) -> None: ...
    def sort_with(self, x: _Name, algorithm: str, /) -> None: ...
    def configure_kernel(self, x: _Name, scheduler: str, blocks: int, /) -> None: ...
    def transform_like(self, x: _Name, selected: Sequence[_Name], /) -> None: ...
    def parallelize_like(
        self, x: _Name, count: int, selected: Sequence[_Name], kinds: list[str], /
    ) -> None: ...
    def inline_most(self, selected: Sequence[_Name], /) -> None: ...
    def inline_at(
        self, x: _Name, position: int, best_effort: bool, selected: Sequence[_Name], /
    ) -> None: ...
    def compute_at(self, x: _Name, consumer: _Name, position: int, /) -> None: ...

@final
class Simulation:
    """The simulator's options, and the traffic of the launches made under them."""

    checks: bool
    trap_nan: bool
    record_traffic: bool
    seed: int
    chip: str
    # For each launch, the kernel and its buffers as (name, is_shared, bytes_read,
    # bytes_written, requests, transactions, ideal_transactions), and its instructions.
    @property
    def traffic(
        self,
    ) -> list[tuple[str, list[tuple[str, bool, int, int, int, int, int]], int]]: ...
    def format_traffic(self) -> str: ...

def set_simulation(simulation: Simulation | None) -> Simulation | None:
    """Sets the options of this thread's calls on host arrays; returns the old ones.

    The first such call that a process makes without any logs a warning.
    """

def strides(array: Any, /) -> list[int] | None:
    """The strides, in elements, that a call would find; None if it could not."""

def cache_info() -> dict[str, int]:
    """Counts of compiles, hits and disk_hits so far, and of variants and programs."""

def clear_cache() -> None:
    """Forgets the variants that are in memory."""

def start_saving(chip: str | None, runs: bool) -> None: ...
def stop_saving() -> tuple[bytes, int]:
    """The kernel file of the calls since `start_saving`, and its count of programs."""

def load_kernels(
    data: bytes, name: str, strict: bool, /
) -> list[tuple[tuple[bytes, str, str], list[str]]]:
    """For each program, its `Program.source` and the chip of each variant."""

def xla_handlers() -> dict[str, object]:
    """For each of XLA's platforms, the capsule of the handler that runs a fusion."""

def synchronize() -> None:
    """Waits for every device in use, and raises a pending `KernelFault`."""

def cache_folder() -> str:
    """Empty if the disk cache is off, or its variables make no sense."""

def environment() -> dict[str, Any]:
    """What `python -m fuser` reports: build, devices, cache folder."""

_PassTuple: TypeAlias = tuple[str, str, int, bool]

class passes:
    """A submodule, behind `fuser.passes`, `fuser.instruments` and `PassContext`."""

    class Instrument: ...

    class Timer(Instrument):
        def table(self) -> str: ...
        def trace(self) -> str: ...

    class OpCounter(Instrument):
        def counts(self) -> list[tuple[str, dict[str, int]]]: ...
        def table(self) -> str: ...

    class Limit(Instrument):
        def __init__(self, limit: int) -> None: ...
        def candidates(self) -> list[str]: ...

    class PrintMode:
        Before: passes.PrintMode
        After: passes.PrintMode
        Diff: passes.PrintMode

    class Context:
        def exit(self) -> None: ...
        def override_instruments(self, new: list[passes.Instrument]) -> None: ...

    @staticmethod
    def enter(
        instruments: list[passes.Instrument],
        required: list[str],
        opt_level: int,
        settings: list[tuple[str, str]],
    ) -> passes.Context: ...
    @staticmethod
    def hooks(*five_hooks: Any) -> passes.Instrument: ...
    @staticmethod
    def disabler(which: Sequence[_PassTuple]) -> passes.Instrument: ...
    @staticmethod
    def printer(
        mode: passes.PrintMode, which: Sequence[_PassTuple], write: Any
    ) -> passes.Instrument: ...
    @staticmethod
    def dumper(folder: bytes) -> passes.Instrument: ...
    @staticmethod
    def reprint(source: bytes, locations: bool) -> str: ...
    @staticmethod
    def find(name: str, others: Sequence[_PassTuple]) -> _PassTuple: ...
    @staticmethod
    def check_setting(key: str, value: str) -> None: ...
    @staticmethod
    def run_pipeline(source: bytes, pipeline: str) -> str: ...
    @staticmethod
    def run_callback(source: bytes, info: _PassTuple, transform: Any) -> str: ...
