// Builds a fusion by the names of its ops, through the C interface.
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception

#include "fuser-c/Builders.h"

#include <stdio.h>

typedef MlirFuserArgument Argument;

static Argument integer(int64_t value) {
  return (Argument){.kind = MlirFuserArgumentInteger, .integer = value};
}

static Argument list(const Argument *items, int64_t count) {
  return (Argument){
      .kind = MlirFuserArgumentList, .items = items, .integer = count};
}

static Argument named(const char *keyword, Argument argument) {
  argument.keyword = keyword;
  return argument;
}

static Argument call(MlirFuserDefinition definition, MlirLocation loc,
                     const char *name, intptr_t count,
                     const Argument *arguments) {
  Argument result;
  MlirFuserError error = mlirFuserDefinitionCall(
      definition, loc, mlirStringRefCreateFromCString(name), count, arguments,
      &result);
  if (!mlirFuserErrorIsNull(error))
    printf("refused: %s\n", mlirFuserErrorGetMessage(error).data);
  mlirFuserErrorDestroy(error);
  return result;
}

#define CALL(name, ...)                                                        \
  call(definition, loc, name,                                                  \
       sizeof((Argument[]){__VA_ARGS__}) / sizeof(Argument),                   \
       (Argument[]){__VA_ARGS__})

/// A module with a layer norm over the rows of a matrix.
MlirModule buildLayerNorm(MlirContext context) {
  MlirLocation loc = mlirLocationUnknownGet(context);
  MlirFuserDefinition definition = mlirFuserDefinitionCreate(loc);
  Argument dynamic[] = {integer(-1), integer(-1)};
  Argument float32 = {.kind = MlirFuserArgumentString, .string = "float32"};
  Argument epsilon = {.kind = MlirFuserArgumentFloat, .real = 1e-5};
  Argument x = CALL("define_tensor", list(dynamic, 2), named("dtype", float32));

  // A refusal leaves the definition as it was.
  CALL("sum", x, integer(2));
  CALL("sum", x, named("axis", integer(0)));
  CALL("add", x);
  CALL("deinterleave", x, integer(3), integer(1));

  Argument moments = CALL("var_mean", x, integer(-1), integer(0));
  Argument mean = CALL("unsqueeze", moments.items[1], integer(1));
  Argument y = CALL("layer_norm", CALL("sub", x, mean), named("eps", epsilon));
  CALL("add_output", y);

  MlirModule module = mlirModuleCreateEmpty(loc);
  mlirBlockAppendOwnedOperation(
      mlirModuleGetBody(module),
      mlirFuserDefinitionCreateFunction(
          definition, mlirStringRefCreateFromCString("layer_norm")));
  mlirFuserDefinitionDestroy(definition);
  return module;
}
