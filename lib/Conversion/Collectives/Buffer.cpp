// Scratch memory of a collective.
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception

#include "Buffer.h"

#include "fuser/Dialect/FuserKernelOps.h"
#include "mlir/Dialect/LLVMIR/LLVMDialect.h"
#include "mlir/Dialect/LLVMIR/NVVMDialect.h"
#include "llvm/ADT/StringExtras.h"
#include "llvm/Support/FormatVariadic.h"

namespace mlir::fuser {

constexpr int64_t kAccessBits = 8 * kMaxAccessBytes;
constexpr int64_t kAccessWords = kAccessBits / 32;

Val onHost(DeviceBuilder &b, function_ref<Val()> body) {
  OpBuilder::InsertionGuard guard(b);
  b.setInsertionPoint(b.getLaunch());
  return body();
}

static Value allocateAtEntry(DeviceBuilder &b, MemoryType memory,
                             StringRef name, unsigned width, int64_t size) {
  b.setInsertionPointToStart(&b.getLaunch().getBody().front());
  return AllocOp::create(b, MemRefType::get(size, b.getIntegerType(width)),
                         memory, name, Value());
}

Buffer Buffer::getShared(DeviceBuilder &b, StringRef name, unsigned width,
                         int64_t size) {
  OpBuilder::InsertionGuard guard(b);
  Value memref = allocateAtEntry(b, MemoryType::Shared, name, width, size);
  return {memref, b.i32(0), /*shared=*/true};
}

Buffer Buffer::getWorkspace(DeviceBuilder &b, unsigned width, Val size) {
  OpBuilder::InsertionGuard guard(b);
  b.setInsertionPoint(b.getLaunch());
  auto type = MemRefType::get(ShapedType::kDynamic, b.getIntegerType(width));
  Value memref = gpu::AllocOp::create(b, type, Type(), ValueRange(),
                                      Value(size), ValueRange())
                     .getMemref();
  b.setInsertionPointAfter(b.getLaunch());
  gpu::DeallocOp::create(b, Type(), ValueRange(), memref);
  b.setInsertionPointToStart(&b.getLaunch().getBody().front());
  return {memref, b.integer(64, 0), /*shared=*/false};
}

Buffer Buffer::getTickets(DeviceBuilder &b, Val count) {
  // Two `fuser.tickets` may give the same memory, so a launch has only one,
  // which each collective extends.
  TicketsOp tickets;
  b.getLaunch().walk([&](AddressOp address) {
    if (auto found = address.getSource().getDefiningOp<TicketsOp>())
      tickets = found;
  });
  Val first = onHost(b, [&] {
    Val taken = tickets ? b.wrap(tickets.getCount()) : count.like(0);
    Val total = taken + count;
    if (tickets) {
      tickets.getCountMutable().assign(total);
      tickets->moveBefore(b.getLaunch());
    } else {
      tickets = TicketsOp::create(
          b, MemRefType::get(ShapedType::kDynamic, b.getI32Type()),
          Value(total));
    }
    return b.fromIndex(taken);
  });
  return {tickets, first, /*shared=*/false};
}

Buffer Buffer::operator+(Operand offset) const {
  Buffer part = *this;
  part.base = base + offset;
  return part;
}

Buffer Buffer::inBlock(Val rank) const {
  Buffer remote = *this;
  remote.clusterRank = rank;
  return remote;
}

Buffer Buffer::reportingTo(const Buffer &mbarrier) const {
  Buffer reporting = *this;
  reporting.mbarrier = mbarrier.getAddress(base.like(0));
  return reporting;
}

Type Buffer::getElementType() const {
  return cast<MemRefType>(memref.getType()).getElementType();
}

Value Buffer::getAddress(Val offset) const {
  DeviceBuilder &b = base.getBuilder();
  auto getPointerType = [&](NVVM::NVVMMemorySpace space) {
    return LLVM::LLVMPointerType::get(b.getContext(), unsigned(space));
  };
  Value first =
      AddressOp::create(b,
                        getPointerType(shared ? NVVM::NVVMMemorySpace::Shared
                                              : NVVM::NVVMMemorySpace::Global),
                        memref);
  if (clusterRank)
    first = NVVM::MapaOp::create(
        b, getPointerType(NVVM::NVVMMemorySpace::SharedCluster), first,
        *clusterRank);
  return LLVM::GEPOp::create(b, first.getType(), getElementType(), first,
                             ValueRange(Value(base + offset)));
}

Vals Buffer::load(Val offset, int64_t count) const {
  DeviceBuilder &b = base.getBuilder();
  Type type = getElementType();
  int64_t width = type.getIntOrFloatBitWidth();
  int64_t lanes = std::min(count, kAccessBits / width);
  if (lanes > 1)
    type = VectorType::get(lanes, type);
  Vals values;
  for (int64_t i = 0; i < count; i += lanes) {
    Val access = clusterRank
                     ? b.make<LLVM::LoadOp>(type, getAddress(offset + i),
                                            unsigned(lanes * width / 8))
                     : b.make<LoadOp>(type, memref, base + offset + i);
    values.append(access.getLanes());
  }
  return values;
}

/// Builds `st.async` as inline assembly, because LLVM has no intrinsic for it.
void Buffer::storeAsync(Val offset, ArrayRef<Val> words) const {
  SmallVector<Value> operands{getAddress(offset), mbarrier};
  SmallVector<std::string> names;
  std::string constraints = "l,l,";
  for (Val word : words) {
    names.push_back("$" + std::to_string(operands.size()));
    operands.push_back(word);
    constraints += "r,";
  }
  std::string text = llvm::formatv(
      "st.async.weak.shared::cluster.mbarrier::complete_tx::bytes{0}.b32 "
      "[$0], {1}, [$1];",
      words.size() == 1 ? "" : ".v" + std::to_string(words.size()),
      words.size() == 1 ? names[0] : "{" + llvm::join(names, ", ") + "}");
  LLVM::InlineAsmOp::create(base.getBuilder(), TypeRange(), operands, text,
                            constraints + "~{memory}",
                            /*has_side_effects=*/true, /*is_align_stack=*/false,
                            LLVM::tailcallkind::TailCallKind::None,
                            LLVM::AsmDialectAttr(), ArrayAttr());
}

void Buffer::store(Val offset, ArrayRef<Val> values) const {
  DeviceBuilder &b = base.getBuilder();
  int64_t width = getElementType().getIntOrFloatBitWidth();
  auto count = int64_t(values.size());
  int64_t lanes = std::min(count, kAccessBits / width);
  for (int64_t i = 0; i < count; i += lanes) {
    if (mbarrier) {
      storeAsync(offset + i, values.slice(i, lanes));
      continue;
    }
    Val access = b.join(values.slice(i, lanes));
    if (clusterRank)
      LLVM::StoreOp::create(b, access, getAddress(offset + i),
                            unsigned(lanes * width / 8));
    else
      StoreOp::create(b, access, memref, base + offset + i);
  }
}

void Buffer::prefetch(Val offset) const {
  DeviceBuilder &b = base.getBuilder();
  NVVM::PrefetchOp::create(
      b, b.getAttr<NVVM::PrefetchCacheLevelAttr>(NVVM::PrefetchCacheLevel::L2),
      NVVM::CacheEvictionPriorityAttr(), getAddress(offset), Value());
}

Val Buffer::increment(Val offset) const {
  DeviceBuilder &b = base.getBuilder();
  Value address = getAddress(offset);
  return b.wrap(
      LLVM::AtomicRMWOp::create(b, LLVM::AtomicBinOp::add, address, b.i32(1),
                                LLVM::AtomicOrdering::monotonic, getScope()));
}

void Buffer::raiseTo(Val offset, Val value) const {
  LLVM::AtomicRMWOp::create(base.getBuilder(), LLVM::AtomicBinOp::umax,
                            getAddress(offset), value,
                            LLVM::AtomicOrdering::monotonic, getScope());
}

Val Buffer::loadAtomic(Val offset) const {
  DeviceBuilder &b = base.getBuilder();
  auto load = LLVM::LoadOp::create(b, b.getI32Type(), getAddress(offset),
                                   /*alignment=*/4);
  load.setOrdering(LLVM::AtomicOrdering::monotonic);
  load.setSyncscope(getScope());
  return b.wrap(load);
}

void Buffer::storeAtomic(Val offset, Val value) const {
  auto store = LLVM::StoreOp::create(base.getBuilder(), value,
                                     getAddress(offset), /*alignment=*/4);
  store.setOrdering(LLVM::AtomicOrdering::monotonic);
  store.setSyncscope(getScope());
}

int64_t TupleBuffer::getSlotWords(TypeRange types) {
  int64_t words = countWords(types);
  return words <= 2 ? words : int64_t(llvm::alignTo(words, kAccessWords));
}

Vals TupleBuffer::load(Val slot) const {
  int64_t total = getSlotWords(types);
  int64_t piece = std::min(total, kAccessWords);
  Vals packed;
  for (int64_t i = 0; i < total; i += piece)
    packed.append(words.load(slots * i + slot * piece, piece));
  return unpackWords(packed, types);
}

void TupleBuffer::store(Val slot, ArrayRef<Val> values) const {
  int64_t total = getSlotWords(types);
  int64_t piece = std::min(total, kAccessWords);
  Vals packed = packWords(values);
  packed.resize(total, packed.front());
  for (int64_t i = 0; i < total; i += piece)
    words.store(slots * i + slot * piece, ArrayRef(packed).slice(i, piece));
}

Val alternate(DeviceBuilder &b) {
  Value cell;
  {
    OpBuilder::InsertionGuard guard(b);
    cell = allocateAtEntry(b, MemoryType::Local, "turn", 32, 1);
    Val zero = b.i32(0);
    StoreOp::create(b, zero, cell, zero);
  }
  Val zero = b.i32(0);
  Val turn = b.make<LoadOp>(b.getI32Type(), cell, zero);
  StoreOp::create(b, turn ^ 1, cell, zero);
  return turn;
}

} // namespace mlir::fuser
