//===- Registration.h - Dialects, passes and contexts -----------*- C++ -*-===//
//
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//

#ifndef FUSER_COMPILER_REGISTRATION_H
#define FUSER_COMPILER_REGISTRATION_H

#include <memory>

namespace mlir {
class DialectRegistry;
class MLIRContext;

namespace fuser {

/// Adds the `fuser` dialect, and the upstream dialects that the pipeline reads
/// and writes.
void registerDialects(DialectRegistry &registry);

/// Makes Fuser's passes and pipelines, `canonicalize` and `cse` known to MLIR's
/// pass registry. Safe to call more than once and from any thread.
void registerPasses();

/// The same for linalg and the dialects that come with it, and for the
/// conversions to and from it.
void registerLinalgDialect(DialectRegistry &registry);
void registerLinalgConversions();

/// Returns a single-threaded context that has the dialects registered and
/// honours `PassContext`. Dialects load on first use.
std::unique_ptr<MLIRContext> createContext();

} // namespace fuser
} // namespace mlir

#endif // FUSER_COMPILER_REGISTRATION_H
