// Sees a fusion as tiles, whose two sides are each contiguous in some tensors.
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception

#include "Tiling.h"

#include "fuser/Analysis/Reads.h"
#include "fuser/Analysis/Storage.h"
#include "fuser/Dialect/FuserIndexOps.h"
#include "fuser/Dialect/FuserOps.h"

using namespace mlir;
using namespace mlir::fuser;

/// Tiles of more tensors would leave room for too few blocks on an SM.
static constexpr size_t kMaxStaged = 4;
/// A cache line of 8-bit values, which is the longest side of a tile.
static constexpr int64_t kMaxGroup = 128;

static bool isSameSet(ArrayRef<Expr> lhs, ArrayRef<Expr> rhs) {
  return std::is_permutation(lhs.begin(), lhs.end(), rhs.begin(), rhs.end());
}

/// Whether the fusion may reduce groups along two axes of one matrix.
static bool reducesTwoWays(const Fusion &fusion) {
  SmallVector<SmallVector<IterKind>> kinds;
  bool reshapes = false;
  for (TensorOpInterface op :
       llvm::map_range(fusion.getNodes(), Fusion::getOp)) {
    reshapes |= isa<ReshapeOp>(op);
    if (isCollective(op))
      kinds.push_back(op.getIterKinds());
  }
  return reshapes && !llvm::all_equal(kinds);
}

Tiling::Tiling(const Fusion &fusion)
    : fusion(fusion), context(fusion.sizes.getContext()) {
  if (fusion.has(IterKind::Ordered) ||
      !(permutes(fusion) || reducesTwoWays(fusion)))
    objection = "no input is transposed";
  else if (succeeded(findMembers()) && succeeded(findSides()) &&
           succeeded(classifyReductions()) && succeeded(followReductions()) &&
           succeeded(stage()))
    shareResults();
}

LogicalResult Tiling::refuse(const Twine &why) {
  objection = why.str();
  return failure();
}

SmallVector<Expr> Tiling::getRest(bool areReduced) const {
  return llvm::filter_to_vector(digits, [&](Expr digit) {
    return llvm::is_contained(reduced, digit) == areReduced &&
           !llvm::is_contained(sides[kWritten].digits, digit) &&
           !llvm::is_contained(sides[kRead].digits, digit);
  });
}

bool Tiling::isStaged(Value tensor) const {
  return llvm::any_of(
      staged, [&](const Member &member) { return member.tensor == tensor; });
}

//===----------------------------------------------------------------------===//
// Members and sides
//===----------------------------------------------------------------------===//

LogicalResult Tiling::findMembers() {
  SmallVector<Operation *> outputs = getOutputNodes(fusion);
  auto nodes = llvm::filter_to_vector(fusion.getNodes(), [&](Operation *node) {
    return isCollective(Fusion::getOp(node)) ||
           llvm::is_contained(outputs, node);
  });
  std::optional<SmallVector<Spelling>> spellings = spellDomains(fusion, nodes);
  if (!spellings)
    return refuse("its shapes have no axes in common");
  llvm::SmallSetVector<Expr, 8> all;
  for (const Spelling &spelling : *spellings)
    all.insert_range(getDigits(spelling));
  digits = all.takeVector();
  if (getDigitCount(digits, context).is(0))
    return refuse("it is empty");

  for (auto [node, spelling] : llvm::zip_equal(nodes, *spellings)) {
    Member &member = members.emplace_back();
    auto stored = llvm::find_if(node->getResults(), [&](Value result) {
      return llvm::is_contained(fusion.getOutputs(), result);
    });
    member.tensor = stored == node->result_end() ? node->getResult(0) : *stored;
    member.spelling = spelling;
    member.isReduction = isCollective(Fusion::getOp(node));
    bool isPartial = getDigits(spelling).size() < digits.size();
    if (member.isReduction && isPartial)
      return refuse(describeNode(node) + " reduces only a part of the tile");
    member.isNarrow = member.isReduction || isPartial;
  }
  return success();
}

/// Visits what a member reads, up to the reductions and the staged tensors.
void Tiling::walk(const Member &member,
                  function_ref<void(Value, ArrayRef<Expr>)> visit) const {
  if (!fusion.computes(member.tensor))
    return;
  walkReads(getProducer(member.tensor), getIndex(member.spelling, context),
            fusion.sizes, [&](Value tensor, ArrayRef<Expr> index) {
              visit(tensor, index);
              return fusion.computes(tensor) && !isStaged(tensor) &&
                     !isCollective(getProducer(tensor));
            });
}

auto Tiling::getStream(Value tensor, ArrayRef<Expr> index) const
    -> std::optional<Stream> {
  Storage storage = getStorage(tensor, fusion.sizes);
  Expr offset = storage.getOffset(index, context.getConstant(0));
  std::optional<int64_t> axis = storage.getContiguousAxis();
  if (!axis ||
      !llvm::all_of(digits, [&](Expr digit) { return offset.contains(digit); }))
    return std::nullopt;
  // A roll or a step leaves no stride of 1, but one digit still moves least.
  auto moving = llvm::filter_to_vector(
      digits, [&](Expr digit) { return index[*axis].contains(digit); });
  if (moving.size() > 1)
    llvm::erase_if(moving, [&](Expr digit) {
      Expr stride = getStride(offset, digit);
      return !stride || !stride.is(1);
    });
  if (moving.size() != 1)
    return std::nullopt;
  return Stream{tensor, offset, moving.front()};
}

