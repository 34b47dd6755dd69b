# The fuzzer of PyTorch programs, behind `fuser-fuzz --torch`.
# SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
