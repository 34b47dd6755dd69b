// Turns counts of work into times on one device.
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception

#ifndef FUSER_LIB_SCHEDULE_COST_MODEL_H
#define FUSER_LIB_SCHEDULE_COST_MODEL_H

#include "Work.h"

namespace mlir::fuser {

/// Times in microseconds. The first three overlap, and the last does not.
struct Price {
  double memory = 0, cache = 0, instructions = 0, overhead = 0;
  /// The part of `memory` that the kernel's bytes take at full bandwidth.
  double floor = 0;
  /// The part of that for tensors that it reads again.
  double rereads = 0;

  double getTotal() const;
  /// Whether no other plan for the same bytes could gain much.
  bool isNearFloor() const;
  PriceAttr getAttr(MLIRContext *context, StringRef plan) const;
};

/// The time of a plan that cannot run.
inline constexpr double kNever = std::numeric_limits<double>::infinity();
/// Whether one time is less than another by more than the model's usual error.
bool isClearlyLess(double lhs, double rhs);

class CostModel {
public:
  explicit CostModel(DeviceAttr device);

  Price price(const Work &work) const;
  double getMemoryTime(double bytes) const;
  double getCacheTime(const CacheTraffic &traffic) const;
  /// The bytes of a pass over memory that L2 still holds for the next one.
  double getUsableCache() const;
  /// The instructions of one thread that take as long as one byte does, and as
  /// one more launch.
  int64_t getInstructionsPerByte() const;
  int64_t getInstructionsPerLaunch() const;

private:
  double getInstructionTime(double instructions) const;
  double getLatencyTime(const Work &work) const;

  double multiprocessors, threads, sharedBytes, bytesPerMicrosecond, cacheBytes;
};

} // namespace mlir::fuser

#endif // FUSER_LIB_SCHEDULE_COST_MODEL_H
