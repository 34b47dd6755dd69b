// One trip of a program through the pipeline.
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception

#include "Compilation.h"

#include "Execution/Variant.h"
#include "Parallel.h"
#include "PlanTranslation.h"
#include "fuser/Compiler/PassContext.h"
#include "fuser/Conversion/LinalgToFuser/Passes.h"
#include "fuser/Dialect/FuserForeignOps.h"
#include "fuser/Dialect/FuserScheduleOps.h"
#include "fuser/Runtime/Executor.h"
#include "fuser/Runtime/Interrupt.h"
#include "fuser/Schedule/Scheduler.h"
#include "mlir/AsmParser/AsmParser.h"
#include "mlir/Bytecode/BytecodeWriter.h"
#include "mlir/Dialect/Arith/IR/Arith.h"
#include "mlir/Dialect/GPU/IR/GPUDialect.h"
#include "mlir/Pass/Pass.h"
#include "llvm/Support/BLAKE3.h"

using namespace mlir;
using namespace mlir::fuser;
using namespace mlir::fuser::runtime;
using llvm::Error;
using llvm::Expected;

Error Compilation::takeDiagnostics(ErrorKind kind) {
  return makeError(kind, module.takeDiagnostics());
}

//===----------------------------------------------------------------------===//
// Parsing
//===----------------------------------------------------------------------===//

static Expected<func::FuncOp> chooseFunction(ModuleOp module,
                                             const Source &source) {
  SmallVector<func::FuncOp> defined;
  module.walk<WalkOrder::PreOrder>([&](Operation *op) {
    if (auto function = dyn_cast<func::FuncOp>(op);
        function && !function.isExternal())
      defined.push_back(function);
    return isa<ModuleOp>(op) ? WalkResult::advance() : WalkResult::skip();
  });
  auto chosen = llvm::filter_to_vector(defined, [&](func::FuncOp function) {
    if (!source.function.empty())
      return function.getName() == source.function;
    return function.isPublic() || defined.size() == 1;
  });
  // JAX leaves some of its helpers public.
  for (func::FuncOp function : chosen)
    if (chosen.size() == 1 || function.getName() == "main")
      return function;

  std::string names =
      llvm::join(llvm::map_range(defined,
                                 [](func::FuncOp function) {
                                   return "@" + function.getName().str();
                                 }),
                 ", ");
  std::string problem;
  if (defined.empty())
    problem = "defines no func.func";
  else if (source.function.empty())
    problem = "defines several functions (" + names + "); name the one to run";
  else
    problem = "has no function @" + source.function + ", only " + names;
  return makeError(ErrorKind::Definition,
                   source.name + ": error: the module " + problem);
}

/// Makes the contents of a nested module those of the outermost one.
static void promote(ModuleOp nested, ModuleOp outermost) {
  for (Operation *op = nested; op; op = op->getParentOp())
    if (Attribute device = op->getAttr(FuserDialect::kDevice)) {
      outermost->setAttr(FuserDialect::kDevice, device);
      break;
    }
  nested->remove();
  outermost.getBodyRegion().takeBody(OwningOpRef(nested)->getBodyRegion());
}

Error Compilation::parseFunction(const Source &source) {
  if (failed(module.parse(source.text, source.name)))
    return takeDiagnostics(ErrorKind::Definition);

  Expected<func::FuncOp> function = chooseFunction(module.get(), source);
  if (!function)
    return function.takeError();
  functionName = function->getName().str();
  function->setPublic();
  if (auto parent = (*function)->getParentOfType<ModuleOp>();
      parent != module.get())
    promote(parent, module.get());
  // The symbol table does not look into the properties of an unknown op.
  DenseSet<StringAttr> named;
  module.get().walk([&](Operation *op) {
    if (!op->isRegistered())
      if (Attribute properties = op->getPropertiesAsAttribute())
        properties.walk(
            [&](FlatSymbolRefAttr name) { named.insert(name.getAttr()); });
  });
  for (auto other :
       llvm::make_early_inc_range(module.get().getOps<func::FuncOp>()))
    if (other != *function && !named.contains(other.getNameAttr()) &&
        SymbolTable::symbolKnownUseEmpty(other, module.get()))
      other.erase();
  isUserScheduled = !function->getOps<KernelOp>().empty();
  return Error::success();
}

