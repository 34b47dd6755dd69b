// The stack of contexts.
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception

#include "fuser/Compiler/PassContext.h"

#include "llvm/ADT/STLExtras.h"

using namespace mlir;
using namespace mlir::fuser;
using llvm::Error;

static thread_local std::vector<PassContext *> entered;

PassContext *PassContext::current() {
  return entered.empty() ? nullptr : entered.back();
}

static Error exitAll(ArrayRef<std::shared_ptr<Instrument>> instruments) {
  Error errors = Error::success();
  for (const std::shared_ptr<Instrument> &instrument : instruments)
    errors = llvm::joinErrors(std::move(errors), instrument->exitContext());
  return errors;
}

// These two work on copies, since a hook may override the instruments.

Error PassContext::enterInstruments() {
  InstrumentList instruments = options.instruments;
  for (auto [i, instrument] : llvm::enumerate(instruments))
    if (Error error = instrument->enterContext())
      return llvm::joinErrors(std::move(error),
                              exitAll(ArrayRef(instruments).take_front(i)));
  return Error::success();
}

Error PassContext::exitInstruments() {
  return exitAll(InstrumentList(options.instruments));
}

Error PassContext::enter() {
  if (Error error = enterInstruments())
    return error;
  entered.push_back(this);
  session = std::make_shared<char>();
  return Error::success();
}

Error PassContext::exit() {
  if (current() != this)
    return llvm::createStringError(
        "cannot exit a PassContext that is not this thread's innermost");
  entered.pop_back();
  session.reset();
  return exitInstruments();
}

Error PassContext::overrideInstruments(InstrumentList instruments) {
  if (!llvm::is_contained(entered, this))
    return llvm::createStringError("cannot override the instruments of a "
                                   "PassContext that this thread is not in");
  session = std::make_shared<char>();
  // After an error none is entered, so none may be exited later.
  if (Error error = exitAll(std::exchange(options.instruments, {})))
    return error;
  options.instruments = std::move(instruments);
  Error error = enterInstruments();
  if (error)
    options.instruments.clear();
  return error;
}
