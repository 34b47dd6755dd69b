// One call of a program, from its guards to its launches.
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception

#ifndef FUSER_RUNTIME_CALL_H
#define FUSER_RUNTIME_CALL_H

#include "fuser/Runtime/Argument.h"
#include "fuser/Runtime/Device.h"
#include "llvm/ADT/STLFunctionalExtras.h"

namespace mlir::fuser::runtime {

class Executor;
struct Plan;
struct PlanForeignCall;
struct PlanLaunch;
struct PlanValue;
struct Variant;

/// Where one result of a function lies.
struct Result {
  enum class Kind { Scalar, ViewOfArgument, ViewOfOutput };

  Kind kind = Kind::Scalar;
  /// The argument or the output that is viewed.
  unsigned base = 0;
  /// The elements from the base's first to the view's first.
  int64_t offset = 0;
  /// Whether the view has the very sizes and strides of its base.
  bool isWhole = false;
  /// Whether the base is an output that no other result views.
  bool isOnlyUse = false;
  /// The scalar; or the view, whose `data` is set once the call has run.
  Argument value;
};

/// One launch of a call, for people and tools.
struct LaunchInfo {
  struct Parameter {
    /// For a pointer, the name of the buffer that it points into: "input 0",
    /// "output 0", "constant 0", "workspace", "tickets" or "fault flag". Else
    /// empty.
    std::string buffer;
    /// A pointer's offset in bytes, or a scalar's bits.
    int64_t value = 0;
  };

  std::string kernel;
  Dim3 grid, block, cluster;
  uint32_t sharedMemory = 0;
  bool isCooperative = false;
  std::vector<Parameter> parameters;
  /// The bytes of the buffers that it is given, once each.
  uint64_t bytes = 0;
};

/// A `fuser.foreign` op whose turn has come.
struct ForeignCall {
  /// Returns the input error "file:line: the foreign op 'callee' failed: ...".
  llvm::Error fail(const Twine &problem) const;

  StringRef callee;
  /// The op's options, as a JSON object.
  StringRef options;
  /// As "file:line", or empty.
  StringRef location;
  /// Tensors lie on the device. The results are row-major, aligned to 16 bytes,
  /// and still to be filled.
  SmallVector<Argument, 4> operands;
  SmallVector<TensorRef, 1> results;
  /// The kernels that compute the operands may still be running on this stream,
  /// and those that read the results will follow on it.
  Stream stream = nullptr;
};

/// One foreign op of a call, for people and tools.
struct ForeignCallInfo {
  ForeignCall call;
  /// How many of the call's launches come before it.
  size_t position = 0;
  /// Where each operand and then each result lies. Empty for a scalar.
  std::vector<LaunchInfo::Parameter> places;
};

struct RunOptions {
  Stream stream = nullptr;
  /// `Call::getWorkspaceSize` bytes, aligned to 16, that stay valid until the
  /// stream has run the call. If null, they come from the device.
  void *workspace = nullptr;
  /// Options for the simulator; null selects its defaults.
  Simulation *simulation = nullptr;
  /// On the simulator, work in memory of which it knows what has been written.
  bool trackWrites = true;
  /// If set, it is called in place of each launch, and must perform it.
  function_ref<llvm::Error(DeviceKernel &, const Launch &)> launcher;
  /// Computes each foreign op, or enqueues it. An error ends the call.
  function_ref<llvm::Error(const ForeignCall &)> foreign;
};

/// A variant, bound by `Program` to arguments that satisfy its guards. It knows
/// every size, so the caller can provide all the memory:
///
///   Call call;
///   program.prepare(arguments, executor, call);
///   for (unsigned i : llvm::seq(call.getNumOutputs()))
///     outputs.push_back(allocate(call.getOutput(i)));
///   call.run(outputs, options);
///
/// For plans of ordinary size, none of this allocates on the host.
class Call {
public:
  /// Outputs are the fresh row-major buffers that results are views of. The
  /// `data` of one is null.
  unsigned getNumOutputs() const;
  TensorRef getOutput(unsigned index) const;
  size_t getWorkspaceSize() const { return workspaceSize; }
  size_t getTicketsSize() const { return ticketsSize; }

  unsigned getNumResults() const;
  Result getResult(unsigned index) const;
  /// The output that a result is, if the plan alone says so, as it mostly does.
  std::optional<unsigned> getOutputOf(unsigned result) const;

  /// The launches in order, without those whose grid is empty.
  std::vector<LaunchInfo> getLaunches() const;
  std::vector<ForeignCallInfo> getForeignCalls() const;

  /// Enqueues the kernels. Each output is aligned to 16 bytes. A call can be
  /// run any number of times, by one thread at a time.
  llvm::Error run(ArrayRef<void *> outputs, const RunOptions &options);

private:
  friend class Autotuner;
  friend class Model;
  friend class Program;

  /// Validates the arguments, and puts them in the first registers.
  llvm::Error bind(const Signature &signature, ArrayRef<Argument> arguments);
  /// Takes `candidate` if the arguments satisfy its guards.
  llvm::Expected<bool> select(const std::shared_ptr<Variant> &candidate);
  /// The same, but quick for arguments like those of the variant's latest call.
  llvm::Expected<bool> selectAgain(const std::shared_ptr<Variant> &candidate);
  /// Sizes the buffers, and places the workspaces and the tickets.
  llvm::Error layOut();

  const Plan &getPlan() const;
  TensorRef getView(unsigned view) const;
  Argument getValue(const PlanValue &planned) const;
  LaunchInfo::Parameter getPlace(unsigned view) const;
  ForeignCall getForeignCall(const PlanForeignCall &planned) const;
  /// Returns false for an empty launch.
  bool getShape(const PlanLaunch &planned, Launch &launch) const;
  void setAddress(unsigned buffer, void *address);

  llvm::Error runInPlace(ArrayRef<void *> outputs, const RunOptions &options);
  llvm::Error runTracked(ArrayRef<void *> outputs, const RunOptions &options);
  llvm::Error setRuntimeAddresses(const RunOptions &options, char *tickets);
  llvm::Error callForeign(const PlanForeignCall &planned,
                          const RunOptions &options);
  llvm::Error launchAll(const RunOptions &options);
  llvm::Error launch(const PlanLaunch &planned, const RunOptions &options);

  struct Extent {
    /// Within the workspace, or within the tickets.
    size_t offset;
    size_t size;
  };

  std::shared_ptr<Variant> variant;
  SmallVector<int64_t, 256> registers;
  size_t numBound = 0;
  /// One for each buffer of the plan.
  SmallVector<Extent, 16> extents;
  size_t workspaceSize = 0, ticketsSize = 0;
};

} // namespace mlir::fuser::runtime

#endif // FUSER_RUNTIME_CALL_H
