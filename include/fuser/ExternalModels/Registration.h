// The interfaces through which upstream's passes work on the fuser dialect.
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception

#ifndef FUSER_EXTERNALMODELS_REGISTRATION_H
#define FUSER_EXTERNALMODELS_REGISTRATION_H

namespace mlir {
class DialectRegistry;

namespace fuser {

/// Lets `--inline` and `inlineCall` move `fuser` ops into a caller.
void registerInlinerInterface(DialectRegistry &registry);

} // namespace fuser
} // namespace mlir

#endif // FUSER_EXTERNALMODELS_REGISTRATION_H
