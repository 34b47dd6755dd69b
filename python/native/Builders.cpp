// The op builders: a definition, its values, and the elements of formulas.
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception

#include "Bindings.h"
#include "Errors.h"

#include "fuser/Builders/Definition.h"
#include "fuser/Builders/Ops.h"
#include "fuser/Builders/Table.h"
#include "fuser/Dialect/BatchInvariance.h"
#include "fuser/Dialect/FuserOps.h"
#include "fuser/Runtime/Error.h"
#include "mlir/IR/Verifier.h"
#include "llvm/Support/ScopedPrinter.h"

#include <nanobind/stl/optional.h>
#include <nanobind/stl/string.h>

namespace nb = nanobind;
using namespace nb::literals;
using namespace mlir;
using namespace mlir::fuser::build;
using mlir::fuser::FuserDialect;
using mlir::fuser::python::toPython;

/// Making a context takes longer than most definitions do, so they share one,
/// which the GIL guards. A context never frees an attribute, so it serves only
/// so many definitions, and dies with the last of them.
static std::shared_ptr<MLIRContext> getSharedContext() {
  constexpr unsigned kDefinitionsPerContext = 1024;
  static auto &context = *new std::shared_ptr<MLIRContext>;
  static unsigned count = 0;
  if (count++ % kDefinitionsPerContext == 0)
    context = std::make_shared<MLIRContext>(MLIRContext::Threading::DISABLED);
  return context;
}

namespace {
struct ContextOwner {
  std::shared_ptr<MLIRContext> context = getSharedContext();
};

struct State : ContextOwner, Definition, std::enable_shared_from_this<State> {
  explicit State(nb::object graph)
      : Definition(UnknownLoc::get(context.get())), graph(std::move(graph)) {}

  /// A weak reference, since Python's collector cannot see through this.
  nb::object graph;
  /// What a callback has raised. It cannot unwind the builders' frames.
  std::exception_ptr exception;
};

struct PyDefinition {
  std::shared_ptr<State> state;
};
struct PyValue {
  Node *operator->() const { return operand.getNode(); }
  std::shared_ptr<State> state;
  Operand operand;
};
} // namespace

[[noreturn]] static void refuse(const Twine &message) {
  fuser::python::throwError(makeError(fuser::ErrorKind::Definition, message));
}

static void raiseIfFailed(State &state) {
  llvm::Error error = state.takeError();
  if (!error)
    return;
  std::string message = toString(std::move(error));
  if (state.exception)
    std::rethrow_exception(std::exchange(state.exception, nullptr));
  refuse(message);
}

template <typename Body>
static auto callBack(State &state, Body body) noexcept -> decltype(body()) {
  try {
    return body();
  } catch (...) {
    state.exception = std::current_exception();
    state.fail("Python code raised an exception");
    return {};
  }
}

//===----------------------------------------------------------------------===//
// Conversions
//===----------------------------------------------------------------------===//

static nb::handle getDataTypeClass() {
  static nb::handle type =
      nb::getattr(nb::module_::import_("fuser._private.dtypes"), "DataType")
          .release();
  return type;
}

static nb::object wrap(DataType dtype) {
  return getDataTypeClass()(toPython(getName(dtype)));
}

static std::string toText(nb::handle text) {
  nb::bytes bytes(text.attr("encode")("utf-8", "backslashreplace"));
  return {bytes.c_str(), bytes.size()};
}

static DataType toDataType(nb::handle dtype) {
  return parseDataType(nb::cast<std::string>(dtype.attr("value"))).value();
}

static nb::object wrap(const Argument &given) {
  if (const auto *x = given.get<Operand>())
    return nb::cast(
        PyValue{static_cast<State &>((*x)->builder).shared_from_this(), *x});
  if (const auto *x = given.get<Number>()) {
    if (isFloat(x->dtype))
      return nb::float_(static_cast<double>(x->value));
    if (x->dtype == Bool)
      return nb::bool_(x->value != 0);
    return x->value < 0 ? nb::int_(static_cast<int64_t>(x->value))
                        : nb::int_(static_cast<uint64_t>(x->value));
  }
  if (const auto *text = given.get<std::string>())
    return toPython(*text);
  const auto *items = given.get<Argument::List>();
  if (!items)
    return nb::none();
  nb::list list;
  for (const Argument &item : *items)
    list.append(wrap(item));
  return list;
}

