// From an LLVM module to PTX.
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception

#include "NVPTX.h"

#include "Assertions.h"
#include "EarlyLoads.h"
#include "LostCarries.h"
#include "StreamedLoads.h"
#include "llvm/Bitcode/BitcodeReader.h"
#include "llvm/IR/IRBuilder.h"
#include "llvm/IR/InstIterator.h"
#include "llvm/IR/LegacyPassManager.h"
#include "llvm/IR/Module.h"
#include "llvm/IR/PatternMatch.h"
#include "llvm/Linker/Linker.h"
#include "llvm/MC/TargetRegistry.h"
#include "llvm/Passes/PassBuilder.h"
#include "llvm/Support/TargetSelect.h"
#include "llvm/Target/TargetMachine.h"

#include <mutex>

using namespace llvm;
using mlir::fuser::NVPTXCompiler;

/// A kernel arrives unrolled, with its index arithmetic shared and hoisted, and
/// the driver's compiler optimizes once more. So most of -O3 would only take
/// time. What is left to do is to turn arrays into registers and tidy up.
constexpr StringLiteral kOptimizations =
    "function(sroa,early-cse,simplifycfg,instcombine<no-verify-fixpoint>,"
    "loop-mssa(licm),early-cse)";

/// Inlines libdevice, and drops its branches for other chips.
constexpr StringLiteral kLibdeviceOptimizations =
    "nvvm-reflect,always-inline,globaldce";

NVPTXCompiler::NVPTXCompiler(TargetMachine *machine) : machine(machine) {}
NVPTXCompiler::NVPTXCompiler(NVPTXCompiler &&) noexcept = default;
NVPTXCompiler::~NVPTXCompiler() = default;

Expected<NVPTXCompiler> NVPTXCompiler::create(StringRef chip,
                                              StringRef features) {
  static std::once_flag initialized;
  std::call_once(initialized, [] {
    LLVMInitializeNVPTXTargetInfo();
    LLVMInitializeNVPTXTarget();
    LLVMInitializeNVPTXTargetMC();
    LLVMInitializeNVPTXAsmPrinter();
  });

  Triple triple("nvptx64-nvidia-cuda");
  std::string error;
  const Target *target = TargetRegistry::lookupTarget(triple, error);
  if (!target)
    return createStringError(error);
  TargetOptions options;
  // A multiply-add is fused only where the program says so.
  options.AllowFPOpFusion = FPOpFusion::Strict;
  return NVPTXCompiler(
      target->createTargetMachine(triple, chip, features, options, std::nullopt,
                                  std::nullopt, CodeGenOptLevel::Less));
}

static bool callsLibdevice(Module &module) {
  return any_of(module, [](Function &function) {
    return function.isDeclaration() && function.getName().starts_with("__nv_");
  });
}

/// Links libdevice lazily, so that only the functions that are called are read.
static Error linkLibdevice(Module &module) {
  Expected<std::unique_ptr<Module>> library = getLazyBitcodeModule(
      MemoryBufferRef(mlir::fuser::getLibdevice(), "libdevice"),
      module.getContext());
  if (!library)
    return library.takeError();
  (*library)->setTargetTriple(module.getTargetTriple());
  (*library)->setDataLayout(module.getDataLayout());
  auto internalize = [](Module &linked, const StringSet<> &names) {
    for (StringRef name : names.keys())
      if (GlobalValue *value = linked.getNamedValue(name))
        value->setLinkage(GlobalValue::InternalLinkage);
  };
  if (Linker::linkModules(module, std::move(*library), Linker::LinkOnlyNeeded,
                          internalize))
    return createStringError("cannot link libdevice");
  return Error::success();
}

static Error runPipeline(Module &module, TargetMachine &machine,
                         StringRef pipeline) {
  LoopAnalysisManager loops;
  FunctionAnalysisManager functions;
  CGSCCAnalysisManager callGraph;
  ModuleAnalysisManager modules;
  PassBuilder builder(&machine);
  builder.registerLoopAnalyses(loops);
  builder.registerFunctionAnalyses(functions);
  builder.registerCGSCCAnalyses(callGraph);
  builder.registerModuleAnalyses(modules);
  builder.crossRegisterProxies(loops, functions, callGraph, modules);

  ModulePassManager passes;
  if (Error error = builder.parsePassPipeline(passes, pipeline))
    return error;
  passes.run(module, modules);
  return Error::success();
}

