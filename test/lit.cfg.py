# The lit suite: every .mlir and .test file outside Inputs/ and python/.
# SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
# ruff: noqa: F821 (lit defines `config`)

import os
import shlex
import sys

import lit.formats

config.name = "Fuser"
config.test_format = lit.formats.ShTest()
config.suffixes = [".mlir", ".test"]
config.excludes = ["Inputs", "python"]
config.test_source_root = os.path.join(config.source_dir, "test")
config.test_exec_root = os.path.join(config.build_dir, "test")

config.environment["PATH"] = os.pathsep.join(
    [os.path.join(config.build_dir, "bin"), config.llvm_tools_dir, os.environ["PATH"]]
)
# The system's MLIR is not instrumented, so it would not keep up the annotations
# that its headers make in a sanitizer build.
config.environment["ASAN_OPTIONS"] = (
    "allow_user_poisoning=0:detect_container_overflow=0"
)
# Tests leave the user's caches alone.
config.environment["XDG_CACHE_HOME"] = os.path.join(config.test_exec_root, "cache")

config.substitutions += [
    ("%python", sys.executable),
    ("%cmake", config.cmake),
    ("%{toolchain}", shlex.join(config.toolchain)),
    ("%{build}", config.build_dir),
    ("%{llvm}", os.path.dirname(config.llvm_tools_dir)),
    ("%{source}", config.source_dir),
]
if os.path.exists(config.ptxas):
    config.available_features.add("ptxas")
    config.substitutions.append(("%ptxas", config.ptxas))
