// Transforms the loops of a stage whose domain is spelled with digits.
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception

#include "NamedLoops.h"

using namespace mlir;
using namespace mlir::fuser;

NamedLoops::NamedLoops(Schedule &schedule, StageOp stage,
                       const Spelling &spelling)
    : recipe(schedule, stage) {
  for (auto [axis, kind] :
       llvm::zip_equal(spelling, stage.getOp().getIterKinds())) {
    if (axis.empty())
      (kind == IterKind::Reduction ? reducedUnits : keptUnits)
          .push_back(names.emplace_back(next++));
    for (auto [number, digit] : llvm::enumerate(axis)) {
      if (ArrayRef<Expr> low = ArrayRef(axis).drop_front(number + 1);
          !low.empty())
        recipe.then([&] {
          return schedule.split(
              stage, static_cast<int64_t>(names.size()),
              getDigitCount(low, schedule.getSizes().getContext()));
        });
      byDigit[digit] = names.emplace_back(next++);
    }
  }
}

void NamedLoops::moveToEnd(Name name) {
  recipe.move(find(name), -1);
  llvm::erase(names, name);
  names.push_back(name);
}

auto NamedLoops::merge(ArrayRef<Name> parts) -> Name {
  auto present =
      llvm::filter_to_vector(parts, [](Name name) { return name != kNone; });
  if (present.size() <= 1)
    return present.empty() ? kNone : present.front();
  for (Name name : present)
    moveToEnd(name);
  for (size_t left = present.size(); left > 1; --left) {
    recipe.then([&] { return recipe.schedule.merge(recipe.stage, -2); });
    names.pop_back();
  }
  return names.back();
}

auto NamedLoops::split(Name name, int64_t factor) -> std::pair<Name, Name> {
  if (name == kNone || factor == 1)
    return {name, kNone};
  recipe.peel(find(name), factor, ParallelType::Serial);
  names.insert(names.begin() + find(name) + 1, next);
  return {name, next++};
}

void NamedLoops::arrange(ArrayRef<std::pair<Name, ParallelType>> loops) {
  for (auto [name, type] : loops) {
    if (name == kNone)
      continue;
    moveToEnd(name);
    if (type != ParallelType::Serial)
      recipe.parallelize(-1, type);
  }
}
