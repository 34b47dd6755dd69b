// The memory in which a kernel's threads wait for their next launch.
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception

#include "Frames.h"

#include "mlir/Dialect/LLVMIR/LLVMDialect.h"

#include <numeric>

namespace mlir::fuser {

/// A thread has 255 registers, so a longer local buffer is in memory anyway.
constexpr int64_t kMaxUnrolledCopy = 256;

Value Frames::allocate(Type element, Value count) {
  Value memory =
      gpu::AllocOp::create(host, MemRefType::get(ShapedType::kDynamic, element),
                           Type(), ValueRange(), count, ValueRange())
          .getMemref();
  OpBuilder::InsertionGuard guard(host);
  host.setInsertionPointAfter(launches);
  gpu::DeallocOp::create(host, Type(), ValueRange(), memory);
  return memory;
}

Frames::Frames(DeviceBuilder &b, Operation *launches)
    : b(b), launches(launches), host(launches->getLoc(), launches),
      words(arith::ConstantIndexOp::create(host, 0)) {
  gpu::LaunchOp launch = b.getLaunch();
  auto getVolume = [&](gpu::KernelDim3 sizes) {
    return host.createOrFold<arith::MulIOp>(
        host.createOrFold<arith::MulIOp>(sizes.x, sizes.y), sizes.z);
  };
  gpu::KernelDim3 id = launch.getBlockIds();
  gpu::KernelDim3 grid = launch.getGridSizeOperandValues();
  blocks = getVolume(grid);
  blockSize = getVolume(launch.getBlockSizeOperandValues());
  threads = host.createOrFold<arith::MulIOp>(blocks, blockSize);
  block = b.fromIndex((b.wrap(id.z) * b.wrap(grid.y) + b.wrap(id.y)) *
                              b.wrap(grid.x) +
                          b.wrap(id.x),
                      64);
  thread = block * b.fromIndex(blockSize, 64) + b.getThread();
  frame = allocate(b.getI32Type(), arith::MulIOp::create(host, threads, words));
}

/// An index or a pointer is kept as 64 bits.
static Type getBitsType(Type type) {
  return isa<IndexType, LLVM::LLVMPointerType>(type)
             ? IntegerType::get(type.getContext(), 64)
             : type;
}

int64_t Frames::reserve(TypeRange types) {
  int64_t first = words.value();
  words.setValueAttr(b.getIndexAttr(
      first + countWords(llvm::map_to_vector(types, getBitsType))));
  return first;
}

void Frames::save(int64_t first, ValueRange values) {
  Vals bits;
  for (Value value : values)
    bits.push_back(value.getType().isIndex() ? b.fromIndex(value, 64)
                   : isa<LLVM::LLVMPointerType>(value.getType())
                       ? b.make<LLVM::PtrToIntOp>(b.getI64Type(), value)
                       : b.wrap(value));
  for (Val word : packWords(bits))
    StoreOp::create(b, word, frame,
                    thread + b.fromIndex(threads, 64) * first++);
}

Vals Frames::restore(int64_t first, TypeRange types) {
  if (types.empty())
    return {};
  SmallVector<Type> stored = llvm::map_to_vector(types, getBitsType);
  Vals packed;
  for (int64_t word : llvm::seq(first, first + countWords(stored)))
    packed.push_back(b.make<LoadOp>(b.getI32Type(), frame,
                                    thread + b.fromIndex(threads, 64) * word));
  Vals values = unpackWords(packed, stored);
  for (auto [value, type] : llvm::zip_equal(values, types))
    if (type.isIndex())
      value = b.make<arith::IndexCastOp>(type, Value(value));
    else if (isa<LLVM::LLVMPointerType>(type))
      value = b.make<LLVM::IntToPtrOp>(type, Value(value));
  return values;
}

Value Frames::getSize(AllocOp buffer) {
  if (Value size = buffer.getSize())
    return size;
  return arith::ConstantIndexOp::create(host, buffer.getType().getDimSize(0));
}

/// Gives the index and the type of each piece that falls to this thread.
void Frames::forEachPiece(AllocOp buffer, function_ref<void(Val, Type)> visit) {
  MemRefType type = buffer.getType();
  int64_t size = type.getDimSize(0);
  int64_t lanes = isShared(buffer) && type.hasStaticShape()
                      ? std::gcd(size, kMaxAccessBytes / getElementBytes(type))
                      : 1;
  Type piece = lanes > 1 ? VectorType::get(lanes, type.getElementType())
                         : type.getElementType();
  auto visitAt = [&](Val index) { visit(index, piece); };
  if (isShared(buffer))
    b.forRange(b.getThread() * lanes, b.fromIndex(getSize(buffer)),
               b.fromIndex(blockSize) * lanes, visitAt);
  else if (size > kMaxUnrolledCopy)
    b.forRange(b.i32(0), size, 1, visitAt);
  else
    for (int64_t index : llvm::seq(size))
      visitAt(b.i32(index));
}

void Frames::copy(AllocOp buffer, bool isSaving) {
  Value size = getSize(buffer);
  Value &outside = copies[buffer];
  if (!outside)
    outside = allocate(buffer.getType().getElementType(),
                       host.createOrFold<arith::MulIOp>(
                           size, isShared(buffer) ? blocks : threads));
  forEachPiece(buffer, [&](Val index, Type piece) {
    Val place = isShared(buffer) ? block * b.fromIndex(size, 64) + index
                                 : thread + b.fromIndex(threads, 64) * index;
    if (isSaving)
      StoreOp::create(b, b.make<LoadOp>(piece, buffer, index), outside, place);
    else
      StoreOp::create(b, b.make<LoadOp>(piece, outside, place), buffer, index);
  });
}

void Frames::clear(AllocOp buffer) {
  forEachPiece(buffer, [&](Val index, Type piece) {
    StoreOp::create(b, b.make<arith::ConstantOp>(b.getZeroAttr(piece)), buffer,
                    index);
  });
}

} // namespace mlir::fuser
