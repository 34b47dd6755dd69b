// The table of builders: reads a call's arguments, and runs the builder.
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception

#include "Builders.h"
#include "llvm/Support/ScopedPrinter.h"

namespace mlir::fuser::build {

Argument::Argument(Size size) : value(Operand(size.node)) {
  if (size.isStatic())
    value = Number(size.value);
}

static std::string describe(const Argument &given) {
  if (const auto *number = given.get<Number>())
    return number->dtype == Bool ? (number->value ? "True" : "False")
           : number->dtype == F64
               ? llvm::formatv("the float {0}",
                               static_cast<double>(number->value))
                     .str()
               : llvm::formatv("{0:F0}", static_cast<double>(number->value))
                     .str();
  if (const auto *operand = given.get<Operand>())
    return llvm::to_string(*operand);
  if (const auto *text = given.get<std::string>())
    return "'" + *text + "'";
  return given.isNone()                ? "None"
         : given.get<Argument::List>() ? "a list"
                                       : "a function";
}

void Reader::refuse(StringRef expected, const Argument &given) {
  b.fail("`{0}`: expected {1}, but got {2}", name, expected, describe(given));
}

void Reader::read(const Argument &given, Operand &result) {
  if (const auto *number = given.get<Number>())
    result = b.constant(*number);
  else if (const auto *operand = given.get<Operand>())
    result = *operand;
  else
    refuse("a tensor, a scalar or a number", given);
}

void Reader::read(const Argument &given, Tensor &result) {
  const auto *operand = given.get<Operand>();
  if (!operand || !(*operand)->isTensor)
    return refuse("a tensor", given);
  result = *operand;
}

void Reader::read(const Argument &given, Scalar &result) {
  read(given, static_cast<Operand &>(result));
  if (result && result->isTensor)
    refuse("a scalar", given);
}

/// A number, or a constant scalar, that is a whole number.
static std::optional<Real> getInteger(const Argument &given) {
  if (const auto *number = given.get<Number>();
      number && !isFloat(number->dtype))
    return number->value;
  const auto *operand = given.get<Operand>();
  return operand && !isFloat((*operand)->dtype) ? (*operand)->constant
                                                : std::nullopt;
}

void Reader::read(const Argument &given, int64_t &result) {
  std::optional<Real> integer = getInteger(given);
  if (!integer)
    return refuse("a constant integer", given);
  if (b.require(std::abs(*integer) < 0x1p63L,
                "`{0}`: {1} does not fit in 64 bits", name, describe(given)))
    result = static_cast<int64_t>(*integer);
}

void Reader::read(const Argument &given, Size &result) {
  const auto *operand = given.get<Operand>();
  if (!operand || (*operand)->constant)
    return read(given, result.value);
  if ((*operand)->isTensor || !isInteger((*operand)->dtype))
    return refuse("an integer", given);
  result = b.getSize(*operand);
}

void Reader::read(const Argument &given, bool &result) {
  if (!getInteger(given))
    return refuse("True or False", given);
  result = getInteger(given) != 0;
}

void Reader::read(const Argument &given, StringRef &result) {
  if (!given.get<std::string>())
    return refuse("a string", given);
  result = *given.get<std::string>();
}

static Dtype getDataType(const Argument &given) {
  const auto *name = given.get<std::string>();
  return name ? parseDataType(*name) : std::nullopt;
}

void Reader::read(const Argument &given, DataType &result) {
  if (!getDataType(given))
    return refuse("a data type", given);
  result = *getDataType(given);
}

void Reader::read(const Argument &given, Dims &result) {
  if (given.get<Argument::List>())
    read<int64_t>(given, result);
  else if (!given.isNone())
    read(given, result.emplace_back());
}

void Reader::read(const Argument &given, TupleCombiner &result) {
  if (!given.get<TupleCombiner>())
    return refuse("a function", given);
  result = *given.get<TupleCombiner>();
}

/// A default value, in Python's syntax.
static Argument parseLiteral(StringRef text) {
  int64_t integer = 0;
  double real = 0;
  if (text == "True" || text == "False")
    return text == "True";
  if (!text.getAsInteger(10, integer))
    return integer;
  if (!text.getAsDouble(real))
    return real;
  return text == "None" ? Argument() : text.trim('\'').str();
}

Entry &Table::addEntry(StringRef signature, StringRef summary,
                       OnComplex onComplex) {
  auto [name, list] = signature.drop_back().split('(');
  assert(!entries.contains(name) && "two builders have one name");
  Entry &entry =
      entries[name] = {name.str(), group, summary, {}, "", onComplex};
  bool isKeywordOnly = false;
  for (StringRef item : llvm::split(list, ", ")) {
    auto [parameter, fallback] = item.split('=');
    isKeywordOnly |= item == "*";
    if (item.empty() || item == "*")
      continue;
    entry.parameters.push_back({parameter.str(), "", {}, isKeywordOnly});
    if (!fallback.empty())
      entry.parameters.back().fallback = parseLiteral(fallback);
  }
  return entry;
}

const Table &Table::get() {
  static const Table *const table = [] {
    auto *all = new Table;
    for (auto add : {addBits, addComposites, addDefinitions, addElementwise,
                     addIndexing, addMatrices, addOrder, addRandom,
                     addReductions, addShapes, addUpdates, addViews})
      add(*all);
    return all;
  }();
  return *table;
}

/// One argument for each parameter.
static SmallVector<Argument> bind(FusionBuilder &b, const Entry &entry,
                                  ArrayRef<Argument> positional,
                                  ArrayRef<Keyword> keywords) {
  for (const Keyword &keyword : keywords)
    b.require(llvm::any_of(entry.parameters,
                           [&](auto &p) { return p.name == keyword.first; }),
              "got an unexpected keyword argument '{0}'", keyword.first);
  SmallVector<Argument> bound;
  for (const Parameter &parameter : entry.parameters) {
    const Argument *given = nullptr;
    if (!positional.empty() && !parameter.isKeywordOnly)
      given = &positional.consume_front();
    for (const auto &[name, argument] : keywords)
      if (name == parameter.name)
        b.require(!std::exchange(given, &argument),
                  "multiple values for argument '{0}'", name);
    if (b.require(given || parameter.fallback,
                  "missing a required argument: '{0}'", parameter.name))
      bound.push_back(given ? *given : *parameter.fallback);
  }
  b.require(positional.empty(), "too many positional arguments");
  return bound;
}

static void forEachOperand(const Argument &given,
                           function_ref<void(Operand)> visit) {
  if (const auto *operand = given.get<Operand>())
    visit(*operand);
  if (const auto *list = given.get<Argument::List>())
    for (const Argument &item : *list)
      forEachOperand(item, visit);
}

/// The real or the imaginary parts of elements of `dtype`.
static Argument getPart(FusionBuilder &b, const Argument &given, DataType dtype,
                        int which) {
  if (const auto *list = given.get<Argument::List>())
    return llvm::map_to_vector(*list, [&](const Argument &item) {
      return getPart(b, item, dtype, which);
    });
  if (const auto *number = given.get<Number>())
    return getParts(b.constant(*number, dtype))[which];
  const auto *operand = given.get<Operand>();
  return operand ? getParts(cast(*operand, dtype))[which] : given;
}

static Argument pairUp(const Argument &real, const Argument &imaginary) {
  if (const auto *list = real.get<Argument::List>()) {
    Argument::List pairs;
    for (auto [re, im] : llvm::zip(*list, *imaginary.get<Argument::List>()))
      pairs.push_back(pairUp(re, im));
    return pairs;
  }
  Operand z = makeComplex(*real.get<Operand>(), *imaginary.get<Operand>());
  z->order = (*real.get<Operand>())->order;
  return z;
}

static Argument callForEachPart(FusionBuilder &b, const Entry &entry,
                                ArrayRef<Argument> given) {
  // These hold elements, and the first three give the result its type.
  static constexpr StringLiteral kData[] = {"arg", "tensors", "weight", "value",
                                            "src"};
  SmallVector<Operand> sources;
  Dtype asked;
  for (auto [parameter, argument] : llvm::zip_equal(entry.parameters, given)) {
    if (llvm::is_contained(ArrayRef(kData).take_front(3), parameter.name))
      forEachOperand(argument, [&](Operand x) { sources.push_back(x); });
    asked = parameter.name == "dtype" ? getDataType(argument) : asked;
  }
  DataType dtype = asked.value_or(getResultType(sources));
  if (!isComplex(dtype))
    return b.fail("cannot put complex numbers in a tensor of {0}", dtype);

  Argument results[2];
  for (int which : {0, 1}) {
    SmallVector<Argument> parts(given);
    for (auto [parameter, part] : llvm::zip_equal(entry.parameters, parts))
      if (parameter.name == "dtype" && asked)
        part = getRealType(dtype);
      else if (llvm::is_contained(kData, parameter.name))
        part = getPart(b, part, dtype, which);
    results[which] = entry.build(b, parts);
  }
  return b.hasFailed() ? Argument() : pairUp(results[0], results[1]);
}

static bool isInScope(Operand x) {
  if (x->real)
    return isInScope(x->real) && isInScope(x->imaginary);
  Region *home = x->value ? x->value.getParentRegion() : nullptr;
  Region *here = x->builder.ir.getBlock()->getParent();
  return !home || !here || home->isAncestor(here);
}

Argument call(FusionBuilder &b, StringRef name, ArrayRef<Argument> positional,
              ArrayRef<Keyword> keywords) {
  auto found = Table::get().entries.find(name);
  if (found == Table::get().entries.end())
    return b.fail("Fuser has no op `{0}`", name);
  const Entry &entry = found->second;
  SmallVector<Argument> given = bind(b, entry, positional, keywords);
  bool hasComplex = false;
  for (auto [parameter, argument] : llvm::zip(entry.parameters, given)) {
    hasComplex |= StringRef(parameter.type).starts_with("dtype") &&
                  isComplex(getDataType(argument).value_or(F32));
    forEachOperand(argument, [&](Operand x) {
      b.require(&x->builder == &b, "{0} belongs to another fusion", x);
      b.require(isInScope(x), "{0} exists only inside its combiner", x);
      hasComplex |= isComplex(x->dtype);
    });
  }
  b.require(!hasComplex || entry.onComplex != OnComplex::Refuse,
            "this op is not defined for complex numbers");
  Argument result;
  if (!b.hasFailed())
    result = hasComplex && entry.onComplex == OnComplex::EachPart
                 ? callForEachPart(b, entry, given)
                 : entry.build(b, given);
  return b.hasFailed() ? b.fail("") : result;
}

} // namespace mlir::fuser::build
