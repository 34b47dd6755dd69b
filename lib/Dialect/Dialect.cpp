// The dialect, with its attributes and types.
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception

#include "fuser/Dialect/FuserDialect.h"

#include "OpSupport.h"
#include "fuser/Dialect/FuserScheduleOps.h"
#include "mlir/Bytecode/BytecodeImplementation.h"
#include "mlir/Dialect/Arith/IR/Arith.h"
#include "mlir/Dialect/Math/IR/Math.h"
#include "mlir/IR/DialectImplementation.h"
#include "mlir/IR/TypeUtilities.h"
#include "mlir/Interfaces/FunctionInterfaces.h"
#include "llvm/ADT/TypeSwitch.h"

using namespace mlir;
using namespace mlir::fuser;

namespace mlir::fuser {
static FailureOr<SmallVector<int64_t>> parseIntList(AsmParser &parser) {
  SmallVector<int64_t> list;
  if (parser.parseCommaSeparatedList(AsmParser::Delimiter::Square, [&] {
        return parser.parseInteger(list.emplace_back());
      }))
    return failure();
  return list;
}

static void printIntList(AsmPrinter &printer, ArrayRef<int64_t> list) {
  printer << '[';
  llvm::interleaveComma(list, printer);
  printer << ']';
}
} // namespace mlir::fuser

#include "fuser/Dialect/FuserDialect.cpp.inc"
#include "fuser/Dialect/FuserEnums.cpp.inc"
#define GET_ATTRDEF_CLASSES
#include "fuser/Dialect/FuserAttrs.cpp.inc"
#define GET_TYPEDEF_CLASSES
#include "fuser/Dialect/FuserTypes.cpp.inc"

namespace {
/// Stamps bytecode with the dialect's version. A change that old files would
/// not survive raises it, and converts them in `upgradeFromVersion`.
struct BytecodeVersioning : BytecodeDialectInterface {
  explicit BytecodeVersioning(Dialect *dialect)
      : BytecodeDialectInterface(dialect) {}

  static constexpr uint64_t kVersion = 1;

  void writeVersion(DialectBytecodeWriter &writer) const override {
    writer.writeVarInt(kVersion);
  }

  std::unique_ptr<DialectVersion>
  readVersion(DialectBytecodeReader &reader) const override {
    uint64_t version = 0;
    if (failed(reader.readVarInt(version)))
      return nullptr;
    if (version <= kVersion)
      return std::make_unique<DialectVersion>();
    reader.emitError("the bytecode has version ")
        << version << " of the fuser dialect, but this Fuser reads only up to "
        << kVersion;
    return nullptr;
  }
};
} // namespace

void FuserDialect::initialize() {
  addInterfaces<BytecodeVersioning>();
  addAttributes<
#define GET_ATTRDEF_LIST
#include "fuser/Dialect/FuserAttrs.cpp.inc"
      >();
  addTypes<
#define GET_TYPEDEF_LIST
#include "fuser/Dialect/FuserTypes.cpp.inc"
      >();
  registerTensorOps();
  registerOrderOps();
  registerIndexOps();
  registerScheduleOps();
  registerKernelOps();
  registerRowOps();
}

Operation *FuserDialect::materializeConstant(OpBuilder &builder,
                                             Attribute value, Type type,
                                             Location loc) {
  return arith::ConstantOp::materialize(builder, value, type, loc);
}

int64_t fuser::getElementBytes(Type type) {
  Type element = getElementTypeOrSelf(type);
  return element.isIndex() ? 8 : (element.getIntOrFloatBitWidth() + 7) / 8;
}

SmallVector<ParallelType> fuser::getParallelTypes(ArrayAttr types) {
  return llvm::to_vector(
      types.getAsValueRange<ParallelTypeAttr, ParallelType>());
}

ArrayAttr fuser::getParallelTypesAttr(MLIRContext *context,
                                      ArrayRef<ParallelType> types) {
  return ArrayAttr::get(
      context, llvm::map_to_vector(types, [&](ParallelType type) -> Attribute {
        return ParallelTypeAttr::get(context, type);
      }));
}

std::string fuser::getTensorName(Value value) {
  if (auto argument = dyn_cast<BlockArgument>(value)) {
    Operation *parent = argument.getOwner()->getParentOp();
    unsigned number = argument.getArgNumber();
    if (auto kernel = dyn_cast<KernelOp>(parent))
      return getTensorName(kernel.getInputs()[number]);
    auto function = dyn_cast<FunctionOpInterface>(parent);
    if (!function || !argument.getOwner()->isEntryBlock())
      return "";
    // A function that is still being built has no type or attributes yet.
    if (auto name = function.getAllArgAttrs()
                        ? function.getArgAttrOfType<StringAttr>(
                              number, FuserDialect::kName)
                        : StringAttr())
      return name.str();
    if (auto name = dyn_cast<NameLoc>(value.getLoc()))
      return name.getName().str();
    return "arg" + std::to_string(number);
  }

  auto result = cast<OpResult>(value);
  Operation *op = result.getOwner();
  if (auto kernel = dyn_cast<KernelOp>(op))
    return getTensorName(
        kernel.getBody().front().back().getOperand(result.getResultNumber()));
  if (auto stage = dyn_cast<StageOp>(op))
    return stage.getName().str();
  auto name = dyn_cast<NameLoc>(op->getLoc());
  return name ? name.getName().str() : "";
}

