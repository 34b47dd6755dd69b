// The C interface of the passes and their instruments.
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception

#include "fuser-c/Compiler.h"

#include "Error.h"
#include "fuser/Compiler/PassContext.h"
#include "fuser/Compiler/Registration.h"
#include "fuser/Runtime/Error.h"
#include "mlir/CAPI/IR.h"
#include "mlir/CAPI/Support.h"

using namespace mlir;
using namespace mlir::fuser;

void mlirFuserRegisterDialects(MlirDialectRegistry registry) {
  registerDialects(*unwrap(registry));
  registerLinalgDialect(*unwrap(registry));
}

void mlirFuserRegisterPasses() {
  registerPasses();
  registerLinalgConversions();
}

static MlirFuserPassInfo wrap(const PassDescription &pass) {
  return {wrap(StringRef(pass.name)), wrap(StringRef(pass.argument)),
          pass.level, pass.isNeeded};
}

namespace {
class CallbackInstrument : public Instrument {
public:
  explicit CallbackInstrument(MlirFuserInstrument hooks) : hooks(hooks) {}

  llvm::Expected<bool> shouldRun(Operation *op,
                                 const PassDescription &pass) override {
    return !hooks.shouldRun ||
           hooks.shouldRun(wrap(op), wrap(pass), hooks.userData);
  }

  llvm::Expected<bool> runBeforePass(Operation *op,
                                     const PassDescription &pass) override {
    if (llvm::Error error = call(hooks.runBeforePass, "before", op, pass))
      return error;
    return true;
  }

  llvm::Error runAfterPass(Operation *op,
                           const PassDescription &pass) override {
    return call(hooks.runAfterPass, "after", op, pass);
  }

private:
  llvm::Error call(decltype(MlirFuserInstrument::runAfterPass) hook,
                   StringRef when, Operation *op,
                   const PassDescription &pass) const {
    if (!hook || succeeded(unwrap(hook(wrap(op), wrap(pass), hooks.userData))))
      return llvm::Error::success();
    return makeCompileError("an instrument failed " + when + " " + pass.name);
  }

  MlirFuserInstrument hooks;
};
} // namespace

MlirFuserError mlirFuserPassContextEnter(intptr_t numInstruments,
                                         const MlirFuserInstrument *instruments,
                                         int optLevel,
                                         MlirFuserPassContext *context) {
  PassContext::Options options;
  options.optLevel = optLevel;
  for (MlirFuserInstrument hooks : ArrayRef(instruments, numInstruments))
    options.instruments.push_back(std::make_shared<CallbackInstrument>(hooks));
  auto created = std::make_unique<PassContext>(std::move(options));
  llvm::Error error = created->enter();
  context->ptr = error ? nullptr : created.release();
  return wrapError(std::move(error));
}

MlirFuserError mlirFuserPassContextExit(MlirFuserPassContext context) {
  if (!context.ptr || context.ptr != PassContext::current())
    return wrapError(
        makeInputError("only a thread's innermost pass context can be exited"));
  std::unique_ptr<PassContext> owned(PassContext::current());
  return wrapError(owned->exit());
}
