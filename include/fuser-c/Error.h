// How the C interface reports a failure.
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception

#ifndef FUSER_C_ERROR_H
#define FUSER_C_ERROR_H

#include "mlir-c/Support.h"

#ifdef __cplusplus
extern "C" {
#endif

/// Null means success. The caller must destroy any other.
typedef struct MlirFuserError {
  void *ptr;
} MlirFuserError;

typedef enum MlirFuserErrorKind {
  /// The fusion is malformed.
  MlirFuserErrorDefinition,
  /// A schedule that is part of the source is illegal.
  MlirFuserErrorSchedule,
  /// The arguments of a call do not fit the fusion.
  MlirFuserErrorInput,
  /// The compiler failed, or an instrument stopped it.
  MlirFuserErrorCompile,
  /// The device is missing, exhausted or refused a request.
  MlirFuserErrorDevice,
  /// A running kernel did something undefined.
  MlirFuserErrorKernelFault,
} MlirFuserErrorKind;

static inline bool mlirFuserErrorIsNull(MlirFuserError error) {
  return !error.ptr;
}

MLIR_CAPI_EXPORTED MlirFuserErrorKind
mlirFuserErrorGetKind(MlirFuserError error);

/// The text ends in a zero byte, and lives as long as the error.
MLIR_CAPI_EXPORTED MlirStringRef mlirFuserErrorGetMessage(MlirFuserError error);

/// Takes null too.
MLIR_CAPI_EXPORTED void mlirFuserErrorDestroy(MlirFuserError error);

#ifdef __cplusplus
}
#endif

#endif // FUSER_C_ERROR_H
