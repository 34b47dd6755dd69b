// The C interface of the op builders.
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception

#ifndef FUSER_C_BUILDERS_H
#define FUSER_C_BUILDERS_H

#include "fuser-c/Error.h"
#include "mlir-c/IR.h"

#ifdef __cplusplus
extern "C" {
#endif

/// A fusion that is being built.
typedef struct MlirFuserDefinition {
  void *ptr;
} MlirFuserDefinition;

typedef enum MlirFuserArgumentKind {
  MlirFuserArgumentNone,
  MlirFuserArgumentOperand,
  MlirFuserArgumentBool,
  MlirFuserArgumentInteger,
  MlirFuserArgumentFloat,
  /// Also a data type, by its name in NumPy, such as "float32".
  MlirFuserArgumentString,
  MlirFuserArgumentList,
} MlirFuserArgumentKind;

/// An argument or a result of a builder. Only the fields of its kind are read.
typedef struct MlirFuserArgument {
  MlirFuserArgumentKind kind;
  /// A tensor or a scalar, which lives as long as its definition.
  void *operand;
  /// A bool, an integer, or the length of a list.
  int64_t integer;
  double real;
  const char *string;
  const struct MlirFuserArgument *items;
  /// The name of the parameter, or null to go by position.
  const char *keyword;
} MlirFuserArgument;

/// The location's context must outlive the definition.
MLIR_CAPI_EXPORTED MlirFuserDefinition
mlirFuserDefinitionCreate(MlirLocation loc);
MLIR_CAPI_EXPORTED void
mlirFuserDefinitionDestroy(MlirFuserDefinition definition);

/// Runs a method of Python's `fd.ops`, or `define_tensor`, `define_scalar` or
/// `add_output`, and gives its ops this location. Several results come as a
/// list, which lives as long as the definition. `result` may be null. After an
/// error the definition can go on.
MLIR_CAPI_EXPORTED MlirFuserError mlirFuserDefinitionCall(
    MlirFuserDefinition definition, MlirLocation loc, MlirStringRef name,
    intptr_t numArguments, const MlirFuserArgument *arguments,
    MlirFuserArgument *result);

/// A new `func.func`, which the caller owns, of the outputs so far.
MLIR_CAPI_EXPORTED MlirOperation mlirFuserDefinitionCreateFunction(
    MlirFuserDefinition definition, MlirStringRef name);

#ifdef __cplusplus
}
#endif

#endif // FUSER_C_BUILDERS_H