auto Tiling::getStore(const Member &member) const -> std::optional<Stream> {
  return getStream(getStoredTensor(member.tensor),
                   getIndex(member.spelling, context));
}

unsigned Tiling::getSide(Expr contiguous) const {
  for (unsigned side : {kWritten, kRead})
    if (!sides[side].digits.empty() && sides[side].digits.back() == contiguous)
      return side;
  return kNoSide;
}

SmallVector<Expr> Tiling::getReducedDigits(const Member &member) const {
  SmallVector<Expr> result;
  for (auto [axis, kind] : llvm::zip_equal(
           member.spelling, getProducer(member.tensor).getIterKinds()))
    if (kind == IterKind::Reduction)
      llvm::append_range(result, axis);
  return result;
}

LogicalResult Tiling::findSides() {
  auto claim = [&](Expr contiguous) {
    for (Side &side : sides)
      if (side.digits.empty() && getSide(contiguous) == kNoSide)
        side.digits.push_back(contiguous);
    return getSide(contiguous);
  };
  auto add = [&](const std::optional<Stream> &stream) {
    unsigned side = stream ? claim(stream->contiguous) : kNoSide;
    if (side != kNoSide)
      sides[side].streams.push_back(*stream);
    return side;
  };
  for (Member &member : members)
    if (!member.isNarrow && (member.side = add(getStore(member))) == kNoSide)
      return refuse(describeNode(member.getNode()) +
                    " is contiguous along neither side of the tile");
  SmallVector<SmallVector<Expr>> reductions;
  for (Member &member : members) {
    walk(member, [&](Value tensor, ArrayRef<Expr> index) {
      if (fusion.computes(tensor))
        return;
      unsigned side = add(getStream(tensor, index));
      member.side = member.side == kNoSide ? side : member.side;
    });
    if (member.isReduction)
      reductions.push_back(getReducedDigits(member));
  }
  // Groups along two axes need both, wherever the tensors lie.
  if (!llvm::all_equal(reductions))
    for (ArrayRef<Expr> own : reductions)
      if (own.size() == 1)
        claim(own.front());
  return sides[kRead].digits.empty() ? refuse("no input is transposed")
                                     : success();
}

/// Lengthens a side by the digits that follow it in all of its streams.
void Tiling::extend(unsigned side) {
  Side &own = sides[side];
  SmallVector<Expr> rest = getRest(isReduced(side));
  auto hasStride = [&](Expr digit, Expr stride) {
    return !own.streams.empty() &&
           llvm::all_of(own.streams, [&](const Stream &stream) {
             return getStride(stream.offset, digit) == stride;
           });
  };
  const Expr *next = llvm::find_if(
      rest, [&](Expr digit) { return hasStride(digit, getExtent(side)); });
  if (next == rest.end())
    return;
  own.digits.insert(own.digits.begin(), *next);
  extend(side);
}

//===----------------------------------------------------------------------===//
// Reductions
//===----------------------------------------------------------------------===//

LogicalResult Tiling::classifyReductions() {
  auto reductions = llvm::make_filter_range(
      members, [](const Member &member) { return member.isReduction; });
  auto getGroup = [&](const Member &member) -> int64_t {
    SmallVector<Expr> own = getReducedDigits(member);
    if (own.size() != 1 || getSide(own.front()) == kNoSide)
      return 0;
    int64_t extent = getDigitExtent(own.front()).getConstant().value_or(0);
    return llvm::isPowerOf2_64(extent) && extent <= kMaxGroup ? extent : 0;
  };
  for (Member &member : reductions) {
    const Member &first = *reductions.begin();
    group = getGroup(first);
    SmallVector<Expr> own = getReducedDigits(member);
    if (group ? getGroup(member) != group
              : own.empty() || !isSameSet(own, getReducedDigits(first)))
      return refuse(describeNode(member.getNode()) +
                    " reduces other axes than " +
                    describeNode(first.getNode()));
    if (group) {
      member.side = getSide(own.front());
    } else {
      member.side = first.side == kNoSide ? kWritten : first.side;
      reduced = own;
    }
  }
  extend(kWritten);
  extend(kRead);
  return success();
}

auto Tiling::findReduction(Value tensor) -> Member * {
  Member *found = llvm::find_if(members, [&](const Member &member) {
    return member.isReduction && member.getNode() == tensor.getDefiningOp();
  });
  return found == members.end() ? nullptr : found;
}

