// Compile each gpu.module to a gpu.binary.
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception

#include "DependentLaunch.h"
#include "NVPTX.h"

#include "fuser/Analysis/Products.h"
#include "fuser/Compiler/Passes.h"
#include "mlir/Dialect/GPU/IR/GPUDialect.h"
#include "mlir/Dialect/LLVMIR/LLVMDialect.h"
#include "mlir/Dialect/LLVMIR/NVVMDialect.h"
#include "mlir/IR/BuiltinOps.h"
#include "mlir/Target/LLVMIR/Dialect/GPU/GPUToLLVMIRTranslation.h"
#include "mlir/Target/LLVMIR/Dialect/LLVMIR/LLVMToLLVMIRTranslation.h"
#include "mlir/Target/LLVMIR/Dialect/NVVM/NVVMToLLVMIRTranslation.h"
#include "mlir/Target/LLVMIR/Export.h"
#include "llvm/BinaryFormat/Dwarf.h"
#include "llvm/Bitcode/BitcodeWriter.h"
#include "llvm/IR/LLVMContext.h"
#include "llvm/IR/Module.h"

namespace mlir::fuser {
#define GEN_PASS_DEF_FUSEREMITPTX
#include "fuser/Compiler/Passes.h.inc"
} // namespace mlir::fuser

using namespace mlir;
using namespace mlir::fuser;

llvm::cl::ValuesClass fuser::getKernelFormatValues() {
  return llvm::cl::values(
      clEnumValN(KernelFormat::PTX, "ptx", "PTX text"),
      clEnumValN(KernelFormat::Bitcode, "bitcode", "LLVM bitcode"),
      clEnumValN(KernelFormat::LLVM, "llvm", "LLVM IR as text"));
}

/// The wait for the last kernel costs a tenth of a microsecond, and saves most
/// of one in a graph. Products of few rows come in graphs of short kernels.
static bool isWorthOverlapping(ModuleOp module) {
  constexpr int64_t kFirstCapability = 90;
  auto isProduct = [](Attribute kernel) {
    auto entry = dyn_cast<ReportAttr>(kernel);
    StringAttr scheduler = entry ? entry.getScheduler() : nullptr;
    return scheduler && scheduler == kProductSchedulerName;
  };
  return DeviceAttr::lookup(module).getCapability() >= kFirstCapability &&
         llvm::any_of(module.getOps(), [&](Operation &function) {
           auto kernels =
               function.getAttrOfType<ArrayAttr>(FuserDialect::kReport);
           return kernels && llvm::any_of(kernels, isProduct);
         });
}

namespace {
/// Adds debug scopes to locations, because the translation to LLVM drops those
/// without one. Only lines are described, since full debug information makes
/// `ptxas` stop optimizing.
class LineInfo {
public:
  explicit LineInfo(MLIRContext *context) : context(context) {}

  void addTo(LLVM::LLVMFuncOp function) {
    FileLineColLoc start;
    function.walk<WalkOrder::PreOrder>([&](Operation *op) {
      start = op->getLoc()->findInstanceOf<FileLineColLoc>();
      return start ? WalkResult::interrupt() : WalkResult::advance();
    });
    if (!start || function.isExternal())
      return;

    LLVM::DISubprogramAttr subprogram = describe(function, start);
    DenseMap<Location, Location> scoped;
    function.getBody().walk([&](Operation *op) {
      auto [entry, isNew] = scoped.try_emplace(op->getLoc(), op->getLoc());
      if (isNew)
        entry->second = addScope(op->getLoc(), subprogram);
      op->setLoc(entry->second);
    });
    function->setLoc(FusedLoc::get(context, {start}, subprogram));
  }

private:
  /// Quotes are removed from the path, because one would end the string in PTX
  /// even if it were escaped.
  LLVM::DIFileAttr getFile(FileLineColLoc loc) {
    std::string path = loc.getFilename().str();
    std::replace_if(
        path.begin(), path.end(),
        [](char c) { return c == '"' || c == '\\' || llvm::isSpace(c); }, ' ');
    return LLVM::DIFileAttr::get(context, path, "");
  }

