// A module with its own context.
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception

#include "fuser/Compiler/OwnedModule.h"

#include "fuser/Compiler/Files.h"
#include "fuser/Compiler/Registration.h"
#include "mlir/IR/Diagnostics.h"
#include "mlir/Parser/Parser.h"
#include "llvm/Support/SourceMgr.h"

using namespace mlir;
using namespace mlir::fuser;

static void printDiagnostic(raw_ostream &os, const Diagnostic &diagnostic) {
  bool isNote = diagnostic.getSeverity() == DiagnosticSeverity::Note;
  std::string text = diagnostic.str();
  // The dump of an op is for those who work on the compiler.
  if (isNote && StringRef(text).starts_with("see current operation"))
    return;
  os << (isNote ? "  " : "");
  if (auto at = diagnostic.getLocation()->findInstanceOf<FileLineColRange>()) {
    os << at.getFilename().getValue() << ':' << at.getStartLine();
    if (at.getStartColumn())
      os << ':' << at.getStartColumn();
    os << ": ";
  }
  os << (isNote ? "note: " : "error: ") << text << '\n';
  for (const Diagnostic &note : diagnostic.getNotes())
    printDiagnostic(os, note);
}

OwnedModule::OwnedModule()
    : context(createContext()),
      module(ModuleOp::create(UnknownLoc::get(context.get()))) {
  context->printOpOnDiagnostic(false);
  context->getDiagEngine().registerHandler([this](Diagnostic &diagnostic) {
    llvm::raw_string_ostream os(diagnostics);
    if (diagnostic.getSeverity() == DiagnosticSeverity::Error)
      printDiagnostic(os, diagnostic);
  });
}

std::string OwnedModule::takeDiagnostics() {
  return StringRef(std::exchange(diagnostics, {})).rtrim().str();
}

LogicalResult OwnedModule::parse(StringRef bytes, StringRef name) {
  auto source = llvm::MemoryBuffer::getMemBufferCopy(decodeSource(bytes), name);
  if (llvm::Error error = screenSource(source->getBuffer(), name)) {
    diagnostics += toString(std::move(error)) + "\n";
    return failure();
  }
  llvm::SourceMgr files;
  files.AddNewSourceBuffer(std::move(source), SMLoc());
  OwningOpRef<ModuleOp> parsed = parseSourceFile<ModuleOp>(files, getContext());
  if (!parsed)
    return failure();
  // The op itself stays, since a pass may be running on it.
  module->getBodyRegion().takeBody(parsed->getBodyRegion());
  get()->setAttrs(parsed.get()->getAttrDictionary());
  get()->setLoc(parsed->getLoc());
  return success();
}

std::string fuser::printModule(Operation *op, bool withLocations) {
  while (Operation *parent = op->getParentOp())
    op = parent;
  std::string text;
  llvm::raw_string_ostream os(text);
  op->print(os, OpPrintingFlags().enableDebugInfo(withLocations));
  text.resize(StringRef(text).rtrim().size());
  return text + "\n";
}
