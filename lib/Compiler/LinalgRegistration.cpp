//===- LinalgRegistration.cpp - The bridges to and from linalg ------------===//
//
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//

#include "fuser/Compiler/Registration.h"

#include "fuser/Conversion/FuserToLinalg/Passes.h"
#include "fuser/Conversion/LinalgToFuser/Passes.h"
#include "mlir/Dialect/Affine/IR/AffineOps.h"
#include "mlir/Dialect/Complex/IR/Complex.h"
#include "mlir/Dialect/Linalg/IR/Linalg.h"
#include "mlir/Dialect/Shape/IR/Shape.h"

#include <mutex>

using namespace mlir;

void fuser::registerLinalgDialect(DialectRegistry &registry) {
  registry.insert<affine::AffineDialect, complex::ComplexDialect,
                  linalg::LinalgDialect, shape::ShapeDialect>();
}

void fuser::registerLinalgConversions() {
  static std::once_flag registered;
  std::call_once(registered, [] {
    registerFuserToLinalgPasses();
    registerLinalgToFuserPasses();
  });
}
