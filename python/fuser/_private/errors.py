# The exceptions that Fuser raises.
# SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception


class FuserError(RuntimeError):
    """The base of every error that Fuser raises."""


class DefinitionError(FuserError):
    """A fusion's definition is not valid, whatever its inputs."""


class ScheduleError(FuserError):
    """A schedule cannot be applied, or would change the fusion's result."""


class InputError(FuserError):
    """The arguments of a call do not fit the fusion's definition."""


class CompileError(FuserError):
    """The compiler could not parse, verify or lower a program."""


class DeviceError(FuserError):
    """The device is missing, out of memory, or refused a request."""


class KernelFault(FuserError):
    """A running kernel did something invalid, such as indexing out of range."""

    kind: str
    kernel: str
    tensor: str
    index: tuple[int, ...]
    threads: tuple[str, ...]
    location: str
    seed: int


# Tracebacks and pickles then use the public names.
for _error in (FuserError, *FuserError.__subclasses__()):
    _error.__module__ = "fuser"