//===----------------------------------------------------------------------===//
// Attributes
//===----------------------------------------------------------------------===//

DeviceAttr DeviceAttr::getTypical(MLIRContext *context, int64_t capability) {
  constexpr int64_t kKiB = 1 << 10, kMiB = 1 << 20;
  if (capability == 90)
    return get(context, capability, 132, 227 * kKiB, 16, 3350, 50 * kMiB);
  if (capability >= 100 && capability < 120)
    return get(context, capability, 148, 227 * kKiB, 16, 7700, 126 * kMiB);
  if (capability == 80)
    return get(context, capability, 108, 163 * kKiB, 1, 2040, 40 * kMiB);
  return get(context, capability, 80, (capability < 80 ? 64 : 99) * kKiB, 1,
             900, 6 * kMiB);
}

DeviceAttr DeviceAttr::lookup(Operation *op) {
  for (Operation *parent = op; parent; parent = parent->getParentOp())
    if (auto device = parent->getAttrOfType<DeviceAttr>(FuserDialect::kDevice))
      return device;
  return getTypical(op->getContext(), 90);
}

int64_t DeviceAttr::getThreadsPerSM() const {
  if (getCapability() == 75)
    return 1024;
  return llvm::is_contained({70, 72, 80, 90, 100, 103}, getCapability()) ? 2048
                                                                         : 1536;
}

LogicalResult DeviceAttr::verify(function_ref<InFlightDiagnostic()> emitError,
                                 int64_t capability, int64_t multiprocessors,
                                 int64_t sharedPerBlock, int64_t maxCluster,
                                 int64_t bandwidth, int64_t cache) {
  if (bandwidth < 0 || cache < 0)
    return emitError() << "a device's bandwidth and cache cannot be negative";
  for (int64_t field :
       {capability, multiprocessors, sharedPerBlock, maxCluster})
    if (field <= 0 || field > INT32_MAX)
      return emitError() << "a device's figures must be positive 32-bit "
                            "integers, but one is "
                         << field;
  return success();
}

LogicalResult ExampleAttr::verify(function_ref<InFlightDiagnostic()> emitError,
                                  ArrayRef<int64_t> sizes,
                                  ArrayRef<int64_t> strides,
                                  int64_t alignment) {
  if (sizes.size() != strides.size())
    return emitError() << "the example has " << sizes.size() << " sizes but "
                       << strides.size() << " strides";
  if (llvm::any_of(sizes, [](int64_t size) { return size < 0; }))
    return emitError() << "the example has a negative size";
  if (!llvm::isPowerOf2_64(alignment))
    return emitError() << "the alignment " << alignment
                       << " is not a power of two";
  return success();
}

LayoutAttr LayoutAttr::get(MLIRContext *context, const Layout &layout) {
  return get(context, layout.order, layout.strides, layout.alignment,
             layout.wide);
}

Layout LayoutAttr::getValue() const {
  Layout layout;
  llvm::append_range(layout.order, getOrder());
  llvm::append_range(layout.strides, getStrides());
  layout.alignment = getAlignment();
  layout.wide = getWide();
  return layout;
}

LogicalResult LayoutAttr::verify(function_ref<InFlightDiagnostic()> emitError,
                                 ArrayRef<int64_t> order,
                                 ArrayRef<int64_t> strides, int64_t alignment,
                                 bool /*wide*/) {
  if (!listsEachAxis(order, strides.size()))
    return emitError() << "the order must list each of the " << strides.size()
                       << " axes once";
  auto isFactor = [](int64_t factor) {
    return factor <= kMaxAccessBytes && factor > 0 &&
           llvm::isPowerOf2_64(factor);
  };
  if (!isFactor(alignment) || llvm::any_of(strides, [&](int64_t stride) {
        return stride != Layout::kDense && stride != Layout::kRepeated &&
               !isFactor(stride);
      }))
    return emitError() << "an alignment must be a power of two up to "
                       << kMaxAccessBytes;
  return success();
}

LogicalResult ReportAttr::verify(function_ref<InFlightDiagnostic()> emitError,
                                 StringAttr /*name*/, StringAttr /*tensors*/,
                                 int64_t indexBits, StringAttr /*scheduler*/,
                                 StringAttr /*why*/, int64_t minBlocks,
                                 HeuristicsAttr /*heuristics*/,
                                 ArrayAttr prices) {
  if (indexBits != 32 && indexBits != 64)
    return emitError() << "an index has 32 or 64 bits, not " << indexBits;
  if (minBlocks < 0)
    return emitError() << "the number of blocks cannot be negative";
  if (prices && !llvm::all_of(prices, llvm::IsaPred<PriceAttr>))
    return emitError() << "each price must be a #fuser.price";
  return success();
}

LogicalResult
SharedBufferAttr::verify(function_ref<InFlightDiagnostic()> emitError,
                         StringRef name, int64_t offset, int64_t elementBytes) {
  if (offset < 0 || elementBytes <= 0)
    return emitError() << "the buffer '" << name
                       << "' needs an offset that is not negative, and a "
                          "positive element size";
  return success();
}
