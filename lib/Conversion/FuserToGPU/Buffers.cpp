//===- Buffers.cpp - Buffers to pointers ----------------------------------===//
//
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//

#include "Buffers.h"

#include "fuser/Dialect/FuserOps.h"
#include "mlir/Dialect/Arith/IR/Arith.h"
#include "mlir/Dialect/LLVMIR/NVVMDialect.h"
#include "mlir/IR/TypeUtilities.h"
#include "llvm/ADT/SetVector.h"
#include "llvm/ADT/StringExtras.h"

using namespace mlir;
using namespace mlir::fuser;

/// CUDA's limit on a thread's local memory.
constexpr int64_t kMaxLocalBytes = int64_t{512} * 1024;

static Type getPointerType(MLIRContext *context, NVVM::NVVMMemorySpace space) {
  return LLVM::LLVMPointerType::get(context, static_cast<unsigned>(space));
}

/// How `type` lies in memory. A bool takes a byte, and LLVM has no 8-bit float.
static Type getStorageType(Type type) {
  if (getElementTypeOrSelf(type).getIntOrFloatBitWidth() > 8)
    return type;
  Type byte = IntegerType::get(type.getContext(), 8);
  auto vector = dyn_cast<VectorType>(type);
  return vector ? vector.clone(byte) : byte;
}

/// The backend makes one instruction of an access only if it is told this.
static unsigned getAlignment(Type accessed) {
  auto vector = dyn_cast<VectorType>(accessed);
  int64_t lanes = vector ? vector.getNumElements() : 1;
  return llvm::MinAlign(lanes * getElementBytes(accessed), kBufferAlignment);
}

/// The size of a static buffer, kept from overflowing a sum of many.
static int64_t getBytes(MemRefType type) {
  return std::min<int64_t>(type.getNumElements(), int64_t{1} << 36) *
         getElementBytes(type);
}

namespace {
class BufferLowering {
public:
  explicit BufferLowering(gpu::LaunchOp launch)
      : launch(launch), host(launch.getLoc(), launch),
        entry(ImplicitLocOpBuilder::atBlockBegin(launch.getLoc(),
                                                 &launch.getBody().front())) {}

  LogicalResult placeLocal(ArrayRef<AllocOp> buffers);
  FailureOr<SharedMemory> placeShared(ArrayRef<AllocOp> buffers);
  LogicalResult lowerAccess(Operation *op);

private:
  bool isOnHost(Value value) {
    return !launch.getBody().isAncestor(value.getParentRegion());
  }
  Value getPointer(Value buffer);
  Value lower(ImplicitLocOpBuilder &b, LoadOp load, Value address);
  void lower(ImplicitLocOpBuilder &b, StoreOp store, Value address);

  gpu::LaunchOp launch;
  /// Just before the launch, and at the top of its body.
  ImplicitLocOpBuilder host, entry;
  DenseMap<Value, Value> pointers;
};
} // namespace

LogicalResult BufferLowering::placeLocal(ArrayRef<AllocOp> buffers) {
  int64_t total = 0;
  for (AllocOp buffer : buffers) {
    MemRefType type = buffer.getType();
    total += getBytes(type);
    if (total > kMaxLocalBytes)
      return emitError(buffer.getLoc())
             << buffer.getName() << " takes a thread's buffers to " << total
             << " bytes, but the limit is " << kMaxLocalBytes
             << "; inline it further, or spread it over more threads";
    Value count =
        arith::ConstantIntOp::create(entry, type.getNumElements(), 32);
    pointers[buffer] = LLVM::AllocaOp::create(
        entry, buffer.getLoc(), entry.getType<LLVM::LLVMPointerType>(),
        getStorageType(type.getElementType()), count, kBufferAlignment);
  }
  return success();
}

