// The ops with which the threads of a kernel order or scan one row.
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception

#include "fuser/Dialect/FuserRowOps.h"

#include "Combiners.h"
#include "OpSupport.h"
#include "fuser/Dialect/FuserOps.h"
#include "mlir/IR/TypeUtilities.h"
#include "llvm/Support/FormatVariadic.h"

using namespace mlir;
using namespace mlir::fuser;

#define GET_OP_CLASSES
#include "fuser/Dialect/FuserRowOps.cpp.inc"

void FuserDialect::registerRowOps() {
  addOperations<
#define GET_OP_LIST
#include "fuser/Dialect/FuserRowOps.cpp.inc"
      >();
}

/// `getWritten` gives the arguments of `write`, from the type of positions.
template <typename Op>
static LogicalResult verifyRow(Op op,
                               function_ref<SmallVector<Type>(Type)> getWritten,
                               size_t states = 1) {
  for (ParallelType type :
       op.getOver().template getAsValueRange<ParallelTypeAttr, ParallelType>())
    if (type != ParallelType::BlockX &&
        (!isCoordinate(type) || isBlockCoordinate(type)))
      return op.emitOpError("cannot spread a row over ")
             << stringifyParallelType(type);

  Block &read = op.getRead().front(), &write = op.getWrite().front();
  if (read.getNumArguments() != 1 ||
      (!read.getArgument(0).getType().isSignlessInteger(32) &&
       !read.getArgument(0).getType().isSignlessInteger(64)) ||
      read.empty() || !isa<YieldOp>(read.back()) ||
      read.back().getNumOperands() != states)
    return op.emitOpError("needs a `read` that takes an i32 or an i64, and "
                          "yields ")
           << (states == 1 ? "one value" : "a value for each state");
  for (Type type : read.back().getOperandTypes()) {
    Type element = getElementTypeOrSelf(type);
    auto vector = dyn_cast<VectorType>(type);
    if (!element.isIntOrFloat() || element.getIntOrFloatBitWidth() > 64 ||
        type != LaneBuilder::withElement(op.getReadType(), element) ||
        (vector && (vector.getRank() != 1 || vector.getNumElements() < 2)))
      return op.emitOpError("cannot work on ") << type;
  }

  SmallVector<Type> written = getWritten(read.getArgument(0).getType());
  if (!llvm::equal(write.getArgumentTypes(), written) || write.empty() ||
      !isa<YieldOp>(write.back()) || write.back().getNumOperands() != 0)
    return op.emitOpError("needs a `write` that takes (")
           << written << ") and yields nothing";
  return success();
}

LogicalResult SortRowOp::verifyRegions() {
  return verifyRow(*this, [&](Type position) -> SmallVector<Type> {
    return {position, position, getElementTypeOrSelf(getReadType())};
  });
}

LogicalResult ScanRowOp::verifyRegions() {
  auto getStates = [&] { return getRead().front().back().getOperandTypes(); };
  auto getWritten = [&](Type position) {
    SmallVector<Type> written = {position};
    llvm::append_range(written, getStates());
    return written;
  };
  size_t states = getIdentities() ? getIdentities()->size() : 1;
  if (failed(verifyRow(*this, getWritten, std::max<size_t>(states, 1))))
    return failure();
  return verifyScanCombiner(*this, getStates());
}

void ScanRowOp::writeProperties(DialectBytecodeWriter &writer) {
  writer.writeAttribute(getItemsAttr());
  writeScanCombiner(writer, getProperties());
  writer.writeAttribute(getOverAttr());
}

LogicalResult ScanRowOp::readProperties(DialectBytecodeReader &reader,
                                        OperationState &state) {
  auto &scan = state.getOrAddProperties<Properties>();
  return failure(failed(reader.readAttribute(scan.items)) ||
                 failed(readScanCombiner(reader, scan)) ||
                 failed(reader.readAttribute(scan.over)));
}

LogicalResult ScatterRowOp::verifyRegions() {
  if (failed(verifyRow(*this, [](Type position) -> SmallVector<Type> {
        return {position, position};
      })))
    return failure();
  if (!isa<IntegerType>(getReadType()))
    return emitOpError("needs a `read` that yields an integer");
  return success();
}

/// Two copies of this many of the widest words fill a block's shared memory.
static constexpr int64_t kMaxNetworkWords = 4096;

static std::optional<std::string> findNetworkProblem(const RowShape &shape) {
  if (shape.spansBlocks)
    return "cannot spread a sorting network over blocks; sort with 'radix'";
  if (shape.blockThreads * shape.items > kMaxNetworkWords)
    return llvm::formatv("has {0} elements in a block's sorting networks, but "
                         "the limit is {1}; sort with 'radix'",
                         shape.blockThreads * shape.items, kMaxNetworkWords);
  if (shape.maxLength > shape.threads * shape.items)
    return llvm::formatv("has a sorting network of {0} elements, but its axis "
                         "may be longer; sort with 'radix'",
                         shape.threads * shape.items);
  return std::nullopt;
}

