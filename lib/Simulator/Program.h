//===- Program.h - A kernel, decoded for the simulator ----------*- C++ -*-===//
//
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//
//
// The simulator runs a kernel as the hardware does, a warp at a time: each
// instruction acts on the 32 lanes of its registers, under a mask. That spreads
// the cost of interpreting over 32 threads, so there is no need for a JIT
// compiler, whose latency would dwarf the run of most kernels.
//
// A program is the kernel's LLVM IR with everything made scalar. A vector or a
// struct is a list of registers, a phi is a copy on each incoming edge, and a
// pointer is a 64-bit integer that also says which buffer it was derived from.
//
//===----------------------------------------------------------------------===//

#ifndef FUSER_LIB_SIMULATOR_PROGRAM_H
#define FUSER_LIB_SIMULATOR_PROGRAM_H

#include "fuser/Runtime/Device.h"

#include "llvm/ADT/SmallVector.h"
#include "llvm/ADT/bit.h"

#include <optional>
#include <vector>

namespace llvm {
class Function;
} // namespace llvm

namespace mlir::fuser::sim {

constexpr unsigned kWarpSize = 32;

using Bits = __uint128_t;
using LaneMask = uint32_t;
constexpr LaneMask kAllLanes = ~LaneMask{0};

inline LaneMask laneBit(unsigned lane) { return LaneMask{1} << lane; }
inline unsigned firstLane(LaneMask lanes) { return llvm::countr_zero(lanes); }

/// The lanes of a mask, in order, for a range-based loop.
struct EachLane {
  explicit EachLane(LaneMask lanes) : rest(lanes) {}
  EachLane begin() const { return *this; }
  EachLane end() const { return EachLane(0); }
  bool operator!=(EachLane other) const { return rest != other.rest; }
  unsigned operator*() const { return firstLane(rest); }
  void operator++() { rest &= rest - 1; }

private:
  LaneMask rest;
};

//===----------------------------------------------------------------------===//
// Registers
//===----------------------------------------------------------------------===//

struct ScalarType {
  enum Format : uint8_t { Integer, Half, BFloat, Float, Double };

  uint8_t bits = 0;
  Format format = Integer;

  static constexpr ScalarType getInteger(unsigned bits) {
    return {static_cast<uint8_t>(bits), Integer};
  }
  bool isFloat() const { return format != Integer; }
  bool operator==(ScalarType other) const {
    return bits == other.bits && format == other.format;
  }
  /// The size of a value in memory, and that of a lane, which holds the value
  /// zero-extended.
  unsigned getStoreSize() const { return (bits + 7) / 8; }
  unsigned getLaneSize() const { return bits <= 32 ? 4 : bits <= 64 ? 8 : 16; }
};

constexpr ScalarType kI1{1}, kI16{16}, kI32{32}, kI64{64}, kI128{128},
    kF16{16, ScalarType::Half}, kBF16{16, ScalarType::BFloat},
    kF32{32, ScalarType::Float}, kF64{64, ScalarType::Double};

/// The head of a register in a register file. Its 32 lanes follow it.
struct alignas(16) Register {
  /// The lanes whose value depends on something never initialized.
  LaneMask undefined = 0;
  /// Under the NaN trap: the lanes that carry a NaN, and the instruction where
  /// one of them arose.
  LaneMask nan = 0;
  uint32_t nanOrigin = 0;

  /// The room that a register takes in its file, in heads.
  static unsigned getFootprint(unsigned laneSize) {
    return 1 + kWarpSize * laneSize / sizeof(Register);
  }

  template <typename T>
  T *lanes() {
    return reinterpret_cast<T *>(this + 1);
  }
  template <typename T>
  const T *lanes() const {
    return reinterpret_cast<const T *>(this + 1);
  }

  Bits get(ScalarType type, unsigned lane) const {
    return type.bits <= 32   ? lanes<uint32_t>()[lane]
           : type.bits <= 64 ? lanes<uint64_t>()[lane]
                             : lanes<Bits>()[lane];
  }
  void set(ScalarType type, unsigned lane, Bits value) {
    if (type.bits <= 32)
      lanes<uint32_t>()[lane] = value;
    else if (type.bits <= 64)
      lanes<uint64_t>()[lane] = value;
    else
      lanes<Bits>()[lane] = value;
  }
  void setUndefined(LaneMask active, LaneMask lanes) {
    undefined = (undefined & ~active) | (lanes & active);
    nan &= ~active;
  }
};

/// Names a register: one of the launch's constants, or one of a warp's own.
/// The default is the constant zero, which stands for "none".
struct Reg {
  /// The position in the file; before allocation, a virtual register's number.
  uint32_t position = 0;
  ScalarType type;
  bool isConstant = true;

  /// The same bits under another type of the same lane size.
  Reg as(ScalarType other) const { return {position, other, isConstant}; }
  Reg asInteger() const { return as(ScalarType::getInteger(type.bits)); }
};

/// Computes `lanes` of a result, which is never one of the operands. `bits` is
/// the width of an integer operation.
using LaneFunction = void (*)(Register &result, const Register &a,
                              const Register &b, const Register &c,
                              LaneMask lanes, unsigned bits);

//===----------------------------------------------------------------------===//
// Memory
//===----------------------------------------------------------------------===//

/// An address is [cluster rank + 1 : 8][region : 12][offset : 44], with a
/// region's first byte in the middle of its range of offsets. An index that
/// strays therefore never lands in another buffer, and the fault can name the
/// one that was meant. The rank is 0 except after `mapa`.
struct Address {
  static constexpr unsigned kRegionShift = 44, kRankShift = 56;
  static constexpr unsigned kMaxRegions = 1 << (kRankShift - kRegionShift);
  static constexpr uint64_t kWithoutRank = (uint64_t{1} << kRankShift) - 1;