/// The offsets of static shared buffers, and the bytes that they take together.
/// They share memory only if they must, since that costs barriers.
static std::pair<SmallVector<int64_t>, int64_t>
layOut(gpu::LaunchOp launch, ArrayRef<AllocOp> buffers, int64_t limit) {
  SmallVector<int64_t> bytes, offsets;
  int64_t total = 0;
  for (AllocOp buffer : buffers) {
    bytes.push_back(
        int64_t(llvm::alignTo(getBytes(buffer.getType()), kBufferAlignment)));
    offsets.push_back(std::exchange(total, total + bytes.back()));
  }
  if (total <= limit)
    return {offsets, total};
  offsets = overlay(launch, buffers, bytes);
  total = 0;
  for (auto [offset, size] : llvm::zip_equal(offsets, bytes))
    total = std::max(total, offset + size);
  return {offsets, total};
}

/// The most that a block can take while as many blocks share an SM as its
/// schedule counts on. A cooperative grid could not be launched otherwise.
static int64_t getShare(gpu::LaunchOp launch, int64_t limit) {
  // The driver keeps this much of an SM's shared memory for each block.
  constexpr int64_t kReservedBytes = 1024;
  auto blocks = launch->getAttrOfType<IntegerAttr>(FuserDialect::kMinBlocks);
  int64_t count = blocks ? blocks.getValue().getLimitedValue(limit) : 1;
  return count > 1 ? limit / count - kReservedBytes : limit;
}

FailureOr<SharedMemory> BufferLowering::placeShared(ArrayRef<AllocOp> buffers) {
  if (buffers.empty())
    return SharedMemory();

  Type pointerType =
      getPointerType(host.getContext(), NVVM::NVVMMemorySpace::Shared);
  Value base = LLVM::AddressOfOp::create(entry, pointerType, kSharedSymbol);
  auto index = [&](int64_t n) {
    return arith::ConstantIndexOp::create(host, n);
  };

  int64_t limit = DeviceAttr::lookup(launch).getSharedPerBlock();
  auto [offsets, staticBytes] = layOut(
      launch, buffers.take_while([](AllocOp op) { return !op.getSize(); }),
      getShare(launch, limit));

  llvm::SetVector<StringRef> names;
  SmallVector<Attribute> layout;
  Value end = index(staticBytes);
  for (size_t number : llvm::seq(buffers.size())) {
    AllocOp buffer = buffers[number];
    Value size = buffer.getSize();
    int64_t start = size ? staticBytes : offsets[number];
    Value offset = entry.createOrFold<arith::IndexCastOp>(
        entry.getI32Type(), size ? end : index(start));
    pointers[buffer] = LLVM::GEPOp::create(entry, pointerType,
                                           entry.getI8Type(), base, offset);
    int64_t elementBytes = getElementBytes(buffer.getType());
    names.insert(buffer.getName());
    layout.push_back(
        host.getAttr<SharedBufferAttr>(buffer.getName(), start, elementBytes));
    if (!size)
      continue;
    if (!isOnHost(size))
      return buffer.emitOpError("needs a size from outside the launch");
    Value bytes = arith::MulIOp::create(host, size, index(elementBytes));
    bytes = arith::AddIOp::create(host, bytes, index(kBufferAlignment - 1));
    bytes = arith::AndIOp::create(host, bytes, index(-kBufferAlignment));
    end = host.createOrFold<arith::AddIOp>(end, bytes);
  }

  AllocOp last = buffers.back();
  std::string subject = "the shared memory for " + llvm::join(names, ", ");
  if (staticBytes > limit)
    return emitError(last.getLoc())
           << subject << " is " << staticBytes
           << " bytes, but a block can have " << limit
           << "; inline the tensors further, or use smaller tiles";
  if (last.getSize())
    CheckOp::create(host, last.getLoc(), end, Relation::AtMost, index(limit),
                    subject + " is {0} bytes, but a block can have {1}");
  return SharedMemory{
      host.createOrFold<arith::IndexCastOp>(host.getI32Type(), end), layout};
}

