//===- Buffer.h - Scratch memory of a collective ----------------*- C++ -*-===//
//
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//

#ifndef FUSER_LIB_CONVERSION_COLLECTIVES_BUFFER_H
#define FUSER_LIB_CONVERSION_COLLECTIVES_BUFFER_H

#include "DeviceBuilder.h"

namespace mlir::fuser {

/// Runs `body` with the builder in front of the launch, to compute on the host.
Val onHost(DeviceBuilder &b, function_ref<Val()> body);

/// An array of integers in shared or global memory.
class Buffer {
public:
  Buffer() = default;

  static Buffer getShared(DeviceBuilder &b, StringRef name, unsigned width,
                          int64_t size);
  /// Global memory that lasts for the launch. `size` is an index on the host.
  static Buffer getWorkspace(DeviceBuilder &b, unsigned width, Val size);
  /// Counters that hold zero, and must again when the kernel ends.
  static Buffer getTickets(DeviceBuilder &b, Val count);

  /// The part that starts at `offset`.
  Buffer operator+(Operand offset) const;
  /// This shared buffer in another block of the cluster.
  Buffer inBlock(Val clusterRank) const;

  Val load(Val offset) const { return load(offset, 1).front(); }
  void store(Val offset, Val value) const { store(offset, ArrayRef(value)); }
  /// Consecutive elements, in accesses of up to 16 bytes. Their number is a
  /// power of two or a multiple of four, and `offset` is aligned to match.
  Vals load(Val offset, int64_t count) const;
  void store(Val offset, ArrayRef<Val> values) const;

  /// Relaxed atomics. `increment` returns the old value.
  Val increment(Val offset) const;
  void raiseTo(Val offset, Val value) const;
  Val loadAtomic(Val offset) const;
  void storeAtomic(Val offset, Val value) const;

private:
  Buffer(Value memref, Val base, bool shared)
      : memref(memref), base(base), shared(shared) {}
  Type getElementType() const;
  Value getAddress(Val offset) const;
  StringRef getScope() const { return shared ? "block" : "device"; }

  Value memref;
  Val base;
  bool shared = false;
  std::optional<Val> clusterRank;
};

/// Slots that each hold a tuple of values. A tuple is cut into pieces of 16
/// bytes, and the slots' pieces are interleaved, so that accesses to
/// neighbouring slots are wide and coalesced.
class TupleBuffer {
public:
  TupleBuffer(Buffer words, TypeRange types, Val slots)
      : words(words), types(types), slots(slots) {}

  /// The 32-bit words that one slot takes.
  static int64_t getSlotWords(TypeRange types);

  TupleBuffer inBlock(Val clusterRank) const {
    return {words.inBlock(clusterRank), types, slots};
  }
  Vals load(Val slot) const;
  void store(Val slot, ArrayRef<Val> values) const;

private:
  Buffer words;
  SmallVector<Type> types;
  Val slots;
};

/// Returns 0 and 1 in turn each time that a thread passes this point. Code that
/// alternates between two buffers needs no barrier after its reads: the barrier
/// of the next turn separates them from the writes of the turn after it.
Val alternate(DeviceBuilder &b);

} // namespace mlir::fuser

#endif // FUSER_LIB_CONVERSION_COLLECTIVES_BUFFER_H
