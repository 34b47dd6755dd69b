// Verifies the `fuser.*` attributes of ops, arguments and results.
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception

#include "OpSupport.h"
#include "fuser/Dialect/BatchInvariance.h"
#include "fuser/Dialect/FuserPieceOps.h"
#include "fuser/Dialect/Heuristics.h"
#include "mlir/IR/TypeUtilities.h"
#include "mlir/Interfaces/FunctionInterfaces.h"

using namespace mlir;
using namespace mlir::fuser;

//===----------------------------------------------------------------------===//
// Ops
//===----------------------------------------------------------------------===//

namespace {
/// A constraint is a test, with the words that an error uses for what passes
/// it.
template <typename Subject>
struct Constraint {
  StringLiteral words;
  bool (*accepts)(Subject);
};
using Kind = Constraint<Attribute>;
using Place = Constraint<Operation *>;

struct KnownAttribute {
  StringLiteral name;
  Kind kind;
  Place place;
};
} // namespace

template <typename... Classes>
static bool isOneOf(Attribute value) {
  return isa<Classes...>(value);
}

template <typename... Classes>
static bool isArrayOf(Attribute value) {
  auto array = dyn_cast<ArrayAttr>(value);
  return array && llvm::all_of(array, isOneOf<Classes...>);
}

template <int64_t Least>
static bool isIntegerFrom(Attribute value) {
  auto integer = dyn_cast<IntegerAttr>(value);
  return integer && integer.getType().isSignlessInteger() &&
         integer.getValue().sge(Least) && integer.getValue().sle(INT32_MAX);
}

static bool isFunction(Operation *op) { return isa<FunctionOpInterface>(op); }

/// This goes by name, so that the dialect need not link the GPU dialect.
static bool isLaunch(Operation *op) {
  return op->getName().getStringRef().starts_with("gpu.launch");
}

static constexpr Kind kUnit{"a unit", isOneOf<UnitAttr>};
static constexpr Kind kCount{"a positive integer", isIntegerFrom<1>};
static constexpr Place kAnyOp{"any op", [](Operation *) { return true; }};
static constexpr Place kFunction{"a function", isFunction};
static constexpr Place kLaunch{"a launch", isLaunch};

// Version 1 wrote a report as a dictionary, and the shared buffers as a string.
static constexpr KnownAttribute kKnownAttributes[] = {
    {FuserDialect::kDevice, {"a #fuser.device", isOneOf<DeviceAttr>}, kAnyOp},
    {FuserDialect::kGeneric, kUnit, kFunction},
    {FuserDialect::kPrecise, kUnit, kFunction},
    {FuserDialect::kAsserts, kUnit, kFunction},
    {kBatchInvariantAttrName, kUnit, kFunction},
    {"fuser.heuristics",
     {"a #fuser.heuristics, a dictionary or an array",
      isOneOf<HeuristicsAttr, DictionaryAttr, ArrayAttr>},
     kFunction},
    {FuserDialect::kVariants,
     {"an array of arrays", isArrayOf<ArrayAttr>},
     kFunction},
    {"fuser.fallback", {"a symbol", isOneOf<FlatSymbolRefAttr>}, kFunction},
    {FuserDialect::kReport,
     {"an array of #fuser.report", isArrayOf<ReportAttr, DictionaryAttr>},
     kFunction},
    {FuserDialect::kParams,
     {"an array of strings", isArrayOf<StringAttr>},
     kFunction},
    {FuserDialect::kShared,
     {"an array of #fuser.shared_buffer",
      [](Attribute value) {
        return isArrayOf<SharedBufferAttr>(value) || isa<StringAttr>(value);
      }},
     kFunction},
    {FuserDialect::kName, {"a string", isOneOf<StringAttr>}, kLaunch},
    {FuserDialect::kCooperative,
     kUnit,
     {"a launch, or a branch of its barrier for the whole grid",
      [](Operation *op) {
        return isLaunch(op) || op->getName().getStringRef() == "scf.if";
      }}},
    {FuserDialect::kMaxThreads, kCount, kLaunch},
    {FuserDialect::kMinBlocks,
     kCount,
     {"a launch or a kernel",
      [](Operation *op) { return isLaunch(op) || isFunction(op); }}},
    {FuserDialect::kCoarse,
     kUnit,
     {"a fuser op",
      [](Operation *op) {
        return isa_and_present<FuserDialect>(op->getDialect());
      }}},
    {"fuser.stride_orders",
     {"an array of array<i64>", isArrayOf<DenseI64ArrayAttr>},
     kAnyOp},
    {kPieceAttrName, {"an integer from 0 on", isIntegerFrom<0>}, kAnyOp}};

static LogicalResult verifyVariants(FunctionOpInterface function,
                                    ArrayAttr variants) {
  for (ArrayAttr examples : variants.getAsRange<ArrayAttr>())
    if (examples.size() != function.getNumArguments())
      return function.emitError("'") << FuserDialect::kVariants
                                     << "' must be a list of lists, each with "
                                     << function.getNumArguments()
                                     << " examples, one for each argument";
  return success();
}

