// A module with its own context.
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception

#ifndef FUSER_COMPILER_OWNEDMODULE_H
#define FUSER_COMPILER_OWNEDMODULE_H

#include "mlir/IR/BuiltinOps.h"
#include "mlir/IR/OwningOpRef.h"

#include <memory>
#include <string>

namespace mlir::fuser {

/// This is a module for front ends that deal in text. It owns its context, so
/// it shares nothing and leaves nothing behind. It also collects the context's
/// errors.
class OwnedModule {
public:
  OwnedModule();
  OwnedModule(const OwnedModule &) = delete;
  OwnedModule &operator=(const OwnedModule &) = delete;

  /// Replaces the module's contents with verified text or bytecode. `name`
  /// stands for the file in locations.
  LogicalResult parse(StringRef bytes, StringRef name);

  ModuleOp get() const { return *module; }
  MLIRContext *getContext() const { return context.get(); }

  /// Returns the errors since the last call, as "file:line:column: error: ..."
  /// with their notes below them.
  std::string takeDiagnostics();

private:
  std::string diagnostics;
  std::unique_ptr<MLIRContext> context;
  OwningOpRef<ModuleOp> module;
};

/// Prints the outermost op around `op`, and ends it with one newline.
std::string printModule(Operation *op, bool withLocations);

} // namespace mlir::fuser

#endif // FUSER_COMPILER_OWNEDMODULE_H
