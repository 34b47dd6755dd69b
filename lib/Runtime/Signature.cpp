// Reads signatures, locations and attributes into forms that need no MLIR.
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception

#include "PlanTranslation.h"
#include "ScalarTranslation.h"
#include "fuser/Dialect/FuserDialect.h"
#include "llvm/ADT/TypeSwitch.h"
#include "llvm/Support/ScopedPrinter.h"
#include "llvm/Support/xxhash.h"

using namespace mlir;
using namespace mlir::fuser;
using namespace mlir::fuser::runtime;

std::string runtime::formatLocation(Location location) {
  auto file = location->findInstanceOf<FileLineColRange>();
  if (!file)
    return {};
  return (file.getFilename().getValue() + ":" + Twine(file.getStartLine()))
      .str();
}

llvm::json::Value runtime::toJSON(Attribute attribute) {
  using llvm::json::Value;
  auto text = [](StringRef raw) {
    return llvm::json::isUTF8(raw) ? raw.str() : llvm::json::fixUTF8(raw);
  };
  return TypeSwitch<Attribute, Value>(attribute)
      .Case([](UnitAttr) { return true; })
      .Case([](BoolAttr flag) { return flag.getValue(); })
      .Case([](IntegerAttr number) {
        return number.getValue().sextOrTrunc(64).getSExtValue();
      })
      .Case([](FloatAttr number) -> Value {
        // JSON has no infinity and no NaN.
        double real = number.getValueAsDouble();
        return std::isfinite(real) ? Value(real) : std::to_string(real);
      })
      .Case([&](StringAttr string) { return text(string); })
      .Case([](HeuristicsAttr heuristics) { return heuristics.str(); })
      .Case([&](PriceAttr price) {
        auto micro = [](int64_t ns) { return static_cast<double>(ns) / 1e3; };
        return llvm::json::Object{
            {"plan", text(price.getPlan())},
            {"total", micro(price.getTotal())},
            {"memory", micro(price.getMemory())},
            {"cache", micro(price.getCache())},
            {"instructions", micro(price.getInstructions())},
            {"overhead", micro(price.getOverhead())}};
      })
      .Case([](ReportAttr report) {
        llvm::json::Object object{{"index_bits", report.getIndexBits()}};
        auto add = [&](StringLiteral key, Attribute field) {
          if (field)
            object[key] = toJSON(field);
        };
        add("name", report.getName());
        add("tensors", report.getTensors());
        add("scheduler", report.getScheduler());
        add("why", report.getWhy());
        add("heuristics", report.getHeuristics());
        add("candidates", report.getPrices());
        if (report.getMinBlocks())
          object["min_blocks"] = report.getMinBlocks();
        return object;
      })
      .Case([](DenseI64ArrayAttr list) {
        return llvm::json::Array(list.asArrayRef());
      })
      .Case([](DenseIntElementsAttr list) {
        return llvm::json::Array(
            llvm::map_range(list.getValues<Attribute>(), toJSON));
      })
      .Case([](ArrayAttr list) {
        return llvm::json::Array(llvm::map_range(list, toJSON));
      })
      .Case([&](DictionaryAttr fields) {
        llvm::json::Object object;
        for (NamedAttribute field : fields)
          object[text(field.getName())] = toJSON(field.getValue());
        return object;
      })
      .Default([&](Attribute other) { return text(llvm::to_string(other)); });
}

ConstantKey runtime::getConstantKey(StringRef bytes) {
  llvm::XXH128_hash_t hash =
      llvm::xxh3_128bits(llvm::arrayRefFromStringRef(bytes));
  return {hash.low64, hash.high64};
}

static FailureOr<Parameter> readParameter(Type type, DictionaryAttr attributes,
                                          Location location,
                                          const Twine &role) {
  auto has = [&](StringRef name) {
    return attributes && attributes.contains(name);
  };
  Parameter parameter;
  parameter.location = formatLocation(location);
  parameter.isTensor = isa<RankedTensorType, MemRefType>(type);

  Type element = type;
  if (parameter.isTensor) {
    auto shaped = cast<ShapedType>(type);
    element = shaped.getElementType();
    for (int64_t size : shaped.getShape())
      parameter.sizes.push_back(
          ShapedType::isDynamic(size) ? Parameter::kAnySize : size);
  }
  std::optional<ElementType> elementType =
      getElementType(element, has(FuserDialect::kUnsigned));
  if (!elementType)
    return emitError(location)
           << role << " has the type " << type
           << "; expected a ranked tensor or a scalar, of i1, i8, i16, i32, "
              "i64, f8E4M3FN, f8E5M2, f16, bf16, f32 or f64";
  parameter.type = *elementType;

  if (has(FuserDialect::kName))
    if (auto name = attributes.getAs<StringAttr>(FuserDialect::kName))
      parameter.name = name.str();
  if (parameter.name.empty())
    if (auto named = dyn_cast<NameLoc>(location))
      parameter.name = named.getName().str();
  return parameter;
}

FailureOr<Signature> runtime::readSignature(func::FuncOp function) {
  Signature signature;
  signature.name = function.getName().str();
  signature.location = formatLocation(function.getLoc());

  for (auto [index, argument] : llvm::enumerate(function.getArguments())) {
    FailureOr<Parameter> parameter =
        readParameter(argument.getType(), function.getArgAttrDict(index),
                      argument.getLoc(), "argument " + Twine(index));
    if (failed(parameter))
      return failure();
    signature.arguments.push_back(std::move(*parameter));
  }

  for (auto [index, type] : llvm::enumerate(function.getResultTypes())) {
    FailureOr<Parameter> result =
        readParameter(type, function.getResultAttrDict(index),
                      function.getLoc(), "result " + Twine(index));
    if (failed(result))
      return failure();
    result->name.clear();
    if (auto name = function.getResultAttrOfType<StringAttr>(
            index, FuserDialect::kName))
      result->name = name.str();
    if (auto alias = function.getResultAttrOfType<IntegerAttr>(
            index, FuserDialect::kAlias)) {
      uint64_t target = alias.getValue().getLimitedValue();
      if (target >= signature.arguments.size() ||
          !signature.arguments[target].isTensor)
        return function.emitError()
               << "result " << index << " overwrites argument " << alias
               << ", which is not a tensor argument";
      result->alias = target;
      if (!signature.arguments[target].alias)
        signature.arguments[target].alias = index;
    }
    signature.results.push_back(std::move(*result));
  }
  return signature;
}