/// A bf16 is the upper half of an f32, so one shift or one mask of the word
/// that holds two of them widens either. The backend would first take the word
/// apart, and spend a register and an instruction more on each element.
static void unpackBFloat16Pairs(Function &function) {
  using namespace PatternMatch;
  for (Instruction &widening : make_early_inc_range(instructions(function))) {
    Value *vector = nullptr;
    uint64_t index = 0;
    if (!widening.getType()->isFloatTy() ||
        !match(&widening,
               m_FPExt(m_ExtractElt(m_Value(vector), m_ConstantInt(index)))))
      continue;
    auto *type = cast<FixedVectorType>(vector->getType());
    if (!type->getElementType()->isBFloatTy() || type->getNumElements() % 2)
      continue;

    IRBuilder<> b(&widening);
    Value *words = b.CreateBitCast(
        vector,
        FixedVectorType::get(b.getInt32Ty(), type->getNumElements() / 2));
    Value *word = b.CreateExtractElement(words, index / 2);
    Value *bits =
        index % 2 ? b.CreateAnd(word, 0xffff0000) : b.CreateShl(word, 16);
    widening.replaceAllUsesWith(b.CreateBitCast(bits, b.getFloatTy()));
    widening.eraseFromParent();
  }
}

/// InstCombine widens an offset before it is chosen. Choosing first takes one
/// register and not two, and lets one instruction widen it and scale it.
static void chooseBeforeWidening(Function &function) {
  using namespace PatternMatch;
  for (Instruction &choice : make_early_inc_range(instructions(function))) {
    if (!isa<SelectInst>(choice) || !choice.getType()->isIntegerTy(64))
      continue;
    unsigned side = match(choice.getOperand(1), m_Zero()) ? 2 : 1;
    auto *widening = dyn_cast<CastInst>(choice.getOperand(side));
    if (!isa_and_present<SExtInst, ZExtInst>(widening) ||
        !widening->getSrcTy()->isIntegerTy(32) ||
        !match(choice.getOperand(3 - side), m_Zero()))
      continue;
    IRBuilder<> b(&choice);
    Value *offset = widening->getOperand(0), *zero = b.getInt32(0);
    Value *chosen =
        b.CreateSelect(choice.getOperand(0), side == 1 ? offset : zero,
                       side == 1 ? zero : offset);
    choice.replaceAllUsesWith(
        b.CreateCast(widening->getOpcode(), chosen, choice.getType()));
    choice.eraseFromParent();
  }
}

/// InstCombine judges by precision alone whether an op can work in the type of
/// its result. It would compute `half(float(a) * float(b))` in half, where a
/// bf16 operand may overflow. So it gets to see only the bits of such operands.
static void hideBFloat16FromHalf(Function &function) {
  if (none_of(instructions(function), [](Instruction &op) {
        return isa<FPTruncInst>(op) &&
               op.getType()->getScalarType()->isHalfTy();
      }))
    return;
  for (Instruction &widening : make_early_inc_range(instructions(function))) {
    if (!isa<FPExtInst>(widening))
      continue;
    Value *x = widening.getOperand(0);
    if (!x->getType()->getScalarType()->isBFloatTy())
      continue;
    IRBuilder<> b(&widening);
    auto lanesOf = [&](Type *type) {
      return x->getType()->getWithNewType(type);
    };
    Value *bits = b.CreateZExt(b.CreateBitCast(x, lanesOf(b.getInt16Ty())),
                               lanesOf(b.getInt32Ty()));
    Value *wide =
        b.CreateBitCast(b.CreateShl(bits, 16), lanesOf(b.getFloatTy()));
    widening.replaceAllUsesWith(b.CreateFPExt(wide, widening.getType()));
    widening.eraseFromParent();
  }
}

Error NVPTXCompiler::prepare(Module &module) {
  module.setTargetTriple(machine->getTargetTriple());
  module.setDataLayout(machine->createDataLayout());

  for (Function &function : module)
    hideBFloat16FromHalf(function);
  // Marking this as not returning saves the registers that would be kept for
  // the code after a failed assertion.
  if (Function *failure = module.getFunction("__assertfail"))
    failure->setDoesNotReturn();
  mlir::fuser::recordAssertionPlaces(module);
  PinnedLoads pinned(module);
  std::string pipeline = kOptimizations.str();
  if (callsLibdevice(module)) {
    if (Error error = linkLibdevice(module))
      return error;
    pipeline = (kLibdeviceOptimizations + "," + pipeline).str();
  }
  if (Error error = runPipeline(module, *machine, pipeline))
    return error;
  for (Function &function : module) {
    unpackBFloat16Pairs(function);
    chooseBeforeWidening(function);
  }
  return Error::success();
}

Expected<std::string> NVPTXCompiler::emit(Module &module) {
  for (Function &function : module) {
    predicateStores(function);
    streamMatrices(function);
    // On a larger function, the backend's strength reductions would take
    // minutes and gigabytes.
    constexpr unsigned kMaxOptimized = 50000;
    if (function.getInstructionCount() > kMaxOptimized) {
      function.addFnAttr(llvm::Attribute::OptimizeNone);
      function.addFnAttr(llvm::Attribute::NoInline);
    }
  }
  SmallString<0> ptx;
  raw_svector_ostream os(ptx);
  {
    // The printer flushes its output when it is destroyed.
    legacy::PassManager passes;
    if (machine->addPassesToEmitFile(passes, os, nullptr,
                                     CodeGenFileType::AssemblyFile))
      return createStringError("this LLVM cannot emit PTX");
    passes.run(module);
  }
  return avoidLostCarries(ptx);
}