/// Checks that each member reads the reductions' results for its own digits.
LogicalResult Tiling::followReductions() {
  for (Member &member : members) {
    bool isOwn = true;
    walk(member, [&](Value tensor, ArrayRef<Expr> index) {
      const Member *source = findReduction(tensor);
      if (!source)
        return;
      Spelling result;
      for (auto [axis, kind] : llvm::zip_equal(
               source->spelling, getProducer(tensor).getIterKinds()))
        if (kind != IterKind::Reduction)
          result.push_back(axis);
      isOwn &= ArrayRef(getIndex(result, context)) == index;
      member.pass = std::max(member.pass, group ? 0 : source->pass + 1);
      if (member.isNarrow && !member.isReduction) {
        isOwn &= isSameSet(getDigits(result), getDigits(member.spelling));
        member.side = source->side;
      }
    });
    if (!isOwn || member.side == kNoSide)
      return refuse(describeNode(member.getNode()) +
                    " does not follow the reductions' tiles");
    isPersistent |= member.pass > 0 && (member.isReduction || !member.isNarrow);

    auto note = [&](Value tensor, ArrayRef<Expr> index) {
      std::pair read(SmallVector<Expr>(index), member.pass);
      if (auto &known = reads.try_emplace(tensor, read).first->second;
          known != read)
        known.first.clear();
    };
    walk(member, note);
    if (!member.isReduction)
      note(member.tensor, getIndex(member.spelling, context));
  }
  return success();
}

void Tiling::shareResults() {
  for (const Member &member : llvm::concat<Member>(members, staged))
    walk(member, [&](Value tensor, ArrayRef<Expr>) {
      if (Member *source = findReduction(tensor))
        source->isShared |= source->side != member.side;
    });
}

//===----------------------------------------------------------------------===//
// Staging
//===----------------------------------------------------------------------===//

auto Tiling::crossOperands(TensorOpInterface op, ArrayRef<Expr> point,
                           unsigned side, Crossings &known) const -> Crossing {
  Crossing all;
  for (OpOperand &operand : op->getOpOperands()) {
    if (!isTensor(operand.get()))
      continue;
    Crossing own = cross(
        operand.get(),
        op.getAccess(operand.getOperandNumber(), point, fusion.sizes).indices,
        side, known);
    all.sides |= own.sides;
    all.isIncomplete |= own.isIncomplete;
    all.tensors.insert_range(own.tensors);
  }
  return all;
}

/// An indexed write is a store, and no value that could wait for one.
static bool canStage(Operation *op) {
  return op->getNumResults() == 1 && !isa<PlaceOp>(op);
}

/// The cheapest way for an element to reach a member that runs along `side`.
auto Tiling::cross(Value tensor, ArrayRef<Expr> index, unsigned side,
                   Crossings &known) const -> Crossing {
  std::pair key(tensor, context.getList(index).data());
  if (auto found = known.find(key); found != known.end())
    return found->second;
  Crossing crossing;
  if (isStaged(tensor))
    return crossing;
  if (!fusion.computes(tensor)) {
    std::optional<Stream> stream = getStream(tensor, index);
    unsigned own = stream ? getSide(stream->contiguous) : kNoSide;
    crossing.sides = own == kNoSide ? 0 : 1U << own;
    crossing.isIncomplete = own == 1 - side;
  } else if (!isCollective(getProducer(tensor))) {
    crossing = crossOperands(getProducer(tensor), index, side, known);
  }

  int64_t bytes = 0;
  for (Value earlier : crossing.tensors)
    bytes += getElementBytes(earlier.getType());
  // Of two equals the earlier wins, as an input can be copied asynchronously.
  // But an output along the other side is computed there anyway.
  bool isAtHand = llvm::any_of(members, [&](const Member &member) {
    return member.tensor == tensor && member.side != side;
  });
  bytes += isAtHand ? 1 : 0;
  if (crossing.sides == 1U << (1 - side) &&
      (crossing.isIncomplete || getElementBytes(tensor.getType()) < bytes) &&
      !reads.lookup(tensor).first.empty() &&
      (!fusion.computes(tensor) || canStage(getProducer(tensor))) &&
      spellTensor(tensor, index, digits, fusion.sizes)) {
    crossing.tensors.clear();
    crossing.tensors.insert(tensor);
    crossing.isIncomplete = false;
  }
  return known[key] = crossing;
}

LogicalResult Tiling::stage() {
  for (const Member &member : members) {
    if (member.isNarrow && !member.isReduction)
      continue;
    Crossings known;
    SmallVector<Expr> point = getIndex(member.spelling, context);
    Crossing crossing = member.isReduction
                            ? crossOperands(getProducer(member.tensor), point,
                                            member.side, known)
                            : cross(member.tensor, point, member.side, known);
    // Two plain kernels beat a second pass that reads across the grain.
    if (crossing.isIncomplete && isPersistent)
      return refuse("both passes would need a transposed tensor");
    for (Value tensor : crossing.tensors)
      if (std::optional<Spelling> spelling = spellTensor(
              tensor, reads.lookup(tensor).first, digits, fusion.sizes);
          spelling && staged.size() < kMaxStaged)
        staged.push_back({tensor, *spelling, 1 - member.side});
  }
  return staged.empty() ? refuse("no input is transposed") : success();
}
