// The effects of the ops that can reject a call.
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception

#include "fuser/Dialect/FuserOps.h"
#include "fuser/ExternalModels/Registration.h"

using namespace mlir;
using namespace mlir::fuser;

namespace {
/// Whether the call goes on. Writing it keeps an op alive and in order.
struct Verdict : SideEffects::Resource::Base<Verdict> {
  MLIR_DEFINE_EXPLICIT_INTERNAL_INLINE_TYPE_ID(Verdict)
  StringRef getName() final { return "fuser.verdict"; }
};

template <typename Op>
struct Rejects : MemoryEffectOpInterface::ExternalModel<Rejects<Op>, Op> {
  void
  getEffects(Operation * /*op*/,
             SmallVectorImpl<MemoryEffects::EffectInstance> &effects) const {
    effects.emplace_back(MemoryEffects::Write::get(), Verdict::get());
  }
};
} // namespace

template <typename... Ops>
static void attach(MLIRContext *context, FuserDialect * /*dialect*/) {
  (Ops::template attachInterface<Rejects<Ops>>(*context), ...);
}

void fuser::registerEffectModels(DialectRegistry &registry) {
  registry.addExtension(
      &attach<CheckOp, CheckContiguousOp, GuardOp, GuardLayoutOp>);
}