static std::optional<Number> toNumber(nb::handle given) {
  if (PyBool_Check(given.ptr()))
    return given.ptr() == Py_True;
  if (PyFloat_Check(given.ptr()))
    return PyFloat_AsDouble(given.ptr());
  if (!PyLong_Check(given.ptr()))
    return std::nullopt;
  if (int64_t integer; nb::try_cast(given, integer))
    return integer;
  if (uint64_t integer; nb::try_cast(given, integer))
    return integer;
  refuse("an integer does not fit in 64 bits");
}

static Argument toArgument(State &state, nb::handle given);

static SmallVector<Operand> toOperands(State &state, nb::handle given) {
  SmallVector<Operand> operands;
  Reader reader(state);
  reader.name = "result";
  reader.read(toArgument(state, given), operands);
  raiseIfFailed(state);
  return operands;
}

static Argument toArgument(State &state, nb::handle given) {
  if (nb::isinstance<PyValue>(given)) {
    auto &value = nb::cast<PyValue &>(given);
    if (value.state.get() != &state)
      refuse(value->name + " belongs to another fusion");
    return value.operand;
  }
  if (given.is_none())
    return {};
  if (std::optional<Number> number = toNumber(given))
    return *number;
  if (nb::isinstance<nb::str>(given))
    return toText(given);
  if (given.type().is(getDataTypeClass())) {
    auto name = nb::cast<std::string>(given.attr("value"));
    return parseDataType(name) ? Argument(name) : Argument();
  }
  if (PyComplex_Check(given.ptr()))
    return makeComplex(
        state.constant(PyComplex_RealAsDouble(given.ptr()), F64),
        state.constant(PyComplex_ImagAsDouble(given.ptr()), F64));
  if (!PyList_Check(given.ptr()) && nb::hasattr(given, "_value"))
    return toArgument(state, given.attr("_value"));
  if (PyCallable_Check(given.ptr()))
    return TupleCombiner([&state, given](ArrayRef<Operand> scalars) {
      return callBack(state, [&] {
        return toOperands(state, given(*wrap(llvm::to_vector(scalars))));
      });
    });
  if (!nb::isinstance<nb::iterable>(given))
    refuse("cannot use a " + toText(given.type().attr("__name__")));
  Argument::List items;
  for (nb::handle item : given)
    items.push_back(toArgument(state, item));
  return items;
}

static Size toSize(nb::handle given) {
  if (!nb::isinstance<PyValue>(given))
    return nb::cast<int64_t>(given);
  auto &value = nb::cast<PyValue &>(given);
  Size size = value.state->getSize(value.operand);
  raiseIfFailed(*value.state);
  return size;
}

static Element toElement(nb::handle given) {
  std::optional<Number> number = toNumber(given);
  return number ? *number : nb::cast<Element>(given);
}

static Elements toElements(Elements first, const nb::args &rest) {
  for (nb::handle given : rest)
    first.push_back(toElement(given));
  return first;
}

//===----------------------------------------------------------------------===//
// Definitions
//===----------------------------------------------------------------------===//

static nb::list listBuilders() {
  nb::list all;
  for (const Entry &entry : llvm::make_second_range(Table::get().entries)) {
    nb::list parameters;
    for (const Parameter &p : entry.parameters)
      parameters.append(
          nb::make_tuple(p.name, p.type, p.isKeywordOnly,
                         p.fallback ? wrap(*p.fallback) : nb::ellipsis()));
    all.append(nb::make_tuple(entry.name, entry.group.str(),
                              entry.summary.str(), parameters, entry.resultType,
                              entry.onComplex != OnComplex::Refuse));
  }
  return all;
}

static nb::object callBuilder(PyDefinition &self, const std::string &name,
                              nb::handle args, const nb::dict &kwargs) {
  State &state = *self.state;
  Argument positional = toArgument(state, args);
  SmallVector<Keyword> keywords;
  for (auto [key, given] : kwargs)
    keywords.emplace_back(toText(key), toArgument(state, given));
  Argument result =
      call(state, name, *positional.get<Argument::List>(), keywords);
  raiseIfFailed(state);
  return wrap(result);
}

