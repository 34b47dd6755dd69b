// The schedule primitives, as an extension of the Transform dialect.
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception

#ifndef FUSER_TRANSFORMOPS_REGISTRATION_H
#define FUSER_TRANSFORMOPS_REGISTRATION_H

namespace mlir {
class DialectRegistry;

namespace fuser {

/// Adds the Transform dialect, with the `transform.fuser` ops.
void registerTransformOps(DialectRegistry &registry);

/// Registers MLIR's `--transform-interpreter` and
/// `--transform-preload-library`, which run a script of them.
void registerTransformInterpreter();

/// For a program that does not register all of upstream: the Transform ops for
/// linalg, scf and tensor, and the interfaces that those and the passes
/// below rely on.
void registerUpstreamTransforms(DialectRegistry &registry);

/// Registers upstream's passes that bufferize tensors and resolve their sizes.
void registerUpstreamPasses();

} // namespace fuser
} // namespace mlir

#endif // FUSER_TRANSFORMOPS_REGISTRATION_H
