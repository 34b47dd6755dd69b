// Orders launches by the buffers that they read and write.
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception

#include "LaunchGraph.h"

#include "fuser/Dialect/FuserForeignOps.h"
#include "fuser/Dialect/FuserKernelOps.h"
#include "fuser/Dialect/FuserOps.h"
#include "fuser/Dialect/FuserPieceOps.h"
#include "mlir/Dialect/LLVMIR/NVVMDialect.h"
#include "mlir/Dialect/MemRef/IR/MemRef.h"
#include "mlir/Dialect/Utils/StaticValueUtils.h"

using namespace mlir;
using namespace mlir::fuser;

/// Whether a kernel does anything with a pointer but read through it.
static bool mayWrite(Value pointer) {
  return llvm::any_of(pointer.getUsers(), [&](Operation *user) {
    if (isa<LLVM::GEPOp, LLVM::AddrSpaceCastOp>(user))
      return mayWrite(user->getResult(0));
    if (auto copy = dyn_cast<NVVM::CpAsyncOp>(user))
      return copy.getDst() == pointer;
    return !isa<LLVM::LoadOp, NVVM::PrefetchOp>(user);
  });
}

/// The argument or the allocation that a pointer or a view shows; null if that
/// is unknown.
static Value getBuffer(Value view) {
  while (
      isa_and_present<AddressOp, memref::CastOp, memref::ReinterpretCastOp,
                      memref::ExtractStridedMetadataOp>(view.getDefiningOp()))
    view = view.getDefiningOp()->getOperand(0);
  Operation *op = view.getDefiningOp();
  bool isKnown =
      op ? isa<gpu::AllocOp, DeviceConstantOp, TicketsOp, FaultFlagOp>(op)
         : isa<MemRefType>(view.getType());
  return isKnown ? view : nullptr;
}

static bool isPiece(Value pointer) {
  auto address = pointer.getDefiningOp<AddressOp>();
  Operation *view = address ? address.getSource().getDefiningOp() : nullptr;
  return view && view->hasAttr(kPieceAttrName);
}

static std::optional<int64_t> getBytes(Value buffer) {
  auto allocation = buffer.getDefiningOp<gpu::AllocOp>();
  if (!allocation || !allocation.getType().getElementType().isIntOrFloat())
    return std::nullopt;
  std::optional<SmallVector<int64_t>> extents =
      getConstantIntValues(getAsOpFoldResult(allocation.getDynamicSizes()));
  if (!extents)
    return std::nullopt;
  llvm::copy_if(allocation.getType().getShape(), std::back_inserter(*extents),
                ShapedType::isStatic);
  uint64_t bytes = getElementBytes(buffer.getType());
  for (int64_t extent : *extents)
    bytes = llvm::SaturatingMultiply<uint64_t>(bytes, extent);
  return std::min<uint64_t>(bytes, INT32_MAX);
}

void LaunchGraph::addAccess(Value buffer, bool writes, bool isPiece) {
  unsigned self = nodes.size() - 1;
  auto waitFor = [&](ArrayRef<unsigned> earlier) {
    for (unsigned other : earlier) {
      SmallVector<unsigned> &successors = nodes[other].successors;
      if (other == self || (!successors.empty() && successors.back() == self))
        continue;
      successors.push_back(self);
      ++nodes[self].numPredecessors;
    }
  };
  updatesArgument |= writes && isa<BlockArgument>(buffer);
  History &history = histories[buffer];
  waitFor(history.writers);
  if (writes)
    waitFor(history.readers);
  if (writes && isPiece)
    return history.pieceWriters.push_back(self);
  waitFor(history.pieceWriters);
  if (writes)
    history = {{self}, {}, {}};
  else
    history.readers.push_back(self);
}

