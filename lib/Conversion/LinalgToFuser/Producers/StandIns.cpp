//===- StandIns.cpp - Parses the producers' own dialects ------------------===//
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
#include "llvm/ADT/StringExtras.h"
#include "llvm/ADT/StringSwitch.h"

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

/// Appends the numbers in `1`, `true` or `[[1, 2], [3, 4]]`.
static ParseResult parseNumbers(OpAsmParser &parser,
                                SmallVectorImpl<int64_t> &numbers) {
  if (OptionalParseResult parsed =
          parser.parseOptionalInteger(numbers.emplace_back());
      parsed.has_value())
    return *parsed;
  numbers.pop_back();
  return parser.parseCommaSeparatedList(OpAsmParser::Delimiter::Square, [&] {
    StringRef word;
    return succeeded(parser.parseOptionalKeyword(&word))
               ? ParseResult(success())
               : parseNumbers(parser, numbers);
  });
}

/// `[b, f, 0, 1]x[o, i, 0, 1]->[b, f, 0, 1]`
static ParseResult parseLayouts(OpAsmParser &parser, OperationState &state) {
  std::string text;
  auto parseLayout = [&](StringRef before) {
    SmallVector<std::string> names;
    ParseResult result =
        parser.parseCommaSeparatedList(OpAsmParser::Delimiter::Square, [&] {
          StringRef letter;
          int64_t number = 0;
          bool isLetter = succeeded(parser.parseOptionalKeyword(&letter));
          if (!isLetter && parser.parseInteger(number))
            return failure();
          names.push_back(isLetter ? letter.str() : std::to_string(number));
          return success();
        });
    text += before.str() + "[" + llvm::join(names, ", ") + "]";
    return result;
  };
  if (parseLayout("conv<") || parser.parseKeyword("x") || parseLayout("x") ||
      parser.parseArrow() || parseLayout("->"))
    return failure();
  state.addAttribute(
      "dimension_numbers",
      OpaqueAttr::get(parser.getBuilder().getStringAttr("stablehlo"),
                      text + ">", parser.getBuilder().getNoneType()));
  return success();
}

/// `= 1`, `= [1, 2]`, `= WORD` or `= {key = ...}`, after `key`. The attribute
/// gets the name that the generic form gives it.
static ParseResult parseSetting(OpAsmParser &parser, OperationState &state,
                                StringRef key) {
  Builder &b = parser.getBuilder();
  StringRef word;
  if (parser.parseEqual())
    return failure();
  if (key == "dim_numbers")
    return parseLayouts(parser, state);
  if (key == "window")
    return parser.parseCommaSeparatedList(OpAsmParser::Delimiter::Braces, [&] {
      return failure(parser.parseKeyword(&word) ||
                     parseSetting(parser, state, word));
    });
  if (succeeded(parser.parseOptionalKeyword(&word))) {
    state.addAttribute(key, b.getStringAttr(word));
    return success();
  }
  SmallVector<int64_t> numbers;
  if (parseNumbers(parser, numbers))
    return failure();
  bool isBroadcast = state.name.getStringRef().ends_with("in_dim");
  StringRef name =
      llvm::StringSwitch<StringRef>(key)
          .Case("dim", "dimension")
          .Case("dims", isBroadcast ? "broadcast_dimensions" : "dimensions")
          .Case("sizes", "slice_sizes")
          .Case("stride", "window_strides")
          .Case("pad", "padding")
          .Case("lhs_dilate", "lhs_dilation")
          .Case("rhs_dilate", "rhs_dilation")
          .Case("reverse", "window_reversal")
          .Default(key);
  if ((key == "dim" || key == "k") && numbers.size() == 1)
    state.addAttribute(name, b.getI64IntegerAttr(numbers[0]));
  else
    state.addAttribute(name, b.getDenseI64ArrayAttr(numbers));
  return success();
}

/// `(%x init: %a), ... across dimensions = [0] : type reducer(%p, %q) ...
/// {...}`
static ParseResult parseReduce(OpAsmParser &parser, OperationState &state) {
  Operands operands, firsts;
  FunctionType type;
  if (parser.parseCommaSeparatedList([&] {
        return failure(parser.parseLParen() ||
                       parser.parseOperand(operands.emplace_back()) ||
                       parser.parseKeyword("init") || parser.parseColon() ||
                       parser.parseOperand(firsts.emplace_back()) ||
                       parser.parseRParen());
      }) ||
      parser.parseKeyword("across", " in linalg's place; run "
                                    "--stablehlo-legalize-to-linalg first") ||
      parser.parseKeyword("dimensions") ||
      parseSetting(parser, state, "dimensions") ||
      parser.parseOptionalAttrDict(state.attributes) ||
      parser.parseColonType(type) || parser.parseKeyword("reducer"))
    return failure();
  SmallVector<OpAsmParser::Argument> arguments(2 * firsts.size());
  for (size_t i = 0; i < firsts.size(); ++i)
    if (parser.parseLParen() ||
        parser.parseArgument(arguments[i], /*allowType=*/true) ||
        parser.parseComma() ||
        parser.parseArgument(arguments[firsts.size() + i],
                             /*allowType=*/true) ||
        parser.parseRParen())
      return failure();
  llvm::append_range(operands, firsts);
  state.addTypes(type.getResults());
  return failure(parser.resolveOperands(operands, type.getInputs(),
                                        parser.getNameLoc(), state.operands) ||
                 parser.parseRegion(*state.addRegion(), arguments));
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
  auto parseItems = [&]() -> ParseResult {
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
    return success();
  };
  if (succeeded(parser.parseOptionalLParen()) &&
      (parseItems() || parser.parseRParen()))
    return failure();

  Type type;
  if (parseItems() || parser.parseOptionalAttrDict(state.attributes) ||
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
    if (name == "stablehlo.reduce")
      return ParseOpHook(parseReduce);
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
