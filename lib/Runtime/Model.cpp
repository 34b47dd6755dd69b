// Imports a module, and cuts its function into programs.
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception

#include "fuser/Runtime/Model.h"

#include "Compilation.h"
#include "Interpreter.h"
#include "fuser/Conversion/LinalgToFuser/Passes.h"
#include "fuser/Conversion/Outline/Passes.h"
#include "fuser/Dialect/FuserScheduleOps.h"
#include "mlir/Bytecode/BytecodeWriter.h"
#include "mlir/Conversion/SCFToControlFlow/SCFToControlFlow.h"
#include "mlir/Dialect/Math/IR/Math.h"
#include "mlir/IR/TypeUtilities.h"

using namespace mlir;
using namespace mlir::fuser;
using namespace mlir::fuser::runtime;
using llvm::Error;
using llvm::Expected;

Model::Model() = default;
Model::~Model() = default;

/// Whether a function is written for Fuser, so that the import would only cost
/// time, and hide from instruments what the user wrote.
static bool isNative(func::FuncOp function, ArrayRef<std::string> foreign) {
  if (function->hasAttr(FuserDialect::kReport) ||
      !function.getOps<KernelOp>().empty())
    return true;
  auto isKnown = [&](Operation &op) {
    if (llvm::is_contained(foreign, op.getName().getStringRef()))
      return false;
    return isa<func::ReturnOp>(op) ||
           isa_and_present<FuserDialect, arith::ArithDialect,
                           math::MathDialect>(op.getDialect());
  };
  auto isSignless = [](Type type) {
    auto integer = dyn_cast<IntegerType>(getElementTypeOrSelf(type));
    return !integer || integer.isSignless();
  };
  return isOneFusion(function) && llvm::all_of(function.getOps(), isKnown) &&
         llvm::all_of(function.getArgumentTypes(), isSignless);
}

static void buildImportPipeline(OpPassManager &pm,
                                ArrayRef<std::string> foreign) {
  if (!foreign.empty())
    pm.addPass(createFuserClaimOps({SmallVector<std::string>(foreign)}));
  pm.addPass(createConvertLinalgToFuser(
      {/*explain=*/false, /*contractions=*/true, /*strict=*/true}));
  pm.addPass(createFuserOutline({/*runtime=*/true}));
}

/// A module with this function alone. Bytecode keeps the weights as they are.
static Expected<Source> extract(func::FuncOp function, const Source &whole) {
  Operation *parent = function->getParentOp();
  OwningOpRef<ModuleOp> module = ModuleOp::create(parent->getLoc());
  module.get()->setAttrs(parent->getAttrDictionary());
  module->push_back(function.clone());
  Source source{"", whole.name, function.getName().str()};
  llvm::raw_string_ostream os(source.text);
  if (failed(writeBytecodeToFile(*module, os)))
    return makeCompileError("cannot write @" + function.getName() +
                            " as bytecode");
  return source;
}

Expected<std::unique_ptr<Model>> Model::create(Source source,
                                               ArrayRef<std::string> foreign,
                                               ProgramFactory createProgram) {
  std::unique_ptr<Model> model(new Model);
  auto add = [&](Expected<Source> part) -> Error {
    if (!part)
      return part.takeError();
    std::shared_ptr<Program> &program = model->programs.emplace_back();
    return createProgram ? createProgram(std::move(*part)).moveInto(program)
                         : Program::create(std::move(*part)).moveInto(program);
  };

  Compilation compilation;
  if (Error error = compilation.parseAnyProducer(source))
    return error;
  bool isUnchanged = isNative(compilation.getFunction(), foreign);
  if (!isUnchanged)
    if (Error error =
            compilation.run(ErrorKind::Definition, [&](OpPassManager &pm) {
              buildImportPipeline(pm, foreign);
            }))
      return error;

  func::FuncOp function = compilation.getFunction();
  if (isUnchanged || !function->hasAttr(FuserDialect::kReport)) {
    if (Error error =
            add(isUnchanged ? std::move(source) : extract(function, source)))
      return error;
    model->signature = model->programs.front()->getSignature();
    return model;
  }

  if (Error error = compilation.getSignature().moveInto(model->signature))
    return error;
  if (Error error =
          compilation.run(ErrorKind::Definition, [](OpPassManager &pm) {
            pm.addPass(createSCFToControlFlowPass());
          }))
    return error;
  SmallVector<func::FuncOp> callees;
  model->interpreter =
      Interpreter::translate(compilation.getFunction(), callees);
  if (!model->interpreter)
    return compilation.takeDiagnostics(ErrorKind::Definition);
  for (func::FuncOp callee : callees)
    if (Error error = add(extract(callee, source)))
      return error;
  return model;
}

Expected<Model::Step>
Model::start(ArrayRef<Argument> arguments, Executor &executor,
             const RunOptions &options,
             function_ref<Error(const Step &)> visit) const {
  if (interpreter) {
    if (Error error = Call().bind(signature, arguments))
      return error;
    return interpreter->run(arguments, {programs, executor, options, visit});
  }
  Step step{programs.front(), SmallVector<Argument>(arguments)};
  step.memory.resize(arguments.size());
  return step;
}

Expected<std::string> Model::emit(Form form,
                                  std::optional<ArrayRef<Argument>> arguments,
                                  const DeviceInfo *device) const {
  std::string text;
  for (const std::shared_ptr<Program> &program : programs) {
    Expected<std::string> part =
        program->emit(form, interpreter ? std::nullopt : arguments, device);
    if (!part)
      return part;
    text += *part;
  }
  return text;
}

Expected<Program &> Model::getOnlyProgram(StringRef purpose) const {
  if (!interpreter)
    return *programs.front();
  return makeInputError(purpose +
                        " needs launches that are known in advance, "
                        "but @" +
                        signature.name +
                        " has control flow or reads elements on the host");
}