LogicalResult LaunchGraph::add(gpu::LaunchFuncOp launch,
                               gpu::GPUFuncOp kernel) {
  auto isMemory = [](Value operand) {
    return isa<LLVM::LLVMPointerType, BaseMemRefType>(operand.getType());
  };
  if (!kernel || launch.getAsyncToken() || launch.getAsyncObject() ||
      !launch.getAsyncDependencies().empty() ||
      llvm::any_of(launch.getKernelOperands(), [&](Value operand) {
        return isMemory(operand) && !getBuffer(operand);
      }))
    return failure();
  nodes.push_back({launch, kernel});
  for (auto [operand, parameter] :
       llvm::zip(launch.getKernelOperands(), kernel.getArguments())) {
    Value buffer = isMemory(operand) ? getBuffer(operand) : nullptr;
    // Kernels only ever set the flag, so their order does not show in it.
    if (!buffer || buffer.getDefiningOp<FaultFlagOp>())
      continue;
    addAccess(buffer, mayWrite(parameter), isPiece(operand));
    nodes.back().temporaries.push_back(buffer);
  }
  return success();
}

/// Fails for an op that no launch may cross.
LogicalResult LaunchGraph::add(Operation *op, SymbolTableCollection &symbols) {
  bool floats = llvm::any_of(op->getOperands(), [&](Value operand) {
    return floating.contains(operand.getDefiningOp());
  });
  if (auto launch = dyn_cast<gpu::LaunchFuncOp>(op)) {
    if (failed(add(launch, symbols.lookupNearestSymbolFrom<gpu::GPUFuncOp>(
                               op, launch.getKernel()))))
      return failure();
  } else if (auto async = dyn_cast<gpu::AsyncOpInterface>(op);
             async &&
             (async.getAsyncToken() || !async.getAsyncDependencies().empty())) {
    return failure();
  } else if (auto free = dyn_cast<gpu::DeallocOp>(op)) {
    Value buffer = getBuffer(free.getMemref());
    if (!buffer || !deallocations.try_emplace(buffer, op).second)
      return failure();
  } else if (isa<CheckOp, GuardOp, GuardLayoutOp>(op)) {
    return failure(floats);
  } else if (!isa<gpu::AllocOp, TicketsOp>(op)) {
    if (!isMemoryEffectFree(op) || op->getNumRegions() > 0 ||
        op->hasTrait<OpTrait::IsTerminator>())
      return failure();
    if (!floats)
      return success();
  }
  floating.insert(op);
  return success();
}

void LaunchGraph::findTemporaries() {
  for (Node &node : nodes) {
    llvm::erase_if(node.temporaries, [&](Value buffer) {
      return !deallocations.contains(buffer);
    });
    for (Value buffer : node.temporaries) {
      if (numUsers[buffer]++ > 0 || !node.newBytes)
        continue;
      std::optional<int64_t> bytes = getBytes(buffer);
      node.newBytes = bytes ? std::optional(*node.newBytes + *bytes) : bytes;
    }
  }
  DenseSet<Value> usedLater;
  for (Node &node : llvm::reverse(nodes))
    for (Value buffer : node.temporaries)
      node.frees |= usedLater.insert(buffer).second;
}

std::vector<LaunchGraph> LaunchGraph::build(Block &body,
                                            SymbolTableCollection &symbols) {
  std::vector<LaunchGraph> graphs;
  LaunchGraph graph;
  for (Operation &op : body) {
    if (succeeded(graph.add(&op, symbols)))
      continue;
    graph.end = &op;
    graph.findTemporaries();
    if (!graph.nodes.empty())
      graphs.push_back(std::move(graph));
    graph = LaunchGraph();
  }
  return graphs;
}

/// Moves a floating op to the end, after the floating ops that it needs.
void LaunchGraph::place(Operation *op) {
  if (!floating.contains(op) || !placed.insert(op).second)
    return;
  for (Value operand : op->getOperands())
    place(operand.getDefiningOp());
  op->moveBefore(end);
}

void LaunchGraph::reorder(ArrayRef<SmallVector<unsigned>> groups) {
  for (ArrayRef<unsigned> group : groups) {
    for (unsigned number : group)
      place(nodes[number].launch);
    for (unsigned number : group)
      for (Value buffer : nodes[number].temporaries)
        if (--numUsers[buffer] == 0)
          place(deallocations[buffer]);
  }
  for (Operation *op : floating)
    place(op);
}
