// The tensors, scalars and sizes that a front end builds a fusion from.
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception

#ifndef FUSER_BUILDERS_FUSIONBUILDER_H
#define FUSER_BUILDERS_FUSIONBUILDER_H

// In the dialect nothing broadcasts or converts implicitly. The builders add
// what NumPy and PyTorch leave unsaid, so a front end only maps its names:
//
//   FusionBuilder b(op->getLoc(), OpBuilder(op));
//   Tensor x = b.wrap(op->getOperand(0));
//   Tensor y = x * apply("rsqrt", apply("mean", x * x, -1, true) + 1e-6);
//   if (llvm::Error error = b.takeError())
//     return op->emitError(toString(std::move(error)));
//
// A builder remembers its first error, creates no tensor after it, and gives a
// placeholder for each result. So a composite reads as its formula, and only
// the front end looks for errors.

#include "fuser/Builders/DataType.h"
#include "fuser/Dialect/FuserDialect.h"
#include "mlir/IR/Builders.h"
#include "llvm/Support/Error.h"
#include "llvm/Support/FormatVariadic.h"

#include <deque>
#include <map>

namespace mlir::fuser::build {

class Definition;
class FusionBuilder;
struct Node;

/// A constant or an `index` value. Equal expressions are one value, so `==`
/// says whether two sizes are known to be equal. Constants wrap, as values do.
struct Size {
  Size(int64_t value = 0) : value(value) {}
  bool isStatic() const { return !node; }
  friend bool operator==(Size lhs, Size rhs) {
    return lhs.node == rhs.node && lhs.value == rhs.value;
  }
  friend bool operator!=(Size lhs, Size rhs) { return !(lhs == rhs); }

  int64_t value;
  Node *node = nullptr;
};

Size operator+(Size lhs, Size rhs);
Size operator-(Size lhs, Size rhs);
Size operator*(Size lhs, Size rhs);
/// Rounds down. The divisor is positive.
Size operator/(Size lhs, Size rhs);
Size minimum(Size lhs, Size rhs);
Size maximum(Size lhs, Size rhs);
Size ifNegative(Size test, Size then, Size otherwise);
/// Whether the definition alone proves `lhs <= rhs`.
bool isAtMost(Size lhs, Size rhs);
/// No tensor is this large, so a slice that ends here goes to the end.
inline constexpr int64_t kUnbounded = int64_t(1) << 62;
/// The least constant that the definition proves to be at least `size`.
int64_t getMost(Size size);

using Axes = SmallVector<int64_t, 4>;
/// The numbers from `begin` up to `end`, but for those in `skipped`.
Axes getAxes(int64_t begin, int64_t end, ArrayRef<int64_t> skipped = {});

/// A list of sizes. A negative position counts from the end, and none is out of
/// range, so that what follows an error needs no checks.
struct Shape : SmallVector<Size, 4> {
  using SmallVector::SmallVector;
  // The base class has a member of this name.
  using Size = build::Size;

  int64_t getRank() const { return static_cast<int64_t>(size()); }
  /// The size of an axis, or 1 if there is no such axis.
  Size at(int64_t axis) const;
  Shape take(int64_t count) const;
  Shape drop(int64_t count) const;
  Shape with(int64_t axis, Size size) const;
  Size getProduct() const;
  /// The two halves of a mixed list, as ops take them.
  SmallVector<int64_t> getStatic() const;
  SmallVector<Value> getValues() const;
};
Shape operator+(Shape lhs, const Shape &rhs);

/// A tensor or a scalar. It lives as long as its builder.
class Operand {
public:
  Operand() = default;
  explicit Operand(Node *node) : node(node) {}
  explicit operator bool() const { return node; }
  bool operator==(Operand other) const { return node == other.node; }
  bool operator!=(Operand other) const { return node != other.node; }
  Node *operator->() const { return node; }
  Node *getNode() const { return node; }

  /// The value in the IR. That of a scalar has the type of an element.
  Value getValue() const;

private:
  Node *node = nullptr;
};

/// As the type of a builder's parameter, these ask for one kind of operand.
struct Tensor : Operand {
  Tensor(Operand operand = {}) : Operand(operand) {}
};
struct Scalar : Operand {
  Scalar(Operand operand = {}) : Operand(operand) {}
};
using Tensors = SmallVector<Tensor, 4>;

/// Prints as "T3 of shape [4, -1]".
raw_ostream &operator<<(raw_ostream &os, Operand operand);

/// What is known of an operand while the fusion is being defined.
struct Node {
  int64_t getRank() const { return shape.getRank(); }

  FusionBuilder &builder;
  DataType dtype;
  bool isTensor = false;
  Shape shape;
  /// Null for a constant, since most are inlined, and for a complex operand.
  Value value;
  std::optional<Real> constant;
  Operand real, imaginary;
  /// The name in messages and in the IR, such as `T3`.
  std::string name;

  /// Whether it is a plain number, which has no type that the user chose.
  bool isLiteral = false;
  /// Of a size: that it is not negative, and sizes that it does not exceed.
  bool isNonNegative = false;
  Shape bounds;

