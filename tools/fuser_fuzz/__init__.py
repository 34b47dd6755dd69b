# The differential fuzzer behind tools/fuser-fuzz.
# SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