static nb::object mapFormula(PyDefinition &self, nb::handle formula,
                             nb::handle operands) {
  State &state = *self.state;
  Operand result =
      mapAll(toOperands(state, operands), [&](ArrayRef<Element> given) {
        return callBack(state, [&] {
          nb::list elements;
          for (Element element : given)
            elements.append(nb::cast(element, nb::rv_policy::copy));
          return toElement(formula(*elements));
        });
      });
  raiseIfFailed(state);
  return wrap(result);
}

static nb::list listArguments(PyDefinition &self) {
  static constexpr const char *kRoles[] = {"whole", "pairs",   "real",
                                           "imag",  "element", "seed"};
  DenseSet<size_t> updated;
  for (const Definition::FunctionResult &result : self.state->results)
    if (result.alias)
      updated.insert(*result.alias);
  nb::list all;
  for (auto [number, argument] : llvm::enumerate(self.state->arguments)) {
    auto loc =
        argument.operand->value.getLoc()->findInstanceOf<FileLineColLoc>();
    all.append(nb::make_tuple(
        kRoles[llvm::to_underlying(argument.role)], argument.input,
        argument.operand->isTensor, updated.contains(number),
        toPython((loc.getFilename().getValue() + ":" + Twine(loc.getLine()))
                     .str())));
  }
  return all;
}

static nb::str print(PyDefinition &self, bool isPrecise, bool asserts,
                     bool isInvariant) {
  OwningOpRef<func::FuncOp> function = self.state->createFunction();
  if (asserts)
    (*function)->setAttr(FuserDialect::kAsserts, self.state->ir.getUnitAttr());
  if (isPrecise)
    (*function)->setAttr(FuserDialect::kPrecise, self.state->ir.getUnitAttr());
  if (isInvariant)
    (*function)->setAttr(mlir::fuser::kBatchInvariantAttrName,
                         self.state->ir.getUnitAttr());
  // Whoever parses the text verifies it.
  std::string text;
  llvm::raw_string_ostream os(text);
  function->print(os, OpPrintingFlags()
                          .enableDebugInfo()
                          .printNameLocAsPrefix()
                          .assumeVerified());
  return toPython(text);
}

static void bindDefinition(nb::module_ &module) {
  module.def("builders", listBuilders);
  nb::class_<PyDefinition>(module, "Definition")
      .def("__init__",
           [](PyDefinition *self, nb::object graph, bool isScheduled) {
             new (self) PyDefinition{std::make_shared<State>(std::move(graph))};
             self->state->isScheduled = isScheduled;
           })
      .def("enter",
           [](PyDefinition &self, nb::handle file, unsigned line,
              bool isCoarse) {
             State &state = *self.state;
             state.ir.setLoc(FileLineColLoc::get(state.context.get(),
                                                 toText(file), line, 0));
             state.isCoarse = isCoarse;
           })
      .def("call", callBuilder)
      .def("map", mapFormula)
      .def("print", print)
      .def("inputs",
           [](PyDefinition &self) { return wrap(self.state->inputs); })
      .def("arguments", listArguments)
      .def("complex_outputs", [](PyDefinition &self) {
        nb::list flags;
        for (const Definition::FunctionResult &result : self.state->results)
          if (!result.alias)
            flags.append(result.isComplex);
        return flags;
      });
}

/// The name of the op that gives a tensor, and the number of that result.
static nb::object locate(Value value) {
  auto result = dyn_cast<OpResult>(value);
  return nb::make_tuple(fuser::getTensorName(value),
                        result ? result.getResultNumber() : 0);
}

