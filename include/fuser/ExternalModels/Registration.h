// The interfaces through which upstream's passes work on the fuser dialect.
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception

#ifndef FUSER_EXTERNALMODELS_REGISTRATION_H
#define FUSER_EXTERNALMODELS_REGISTRATION_H

namespace mlir {
class DialectRegistry;

namespace fuser {

/// Lets `--inline` and `inlineCall` move `fuser` ops into a caller.
void registerInlinerInterface(DialectRegistry &registry);

/// Says that a check or a guard touches no memory.
void registerEffectModels(DialectRegistry &registry);

/// Lets upstream reify the shapes of the ops' results, and bound them.
void registerShapeModels(DialectRegistry &registry);

/// Lets One-Shot Bufferize lower an op that was not made a kernel, by way of
/// linalg. The registry must also hold upstream's models for arith, cf, linalg,
/// scf and tensor.
void registerBufferizationModels(DialectRegistry &registry);

/// Adds the last three. Fuser's own pipeline needs none of them.
inline void registerExternalModels(DialectRegistry &registry) {
  registerEffectModels(registry);
  registerShapeModels(registry);
  registerBufferizationModels(registry);
}

} // namespace fuser
} // namespace mlir

#endif // FUSER_EXTERNALMODELS_REGISTRATION_H