Expected<Signature> Compilation::parse(const Source &source) {
  if (Error error = parseFunction(source))
    return error;
  return getSignature();
}

Error Compilation::parseAnyProducer(const Source &source) {
  DialectRegistry registry;
  registerProducerDialects(registry);
  module.getContext()->appendDialectRegistry(registry);
  module.getContext()->allowUnregisteredDialects();
  return parseFunction(source);
}

Expected<Signature> Compilation::getSignature() {
  FailureOr<Signature> signature = readSignature(getFunction());
  if (failed(signature))
    return takeDiagnostics(ErrorKind::Definition);
  return std::move(*signature);
}

Identity Compilation::takeIdentity() {
  Identity identity;
  std::string last;
  auto note = [&](Location location) {
    std::string place = formatLocation(location);
    if (!place.empty())
      identity.places.push_back(std::exchange(last, place) == place ? ""
                                                                    : place);
  };
  module.get()->walk([&](Operation *op) { note(op->getLoc()); });
  module.get()->walk([&](Block *block) {
    for (BlockArgument argument : block->getArguments())
      note(argument.getLoc());
  });

  AttrTypeReplacer eraser;
  eraser.addReplacement([&](FileLineColRange) -> Attribute {
    return FileLineColLoc::get(module.getContext(), "", 0, 0);
  });
  eraser.recursivelyReplaceElementsIn(module.get(), /*replaceAttrs=*/false,
                                      /*replaceLocs=*/true);
  std::string bytes;
  llvm::raw_string_ostream os(bytes);
  if (failed(writeBytecodeToFile(module.get(), os)))
    os << print(/*withLocations=*/true);
  os << functionName;
  identity.digest =
      llvm::toHex(llvm::BLAKE3::hash(llvm::arrayRefFromStringRef(bytes)));
  return identity;
}

//===----------------------------------------------------------------------===//
// Compiling
//===----------------------------------------------------------------------===//

/// An instrument may replace the function, so it is found again each time.
func::FuncOp Compilation::getFunction() {
  return module.get().lookupSymbol<func::FuncOp>(functionName);
}

void Compilation::setDevice(const DeviceInfo &device) {
  chip = device.chip;
  int64_t capability = 0;
  StringRef(chip).drop_until(llvm::isDigit).consumeInteger(10, capability);
  module.getContext()->getOrLoadDialect<FuserDialect>();
  module.get()->setAttr(
      FuserDialect::kDevice,
      DeviceAttr::get(module.getContext(), capability, device.numSMs,
                      device.sharedMemoryPerBlock, device.maxClusterSize,
                      std::llround(device.peakBandwidth / 1e9),
                      device.l2CacheSize));
}

void Compilation::setExamples(ArrayRef<Argument> arguments) {
  module.getContext()->getOrLoadDialect<FuserDialect>();
  func::FuncOp function = getFunction();
  for (auto [index, type, argument] :
       llvm::enumerate(function.getArgumentTypes(), arguments)) {
    Attribute example;
    if (const auto *tensor = std::get_if<TensorRef>(&argument)) {
      uint64_t address = tensor->getNumElements()
                             ? reinterpret_cast<uintptr_t>(tensor->data)
                             : 0;
      example = ExampleAttr::get(
          module.getContext(), tensor->sizes, tensor->strides,
          static_cast<int64_t>(llvm::MinAlign(address, kMaxAccessBytes)));
    } else if (type.isIntOrIndex()) {
      unsigned width = type.isIndex() ? 64 : type.getIntOrFloatBitWidth();
      example = IntegerAttr::get(
          type, APInt(64, std::get<int64_t>(argument)).trunc(width));
    }
    if (example)
      function.setArgAttr(index, FuserDialect::kExample, example);
  }
}

