// Gives assertions a place that the runtime can change.
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception

#include "Assertions.h"

#include "fuser/Support/AssertionPlace.h"
#include "llvm/Analysis/ValueTracking.h"
#include "llvm/IR/Constants.h"
#include "llvm/IR/InstrTypes.h"
#include "llvm/IR/Module.h"

using namespace llvm;

void mlir::fuser::recordAssertionPlaces(Module &module) {
  // Its parameters are a message, a file, a line and a function.
  constexpr unsigned kFile = 1, kLine = 2;
  Function *failure = module.getFunction("__assertfail");
  if (!failure)
    return;
  StringMap<GlobalVariable *> records;
  for (User *user : failure->users()) {
    auto *call = cast<CallBase>(user);
    auto *line = dyn_cast<ConstantInt>(call->getArgOperand(kLine));
    StringRef file;
    if (!line || !getConstantStringInfo(call->getArgOperand(kFile), file))
      continue;
    std::string place = (file + ":" + Twine(line->getZExtValue())).str();
    GlobalVariable *&record = records[place];
    if (!record) {
      Constant *bytes = ConstantDataArray::getString(
          module.getContext(), encodeAssertionPlace(place), /*AddNull=*/false);
      record = new GlobalVariable(module, bytes->getType(), /*isConstant=*/true,
                                  GlobalValue::InternalLinkage, bytes,
                                  "place_" + Twine(records.size()));
    }
    llvm::Value *name = call->getArgOperand(kFile);
    call->setArgOperand(kFile, record);
    if (auto *global = dyn_cast<GlobalVariable>(name);
        global && global->use_empty())
      global->eraseFromParent();
    call->setArgOperand(kLine, ConstantInt::get(line->getType(), 0));
  }
}
