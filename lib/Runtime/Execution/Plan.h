// A host function in a form that runs without MLIR.
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception

// A launch plan is straight-line code, and no size in it depends on an address.
// So a call has two phases. `evaluate` runs all the scalar code, guards and
// checks over a file of registers, and touches nothing else; it can be tried on
// one variant after another. Every size, stride and grid is then in a register,
// and `Call` places the buffers and makes the launches.

#ifndef FUSER_RUNTIME_PLAN_H
#define FUSER_RUNTIME_PLAN_H

#include "fuser/Runtime/Argument.h"
#include "fuser/Support/Layout.h"
#include "llvm/Support/Error.h"

#include <array>

namespace mlir::fuser::runtime {

/// A register holds an integer, sign-extended from its width, or the bits of a
/// double that its type can represent. The file starts with the arguments: one
/// register for a scalar, and for a tensor its address, sizes and strides.
using Register = uint32_t;
/// An index into `Plan::strings`.
using StringId = uint32_t;

// clang-format off
enum class Opcode : uint32_t {
  // On integers of `type` bits. Division by zero gives zero.
  Add, Sub, Mul, MulHighS, MulHighU,
  DivS, DivU, CeilDivS, CeilDivU, FloorDivS, RemS, RemU, Power,
  And, Or, Xor, ShiftLeft, ShiftRightS, ShiftRightU,
  MinS, MinU, MaxS, MaxU, Abs, LeadingZeros, TrailingZeros, CountOnes,
  Truncate, ZeroExtend, FloatToS, FloatToU,
  /// `c` is the set of `Ordering`s that give true.
  CompareS, CompareU, CompareF,
  Select,

  // On floats of the `ElementType` in `type`.
  /// `c` indexes the table behind `findFloatFunction`.
  FloatFunction,
  FusedMultiplyAdd, FloatFromS, FloatFromU, FloatFromBits, FloatToBits,

  // These write nothing. A guard's `result` is the string that describes it.
  /// Misses unless `b <= a <= c`.
  GuardRange,
  /// Misses unless `b` divides `a`.
  GuardMultiple,
  /// Misses unless the argument at `a`, of `type`, has the layout `c`.
  GuardLayout,
  /// Rejects the call with the message `c`.
  CheckEqual, CheckAtMost, CheckMultiple,
};
// clang-format on

enum Ordering : uint32_t { Less = 1, Equal = 2, Greater = 4, Unordered = 8 };

struct Instruction {
  Opcode opcode;
  uint32_t type;
  Register result, a, b, c;

  bool isGuard() const {
    return opcode >= Opcode::GuardRange && opcode <= Opcode::GuardLayout;
  }
};

/// Returns the operand `c` with which `FloatFunction` computes the op `name`.
std::optional<uint32_t> findFloatFunction(StringRef name);

/// A run of `Plan::operands`.
struct RegisterList {
  uint32_t begin, size;
};

/// Memory that kernels read or write.
struct PlanBuffer {
  enum class Kind : uint32_t {
    Argument,
    Output,
    Workspace,
    Constant,
    Tickets,
    FaultFlag
  };

  Kind kind;
  /// Its position among the arguments, the outputs or the constants. For an
  /// argument, also whether the function overwrites it.
  uint32_t number, isWritten;
  /// The view that covers it, row-major unless it is an argument.
  uint32_t view;
  Register address;
  StringId name, location;
  /// How many results are views of it.
  uint32_t numResults;
};

/// A strided part of a buffer.
struct PlanView {
  uint32_t buffer;
  ElementType type;
  Register offset;
  RegisterList sizes, strides;
};

/// A kernel's parameter that points to the first element of a view.
struct PlanPointer {
  uint32_t parameter, view;
};

struct PlanLaunch {
  /// An index into `Plan::kernels`.
  uint32_t kernel;
  std::array<Register, 3> grid, block, cluster;
  Register sharedMemory;
  uint32_t isCooperative;
  /// Registers that hold the parameters' bits, once the pointers are filled in.
  RegisterList parameters;
  /// A run of `Plan::pointers`.
  uint32_t firstPointer, numPointers;
};

/// The start or the end of a workspace's life.
struct PlanStep {
  enum class Kind : uint32_t { Allocate, Free };

  Kind kind;
  uint32_t buffer;
};

/// A result of the function, or an operand of a foreign op.
struct PlanValue {
  enum class Kind : uint32_t { View, Integer, Float };

  Kind kind;
  /// An index into `Plan::views`, or a register.
  uint32_t index;
};

struct PlanForeignCall {
  StringId callee, options, location;
  /// How many launches come before it.
  uint32_t position;
  /// A run of `Plan::foreignValues`, with the operands first.
  uint32_t first, numOperands, numResults;
};

struct Plan {
  /// The registers that follow the arguments, with the constants in place.
  std::vector<int64_t> initialRegisters;
  std::vector<Instruction> code;
  std::vector<Layout> layouts;
  std::vector<Register> operands;
  std::vector<PlanBuffer> buffers;
  /// Indices into `buffers`.
  std::vector<uint32_t> outputs;
  std::vector<PlanView> views;
  std::vector<PlanPointer> pointers;
  std::vector<PlanLaunch> launches;
  std::vector<PlanStep> steps;
  std::vector<PlanForeignCall> foreignCalls;
  std::vector<PlanValue> foreignValues, results;
  /// The data is not here, since a model's weights would fill the disk cache.
  std::vector<ConstantKey> constants;
  std::vector<std::string> kernels, strings;

  ArrayRef<Register> get(RegisterList range) const {
    return ArrayRef(operands).slice(range.begin, range.size);
  }
  ArrayRef<PlanPointer> getPointers(const PlanLaunch &launch) const {
    return ArrayRef(pointers).slice(launch.firstPointer, launch.numPointers);
  }
  ArrayRef<PlanValue> getValues(const PlanForeignCall &call) const {
    return ArrayRef(foreignValues)
        .slice(call.first, call.numOperands + call.numResults);
  }

  /// Extends `registers`, whose first `numBound` hold the arguments. Returns
  /// the guard that fails or else null, and an input error if a check fails.
  llvm::Expected<const Instruction *>
  evaluate(SmallVectorImpl<int64_t> &registers, size_t numBound) const;
  /// The same for a part of the code, on registers that are all there.
  llvm::Expected<const Instruction *> execute(ArrayRef<Instruction> part,
                                              int64_t *file) const;

  /// The bytes suit only the build that wrote them, and their indices are
  /// trusted: whoever stores them must detect damage.
  std::string serialize() const;
  static std::optional<Plan> deserialize(StringRef bytes);
};

} // namespace mlir::fuser::runtime

#endif // FUSER_RUNTIME_PLAN_H
