// The table of builders, through which front ends call them by name.
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception

#ifndef FUSER_BUILDERS_TABLE_H
#define FUSER_BUILDERS_TABLE_H

// A builder is a C++ function. Its entry adds the names and the defaults of its
// parameters, and their C++ types say how to check and convert the arguments.
// The methods of Python's `fd.ops`, their stubs and docs/ops.md come from here.

#include "fuser/Builders/FusionBuilder.h"
#include "llvm/ADT/StringMap.h"

#include <variant>

namespace mlir::fuser::build {

/// Takes the scalars of two tuples, and builds those of their combination.
using TupleCombiner = std::function<SmallVector<Operand>(ArrayRef<Operand>)>;

/// An argument or a result, of any type. A data type is held as its name.
struct Argument {
  using List = std::vector<Argument>;

  Argument() = default;
  template <typename T, typename = std::enable_if_t<std::is_arithmetic_v<T>>>
  Argument(T number) : value(Number(number)) {}
  Argument(Number number) : value(number) {}
  Argument(Operand operand) : value(operand) {}
  Argument(Size size);
  Argument(const char *text) : value(std::string(text)) {}
  Argument(std::string text) : value(std::move(text)) {}
  Argument(DataType dtype) : value(getName(dtype).str()) {}
  Argument(TupleCombiner combiner) : value(std::move(combiner)) {}
  Argument(List list) : value(std::move(list)) {}
  template <typename T>
  Argument(const SmallVectorImpl<T> &list)
      : value(List(list.begin(), list.end())) {}

  bool isNone() const { return value.index() == 0; }
  template <typename T>
  const T *get() const {
    return std::get_if<T>(&value);
  }

  std::variant<std::monostate, Number, Operand, std::string, List,
               TupleCombiner>
      value;
};
using Keyword = std::pair<std::string, Argument>;

/// Runs the builder of this name. After an error the result is a placeholder.
Argument call(FusionBuilder &b, StringRef name, ArrayRef<Argument> positional,
              ArrayRef<Keyword> keywords = {});

/// The same, for a builder that has an operand first and gives one operand.
template <typename... Args>
Operand apply(StringRef name, Operand first, const Args &...rest) {
  Argument result = call(first->builder, name, {first, rest...});
  const auto *operand = result.get<Operand>();
  return operand ? *operand
                 : first->builder.fail("`{0}` has several results", name);
}

inline Operand operator+(Operand a, Argument b) { return apply("add", a, b); }
inline Operand operator-(Operand a, Argument b) { return apply("sub", a, b); }
inline Operand operator*(Operand a, Argument b) { return apply("mul", a, b); }
inline Operand operator/(Operand a, Argument b) {
  return apply("truediv", a, b);
}

/// As a parameter: one axis, several, or none, which stands for all of them.
struct Dims : Axes {};

/// Converts the arguments of one call to the types of a builder's parameters.
class Reader {
public:
  explicit Reader(FusionBuilder &b) : b(b) {}

  void read(const Argument &given, Argument &result) { result = given; }
  void read(const Argument &given, Operand &result);
  void read(const Argument &given, Tensor &result);
  void read(const Argument &given, Scalar &result);
  void read(const Argument &given, Size &result);
  void read(const Argument &given, int64_t &result);
  void read(const Argument &given, bool &result);
  void read(const Argument &given, StringRef &result);
  void read(const Argument &given, DataType &result);
  void read(const Argument &given, Dims &result);
  void read(const Argument &given, TupleCombiner &result);
  template <typename T>
  void read(const Argument &given, std::optional<T> &result) {
    if (!given.isNone())
      read(given, result.emplace());
  }
  template <typename T>
  void read(const Argument &given, SmallVectorImpl<T> &result) {
    if (!given.get<Argument::List>())
      return refuse("a list", given);
    for (const Argument &item : *given.get<Argument::List>())
      read(item, result.emplace_back());
  }