static LogicalResult verifyStrideOrders(Operation *op, ArrayAttr orders) {
  auto fits = [](Attribute entry, Type result) {
    ArrayRef<int64_t> order = cast<DenseI64ArrayAttr>(entry);
    auto type = dyn_cast<RankedTensorType>(result);
    return type && (order.empty() || listsEachAxis(order, type.getRank()));
  };
  if (std::equal(orders.begin(), orders.end(), op->result_type_begin(),
                 op->result_type_end(), fits))
    return success();
  return op->emitError("'fuser.stride_orders' needs an order for each result, "
                       "which is empty or lists each axis once");
}

LogicalResult FuserDialect::verifyOperationAttribute(Operation *op,
                                                     NamedAttribute attribute) {
  StringRef name = attribute.getName();
  Attribute value = attribute.getValue();
  const auto *known = llvm::find_if(
      kKnownAttributes, [&](const auto &entry) { return entry.name == name; });
  if (known == std::end(kKnownAttributes)) {
    known = llvm::min_element(kKnownAttributes, [&](auto &a, auto &b) {
      return name.edit_distance(a.name) < name.edit_distance(b.name);
    });
    return op->emitError("an op cannot have the attribute '")
           << name << "'; did you mean '" << known->name << "'?";
  }
  if (!known->kind.accepts(value))
    return op->emitError("'")
           << name << "' must be " << known->kind.words << ", but is " << value;
  if (!known->place.accepts(op))
    return op->emitError("'") << name << "' belongs on " << known->place.words;
  if (name == "fuser.heuristics")
    return verifyOverrides([&] { return op->emitError(); }, value);
  if (name == "fuser.stride_orders")
    return verifyStrideOrders(op, cast<ArrayAttr>(value));
  if (name == kVariants)
    return verifyVariants(cast<FunctionOpInterface>(op),
                          cast<ArrayAttr>(value));
  return success();
}

//===----------------------------------------------------------------------===//
// Arguments and results
//===----------------------------------------------------------------------===//

/// Returns whether this is an attribute that any argument or result may have.
static bool describesValue(NamedAttribute attribute) {
  if (attribute.getName() == FuserDialect::kName)
    return isa<StringAttr>(attribute.getValue());
  return attribute.getName() == FuserDialect::kUnsigned &&
         isa<UnitAttr>(attribute.getValue());
}

LogicalResult FuserDialect::verifyRegionArgAttribute(Operation *op,
                                                     unsigned /*region*/,
                                                     unsigned argument,
                                                     NamedAttribute attribute) {
  auto function = dyn_cast<FunctionOpInterface>(op);
  StringRef name = attribute.getName();
  Attribute value = attribute.getValue();
  if (!function || describesValue(attribute))
    return success();
  if (name != kExample)
    return op->emitError("argument ")
           << argument << " has an unknown or malformed attribute '" << name
           << "'";

  Type type = function.getArgumentTypes()[argument];
  auto shaped = dyn_cast<ShapedType>(type);
  auto example = dyn_cast<ExampleAttr>(value);
  bool fits = shaped ? example && shaped.hasRank() &&
                           succeeded(verifyCompatibleShape(shaped.getShape(),
                                                           example.getSizes()))
                     : isa<IntegerAttr>(value);
  if (!fits)
    return op->emitError("the example ") << value << " does not fit argument "
                                         << argument << " of type " << type;
  return success();
}

LogicalResult
FuserDialect::verifyRegionResultAttribute(Operation *op, unsigned /*region*/,
                                          unsigned result,
                                          NamedAttribute attribute) {
  auto function = dyn_cast<FunctionOpInterface>(op);
  StringRef name = attribute.getName();
  if (!function || describesValue(attribute))
    return success();

  auto type = dyn_cast<ShapedType>(function.getResultTypes()[result]);
  if (!type || !type.hasRank() || (name != kStrideOrder && name != kAlias))
    return op->emitError("result ")
           << result << " cannot have the attribute '" << name
           << "' with the value " << attribute.getValue();
  if (name == kStrideOrder) {
    auto order = dyn_cast<DenseI64ArrayAttr>(attribute.getValue());
    if (!order || !listsEachAxis(order, type.getRank()))
      return op->emitError("the stride order of result ")
             << result << " must be an array<i64> that lists each axis once";
    return success();
  }

  auto number = dyn_cast<IntegerAttr>(attribute.getValue());
  ShapedType argument;
  if (number && number.getValue().ult(function.getNumArguments()))
    argument = dyn_cast<ShapedType>(
        function.getArgumentTypes()[number.getValue().getZExtValue()]);
  if (!argument || argument.getElementType() != type.getElementType() ||
      failed(verifyCompatibleShape(argument, type)))
    return op->emitError("result ")
           << result << " must alias an argument of its own shape and type";
  return success();
}
