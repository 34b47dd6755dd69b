// One space of indices for nodes whose shapes differ by permutes and reshapes.
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception

#include "Digits.h"

#include "fuser/Analysis/Reads.h"

using namespace mlir;
using namespace mlir::fuser;

Expr fuser::getDigitCount(ArrayRef<Expr> digits, ExprContext &context) {
  return context.getProduct(llvm::map_to_vector(digits, getDigitExtent));
}

SmallVector<Expr> fuser::getDigits(const Spelling &spelling) {
  SmallVector<Expr> digits;
  for (ArrayRef<Expr> axis : spelling)
    llvm::append_range(digits, axis);
  return digits;
}

SmallVector<Expr> fuser::getIndex(const Spelling &spelling,
                                  ExprContext &context) {
  return llvm::map_to_vector(spelling, [&](ArrayRef<Expr> axis) {
    Expr index = context.getConstant(0);
    for (Expr digit : axis)
      index = index * getDigitExtent(digit) + digit;
    return index;
  });
}

Expr fuser::getStride(Expr position, Expr digit) {
  Expr stride =
      divideExactly(position - position.replace(digit, digit * 0), digit);
  return stride && stride.isInvariant() ? stride : Expr();
}

std::optional<Spelling> fuser::spellTensor(Value tensor, ArrayRef<Expr> index,
                                           ArrayRef<Expr> digits,
                                           const SizeAnalysis &sizes) {
  ExprContext &context = sizes.getContext();
  SmallVector<Expr> unused(digits);
  Spelling spelling;
  for (auto [part, extent] : llvm::zip_equal(index, sizes.getShape(tensor))) {
    auto &axis = spelling.emplace_back();
    auto comesNext = [&, part = part](Expr digit) {
      return getStride(part, digit) == getDigitCount(axis, context);
    };
    for (Expr *next = nullptr;
         (next = llvm::find_if(unused, comesNext)) != unused.end();) {
      axis.insert(axis.begin(), *next);
      unused.erase(next);
    }
    if (getDigitCount(axis, context) != sizes.resolve(asSize(extent)))
      return std::nullopt;
  }
  if (!unused.empty() || ArrayRef(getIndex(spelling, context)) != index)
    return std::nullopt;
  return spelling;
}

namespace {

/// A node, while its digits are still its own.
class Speller {
public:
  Speller(const Fusion &fusion, Operation *node) : fusion(fusion), node(node) {
    for (Expr variable : createVariables(getDomain(node, fusion.sizes)))
      spelling.emplace_back(variable.is(0) ? 0 : 1, variable);
    do
      walk();
    while (resolveOneDivision());
  }

  /// The row-major position that it reads in a tensor, or has in its own domain
  /// if `tensor` is null. Null if it reads no element of the tensor.
  Expr getPosition(Value tensor) const;
  /// Cuts a digit, if there is one, so that some digit has this stride.
  bool cutAt(Value tensor, Expr stride);

  Spelling spelling;
  /// The first element that it reads of each tensor, or writes.
  llvm::MapVector<Value, SmallVector<Expr>> elements;

private:
  void walk();
  bool resolveOneDivision();
  bool cut(Expr position, Expr stride);

  const Fusion &fusion;
  Operation *node;
  llvm::SmallSetVector<const Atom *, 4> divisions;
};

} // namespace

void Speller::walk() {
  elements.clear();
  divisions.clear();
  TensorOpInterface op = Fusion::getOp(node);
  SmallVector<Expr> point = getIndex(spelling, fusion.sizes.getContext());
  if (!isCollective(op))
    elements[node->getResult(0)] = point;
  walkReads(op, point, fusion.sizes, [&](Value tensor, ArrayRef<Expr> index) {
    elements.try_emplace(tensor, index);
    for (Expr part : index)
      part.walk([&](const Atom &atom) {
        if ((atom.kind == Atom::Quotient || atom.kind == Atom::Remainder) &&
            !atom.lhs.isInvariant() && atom.rhs.isInvariant())
          divisions.insert(&atom);
      });
    return fusion.computes(tensor);
  });
}