  FusionBuilder &b;
  /// The name of the parameter, for messages.
  StringRef name;

private:
  void refuse(StringRef expected, const Argument &given);
};

/// What a builder does when an argument is complex.
enum class OnComplex {
  Refuse,
  /// It is linear in its elements, so it runs once for each part of them.
  EachPart,
  Accept,
};

struct Parameter {
  std::string name;
  /// Such as "tensor", "size[]" for a list, or "dtype?" if it may be none.
  std::string type;
  std::optional<Argument> fallback;
  bool isKeywordOnly = false;
};

struct Entry {
  std::string name;
  /// The heading in docs/ops.md. Without one, it only serves front ends, and
  /// may take its axes and types on trust.
  StringRef group;
  StringRef summary;
  SmallVector<Parameter, 0> parameters;
  std::string resultType;
  OnComplex onComplex;
  /// Takes one argument for each parameter.
  std::function<Argument(FusionBuilder &, ArrayRef<Argument>)> build;
};

namespace detail {
inline std::string nameType(const Argument *) { return "any"; }
inline std::string nameType(const Operand *) { return "operand"; }
inline std::string nameType(const Tensor *) { return "tensor"; }
inline std::string nameType(const Scalar *) { return "scalar"; }
inline std::string nameType(const Size *) { return "size"; }
inline std::string nameType(const int64_t *) { return "int"; }
inline std::string nameType(const bool *) { return "bool"; }
inline std::string nameType(const StringRef *) { return "str"; }
inline std::string nameType(const DataType *) { return "dtype"; }
inline std::string nameType(const Dims *) { return "dims"; }
inline std::string nameType(const TupleCombiner *) { return "combiner"; }
template <typename T>
std::string nameType(const SmallVectorImpl<T> *);
template <typename T>
std::string nameType(const std::optional<T> *) {
  return nameType(static_cast<T *>(nullptr)) + "?";
}
template <typename T>
std::string nameType(const SmallVectorImpl<T> *) {
  return nameType(static_cast<T *>(nullptr)) + "[]";
}

/// What holds a parameter of type `T` during a call.
template <typename T>
struct Held {
  using Type = T;
};
template <typename T>
struct Held<ArrayRef<T>> {
  using Type = SmallVector<T>;
};
template <typename T>
using HeldType = typename Held<std::decay_t<T>>::Type;
} // namespace detail

class Table {
public:
  /// The table of all builders.
  static const Table &get();

  /// Enters a function or a lambda without captures, whose first parameter may
  /// be the builder. `signature` is as in Python: "softmax(arg, dim=-1)".
  template <typename Function>
  void add(StringRef signature, Function function, StringRef summary = "",
           OnComplex onComplex = OnComplex::Refuse) {
    addFunction(addEntry(signature, summary, onComplex), +function);
  }
  /// An entry that still lacks its types and its function.
  Entry &addEntry(StringRef signature, StringRef summary, OnComplex onComplex);

  llvm::StringMap<Entry> entries;
  /// The group of the entries that are added from now on.
  StringRef group;

private:
  template <typename Result, typename... Ps>
  static void addFunction(Entry &entry, Result (*function)(Ps...)) {
    bind<Result, detail::HeldType<Ps>...>(
        entry, [=](FusionBuilder &, auto &...xs) { return function(xs...); });
  }
  template <typename Result, typename... Ps>
  static void addFunction(Entry &entry,
                          Result (*function)(FusionBuilder &, Ps...)) {
    bind<Result, detail::HeldType<Ps>...>(entry, function);
  }

  template <typename Result, typename... Ts, typename Function>
  static void bind(Entry &entry, Function function) {
    assert(entry.parameters.size() == sizeof...(Ts) && "wrong signature");
    Parameter *parameter = entry.parameters.begin();
    ((parameter++->type = detail::nameType(static_cast<Ts *>(nullptr))), ...);
    entry.resultType = detail::nameType(static_cast<Result *>(nullptr));
    entry.build = [&, function](FusionBuilder &b, ArrayRef<Argument> given) {
      auto run = [&](Ts... values) {
        Reader reader(b);
        size_t next = 0;
        ((reader.name = entry.parameters[next].name,
          reader.read(given[next++], values)),
         ...);
        return b.hasFailed() ? Argument() : Argument(function(b, values...));
      };
      return run(Ts()...);
    };
  }
};

} // namespace mlir::fuser::build

#endif // FUSER_BUILDERS_TABLE_H