/// Null for a buffer that is neither allocated in the launch nor the host's.
Value BufferLowering::getPointer(Value buffer) {
  Value &pointer = pointers[buffer];
  if (!pointer && isOnHost(buffer))
    pointer = AddressOp::create(
        host, getPointerType(host.getContext(), NVVM::NVVMMemorySpace::Global),
        buffer);
  return pointer;
}

Value BufferLowering::lower(ImplicitLocOpBuilder &b, LoadOp load,
                            Value address) {
  Type type = load.getType();
  Type storage = getStorageType(type);
  auto raw = LLVM::LoadOp::create(b, storage, address, getAlignment(type));
  // This is what selects the read-only cache.
  raw.setInvariant(load.getReadonly() && isOnHost(load.getBuffer()));
  if (storage == type)
    return raw;
  if (isa<FloatType>(getElementTypeOrSelf(type)))
    return arith::BitcastOp::create(b, type, raw);
  return arith::CmpIOp::create(b, arith::CmpIPredicate::ne, raw,
                               LLVM::ZeroOp::create(b, storage));
}

void BufferLowering::lower(ImplicitLocOpBuilder &b, StoreOp store,
                           Value address) {
  Value value = store.getValue();
  Type storage = getStorageType(value.getType());
  if (storage != value.getType())
    value = isa<FloatType>(getElementTypeOrSelf(value))
                ? Value(arith::BitcastOp::create(b, storage, value))
                : Value(arith::ExtUIOp::create(b, storage, value));
  LLVM::StoreOp::create(b, value, address, getAlignment(storage));
}

LogicalResult BufferLowering::lowerAccess(Operation *op) {
  auto store = dyn_cast<StoreOp>(op);
  Value buffer = store ? store.getBuffer() : op->getOperand(0);
  Value pointer =
      isa<LoadOp, StoreOp, AddressOp>(op) ? getPointer(buffer) : nullptr;
  if (!pointer)
    return op->emitOpError(
        "cannot use a buffer in a kernel; expected fuser.load, fuser.store or "
        "fuser.address on a fuser.alloc or on a buffer of the host");

  ImplicitLocOpBuilder b(op->getLoc(), op);
  auto addressAt = [&](Value offset) -> Value {
    return LLVM::GEPOp::create(b, pointer.getType(),
                               getStorageType(getElementTypeOrSelf(buffer)),
                               pointer, offset, LLVM::GEPNoWrapFlags::inbounds);
  };
  if (store) {
    lower(b, store, addressAt(store.getOffset()));
  } else if (auto load = dyn_cast<LoadOp>(op)) {
    load.replaceAllUsesWith(lower(b, load, addressAt(load.getOffset())));
  } else {
    Type type = op->getResult(0).getType();
    if (type != pointer.getType())
      pointer = LLVM::AddrSpaceCastOp::create(b, type, pointer);
    op->getResult(0).replaceAllUsesWith(pointer);
  }
  op->erase();
  return success();
}

FailureOr<SharedMemory> fuser::lowerBuffers(gpu::LaunchOp launch) {
  SmallVector<AllocOp> local, shared, dynamic;
  SmallVector<Operation *> accesses;
  launch.getBody().walk([&](Operation *op) {
    if (auto buffer = dyn_cast<AllocOp>(op))
      (buffer.getMemory() != MemoryType::Shared ? local
       : buffer.getSize()                       ? dynamic
                                                : shared)
          .push_back(buffer);
    else if (any_of(op->getOperandTypes(), llvm::IsaPred<BaseMemRefType>))
      accesses.push_back(op);
  });

  // Static buffers come first, so that their offsets are constants.
  shared.append(dynamic);

  BufferLowering lowering(launch);
  if (failed(lowering.placeLocal(local)))
    return failure();
  FailureOr<SharedMemory> memory = lowering.placeShared(shared);
  if (failed(memory))
    return failure();
  for (Operation *op : accesses)
    if (failed(lowering.lowerAccess(op)))
      return failure();
  for (AllocOp buffer : llvm::concat<AllocOp>(local, shared))
    buffer.erase();
  return memory;
}
