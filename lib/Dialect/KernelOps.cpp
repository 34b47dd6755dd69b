// The ops of host functions and kernels, between loops and the GPU dialect.
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception

#include "fuser/Dialect/FuserKernelOps.h"

#include "OpSupport.h"
#include "fuser/Dialect/FuserForeignOps.h"
#include "fuser/Dialect/FuserLoopOps.h"
#include "fuser/Dialect/FuserPieceOps.h"
#include "fuser/Dialect/FuserSearchOps.h"
#include "fuser/Dialect/FuserSoftmaxOps.h"
#include "mlir/IR/TypeUtilities.h"

using namespace mlir;
using namespace mlir::fuser;

ParseResult fuser::parseParallelTypes(OpAsmParser &parser, ArrayAttr &types) {
  SmallVector<Attribute> list;
  auto parseType = [&]() -> ParseResult {
    FailureOr<ParallelType> type = FieldParser<ParallelType>::parse(parser);
    if (failed(type))
      return failure();
    list.push_back(ParallelTypeAttr::get(parser.getContext(), *type));
    return success();
  };
  if (parser.parseCommaSeparatedList(AsmParser::Delimiter::Square, parseType))
    return failure();
  types = ArrayAttr::get(parser.getContext(), list);
  return success();
}

void fuser::printParallelTypes(OpAsmPrinter &printer, Operation * /*op*/,
                               ArrayAttr types) {
  printer << " [";
  llvm::interleaveComma(
      getParallelTypes(types), printer,
      [&](ParallelType type) { printer << stringifyParallelType(type); });
  printer << ']';
}

#define GET_OP_CLASSES
#include "fuser/Dialect/FuserKernelOps.cpp.inc"
#define GET_OP_CLASSES
#include "fuser/Dialect/FuserLoopOps.cpp.inc"

void FuserDialect::registerKernelOps() {
  addOperations<AssembleOp, CallForeignOp, DeviceConstantOp, ForeignOp,
                SearchOp, SoftmaxSumOp>();
  addOperations<
#define GET_OP_LIST
#include "fuser/Dialect/FuserKernelOps.cpp.inc"
      >();
  addOperations<
#define GET_OP_LIST
#include "fuser/Dialect/FuserLoopOps.cpp.inc"
      >();
}

LogicalResult AllocOp::verify() {
  if (getMemory() == MemoryType::Global)
    return emitOpError("cannot allocate global memory; use 'gpu.alloc'");
  if (getType().hasStaticShape() == static_cast<bool>(getSize()))
    return emitOpError("takes a size exactly when its type has none");
  if (getSize() && getMemory() == MemoryType::Local)
    return emitOpError("needs a static size for registers");
  return success();
}

static LogicalResult verifyAccess(Operation *op, Type accessed, Value buffer) {
  auto vector = dyn_cast<VectorType>(accessed);
  Type element = vector ? vector.getElementType() : accessed;
  if (element != getElementTypeOrSelf(buffer) ||
      (vector && vector.getRank() != 1))
    return op->emitOpError("cannot access ")
           << accessed << " in " << buffer.getType();
  return success();
}

LogicalResult LoadOp::verify() {
  return verifyAccess(*this, getType(), getBuffer());
}

LogicalResult StoreOp::verify() {
  return verifyAccess(*this, getValue().getType(), getBuffer());
}

/// Checks that a read or a write can be cut into aligned pieces.
template <typename Op>
static LogicalResult verifyPieces(Op op, Type accessed) {
  auto offsets = static_cast<int64_t>(op.getOffsets().size());
  int64_t lanes = getLaneCount(accessed);
  if (offsets == 0 || lanes % offsets != 0)
    return op.emitOpError("cannot divide ")
           << lanes << " lanes among " << offsets << " offsets";
  if (auto width = op.getWidth(); width && lanes / offsets % *width != 0)
    return op.emitOpError("cannot divide ")
           << lanes / offsets << " lanes into pieces of width " << *width;
  return verifyAccess(op, accessed, op.getBuffer());
}

LogicalResult ReadOp::verify() {
  if (getReadonly() && getExchange())
    return emitOpError("cannot be both 'readonly' and an 'exchange'");
  return verifyPieces(*this, getType());
}

LogicalResult WriteOp::verify() {
  return verifyPieces(*this, getValue().getType());
}

LogicalResult AllReduceOp::verifyRegions() {
  SmallVector<Type> types(getStates().getTypes());
  if (TypeRange(getCombined()) != TypeRange(types) ||
      getIdentities().size() != types.size())
    return emitOpError("needs a result and an identity for each state");
  for (auto [identity, type] : llvm::zip_equal(getIdentities(), types))
    if (!isa<IntegerAttr, FloatAttr>(identity) ||
        cast<TypedAttr>(identity).getType() != getElementTypeOrSelf(type))
      return emitOpError("has the identity ") << identity << " for " << type;
  if (!llvm::all_of(getParallelTypes(getOver()), isCoordinate))
    return emitOpError("can reduce only over coordinates of the launch");
  if (!getRound() != !getRounds())
    return emitOpError("needs both a round and the number of rounds");
  SmallVector<Type> arguments(types);
  llvm::append_range(arguments, types);
  return verifyScalarBody(*this, getCombiner(), arguments, types);
}
