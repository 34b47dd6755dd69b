// The C interface of the op builders.
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception

#include "fuser-c/Builders.h"

#include "Error.h"
#include "fuser/Builders/Definition.h"
#include "fuser/Builders/Table.h"
#include "fuser/Runtime/Error.h"
#include "mlir/CAPI/IR.h"
#include "mlir/CAPI/Support.h"
#include "llvm/Support/StringSaver.h"

using namespace mlir;
using namespace mlir::fuser::build;

namespace {
struct CDefinition : Definition {
  using Definition::Definition;
  /// Holds the lists and the strings of the results.
  llvm::BumpPtrAllocator allocator;
};
} // namespace

static CDefinition *unwrap(MlirFuserDefinition definition) {
  return static_cast<CDefinition *>(definition.ptr);
}

static Argument unwrap(const MlirFuserArgument &given) {
  Argument::List items;
  switch (given.kind) {
  case MlirFuserArgumentOperand:
    return given.operand ? Operand(static_cast<Node *>(given.operand))
                         : Argument();
  case MlirFuserArgumentBool:
    return given.integer != 0;
  case MlirFuserArgumentInteger:
    return given.integer;
  case MlirFuserArgumentFloat:
    return given.real;
  case MlirFuserArgumentString:
    return given.string ? given.string : Argument();
  case MlirFuserArgumentList:
    for (int64_t item = 0; item < given.integer; ++item)
      items.push_back(unwrap(given.items[item]));
    return items;
  default:
    return {};
  }
}

static MlirFuserArgument wrap(CDefinition &owner, const Argument &result) {
  MlirFuserArgument wrapped{};
  if (const auto *operand = result.get<Operand>()) {
    wrapped = {MlirFuserArgumentOperand, operand->getNode()};
  } else if (const auto *size = result.get<Number>()) {
    wrapped = {MlirFuserArgumentInteger, nullptr,
               static_cast<int64_t>(size->value)};
  } else if (const auto *text = result.get<std::string>()) {
    wrapped.kind = MlirFuserArgumentString;
    wrapped.string = llvm::StringSaver(owner.allocator).save(*text).data();
  } else if (const auto *list = result.get<Argument::List>()) {
    auto items = llvm::map_to_vector(
        *list, [&](const Argument &item) { return wrap(owner, item); });
    wrapped = {MlirFuserArgumentList, nullptr,
               static_cast<int64_t>(items.size())};
    wrapped.items = ArrayRef(items).copy(owner.allocator).data();
  }
  return wrapped;
}

/// The other builders serve our own front ends, and trust their arguments.
static bool isPublic(StringRef name) {
  auto found = Table::get().entries.find(name);
  return name.starts_with("define_") || name == "add_output" ||
         (found != Table::get().entries.end() && !found->second.group.empty());
}

MlirFuserDefinition mlirFuserDefinitionCreate(MlirLocation loc) {
  return {new CDefinition(unwrap(loc))};
}

void mlirFuserDefinitionDestroy(MlirFuserDefinition definition) {
  delete unwrap(definition);
}

MlirFuserError mlirFuserDefinitionCall(MlirFuserDefinition definition,
                                       MlirLocation loc, MlirStringRef name,
                                       intptr_t numArguments,
                                       const MlirFuserArgument *arguments,
                                       MlirFuserArgument *result) {
  CDefinition &b = *unwrap(definition);
  SmallVector<Argument> positional;
  SmallVector<Keyword> keywords;
  for (const MlirFuserArgument &given : ArrayRef(arguments, numArguments)) {
    if (given.keyword)
      keywords.emplace_back(given.keyword, unwrap(given));
    else
      positional.push_back(unwrap(given));
  }
  b.ir.setLoc(unwrap(loc));
  b.require(isPublic(unwrap(name)), "Fuser has no op `{0}`", unwrap(name));
  Argument built = call(b, unwrap(name), positional, keywords);
  if (result)
    *result = wrap(b, b.hasFailed() ? Argument() : built);
  if (llvm::Error error = b.takeError())
    return fuser::wrapError(
        makeError(fuser::ErrorKind::Definition,
                  unwrap(name) + ": " + toString(std::move(error))));
  return {};
}

MlirOperation mlirFuserDefinitionCreateFunction(MlirFuserDefinition definition,
                                                MlirStringRef name) {
  return wrap(unwrap(definition)
                  ->createFunction(unwrap(name))
                  .release()
                  .getOperation());
}
