//===- ProducerDialects.cpp - Parses the producers' own dialects ----------===//
//
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//
//
// What JAX and torch-mlir print as linalg still holds a few ops of their own
// dialects. These stand-ins read those as ops without a definition, which the
// importer knows by name.
//
//===----------------------------------------------------------------------===//

#include "fuser/Conversion/LinalgToFuser/Passes.h"

#include "mlir/IR/DialectImplementation.h"
#include "mlir/IR/OpImplementation.h"

using namespace mlir;
using Operands = SmallVector<OpAsmParser::UnresolvedOperand>;

/// `%a, %b : type, type`
static ParseResult parseTypedOperands(OpAsmParser &parser,
                                      OperationState &state) {
  Operands operands;
  SmallVector<Type> types;
  return failure(parser.parseOperandList(operands) ||
                 parser.parseOptionalAttrDict(state.attributes) ||
                 parser.parseOptionalColonTypeList(types) ||
                 parser.resolveOperands(operands, types, parser.getNameLoc(),
                                        state.operands));
}

static ParseResult parseBarrier(OpAsmParser &parser, OperationState &state) {
  if (parseTypedOperands(parser, state))
    return failure();
  state.addTypes(ValueRange(state.operands).getTypes());
  return success();
}

/// `{attributes} name(value) ins(...) outs(...) {body} -> types`
static ParseResult parseTMTensorOp(OpAsmParser &parser, OperationState &state) {
  if (parser.parseOptionalAttrDict(state.attributes))
    return failure();
  size_t numInputs = 0;
  for (StringRef key; succeeded(parser.parseOptionalKeyword(&key));) {
    Attribute value;
    if (parser.parseLParen() ||
        (key == "ins" || key == "outs"
             ? parseTypedOperands(parser, state)
             : parser.parseAttribute(value, key, state.attributes)) ||
        parser.parseRParen())
      return failure();
    numInputs = key == "ins" ? state.operands.size() : numInputs;
    if (key == "outs")
      break;
  }
  state.addAttribute(
      "operandSegmentSizes",
      parser.getBuilder().getDenseI32ArrayAttr(
          {int32_t(numInputs), int32_t(state.operands.size() - numInputs)}));
  std::unique_ptr<Region> body;
  OptionalParseResult parsed = parser.parseOptionalRegion(body);
  if (parsed.has_value() && failed(*parsed))
    return failure();
  if (body)
    state.addRegion(std::move(body));
  return succeeded(parser.parseOptionalArrow())
             ? parser.parseTypeList(state.types)
             : success();
}

/// `(%a = %first) : types cond {...} do {...}`
static ParseResult parseWhile(OpAsmParser &parser, OperationState &state) {
  SmallVector<OpAsmParser::Argument> arguments;
  Operands operands;
  if (parser.parseAssignmentList(arguments, operands) ||
      parser.parseOptionalColonTypeList(state.types) ||
      parser.resolveOperands(operands, state.types, parser.getNameLoc(),
                             state.operands))
    return failure();
  for (auto [argument, type] : llvm::zip_equal(arguments, state.types))
    argument.type = type;
  return failure(parser.parseOptionalAttrDictWithKeyword(state.attributes) ||
                 parser.parseKeyword("cond") ||
                 parser.parseRegion(*state.addRegion(), arguments) ||
                 parser.parseKeyword("do") ||
                 parser.parseRegion(*state.addRegion(), arguments));
}