static std::optional<std::string> findSelectionProblem(const RowShape &shape) {
  if (!shape.bound || shape.bound > kMaxSelected)
    return llvm::formatv("can select only where k is known to be at most {0}; "
                         "sort with 'radix'",
                         kMaxSelected)
        .str();
  int64_t group = std::max<int64_t>(shape.lanes, 4);
  int64_t needed = getSelectionCapacity(*shape.bound) * group;
  if (shape.threads < 32 || shape.items < 4 ||
      shape.threads * shape.items < needed)
    return llvm::formatv("needs 32 or more threads, with 4 or more items each "
                         "and {0} in all, but has {1} with {2} each",
                         needed, shape.threads, shape.items);
  if (shape.spansBlocks && shape.repeated)
    return "cannot select across blocks inside a serial loop";
  return std::nullopt;
}

static std::optional<std::string> findRadixProblem(const RowShape &shape) {
  if (shape.threads < kRadixDigits)
    return llvm::formatv(
        "needs {0} or more threads for a radix sort, but has {1}", kRadixDigits,
        shape.threads);

  return std::nullopt;
}

std::optional<std::string> RowShape::findProblem() const {
  if (!llvm::isPowerOf2_64(threads))
    return llvm::formatv(
        "needs a power of two of threads along its axis, but has {0}", threads);
  if (!llvm::isPowerOf2_64(items) || items > kMaxRowItems || items % lanes != 0)
    return llvm::formatv("needs a power of two of items in a thread, at most "
                         "{0} and in whole vectors, but has {1}",
                         kMaxRowItems, items);
  if (!algorithm)
    return std::nullopt;
  if (algorithm == SortAlgorithm::Network)
    return findNetworkProblem(*this);
  if (threads != blockThreads)
    return llvm::formatv("needs all {0} threads of the block along its axis to "
                         "sort with '{1}', but has {2}",
                         blockThreads, stringifySortAlgorithm(*algorithm),
                         threads);
  return algorithm == SortAlgorithm::Select ? findSelectionProblem(*this)
                                            : findRadixProblem(*this);
}

std::optional<SortAlgorithm> RowShape::findAlgorithm() const {
  // A block that holds many more elements than it wants does better to select.
  bool wantsFew = bound && threads * items > 8 * getSelectionCapacity(*bound);
  SortAlgorithm first =
      wantsFew ? SortAlgorithm::Select : SortAlgorithm::Network;
  for (SortAlgorithm candidate :
       {first, SortAlgorithm::Network, SortAlgorithm::Select,
        SortAlgorithm::Radix}) {
    RowShape shape = *this;
    shape.algorithm = candidate;
    if (!shape.findProblem())
      return candidate;
  }
  return std::nullopt;
}

/// A selection's histogram, and the totals of its scans.
static constexpr int64_t kHistogramBytes = 9216;
static constexpr int64_t kPosition = 8, kCounter = 4;

int64_t RowShape::getScratchBytes(int64_t keyBytes) const {
  if (!algorithm)
    return 0;
  int64_t key = std::max<int64_t>(keyBytes, 4), word = 2 * key;
  switch (*algorithm) {
  case SortAlgorithm::Network:
    // The words go through shared memory once between warps, and once more,
    // with padding, before they are stored.
    return blockThreads * (2 * items + 1) * word;
  case SortAlgorithm::Select: {
    int64_t capacity = getSelectionCapacity(bound.value_or(1));
    return kHistogramBytes + capacity * (key + kPosition + kCounter) +
           std::max(capacity, blockThreads) * word;
  }
  case SortAlgorithm::Radix:
    return threads * items * (key + kPosition) +
           (threads / 32 + 4) * kRadixDigits * kCounter;
  }
  llvm_unreachable("unknown algorithm");
}

bool RowShape::fitsWithResults(Operation *op, int64_t results) const {
  int64_t keyBytes = getKeyBytes(op);
  return getScratchBytes(keyBytes) + results * (keyBytes + kPosition) <=
         DeviceAttr::lookup(op).getSharedPerBlock();
}

int64_t fuser::getKeyBytes(Operation *op) {
  return getElementBytes(op->getOperand(0).getType());
}

int64_t fuser::getMostSelected(Operation *op) {
  RowShape shape;
  shape.algorithm = SortAlgorithm::Select;
  shape.bound = kMaxSelected;
  while (*shape.bound > 1 && !shape.fitsWithResults(op, *shape.bound))
    *shape.bound /= 2;
  return *shape.bound;
}
