// Reads a size as a schedule's source spells it.
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception

#include "fuser/Schedule/Schedule.h"

#include "LoopEditor.h"
#include "llvm/ADT/StringExtras.h"

using namespace mlir;
using namespace mlir::fuser;

namespace {

/// sum     = product (("+" | "-") product)*
/// product = factor (("*" | "//" | "%") factor)*
/// factor  = integer | symbol | "-" factor | "(" sum ")" | "ceilDiv(" sum ","
/// sum ")"
///
/// Each rule gives null if the text does not follow it.
struct SizeParser {
  static constexpr int kMaxNesting = 64;

  bool consume(StringRef token) {
    rest = rest.ltrim();
    return rest.consume_front(token);
  }

  static bool canDivide(Expr dividend, Expr divisor) {
    return divisor && !divisor.is(0) && isNonNegative(dividend) &&
           isNonNegative(divisor);
  }

  /// The sum of the coefficients' magnitudes.
  static uint64_t getWeight(Expr size) {
    uint64_t weight = 0;
    for (const Term &term : size.getTerms())
      weight += llvm::AbsoluteValue(term.coefficient);
    return weight;
  }

  Expr parseSum() {
    Expr sum = parseProduct();
    while (sum) {
      bool adds = consume("+");
      if (!adds && !consume("-"))
        return asSize(sum);
      Expr term = parseProduct();
      sum = !term ? term : adds ? sum + term : sum - term;
    }
    return {};
  }

  Expr parseProduct() {
    Expr product = parseFactor();
    while (product) {
      char op = consume("*")    ? '*'
                : consume("//") ? '/'
                : consume("%")  ? '%'
                                : '\0';
      if (!op)
        break;
      Expr factor = parseFactor();
      if (!factor || (op != '*' && !canDivide(product, factor)) ||
          llvm::SaturatingMultiply(getWeight(product),
                                   op == '*' ? getWeight(factor) : 1) >
              kMaxIterations)
        return {};
      product = op == '*'   ? product * factor
                : op == '/' ? divide(product, factor).first
                            : divide(product, factor).second;
    }
    return product;
  }

  Expr parseFactor() {
    if (++nesting > kMaxNesting)
      return {};
    Expr factor = parseBareFactor();
    --nesting;
    return factor && getWeight(factor) <= kMaxIterations ? factor : Expr();
  }

  Expr parseBareFactor() {
    if (consume("-")) {
      Expr negated = parseFactor();
      return negated ? negated * -1 : negated;
    }
    if (consume("(")) {
      Expr inner = parseSum();
      return consume(")") ? inner : Expr();
    }
    if (consume("ceilDiv(")) {
      Expr dividend = parseSum();
      Expr divisor = dividend && consume(",") ? parseSum() : Expr();
      return consume(")") && canDivide(dividend, divisor)
                 ? ceilDiv(dividend, divisor)
                 : Expr();
    }
    if (int64_t constant = 0; !rest.consumeInteger(10, constant))
      return sizes.getContext().getConstant(constant);
    size_t length =
        rest.find_if_not([](char c) { return llvm::isAlnum(c) || c == '_'; });
    if (rest.substr(length).starts_with("."))
      length = rest.find(')') + 1;
    StringRef name = rest.take_front(length);
    rest = rest.substr(name.size());
    Expr symbol = sizes.lookUpSymbol(name);
    return symbol ? symbol : lookUpValue(name);
  }

  /// An integer argument, or an extent of any tensor in a kernel.
  Expr lookUpValue(StringRef text) const {
    for (Value argument : sizes.getFunction().getArguments())
      if (argument.getType().isIntOrIndex() && getTensorName(argument) == text)
        return sizes.get(argument);
    auto [name, digits] = text.split(".size(");
    Value tensor = schedule.lookUp(name);
    size_t axis = 0;
    if (!tensor || !digits.consume_back(")") || digits.getAsInteger(10, axis) ||
        axis >= sizes.getShape(tensor).size())
      return {};
    return sizes.getShape(tensor)[axis];
  }

  const Schedule &schedule;
  const SizeAnalysis &sizes;
  StringRef rest;
  int nesting = 0;
};

} // namespace

FailureOr<Expr> Schedule::parseSize(StringRef text) {
  SizeParser parser{*this, *sizes, text};
  Expr size = parser.parseSum();
  if (!size || !parser.rest.trim().empty())
    return emitError(loc.value_or(function.getLoc()), "cannot read the size '")
           << text
           << "'; write it with integers, dynamic extents such as "
              "T0.size(1), + - * // % and ceilDiv, and divide only what "
              "is known, or assumed, not to be negative";
  return size;
}