Error Compilation::setHeuristics(StringRef text) {
  Attribute heuristics = parseAttribute(text, module.getContext());
  if (!heuristics)
    return makeCompileError("cannot read the tuned heuristics " + text);
  getFunction()->setAttr(kHeuristicsAttrName, heuristics);
  return Error::success();
}

Error Compilation::run(ErrorKind kind,
                       function_ref<void(OpPassManager &)> build) {
  // After an interruption, the remaining passes are skipped.
  Error interruption = Error::success();
  enablePassVetoes(*module.getContext(), [&](function_ref<void()> runAction,
                                             const tracing::Action &action) {
    if (!isa<PassExecutionAction>(action) ||
        (!interruption && !(interruption = InterruptScope::check())))
      runAction();
  });
  Error result = runPasses(module.get(), build);
  enablePassVetoes(*module.getContext());
  if (interruption) {
    llvm::consumeError(std::move(result));
    return interruption;
  }

  Error error =
      llvm::handleErrors(std::move(result), [&](const PassFailure &failure) {
        std::string text = module.takeDiagnostics();
        // A user's mistake needs no reproducer.
        if (kind == ErrorKind::Compile || text.empty())
          text += (text.empty() ? "" : "\n") + failure.message();
        return makeError(kind, text);
      });
  if (!error && !functionName.empty() && !getFunction())
    return makeCompileError("the pipeline lost the function @" + functionName);
  return error;
}

Error Compilation::runFront() {
  return run(ErrorKind::Definition, buildFrontPipeline);
}

Plan Compilation::getChecks(const Signature &signature) {
  return translateChecks(getFunction(), signature);
}

ErrorKind Compilation::getBackErrorKind() const {
  return isUserScheduled ? ErrorKind::Schedule : ErrorKind::Compile;
}

Error Compilation::runBack(KernelFormat format, Stage stopAfter) {
  return run(getBackErrorKind(), [&](OpPassManager &pm) {
    buildBackPipeline(pm, {chip, format, stopAfter});
  });
}

//===----------------------------------------------------------------------===//
// Compiling kernels side by side
//===----------------------------------------------------------------------===//

/// A module cannot be interrupted, and each costs a few milliseconds to set up.
static constexpr size_t kMaxKernelsPerModule = 8;

std::vector<std::string>
Compilation::dealKernels(ArrayRef<std::string> kernels) {
  size_t count = std::clamp(
      getNumCores(), llvm::divideCeil(kernels.size(), kMaxKernelsPerModule),
      kernels.size());
  auto containers = module.get().getOps<gpu::GPUModuleOp>();
  // Instruments expect to see each pass once, on the whole module.
  if (count == 1 || PassContext::current() ||
      !llvm::hasSingleElement(containers))
    return {};
  gpu::GPUModuleOp container = *containers.begin();
  llvm::StringMap<size_t> partOf;
  for (auto [index, name] : llvm::enumerate(kernels))
    partOf[name] = index % count;

  std::vector<std::string> parts(count);
  for (auto [number, bytecode] : llvm::enumerate(parts)) {
    OwningOpRef<ModuleOp> part = ModuleOp::create(module.get().getLoc());
    part.get()->setAttrs(module.get()->getAttrDictionary());
    auto builder = OpBuilder::atBlockBegin(part->getBody());
    builder.createBlock(
        &builder.cloneWithoutRegions(container).getBodyRegion());
    for (Operation &op : container.getOps()) {
      auto kernel = dyn_cast<gpu::GPUFuncOp>(op);
      if (!kernel || !kernel.isKernel() ||
          partOf.lookup(kernel.getName()) == number)
        builder.clone(op);
    }
    llvm::raw_string_ostream os(bytecode);
    if (failed(writeBytecodeToFile(*part, os)))
      return {};
  }
  return parts;
}

