// Lets code from Clang share its traits with an MLIR from GCC.
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception

// MLIR identifies a trait by the name that the compiler prints for it, and the
// two compilers differ:
//
//   Clang: OneRegion<Empty>
//   GCC:   OneRegion<mlir::TypeID::get<OneRegion>()::Empty>
//
// Wheels are built with GCC. Their verifier would not know our terminators, nor
// would our passes know their constants. So the linker sends each of our
// requests for a name's identity here.

#include "mlir/IR/BuiltinOps.h"

using namespace mlir;

#define FUSER_RESOLVER                                                         \
  "_ZN4mlir6detail22FallbackTypeIDResolver22registerImplicitTypeIDEN4llvm9"    \
  "StringRefE"

TypeID resolveInHost(StringRef name) asm("__real_" FUSER_RESOLVER);
TypeID resolveRespelled(StringRef name) asm("__wrap_" FUSER_RESOLVER);

static bool isHostFromClang() {
  MLIRContext context(MLIRContext::Threading::DISABLED);
  return OperationName(ModuleOp::getOperationName(), &context)
      .hasTrait(resolveInHost("mlir::OpTrait::OneRegion<Empty>"));
}

TypeID resolveRespelled(StringRef name) {
  static const bool agrees = isHostFromClang();
  if (agrees || !name.consume_back("<Empty>"))
    return resolveInHost(name);
  // MLIR keeps a reference to the name for good. Each trait asks once.
  return resolveInHost(*new std::string(
      (name + "<mlir::TypeID::get<" + name + ">()::Empty>").str()));
}
