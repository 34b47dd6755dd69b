// The C interface of the passes and their instruments.
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception

#ifndef FUSER_C_COMPILER_H
#define FUSER_C_COMPILER_H

#include "fuser-c/Error.h"
#include "mlir-c/IR.h"

#ifdef __cplusplus
extern "C" {
#endif

/// Adds the `fuser` dialect and the upstream ones that the pipeline uses.
MLIR_CAPI_EXPORTED void mlirFuserRegisterDialects(MlirDialectRegistry registry);

/// Makes each pass, and `fuser-to-ptx`, known to `mlirParsePassPipeline`.
MLIR_CAPI_EXPORTED void mlirFuserRegisterPasses(void);

typedef struct MlirFuserPassInfo {
  /// As in Python, "LegalizeTopk", and on the command line.
  MlirStringRef name, argument;
  /// The lowest optimization level at which the pass runs.
  int level;
  /// Lowering needs it, so nothing can skip it.
  bool isNeeded;
} MlirFuserPassInfo;

/// Any hook may be null. A hook must not change or keep the IR, and a failure
/// from one stops the compilation.
typedef struct MlirFuserInstrument {
  /// False skips the pass. Not asked about a pass that is needed.
  bool (*shouldRun)(MlirOperation op, MlirFuserPassInfo pass, void *userData);
  MlirLogicalResult (*runBeforePass)(MlirOperation op, MlirFuserPassInfo pass,
                                     void *userData);
  MlirLogicalResult (*runAfterPass)(MlirOperation op, MlirFuserPassInfo pass,
                                    void *userData);
  void *userData;
} MlirFuserInstrument;

typedef struct MlirFuserPassContext {
  void *ptr;
} MlirFuserPassContext;

/// Until the context is exited, each program that this thread prepares or emits
/// is compiled afresh, under these instruments in their order. The default
/// `optLevel` is 2. Contexts nest, and only the innermost counts.
MLIR_CAPI_EXPORTED MlirFuserError mlirFuserPassContextEnter(
    intptr_t numInstruments, const MlirFuserInstrument *instruments,
    int optLevel, MlirFuserPassContext *context);

/// Destroys the context, unless it is not this thread's innermost.
MLIR_CAPI_EXPORTED MlirFuserError
mlirFuserPassContextExit(MlirFuserPassContext context);

#ifdef __cplusplus
}
#endif

#endif // FUSER_C_COMPILER_H