Expected<std::string> Compilation::buildModule(KernelFormat format,
                                               Device *assembler) {
  OwningOpRef<ModuleOp> before = assembler ? nullptr : module.get().clone();
  if (Error error = run(getBackErrorKind(), [&](OpPassManager &pm) {
        buildKernelPipeline(pm, format);
      }))
    return error;
  std::string code = getCode();
  if (assembler)
    return assembler->assemble(code);
  module.get().getBodyRegion().takeBody(before->getBodyRegion());
  return code;
}

Expected<std::vector<std::string>>
Compilation::buildCode(ArrayRef<std::string> kernels, KernelFormat format,
                       Device *assembler) {
  if (kernels.empty())
    return std::vector<std::string>();
  std::vector<std::string> parts = dealKernels(kernels);
  std::vector<std::string> images(std::max<size_t>(parts.size(), 1));
  // Bytecode takes each part to a context of its own, which needs no locks.
  auto build = [&](size_t index) {
    if (parts.empty())
      return buildModule(format, assembler).moveInto(images[index]);
    Compilation part;
    part.isUserScheduled = isUserScheduled;
    if (failed(part.module.parse(parts[index], "kernels")))
      return part.takeDiagnostics(ErrorKind::Compile);
    return part.buildModule(format, assembler).moveInto(images[index]);
  };
  if (Error error = runInParallel(images.size(), build))
    return error;
  return images;
}

//===----------------------------------------------------------------------===//
// Products
//===----------------------------------------------------------------------===//

Expected<Plan> Compilation::getPlan(const Signature &signature) {
  FailureOr<Plan> plan = translateHostFunction(getFunction(), signature);
  if (failed(plan))
    return takeDiagnostics(ErrorKind::Compile);
  return std::move(*plan);
}

std::string Compilation::getCode() {
  for (auto binary : module.get().getOps<gpu::BinaryOp>())
    return cast<gpu::ObjectAttr>(binary.getObjects()[0]).getObject().str();
  return {};
}

Expected<std::vector<std::string>> Compilation::getConstants(const Plan &plan) {
  std::map<ConstantKey, std::string> found;
  WalkResult walked = getFunction().walk([&](Operation *op) {
    auto value = isa<arith::ConstantOp, DeviceConstantOp>(op)
                     ? dyn_cast<ElementsAttr>(*op->getInherentAttr("value"))
                     : nullptr;
    if (plan.constants.empty() || !value || !isKernelTensor(value.getType()) ||
        (value.isSplat() && isa<arith::ConstantOp>(op)))
      return WalkResult::advance();
    FailureOr<std::string> bytes = getConstantBytes(value, op->getLoc());
    if (succeeded(bytes))
      found.try_emplace(getConstantKey(*bytes), std::move(*bytes));
    return WalkResult(LogicalResult(bytes));
  });
  if (walked.wasInterrupted())
    return takeDiagnostics(ErrorKind::Definition);

  std::vector<std::string> constants;
  for (ConstantKey key : plan.constants) {
    auto match = found.find(key);
    if (match == found.end())
      return makeCompileError("the plan has a constant that the module lacks");
    constants.push_back(match->second);
  }
  return constants;
}

Error Compilation::uploadConstants(Variant &variant, Executor &executor) {
  Expected<std::vector<std::string>> constants = getConstants(variant.plan);
  if (!constants)
    return constants.takeError();
  for (auto [key, bytes] : llvm::zip_equal(variant.plan.constants, *constants))
    if (Error error = executor.getConstant(key, bytes)
                          .moveInto(variant.constants.emplace_back()))
      return error;
  return Error::success();
}

llvm::json::Value Compilation::getReport() {
  Attribute report = getFunction()->getAttr(FuserDialect::kReport);
  return report ? toJSON(report) : llvm::json::Array();
}

std::string Compilation::print(bool withLocations) {
  return printModule(module.get(), withLocations);
}
