//===- Pipeline.h - From tensor IR to PTX -----------------------*- C++ -*-===//
//
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//
//
// The one definition of the pipeline. Every front end builds it from here.
//
//===----------------------------------------------------------------------===//

#ifndef FUSER_COMPILER_PIPELINE_H
#define FUSER_COMPILER_PIPELINE_H

#include "mlir/Support/LLVM.h"
#include "llvm/Support/Error.h"

#include <string>

namespace mlir {
class ModuleOp;
class OpPassManager;

namespace fuser {

/// What the `gpu.binary` holds.
enum class KernelFormat {
  /// PTX text, in an object of format `assembly`.
  PTX,
  /// Bitcode of the very LLVM module that the NVPTX backend would get, in an
  /// object of format `offload`. The simulator runs it.
  Bitcode,
  /// That module as text, also of format `offload`.
  LLVM,
};

/// The points at which the pipeline can stop.
enum class Stage {
  /// Every kernel has its schedule.
  Schedule,
  /// A launch plan and a `gpu.module`.
  GPU,
  /// A launch plan and a `gpu.binary`.
  Binary,
};

struct PipelineOptions {
  /// `sm_70` to `sm_120`. If empty, the chip of the module's `fuser.device`.
  std::string chip;
  KernelFormat format = KernelFormat::PTX;
  Stage stopAfter = Stage::Binary;
  /// Whether to treat every function as if it had `fuser.precise`.
  bool precise = false;
  /// Whether to end in upstream dialects alone, as docs/export.md describes.
  bool standalone = false;
  /// Whether such functions take their caller's memory and stream.
  bool async = false;
};

/// Adds the passes after which every `fuser.dim` reads an argument, so that a
/// runtime can check real inputs before it compiles the rest.
void buildFrontPipeline(OpPassManager &pm);

/// Adds all that follows `buildFrontPipeline`.
void buildBackPipeline(OpPassManager &pm, const PipelineOptions &options);

/// Adds the passes that follow `Stage::GPU`, which touch only the kernels.
void buildKernelPipeline(OpPassManager &pm, KernelFormat format);

/// Imports linalg, outlines the fusions of each function that holds other ops
/// too, and adds both halves. `--fuser-to-ptx` is this, on nested modules too.
void buildPipeline(OpPassManager &pm, const PipelineOptions &options);

/// Runs the passes that `build` adds on `module`, under the calling thread's
/// `PassContext`. What a pass has to say about its failure goes to the
/// context's diagnostic handlers; the result is then a `PassFailure`. Any other
/// error is one that an instrument returned.
llvm::Error runPasses(ModuleOp module,
                      function_ref<void(OpPassManager &)> build);

/// A pass failed, and has emitted a diagnostic.
class PassFailure : public llvm::ErrorInfo<PassFailure> {
public:
  PassFailure(std::string pass, std::string reproducer)
      : pass(std::move(pass)), reproducer(std::move(reproducer)) {}

  void log(raw_ostream &os) const override;
  std::error_code convertToErrorCode() const override;

  /// The pass's command-line name.
  std::string pass;
  /// The path of a file for `fuser-opt --run-reproducer`, or empty.
  std::string reproducer;

  static char ID;
};

} // namespace fuser
} // namespace mlir

#endif // FUSER_COMPILER_PIPELINE_H
