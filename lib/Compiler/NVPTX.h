// From an LLVM module to PTX.
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception

#ifndef FUSER_LIB_COMPILER_NVPTX_H
#define FUSER_LIB_COMPILER_NVPTX_H

#include "llvm/ADT/StringRef.h"
#include "llvm/Support/Error.h"

#include <memory>
#include <string>

namespace llvm {
class Module;
class TargetMachine;
} // namespace llvm

namespace mlir::fuser {

/// LLVM's optimizer and backend, set up for one chip.
class NVPTXCompiler {
public:
  static llvm::Expected<NVPTXCompiler> create(llvm::StringRef chip,
                                              llvm::StringRef features);
  NVPTXCompiler(NVPTXCompiler &&) noexcept;
  ~NVPTXCompiler();

  /// Links in what `module` calls of libdevice, and optimizes it.
  llvm::Error prepare(llvm::Module &module);

  /// Runs the backend, which leaves `module` fit for nothing else.
  llvm::Expected<std::string> emit(llvm::Module &module);

private:
  explicit NVPTXCompiler(llvm::TargetMachine *machine);

  std::unique_ptr<llvm::TargetMachine> machine;
};

/// Returns the bitcode of NVIDIA's maths library, which is built into this one.
llvm::StringRef getLibdevice();

} // namespace mlir::fuser

#endif // FUSER_LIB_COMPILER_NVPTX_H
