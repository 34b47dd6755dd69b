# The fuzzer for speed: random PyTorch programs, timed or counted.
# SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