  static uint64_t getBase(uint64_t region) {
    return (2 * region + 1) << (kRegionShift - 1);
  }
  static unsigned getRegion(uint64_t address) {
    return (address & kWithoutRank) >> kRegionShift;
  }
};

enum class Space : uint8_t { None, Global, Constant, Shared, Local };

/// Memory that the kernel declares: a global variable or an `alloca`.
struct Variable {
  Space space = Space::None;
  std::string name;
  /// The place in a block's shared memory, or in a thread's local memory.
  uint64_t offset = 0, size = 0;
  bool isDynamicShared = false;
  std::vector<uint8_t> initializer;
};

/// A tensor in the dynamic shared memory.
struct SharedBuffer {
  std::string name;
  uint64_t offset = 0;
  unsigned elementSize = 1;
};

//===----------------------------------------------------------------------===//
// Instructions
//===----------------------------------------------------------------------===//

enum class Opcode : uint8_t {
  Compute,         ///< result = function(operands)
  ReadSpecial,     ///< result = a special register
  Jump,            ///< go to targets[0]
  Branch,          ///< go to targets[operands[0] ? 0 : 1]
  Exit,            ///< end the thread
  Trap,            ///< fault
  FailAssertion,   ///< fault, with the message at operands[0]
  Load,            ///< parts = *operands[0]
  Store,           ///< *operands[0] = parts
  Atomic,          ///< result = *operands[0], replaced by function(result, ...)
  Fence,           ///< order memory accesses
  Print,           ///< vprintf(operands[0], operands[1])
  Barrier,         ///< result = how many threads of the block had operands[0]
  ClusterArrive,   ///< the two halves of a cluster's barrier
  ClusterWait,     ///<
  SyncWarp,        ///< from here on, operands[0] names the lanes taking part
  Shuffle,         ///< result = operands[1] in lane operands[2]
  Ballot,          ///< result = the lanes that have operands[1]
  Match,           ///< result = the lanes with the same operands[1]
  ReduceAcrossWarp ///< result = operands[1] of all lanes, under function
};

/// How the lanes that are undefined in an operand affect a computed result.
enum class Dependence : uint8_t {
  /// It needs all of its operands.
  All,
  /// It holds the bits of its two operands side by side. Definedness is not
  /// tracked for single bits, so one defined operand is given the benefit of
  /// the doubt.
  Packed,
  /// A defined zero, or a defined one, decides it.
  ZeroDecides,
  OneDecides,
  /// It needs the condition and the chosen operand.
  Chosen,
};

enum class Rounding : uint8_t { Nearest, Zero, Down, Up };

enum class Special : uint8_t {
  ThreadId,
  BlockSize,
  BlockId,
  GridSize,
  ClusterId,
  NumClusters,
  BlockIdInCluster,
  ClusterSize,
  RankInCluster,
  BlocksInCluster,
  LaneId,
  WarpId,
  ActiveLanes,
  DynamicSharedSize,
};

/// The threads that an atomic access or a fence synchronizes with.
enum class Scope : uint8_t { Block, Cluster, Device };

struct MemoryOrder {
  /// As in PTX, a volatile access is a relaxed atomic one.
  bool isAtomic = false;
  bool acquires = false, releases = false;
  Scope scope = Scope::Device;
};

struct Instruction {
  Opcode opcode = Opcode::Compute;
  Dependence dependence = Dependence::All;
  Rounding rounding = Rounding::Nearest;
  /// What to pass to `function` as the width.
  uint8_t bits = 0;
  MemoryOrder order;
  LaneFunction function = nullptr;
  Reg result, operands[3];

  /// An index into `Program::locations`.
  uint32_t location = 0;
  Special special = Special::ThreadId;
  uint8_t axis = 0;
  uint32_t targets[2] = {0, 0};
  /// The bytes that each lane accesses, and their promised alignment.
  uint32_t size = 0, alignment = 1;
  /// The values in those bytes, in order.
  llvm::SmallVector<Reg, 0> parts;
};

struct Program {
  static constexpr unsigned kAddressBits = 24;
  static constexpr uint32_t kMaxInstructions = 1 << kAddressBits;

  std::string name;
  /// In an order where lanes that wait at the lowest address reconverge: each
  /// block follows its dominators, and a loop's exits follow its body.
  std::vector<Instruction> instructions;
  /// "file:line"; the first is empty, for instructions with no location.
  std::vector<std::string> locations{""};

  /// A launch copies the constants, and fills in the parameters among them.
  std::vector<Register> constants;
  struct Parameter {
    Reg reg;
    bool isPointer;
  };
  std::vector<Parameter> parameters;
  /// The length of a warp's register file.
  uint32_t frameSize = 0;

  /// Indexed by region. Null pointers fall in the first, which is empty.
  std::vector<Variable> variables{Variable{}};
  std::vector<SharedBuffer> sharedBuffers;
  uint64_t staticSharedSize = 0, localSize = 0;

  /// What the kernel was compiled to assume about its launches.
  std::optional<Dim3> maxBlock, requiredBlock, requiredCluster;
};

/// Decodes a kernel, changing it on the way. Whatever the simulator does not
/// know is an error here, not a surprise at run time.
llvm::Expected<Program> decodeKernel(llvm::Function &kernel);

/// Gives each virtual register a place in the register file, and sets
/// `frameSize`. Registers whose lives do not overlap share a place.
void allocateRegisters(Program &program, unsigned numVirtualRegisters);

} // namespace mlir::fuser::sim

#endif // FUSER_LIB_SIMULATOR_PROGRAM_H