/// `key = 1`, `key = [1, 2]` or `key = WORD`
static ParseResult parseSetting(OpAsmParser &parser, OperationState &state,
                                StringRef key) {
  if (key == "dim")
    key = "dimension";
  else if (key == "dims")
    key = state.name.getStringRef().ends_with("in_dim") ? "broadcast_dimensions"
                                                        : "dimensions";
  Attribute value;
  StringRef word;
  if (parser.parseEqual())
    return failure();
  int64_t number = 0;
  if (OptionalParseResult parsed = parser.parseOptionalInteger(number);
      parsed.has_value())
    value = failed(*parsed) ? nullptr
                            : parser.getBuilder().getI64IntegerAttr(number);
  else if (succeeded(parser.parseOptionalKeyword(&word)))
    value = parser.getBuilder().getStringAttr(word);
  else
    (void)parser.parseAttribute(value);
  if (!value)
    return failure();
  if (auto list = dyn_cast<ArrayAttr>(value);
      list && llvm::all_of(list, llvm::IsaPred<IntegerAttr>))
    value = parser.getBuilder().getDenseI64ArrayAttr(
        llvm::map_to_vector(list.getAsValueRange<IntegerAttr>(),
                            std::mem_fn(&APInt::getSExtValue)));
  state.addAttribute(key, value);
  return success();
}

/// `@target(%a, key = 1) {attributes} : type`, where most parts are optional.
static ParseResult parseHLOOp(OpAsmParser &parser, OperationState &state) {
  StringAttr target;
  std::string name;
  if (succeeded(parser.parseOptionalSymbolName(target)))
    state.addAttribute("call_target_name", target);
  else if (succeeded(parser.parseOptionalString(&name)))
    state.addAttribute("name", parser.getBuilder().getStringAttr(name));

  Operands operands;
  bool isEnclosed = succeeded(parser.parseOptionalLParen());
  do {
    OpAsmParser::UnresolvedOperand operand;
    OptionalParseResult parsed = parser.parseOptionalOperand(operand);
    StringRef key;
    if (parsed.has_value() ? failed(*parsed)
                           : succeeded(parser.parseOptionalKeyword(&key)) &&
                                 parseSetting(parser, state, key))
      return failure();
    if (parsed.has_value())
      operands.push_back(operand);
  } while (succeeded(parser.parseOptionalComma()));

  Type type;
  if ((isEnclosed && parser.parseRParen()) ||
      parser.parseOptionalAttrDict(state.attributes) ||
      parser.parseColonType(type) ||
      parser.parseOptionalArrowTypeList(state.types))
    return failure();
  SmallVector<Type> operandTypes(operands.size(), type);
  if (auto function = dyn_cast<FunctionType>(type)) {
    operandTypes.assign(function.getInputs());
    state.addTypes(function.getResults());
  } else if (state.types.empty()) {
    state.addTypes(type);
  }
  return parser.resolveOperands(operands, operandTypes, parser.getNameLoc(),
                                state.operands);
}

namespace {
class StandIn : public Dialect {
public:
  StandIn(StringRef name, MLIRContext *context, TypeID id)
      : Dialect(name, context, id) {
    allowUnknownOperations();
    allowUnknownTypes();
  }

  Attribute parseAttribute(DialectAsmParser &parser, Type type) const override {
    return OpaqueAttr::get(StringAttr::get(getContext(), getNamespace()),
                           parser.getFullSymbolSpec(),
                           type ? type : NoneType::get(getContext()));
  }

  std::optional<ParseOpHook>
  getParseOperationHook(StringRef name) const override {
    if (name == "stablehlo.return" || name == "tm_tensor.yield")
      return ParseOpHook(parseTypedOperands);
    if (name == "stablehlo.optimization_barrier")
      return ParseOpHook(parseBarrier);
    if (name == "stablehlo.while")
      return ParseOpHook(parseWhile);
    return getNamespace() == "tm_tensor" ? ParseOpHook(parseTMTensorOp)
                                         : ParseOpHook(parseHLOOp);
  }
};
} // namespace

void fuser::registerProducerDialects(DialectRegistry &registry) {
  static std::array<SelfOwningTypeID, 3> ids;
  static constexpr std::array<StringLiteral, 3> kNames = {"stablehlo", "chlo",
                                                          "tm_tensor"};
  for (size_t i = 0; i < kNames.size(); ++i) {
    if (registry.getDialectAllocator(kNames[i]))
      continue;
    registry.insert(ids[i], kNames[i], [i](MLIRContext *context) {
      return context->getOrLoadDialect(kNames[i], ids[i], [&] {
        return std::make_unique<StandIn>(kNames[i], context, ids[i]);
      });
    });
  }
}