bool Speller::cut(Expr position, Expr stride) {
  ExprContext &context = fusion.sizes.getContext();
  for (auto &axis : spelling) {
    for (Expr &digit : axis) {
      Expr own = getStride(position, digit);
      Expr low = own ? divideExactly(stride, own) : Expr();
      Expr high = low ? divideExactly(getDigitExtent(digit), low) : Expr();
      if (!high || low.is(1) || high.is(1) || !isNonNegative(low))
        continue;
      digit = context.createVariable("i", low);
      axis.insert(&digit, context.createVariable("i", high));
      return true;
    }
  }
  return false;
}

bool Speller::resolveOneDivision() {
  return llvm::any_of(divisions, [&](const Atom *division) {
    return cut(division->lhs.withoutBounds(), division->rhs);
  });
}

bool Speller::cutAt(Value tensor, Expr stride) {
  if (!cut(getPosition(tensor), stride))
    return false;
  walk();
  return true;
}

Expr Speller::getPosition(Value tensor) const {
  const SizeAnalysis &sizes = fusion.sizes;
  SmallVector<Expr> index =
      tensor ? elements.lookup(tensor) : getIndex(spelling, sizes.getContext());
  if (index.empty())
    return tensor ? Expr() : sizes.getContext().getConstant(0);
  return linearize(index, tensor ? SmallVector<Expr>(sizes.getShape(tensor))
                                 : getDomain(node, sizes))
      .withoutBounds();
}

/// The stride of each digit in a tensor, if they tell the digits apart.
static std::optional<SmallVector<Expr>> getStrides(const Speller &speller,
                                                   Value tensor) {
  Expr position = speller.getPosition(tensor);
  if (!position)
    return std::nullopt;
  SmallVector<Expr> strides;
  for (Expr digit : getDigits(speller.spelling)) {
    Expr stride = getStride(position, digit);
    if (!stride || stride.is(0) || llvm::is_contained(strides, stride))
      return std::nullopt;
    strides.push_back(stride);
  }
  return strides;
}

/// Makes one digit of those that have the same stride in `anchor`.
static std::optional<SmallVector<Spelling>>
unify(MutableArrayRef<Speller> spellers, Value anchor) {
  llvm::SmallSetVector<Expr, 8> all;
  for (const Speller &speller : spellers)
    all.insert_range(getStrides(speller, anchor).value_or(SmallVector<Expr>()));

  DenseMap<Expr, Expr> digits;
  SmallVector<Spelling> spellings;
  for (Speller &speller : spellers) {
    for (Expr stride : all)
      speller.cutAt(anchor, stride);
    std::optional<SmallVector<Expr>> strides = getStrides(speller, anchor);
    if (!strides)
      return std::nullopt;
    const Expr *stride = strides->begin();
    for (auto &axis : spellings.emplace_back(speller.spelling)) {
      for (Expr &digit : axis) {
        Expr common = digits.try_emplace(*stride++, digit).first->second;
        if (getDigitExtent(common) != getDigitExtent(digit))
          return std::nullopt;
        digit = common;
      }
    }
  }
  return spellings;
}

std::optional<SmallVector<Spelling>>
fuser::spellDomains(const Fusion &fusion, ArrayRef<Operation *> nodes) {
  SmallVector<Speller, 1> spellers;
  for (Operation *node : nodes)
    spellers.emplace_back(fusion, node);
  if (spellers.size() == 1)
    return SmallVector<Spelling>{spellers.front().spelling};
  for (Value tensor : spellers.front().elements.keys())
    if (llvm::all_of(spellers, [&](const Speller &speller) {
          return getStrides(speller, tensor).has_value();
        }))
      return unify(spellers, tensor);
  // With no tensor in common, the nodes' own orders are as good as any.
  return unify(spellers, nullptr);
}
