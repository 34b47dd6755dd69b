// Builds a whole fusion: its inputs, its ops and its outputs.
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception

#include "fuser/Builders/Definition.h"

#include "Builders.h"
#include "fuser/Dialect/FuserOps.h"
#include "mlir/IR/IRMapping.h"
#include "llvm/Support/InterleavedRange.h"

namespace mlir::fuser::build {

Definition::Definition(Location loc)
    : FusionBuilder(loc, OpBuilder(loc.getContext())) {
  ir.getContext()->loadDialect<FuserDialect, func::FuncDialect>();
  draft = func::FuncOp::create(loc, "draft", ir.getFunctionType({}, {}));
  ir.setInsertionPointToEnd(draft->addEntryBlock());
}

Definition *needDefinition(FusionBuilder &b, StringRef what) {
  if (b.require(b.getDefinition(), "{0} needs a whole definition", what))
    b.require(isa<func::FuncOp>(b.ir.getBlock()->getParentOp()),
              "{0} cannot be added inside a combiner", what);
  return b.hasFailed() ? nullptr : b.getDefinition();
}

Operand Definition::addArgument(Type type, DataType dtype, Role role,
                                size_t input) {
  Value value = draft->front().addArgument(type, ir.getLoc());
  arguments.push_back({wrap(value, dtype), role, input});
  return arguments.back().operand;
}

Tensor Definition::defineTensor(ArrayRef<int64_t> shape, DataType dtype,
                                Axes order, Axes dense) {
  require(llvm::all_of(shape, [](int64_t size) { return size >= -1; }),
          "a size is -1 or at least 0, but the shape is {0}",
          llvm::interleaved_array(shape));
  if (hasFailed())
    return fail("");
  SmallVector<int64_t> sizes(shape);
  llvm::replace(sizes, int64_t(-1), ShapedType::kDynamic);
  auto last = static_cast<int64_t>(shape.size());
  if (isComplex(dtype))
    sizes.push_back(2), order.push_back(last), dense.push_back(last);
  DataType real = getRealType(dtype);
  Tensor argument = addArgument(
      RankedTensorType::get(sizes, getType(ir.getContext(), real)), real,
      isComplex(dtype) ? Role::Pairs : Role::Whole, inputs.size());
  inputs.push_back(argument);
  if (isComplex(dtype)) {
    Tensor re = pick(argument, last, 0);
    inputs.back() = makeComplex(re, pick(argument, last, 1));
  }
  llvm::sort(dense);
  if (!dense.empty())
    CheckContiguousOp::create(ir, argument->value, dense, order);
  return inputs.back();
}

Scalar Definition::defineScalar(DataType dtype) {
  DataType real = getRealType(dtype);
  auto add = [&](Role role) {
    return addArgument(getType(ir.getContext(), real), real, role,
                       inputs.size());
  };
  Operand x = add(isComplex(dtype) ? Role::RealPart : Role::Whole);
  return inputs.emplace_back(
      isComplex(dtype) ? makeComplex(x, add(Role::ImaginaryPart)) : x);
}

Tensor Definition::defineHostTensor(DataType dtype) {
  Tensor x = broadcastTo(defineScalar(dtype), {});
  return inputs.back() = x;
}

Scalar Definition::defineSize() {
  Operand size =
      addArgument(ir.getIndexType(), I64, Role::Whole, inputs.size());
  size->isNonNegative = true;
  return inputs.emplace_back(size);
}

Scalar Definition::readBack(Tensor x) {
  size_t input = llvm::find(inputs, x) - inputs.begin();
  if (input == inputs.size() || x->real ||
      llvm::any_of(x->shape, [](Size n) { return n.isStatic() && n != 1; }))
    return fail("expected an input of one element, but got {0}", x);
  if (!isInteger(x->dtype))
    return fail("expected an integer, but got {0} of {1}", x, x->dtype);
  for (const FunctionArgument &argument : arguments)
    if (argument.role == Role::Element && argument.input == input)
      return argument.operand;
  return addArgument(getType(ir.getContext(), x->dtype), x->dtype,
                     Role::Element, input);
}

std::pair<Tensor, int64_t> Definition::takeRandomStream() {
  // It is in device memory, so that a replayed CUDA graph draws new numbers.
  if (!seed)
    seed = addArgument(RankedTensorType::get({}, ir.getI64Type()), I64,
                       Role::Seed, 0);
  return {seed, numDraws++};
}

/// `x` as it is in memory, where a complex number is two reals.
static Tensor getStored(Operand x, const Shape &shape) {
  x = broadcastTo(x, shape);
  if (!x->real)
    return x;
  Tensor real = unsqueeze(x->real, {shape.getRank()});
  return cat({real, unsqueeze(x->imaginary, {shape.getRank()})}, -1);
}

void Definition::addOutput(Operand x, Axes order) {
  order = order.empty() ? x->order : order;
  if (x->real) {
    order = order.empty() ? build::getAxes(0, x->getRank()) : order;
    order.push_back(x->getRank());
  }
  Tensor stored = getStored(x, x->shape);
  if (!hasFailed())
    results.push_back({stored, order, std::nullopt, isComplex(x->dtype)});
}

void Definition::update(Tensor target, Operand x) {
  size_t input = llvm::find(inputs, target) - inputs.begin();
  if (!require(input < inputs.size(),
               "cannot update {0}, which is not an input", target))
    return;
  unsigned alias =
      llvm::find_if(arguments,
                    [&](const FunctionArgument &other) {
                      return other.input == input && other.role != Role::Seed;
                    }) -
      arguments.begin();
  Operand argument = arguments[alias].operand;
  require(argument->isTensor, "cannot update {0}, which has `is_cpu`", target);
  for (const FunctionResult &result : results)
    require(result.alias != alias, "{0} is updated twice", target);
  if (x->overwritten == argument)
    x = x->buildInPlace();
  Tensor stored = getStored(cast(x, target->dtype), target->shape);
  for (int64_t axis : llvm::seq(argument->getRank()))
    check(stored->shape.at(axis), Relation::Equal, argument->shape[axis],
          "axis " + Twine(axis) + " of the update has size {0}, but " +
              target->name + " has {1}");
  if (!hasFailed())
    results.push_back({stored, {}, alias});
}

OwningOpRef<func::FuncOp> Definition::createFunction(StringRef name) {
  Block &body = draft->front();
  DenseSet<Operation *> needed;
  auto need = [&](ValueRange values) {
    for (Value value : values)
      needed.insert(value.getDefiningOp());
  };
  SmallVector<Value> returned;
  for (const FunctionResult &result : results)
    returned.push_back(result.tensor->value);
  need(returned);
  for (Operation &op : llvm::reverse(body)) {
    // An op without results is a check.
    if (op.getNumResults() && !needed.contains(&op))
      continue;
    needed.insert(&op);
    need(op.getOperands());
    need(kept.lookup(&op));
  }

  auto function =
      func::FuncOp::create(draft->getLoc(), name,
                           ir.getFunctionType(body.getArgumentTypes(),
                                              ValueRange(returned).getTypes()));
  auto describe = [&](DataType dtype) {
    NamedAttrList attributes;
    if (isUnsigned(dtype) && dtype != Bool)
      attributes.set(FuserDialect::kUnsigned, ir.getUnitAttr());
    return attributes;
  };
  SmallVector<DictionaryAttr> argumentAttributes, resultAttributes;
  IRMapping mapping;
  Block *entry = function.addEntryBlock();
  for (auto [argument, copy] :
       llvm::zip_equal(arguments, entry->getArguments())) {
    NamedAttrList attributes = describe(argument.operand->dtype);
    copy.setLoc(argument.operand->value.getLoc());
    // The argument behind a complex tensor, or one on the host, has its name.
    bool isWhole = argument.role == Role::Whole || argument.role == Role::Pairs;
    if (StringRef own = isWhole ? inputs[argument.input]->name : StringRef();
        !own.empty())
      attributes.set(FuserDialect::kName, ir.getStringAttr(own));
    argumentAttributes.push_back(attributes.getDictionary(ir.getContext()));
    mapping.map(argument.operand->value, copy);
  }
  for (const FunctionResult &result : results) {
    NamedAttrList attributes = describe(result.tensor->dtype);
    if (result.alias)
      attributes.set(FuserDialect::kAlias, ir.getI64IntegerAttr(*result.alias));
    if (!result.order.empty())
      attributes.set(FuserDialect::kStrideOrder,
                     ir.getDenseI64ArrayAttr(result.order));
    resultAttributes.push_back(attributes.getDictionary(ir.getContext()));
  }
  function.setAllArgAttrs(argumentAttributes);
  function.setAllResultAttrs(resultAttributes);

  OpBuilder end = OpBuilder::atBlockEnd(entry);
  for (Operation &op : body)
    if (needed.contains(&op))
      end.clone(op, mapping);
  for (Value &value : returned)
    value = mapping.lookupOrDefault(value);
  func::ReturnOp::create(end, draft->getLoc(), returned);
  return function;
}

/// `contiguity` is as in nvFuser: one flag for all axes, or one for each from
/// the largest stride down. The flag of an axis without a stride is none, and
/// may be left out if its size is 1.
static Tensor defineTensor(FusionBuilder &b, ArrayRef<int64_t> shape,
                           const Argument &contiguity, DataType dtype,
                           bool isOnHost, std::optional<Axes> strideOrder) {
  auto rank = static_cast<int64_t>(shape.size());
  b.require(!isOnHost || !rank, "only a tensor without axes may have `is_cpu`");
  Axes all = strideOrder && !strideOrder->empty()
                 ? getAxesByStride(b, *strideOrder, rank)
                 : getAxes(0, rank);
  Axes strided(llvm::make_filter_range(
      all, [&](int64_t axis) { return shape[axis] != 1; }));
  Reader reader(b);
  reader.name = "contiguity";
  SmallVector<std::optional<bool>> flags;
  if (contiguity.get<Argument::List>())
    reader.read(contiguity, flags);
  else
    reader.read(Argument::List(rank, contiguity), flags);
  b.require(flags.size() == all.size() || flags.size() == strided.size(),
            "`contiguity` has {0} entries, but the rank is {1}", flags.size(),
            rank);
  Axes order, dense;
  for (auto [axis, flag] :
       llvm::zip(flags.size() == all.size() ? all : strided, flags)) {
    if (flag && shape[axis] != 1)
      order.push_back(axis);
    if (flag == true && shape[axis] != 1)
      dense.push_back(axis);
  }
  Definition *whole = needDefinition(b, "an input");
  if (!whole)
    return b.fail("");
  return isOnHost ? whole->defineHostTensor(dtype)
                  : whole->defineTensor(shape, dtype, order, dense);
}

static Scalar defineScalar(FusionBuilder &b, std::optional<Scalar> value,
                           Dtype dtype) {
  if (!value) {
    Definition *whole = needDefinition(b, "an input");
    return whole ? whole->defineScalar(dtype.value_or(F64))
                 : Scalar(b.fail(""));
  }
  Operand real = (*value)->real ? (*value)->real : *value;
  b.require(real->constant.has_value(), "`value`: expected a number");
  (*value)->isLiteral = false;
  return cast(*value, dtype.value_or((*value)->dtype));
}

/// Given a length, it declares so many integer inputs.
static SmallVector<Scalar> defineVector(FusionBuilder &b,
                                        const Argument &values) {
  Reader reader(b);
  reader.name = "values";
  SmallVector<Scalar> entries;
  int64_t length = 0;
  if (values.get<Argument::List>())
    reader.read(values, entries);
  else
    reader.read(values, length);
  b.require(length >= 0 && length <= 2 * kMaxRank,
            "a vector of inputs has 0 to {0} entries, not {1}", 2 * kMaxRank,
            length);
  for (; length > 0 && !b.hasFailed(); --length)
    entries.push_back(defineScalar(b, std::nullopt, I64));
  for (Scalar x : entries)
    if (x && !isInteger(x->dtype))
      b.fail("expected integers, but got {0}", x);
  return entries;
}

static Argument addOutput(Operand x, MaybeTensor overwritten,
                          std::optional<Axes> strideOrder) {
  FusionBuilder &b = x->builder;
  Axes order = strideOrder.value_or(Axes());
  b.require(!overwritten || order.empty(),
            "an update keeps its input's stride order");
  order = order.empty() ? order : getAxesByStride(b, order, x->getRank());
  if (Definition *whole = needDefinition(b, "an output"))
    overwritten ? whole->update(*overwritten, x) : whole->addOutput(x, order);
  return {};
}

void addDefinitions(Table &table) {
  table.group = "";
  table.add("define_tensor(shape, contiguity=False, dtype='float32', "
            "is_cpu=False, stride_order=None)",
            defineTensor, "", kAccept);
  table.add("define_scalar(value=None, dtype=None)", defineScalar, "", kAccept);
  table.add("define_vector(values)", defineVector);
  table.add("define_size()", [](FusionBuilder &b) {
    Definition *whole = needDefinition(b, "an input");
    return whole ? whole->defineSize() : Scalar(b.fail(""));
  });
  table.add("add_output(output, alias_input=None, stride_order=None)",
            addOutput, "", kAccept);
}

} // namespace mlir::fuser::build
