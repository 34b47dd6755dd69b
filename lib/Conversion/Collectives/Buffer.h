// Scratch memory of a collective.
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception

#ifndef FUSER_LIB_CONVERSION_COLLECTIVES_BUFFER_H
#define FUSER_LIB_CONVERSION_COLLECTIVES_BUFFER_H

#include "DeviceBuilder.h"

namespace mlir::fuser {

/// Runs `body` with the builder in front of the launch, to compute on the host.
Val onHost(DeviceBuilder &b, function_ref<Val()> body);

/// A buffer is an array of integers in shared or global memory.
class Buffer {
public:
  Buffer() = default;

  static Buffer getShared(DeviceBuilder &b, StringRef name, unsigned width,
                          int64_t size);
  /// Allocates global memory that lasts for the launch. `size` is an index on
  /// the host.
  static Buffer getWorkspace(DeviceBuilder &b, unsigned width, Val size);
  /// Returns counters that start at zero. The kernel must set them to zero
  /// again before it ends.
  static Buffer getTickets(DeviceBuilder &b, Val count);

  /// Returns the part of the buffer that starts at `offset`.
  Buffer operator+(Operand offset) const;
  /// Returns the same shared buffer in another block of the cluster.
  Buffer inBlock(Val clusterRank) const;
  /// Returns the same remote buffer, but with stores that do not wait. When the
  /// bytes of a store have arrived, they are counted at `mbarrier`, which must
  /// be in the same block as the buffer.
  Buffer reportingTo(const Buffer &mbarrier) const;
  Value getAddress(Val offset) const;

  Val load(Val offset) const { return load(offset, 1).front(); }
  void store(Val offset, Val value) const { store(offset, ArrayRef(value)); }
  /// These move consecutive elements in accesses of up to 16 bytes. The number
  /// of elements is a power of two or a multiple of four, and `offset` is
  /// aligned to match.
  Vals load(Val offset, int64_t count) const;
  void store(Val offset, ArrayRef<Val> values) const;

  /// Starts to fetch the line that holds an element into L2.
  void prefetch(Val offset) const;

  /// These four are relaxed atomics. `increment` returns the old value.
  Val increment(Val offset) const;
  void raiseTo(Val offset, Val value) const;
  Val loadAtomic(Val offset) const;
  void storeAtomic(Val offset, Val value) const;

private:
  Buffer(Value memref, Val base, bool shared)
      : memref(memref), base(base), shared(shared) {}
  Type getElementType() const;
  void storeAsync(Val offset, ArrayRef<Val> words) const;
  StringRef getScope() const { return shared ? "block" : "device"; }

  Value memref;
  Val base;
  bool shared = false;
  std::optional<Val> clusterRank;
  Value mbarrier;
};

/// This is an array of slots that each hold a tuple of values. A tuple is cut
/// into pieces of 16 bytes, and the slots' pieces are interleaved, so that
/// accesses to neighbouring slots are wide and coalesced.
class TupleBuffer {
public:
  TupleBuffer(Buffer words, TypeRange types, Val slots)
      : words(words), types(types), slots(slots) {}

  /// Returns the 32-bit words that one slot takes.
  static int64_t getSlotWords(TypeRange types);

  TupleBuffer inBlock(Val clusterRank) const {
    return {words.inBlock(clusterRank), types, slots};
  }
  TupleBuffer reportingTo(const Buffer &mbarrier) const {
    return {words.reportingTo(mbarrier), types, slots};
  }
  /// Returns the bytes that one `store` writes.
  int64_t getSlotBytes() const { return 4 * getSlotWords(types); }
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