  /// The same elements, with size 1 on the axes that only repeat them.
  Tensor unexpanded;
  /// Its axes by falling stride, if it is to have that order as an output.
  Axes order;
  /// A tensor that this one differs from in few elements, and a cheaper way to
  /// get this one by overwriting that.
  Tensor overwritten;
  std::function<Tensor()> buildInPlace;
};

class FusionBuilder {
public:
  /// Creates ops where `at` would. The fuser dialect must be loaded.
  FusionBuilder(Location loc, const OpBuilder &at);
  FusionBuilder(const FusionBuilder &) = delete;
  virtual ~FusionBuilder() = default;

  /// A tensor or a scalar of the IR. Integers are signed unless `dtype` says.
  Operand wrap(Value value, std::optional<DataType> dtype = {});
  Scalar constant(Number number, std::optional<DataType> dtype = {});
  Scalar scalar(Size size);
  /// An integer scalar as a size.
  Size getSize(Operand scalar);
  Value getIndex(Size size);
  void setName(Operand operand, StringRef name);

  /// Counts a negative axis from the end, and refuses one that is out of range.
  int64_t getAxis(int64_t dim, int64_t rank);
  Axes getAxes(ArrayRef<int64_t> dims, int64_t rank);
  /// Refuses the definition, or else each call, unless the sizes are equal or
  /// in order. The message names them as `{0}` and `{1}`.
  void check(Size lhs, Relation relation, Size rhs, const Twine &message);

  /// Records an error, unless there is one, and returns the placeholder.
  template <typename... Ts>
  Tensor fail(const char *format, const Ts &...values) {
    if (!hasFailed())
      error = llvm::formatv(format, values...);
    return placeholder;
  }
  template <typename... Ts>
  bool require(bool condition, const char *format, const Ts &...values) {
    if (!condition)
      fail(format, values...);
    return condition;
  }
  bool hasFailed() const { return !error.empty(); }
  /// The first error since the last call. The builder can then go on.
  llvm::Error takeError();

  /// Creates an op of the dialect, given all but its result types. The op
  /// itself infers its results' shape and says what it needs of the sizes.
  template <typename Op, typename... Args>
  Tensors inferAll(ArrayRef<DataType> dtypes, int64_t rank, Args &&...args) {
    if (hasFailed())
      return Tensors(dtypes.size(), placeholder);
    SmallVector<Type> types =
        getTypes(dtypes, SmallVector<int64_t>(rank, ShapedType::kDynamic));
    return inferResults(Op::create(ir, TypeRange(types), args...), dtypes);
  }
  template <typename Op, typename... Args>
  Tensor infer(DataType dtype, int64_t rank, Args &&...args) {
    return inferAll<Op>(dtype, rank, args...).front();
  }
  /// The same, for an op whose results have a shape that is already known.
  template <typename Op, typename... Args>
  Tensors createAll(ArrayRef<DataType> dtypes, const Shape &shape,
                    Args &&...args) {
    if (hasFailed())
      return Tensors(dtypes.size(), placeholder);
    SmallVector<Type> types = getTypes(dtypes, shape.getStatic());
    return addResults(Op::create(ir, TypeRange(types), args...), dtypes, shape);
  }
  template <typename Op, typename... Args>
  Tensor create(DataType dtype, const Shape &shape, Args &&...args) {
    return createAll<Op>(dtype, shape, args...).front();
  }
  Operand addNode(DataType dtype, Value value = {}, const Shape &shape = {});

  /// Calls `make` the first time only, so that equal values are one object.
  template <typename Make>
  auto &once(StringRef what, ArrayRef<const void *> parts, int64_t number,
             Make make) {
    using T = decltype(make());
    std::shared_ptr<void> &slot = memo[{what, parts.vec(), number}];
    if (!slot)
      slot = std::make_shared<T>(make());
    return *static_cast<T *>(slot.get());
  }
  /// Runs `build` at the end of `block`, which must not use outside values.
  void buildIsolated(Block &block, function_ref<void()> build);
  /// Returns `result`, which takes only the shape of `source`, and so needs
  /// the checks of the op behind that to stay.
  Operand keepChecks(Operand result, Operand source);

  /// The whole function, for the few ops that add arguments or results to it.
  virtual Definition *getDefinition() { return nullptr; }

  ImplicitLocOpBuilder ir;
  /// Whether the ops that are created now ask for coarse maths themselves.
  bool isCoarse = false;
  /// Whether the user schedules the fusion, by default as one kernel.
  bool isScheduled = false;

protected:
  DenseMap<Operation *, SmallVector<Value, 2>> kept;

private:
  class Inference;
  SmallVector<Type> getTypes(ArrayRef<DataType> dtypes,
                             ArrayRef<int64_t> shape);
  Tensors inferResults(Operation *op, ArrayRef<DataType> dtypes);
  Tensors addResults(Operation *op, ArrayRef<DataType> dtypes,
                     const Shape &shape);
  Size createDim(Value tensor, int64_t axis);

  std::deque<Node> nodes;
  DenseMap<Value, Node *> nodeOf;
  std::map<std::tuple<StringRef, std::vector<const void *>, int64_t>,
           std::shared_ptr<void>>
      memo;
  Tensor placeholder;
  std::string error;
  /// The checks since the last `takeError`, which an error takes back.
  SmallVector<Operation *> newChecks;
};

} // namespace mlir::fuser::build

#endif // FUSER_BUILDERS_FUSIONBUILDER_H
