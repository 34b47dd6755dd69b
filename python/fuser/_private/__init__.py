# The implementation of the fuser package. Any of it may change.
# SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
