// Copies a program's constants to the device when its code is loaded.
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception

#include "Host.h"
#include "fuser/Dialect/FuserForeignOps.h"
#include "mlir/Dialect/GPU/IR/GPUDialect.h"
#include "mlir/Dialect/LLVMIR/LLVMDialect.h"
#include "mlir/Dialect/MemRef/IR/MemRef.h"

using namespace mlir;
using namespace mlir::fuser;

/// The default priority of a constructor, which runs after all others.
static constexpr int32_t kLastPriority = 65535;

/// Creates a function that runs at load time, and returns its terminator.
static Operation *createConstructor(Location loc, SymbolTable &symbols) {
  ImplicitLocOpBuilder b(loc, loc.getContext());
  auto function = LLVM::LLVMFuncOp::create(
      b, "upload_constants",
      LLVM::LLVMFunctionType::get(b.getType<LLVM::LLVMVoidType>(), {}),
      LLVM::Linkage::Internal);
  auto name = FlatSymbolRefAttr::get(symbols.insert(function));
  b.setInsertionPointAfter(function);
  LLVM::GlobalCtorsOp::create(b, b.getArrayAttr(name),
                              b.getI32ArrayAttr(kLastPriority),
                              b.getArrayAttr(b.getAttr<LLVM::ZeroAttr>()));
  b.setInsertionPointToEnd(function.addEntryBlock(b));
  return LLVM::ReturnOp::create(b, ValueRange());
}

static memref::GlobalOp createGlobal(Location loc, StringRef name,
                                     MemRefType type, Attribute value,
                                     SymbolTable &symbols) {
  OpBuilder b(loc.getContext());
  auto global = memref::GlobalOp::create(
      b, loc, name, b.getStringAttr("private"), type, value,
      /*constant=*/!isa<UnitAttr>(value), /*alignment=*/IntegerAttr());
  symbols.insert(global);
  return global;
}

static Value getGlobal(ImplicitLocOpBuilder &b, memref::GlobalOp global) {
  return memref::GetGlobalOp::create(b, global.getType(), global.getName());
}

/// Returns the variable that holds the bytes' place on the device.
static memref::GlobalOp upload(ImplicitLocOpBuilder &b, StringRef bytes,
                               SymbolTable &symbols) {
  auto size = static_cast<int64_t>(bytes.size());
  auto type = MemRefType::get(size, b.getI8Type());
  auto data = DenseElementsAttr::get(RankedTensorType::get(size, b.getI8Type()),
                                     arrayRefFromStringRef(bytes));
  memref::GlobalOp source =
      createGlobal(b.getLoc(), "constant", type, data, symbols);
  memref::GlobalOp place =
      createGlobal(b.getLoc(), "constant_on_device", MemRefType::get({}, type),
                   b.getUnitAttr(), symbols);
  Value memory = gpu::AllocOp::create(b, type, Type(), ValueRange(),
                                      ValueRange(), ValueRange())
                     .getMemref();
  gpu::MemcpyOp::create(b, Type(), ValueRange(), memory, getGlobal(b, source));
  memref::StoreOp::create(b, memory, getGlobal(b, place));
  return place;
}

LogicalResult fuser::lowerConstants(ModuleOp module, SymbolTable &symbols) {
  SmallVector<DeviceConstantOp> constants;
  for (auto function : module.getOps<func::FuncOp>())
    function.walk([&](DeviceConstantOp op) { constants.push_back(op); });
  if (constants.empty())
    return success();

  Operation *end = createConstructor(module.getLoc(), symbols);
  // A function's variants share their constants.
  DenseMap<Attribute, memref::GlobalOp> places;
  for (DeviceConstantOp constant : constants) {
    ImplicitLocOpBuilder b(constant.getLoc(), end);
    memref::GlobalOp &place = places[constant.getValue()];
    if (!place) {
      FailureOr<std::string> bytes =
          getConstantBytes(constant.getValue(), constant.getLoc());
      if (failed(bytes))
        return failure();
      place = upload(b, std::move(bytes).value_or(""), symbols);
    }
    b.setInsertionPoint(constant);
    Value memory = memref::LoadOp::create(b, getGlobal(b, place));
    Value view = memref::ViewOp::create(b, constant.getType(), memory,
                                        arith::ConstantIndexOp::create(b, 0),
                                        ValueRange());
    constant.replaceAllUsesWith(view);
    constant.erase();
  }
  addTokens(end->getParentOp());
  return success();
}
