# The front end for jaxprs.
# SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