  LLVM::DISubprogramAttr describe(LLVM::LLVMFuncOp function,
                                  FileLineColLoc loc) {
    auto newId = [&] { return DistinctAttr::create(UnitAttr::get(context)); };
    if (!unit)
      unit = LLVM::DICompileUnitAttr::get(
          newId(), llvm::dwarf::DW_LANG_C, getFile(loc),
          StringAttr::get(context, "Fuser"), /*isOptimized=*/true,
          LLVM::DIEmissionKind::DebugDirectivesOnly);
    return LLVM::DISubprogramAttr::get(
        context, newId(), unit, getFile(loc), function.getNameAttr(),
        function.getNameAttr(), getFile(loc), loc.getLine(), loc.getLine(),
        LLVM::DISubprogramFlags::Definition |
            LLVM::DISubprogramFlags::Optimized,
        LLVM::DISubroutineTypeAttr::get(context, llvm::dwarf::DW_CC_normal, {}),
        /*retainedNodes=*/{}, /*annotations=*/{});
  }

  Location addScope(Location loc, LLVM::DISubprogramAttr subprogram) {
    auto line = loc->findInstanceOf<FileLineColLoc>();
    if (!line)
      return UnknownLoc::get(context);
    LLVM::DIFileAttr file = getFile(line);
    if (file == subprogram.getFile())
      return line;
    return FusedLoc::get(
        context, {line},
        LLVM::DILexicalBlockFileAttr::get(context, subprogram, file, 0));
  }

  MLIRContext *context;
  LLVM::DICompileUnitAttr unit;
};

struct EmitPTXPass : fuser::impl::FuserEmitPTXBase<EmitPTXPass> {
  using Base::Base;

  void getDependentDialects(DialectRegistry &registry) const override {
    registerGPUDialectTranslation(registry);
    registerLLVMDialectTranslation(registry);
    registerNVVMDialectTranslation(registry);
  }

  void runOnOperation() override {
    for (auto module :
         llvm::make_early_inc_range(getOperation().getOps<gpu::GPUModuleOp>()))
      if (failed(replaceWithBinary(module)))
        return signalPassFailure();
  }

  LogicalResult replaceWithBinary(gpu::GPUModuleOp module) {
    ArrayAttr targets = module.getTargetsAttr();
    auto target = targets && targets.size() == 1
                      ? dyn_cast<NVVM::NVVMTargetAttr>(targets[0])
                      : nullptr;
    if (!target)
      return emitError(module.getLoc())
             << "expected a gpu.module with one #nvvm.target; run "
                "--fuser-gpu-to-nvvm first";

    if (lineInfo) {
      LineInfo lines(&getContext());
      for (auto function : module.getOps<LLVM::LLVMFuncOp>())
        lines.addTo(function);
    }
    llvm::LLVMContext llvmContext;
    llvmContext.setDiscardValueNames(true);
    std::unique_ptr<llvm::Module> llvmModule =
        translateModuleToLLVMIR(module, llvmContext, module.getName());
    if (!llvmModule)
      return failure();
    llvm::Expected<std::string> code =
        compile(*llvmModule, target, isWorthOverlapping(getOperation()));
    if (!code)
      return emitError(module.getLoc(), llvm::toString(code.takeError()));

    OpBuilder b(module);
    Attribute object = gpu::ObjectAttr::get(
        target,
        format == KernelFormat::PTX ? gpu::CompilationTarget::Assembly
                                    : gpu::CompilationTarget::Offload,
        b.getStringAttr(*code));
    gpu::BinaryOp::create(b, module.getLoc(), module.getName(),
                          /*offloadingHandler=*/nullptr,
                          b.getArrayAttr(object));
    module.erase();
    return success();
  }

  llvm::Expected<std::string>
  compile(llvm::Module &module, NVVM::NVVMTargetAttr target, bool overlaps) {
    llvm::Expected<NVPTXCompiler> compiler =
        NVPTXCompiler::create(target.getChip(), target.getFeatures());
    if (!compiler)
      return compiler.takeError();
    if (llvm::Error error = compiler->prepare(module))
      return error;
    if (format == KernelFormat::PTX) {
      if (overlaps)
        allowDependentLaunch(module);
      return compiler->emit(module);
    }

    std::string code;
    llvm::raw_string_ostream os(code);
    if (format == KernelFormat::Bitcode)
      llvm::WriteBitcodeToFile(module, os);
    else
      os << module;
    return code;
  }
};
} // namespace
