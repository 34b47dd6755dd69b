# `fuser-opt` and `fuser-run` in a wheel, where the native module holds them.
# SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception

import ctypes
import os
import signal
import sys
from collections.abc import Sequence

from fuser._private import _native

NAMES = ("opt", "run")


def call(name: str, arguments: Sequence[str]) -> int:
    """Runs the program's `main`, which takes over the process as its own."""
    main = getattr(ctypes.CDLL(_native.__file__), f"fuser_{name}_main", None)
    if main is None:
        sys.exit(f"only a wheel holds fuser-{name}; a checkout has it in build/bin")
    # Python's handlers would wait until the program has ended.
    for number in (signal.SIGINT, signal.SIGPIPE):
        signal.signal(number, signal.SIG_DFL)
    words = [os.fsencode(word) for word in (f"fuser-{name}", *arguments)]
    return int(main(len(words), (ctypes.c_char_p * (len(words) + 1))(*words)))


def opt() -> int:
    return call("opt", sys.argv[1:])


def run() -> int:
    return call("run", sys.argv[1:])