static void bindValue(nb::module_ &module) {
  nb::class_<PyValue>(module, "Value")
      .def("__hash__",
           [](PyValue &x) {
             return reinterpret_cast<intptr_t>(x.operand.getNode());
           })
      .def(
          "__eq__",
          [](PyValue &x, PyValue &y) { return x.operand == y.operand; },
          nb::is_operator())
      .def("__str__", [](PyValue &x) { return llvm::to_string(x.operand); })
      .def_prop_ro("graph", [](PyValue &x) { return x.state->graph(); })
      .def_prop_ro("dtype", [](PyValue &x) { return wrap(x->dtype); })
      .def_prop_ro("is_tensor", [](PyValue &x) { return x->isTensor; })
      .def_prop_rw(
          "name", [](PyValue &x) { return x->name; },
          [](PyValue &x, const std::string &name) {
            x.state->setName(x.operand, name);
          })
      .def_prop_ro("constant",
                   [](PyValue &x) {
                     return wrap(x->constant
                                     ? Argument(Number(*x->constant, x->dtype))
                                     : Argument());
                   })
      .def_prop_ro("rank", [](PyValue &x) { return x->getRank(); })
      .def_prop_ro("sizes", [](PyValue &x) { return wrap(x->shape); })
      .def("size",
           [](PyValue &x, int64_t axis) { return wrap(x->shape.at(axis)); })
      .def_prop_ro("static_shape",
                   [](PyValue &x) {
                     return wrap(llvm::map_to_vector(x->shape, [](Size n) {
                       return n.isStatic() ? n : -1;
                     }));
                   })
      .def_prop_ro("unexpanded", [](PyValue &x) { return wrap(x->unexpanded); })
      .def_prop_ro(
          "is_input",
          [](PyValue &x) { return x->value && isa<BlockArgument>(x->value); })
      .def_prop_ro("is_view",
                   [](PyValue &x) {
                     Operation *op =
                         x->value ? x->value.getDefiningOp() : nullptr;
                     return op && op->hasTrait<fuser::View>();
                   })
      .def_prop_ro("source",
                   [](PyValue &x) -> nb::object {
                     return x->value ? locate(x->value) : nb::none();
                   })
      .def_prop_ro("extent", [](PyValue &x) -> nb::object {
        auto dim = x->value ? x->value.getDefiningOp<fuser::DimOp>() : nullptr;
        if (!dim)
          return nb::none();
        return nb::make_tuple(fuser::getTensorName(dim.getSource()),
                              dim.getAxis());
      });

  nb::module_ sizes = module.def_submodule("sizes");
  sizes.def("of_scalar", [](nb::handle x) { return wrap(toSize(x)); });
  auto add = [&](const char *name, Size (*function)(Size, Size)) {
    sizes.def(name, [=](nb::handle a, nb::handle b) {
      return wrap(function(toSize(a), toSize(b)));
    });
  };
  add("add", operator+);
  add("sub", operator-);
  add("mul", operator*);
  add("floor_divide", operator/);
  add("minimum", minimum);
  add("maximum", maximum);
}

static void bindElement(nb::module_ &module) {
  nb::class_<Element> element(module, "Element");
  using Binary = Element (*)(Element, Element);
  for (auto [name, function] : std::initializer_list<std::pair<const char *, Binary>>{
           {"__add__", operator+}, {"__radd__", operator+}, {"__sub__", operator-},
           {"__mul__", operator*}, {"__rmul__", operator*}, {"__truediv__", operator/},
           {"__mod__", operator%}, {"__and__", operator&}, {"__or__", operator|},
           {"__xor__", operator^}, {"__lshift__", operator<<}, {"__rshift__", operator>>},
           {"__lt__", operator<}, {"__le__", operator<=}, {"__gt__", operator>},
           {"__ge__", operator>=}, {"eq", operator==}, {"ne", operator!=},
           {"maximum", max}, {"minimum", min}, {"over", over},
           {"__rsub__", [](Element a, Element b) {
    return b - a; }},
           {"like", [](Element a, Element b) {
    return a.like(b); }}})
    element.def(name, [f = function](Element &a, nb::handle b) {
      return f(a, toElement(b));
    });
  element.def_prop_ro("dtype", [](Element &x) { return wrap(x.dtype); })
      .def("__neg__", [](Element &x) { return -x; })
      .def("__invert__", [](Element &x) { return ~x; })
      .def("__abs__", [](Element &x) { return abs(x); })
      .def("isnan", isNaN)
      .def("to",
           [](Element &x, nb::handle dtype) { return x.to(toDataType(dtype)); })
      .def("fma",
           [](Element &x, nb::handle a, nb::handle b) {
             return fma(x, toElement(a), toElement(b));
           })
      .def("math",
           [](Element &x, const std::string &name, const nb::args &others) {
             return fuser::build::math(name, x, toElements({}, others));
           });
  module.def("select", [](Element &condition, nb::handle a, nb::handle b) {
    return select(condition, toElement(a), toElement(b));
  });
  module.def("term", [](Element &a, Element &b) {
    return createOp("arith.mulf", {a, b}, arith::FastMathFlags::contract);
  });
}

void fuser::python::bindBuilders(nb::module_ &module) {
  bindDefinition(module);
  bindValue(module);
  bindElement(module);
}
