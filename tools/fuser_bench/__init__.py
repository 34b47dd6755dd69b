# The package behind tools/fuser-bench.
# SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
