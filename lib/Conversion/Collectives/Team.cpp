// The threads and blocks that work together.
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception

#include "Team.h"

#include "mlir/Dialect/LLVMIR/LLVMDialect.h"
#include "mlir/Dialect/SCF/IR/SCF.h"
#include "mlir/Dialect/Utils/StaticValueUtils.h"
#include "mlir/Interfaces/LoopLikeInterface.h"

#include <numeric>

namespace mlir::fuser {

constexpr int64_t kMaxGridExtent = std::numeric_limits<int32_t>::max();

Coordinate Coordinate::then(const Coordinate &faster) const {
  return {index * faster.extent + faster.index, extent * faster.extent,
          std::min(bound * faster.bound, kMaxGridExtent)};
}

/// Returns a power of two, at most a warp's size, that divides `size`.
static int64_t getKnownDivisor(Value size) {
  if (std::optional<int64_t> constant = getConstantIntValue(size))
    return std::gcd(*constant, kWarpSize);
  Operation *op = size.getDefiningOp();
  if (isa_and_nonnull<arith::IndexCastOp, arith::IndexCastUIOp>(op))
    return getKnownDivisor(op->getOperand(0));
  if (!isa_and_nonnull<arith::MulIOp, arith::MinSIOp, arith::MinUIOp,
                       arith::MaxSIOp, arith::MaxUIOp>(op))
    return 1;
  int64_t lhs = getKnownDivisor(op->getOperand(0));
  int64_t rhs = getKnownDivisor(op->getOperand(1));
  return isa<arith::MulIOp>(op) ? std::min(lhs * rhs, kWarpSize)
                                : std::min(lhs, rhs);
}

ThreadTeam::ThreadTeam(DeviceBuilder &b, ArrayRef<ParallelType> over)
    : lane(Coordinate::getUnit(b)), part(lane), team(lane) {
  gpu::KernelDim3 id = b.getLaunch().getThreadIds();
  gpu::KernelDim3 size = b.getLaunch().getBlockSizeOperandValues();
  std::array ids = {id.x, id.y, id.z};
  std::array sizes = {size.x, size.y, size.z};
  std::array types = {ParallelType::BlockX, ParallelType::BlockY,
                      ParallelType::BlockZ};

  int64_t fixedThreads = 1;
  for (Value extent : sizes)
    fixedThreads *=
        std::max<int64_t>(getConstantIntValue(extent).value_or(1), 1);

  // Neighbours along the current axis are so many lanes apart. Once that is not
  // a power of two below a warp's size, it is set to a warp's size.
  int64_t laneStride = 1;
  for (auto [id, size, type] : llvm::zip_equal(ids, sizes, types)) {
    std::optional<int64_t> constant = getConstantIntValue(size);
    if (constant && *constant <= 1)
      continue;
    Coordinate axis{b.fromIndex(id), b.fromIndex(size),
                    constant.value_or(kMaxBlockThreads / fixedThreads)};
    blockBound = std::min(blockBound * axis.bound, kMaxBlockThreads);
    int64_t lanes = std::min(getKnownDivisor(size), kWarpSize / laneStride);
    if (llvm::is_contained(over, type)) {
      for (int64_t bit = 1; bit < lanes; bit *= 2)
        laneBits.push_back(bit * laneStride);
      lane =
          Coordinate{axis.index & (lanes - 1), b.i32(lanes), lanes}.then(lane);
      if (constant != lanes)
        part = Coordinate{axis.index / lanes, axis.extent / lanes,
                          axis.bound / lanes}
                   .then(part);
    } else {
      team = axis.then(team);
    }
    laneStride = constant == lanes ? laneStride * lanes : kWarpSize;
  }
  part.bound = std::min(part.bound, blockBound / lane.bound);
  team.bound = std::min(team.bound, blockBound / lane.bound);
}

std::optional<int64_t> getClusterSize(gpu::LaunchOp launch) {
  if (!launch.hasClusterSize())
    return 1;
  return getConstantIntValue(launch.getClusterSizeX());
}

BlockTeam::BlockTeam(DeviceBuilder &b, ArrayRef<ParallelType> over)
    : member(Coordinate::getUnit(b)), team(member) {
  gpu::KernelDim3 id = b.getLaunch().getBlockIds();
  gpu::KernelDim3 size = b.getLaunch().getGridSizeOperandValues();
  int64_t cluster = getClusterSize(b.getLaunch()).value_or(1);
  hostMembers = hostTeams = onHost(b, [&] { return b.wrap(size.x).like(1); });

  auto addAxis = [&](ParallelType type, Val index, Val hostExtent) {
    std::optional<int64_t> constant = getConstantIntValue(Value(hostExtent));
    if (constant == 1)
      return;
    bool shared = llvm::is_contained(over, type);
    Coordinate &coordinate = shared ? member : team;
    Val &total = shared ? hostMembers : hostTeams;
    total = onHost(b, [&] { return total * hostExtent; });
    Val extent = onHost(b, [&] { return b.fromIndex(hostExtent); });
    coordinate =
        Coordinate{index, extent, constant.value_or(kMaxGridExtent)}.then(
            coordinate);
  };
  Val x = b.fromIndex(id.x);
  addAxis(ParallelType::Cluster, x % cluster,
          onHost(b, [&] { return hostTeams.like(cluster); }));
  addAxis(ParallelType::GridX, x / cluster,
          onHost(b, [&] { return b.wrap(size.x) / cluster; }));
  addAxis(ParallelType::GridY, b.fromIndex(id.y), b.wrap(size.y));
  addAxis(ParallelType::GridZ, b.fromIndex(id.z), b.wrap(size.z));
}

void BlockTeam::separateRounds(Value round, Value rounds) {
  if (!round)
    return;
  DeviceBuilder &b = hostTeams.getBuilder();
  hostTeams = onHost(b, [&] { return hostTeams * b.wrap(rounds); });
  Val extent = onHost(b, [&] { return b.fromIndex(rounds); });
  team = Coordinate{b.wrap(round), extent, kMaxGridExtent}.then(team);
}

Buffer BlockTeam::getWorkspace(unsigned width, Val size) const {
  DeviceBuilder &b = size.getBuilder();
  // Each team's share starts where a 16-byte access may.
  size = onHost(b, [&] { return roundUp(size, 4); });
  Val total = onHost(b, [&] { return size * hostTeams; });
  Val stride = onHost(b, [&] { return b.fromIndex(size, 64); });
  return Buffer::getWorkspace(b, width, total) + team.index * stride;
}

Buffer BlockTeam::getTickets(Val count) const {
  DeviceBuilder &b = count.getBuilder();
  Val total = onHost(b, [&] { return count * hostTeams; });
  Val stride = onHost(b, [&] { return b.fromIndex(count); });
  return Buffer::getTickets(b, total) + team.index * stride;
}

bool isRepeated(Operation *op) {
  auto loop = op->getParentOfType<LoopLikeOpInterface>();
  return loop && loop->getParentOfType<gpu::LaunchOp>();
}

/// Makes this thread's earlier accesses visible to the whole device, together
/// with those of other threads that a barrier ordered before them.
static void fence(DeviceBuilder &b) {
  LLVM::FenceOp::create(b, LLVM::AtomicOrdering::acq_rel, StringRef("device"));
}

Val arriveLast(DeviceBuilder &b, Buffer ticket, Val expected) {
  Buffer verdict = Buffer::getShared(b, "ticket", 32, 1);
  Val zero = b.i32(0);
  b.syncBlock();
  b.ifThen(b.getThread() == 0, [&] {
    fence(b);
    Val last = ticket.increment(zero) + 1 == expected;
    b.ifThen(last, [&] {
      fence(b);
      ticket.storeAtomic(zero, zero);
    });
    verdict.store(zero, last.resize(32));
  });
  b.syncBlock();
  return verdict.load(zero) != 0;
}

// Each turn has a count of arrivals and one of departures. The last block to
// depart resets both before it arrives at the next turn, and so before any
// block can use them again.
GridBarrier::GridBarrier(DeviceBuilder &b, const BlockTeam &blocks)
    : b(b), members(blocks.member.extent),
      counters(blocks.getTickets(
          onHost(b, [&] { return blocks.hostTeams.like(2 * kTurns); }))) {
  b.getLaunch()->setAttr(FuserDialect::kCooperative, b.getUnitAttr());
}

void GridBarrier::sync(Val turn) const {
  Val arrivals = turn * 2, departures = arrivals + 1;
  Val speaker = b.getThread() == 0;
  // The mark lets `--fuser-cut-barriers` end the launch here instead.
  auto inSpeaker = [&](function_ref<void()> body) {
    b.syncBlock();
    auto branch = scf::IfOp::create(b, speaker, /*withElseRegion=*/false);
    branch->setAttr(FuserDialect::kCooperative, b.getUnitAttr());
    OpBuilder::InsertionGuard guard(b);
    b.setInsertionPoint(branch.thenYield());
    body();
  };
  inSpeaker([&] {
    fence(b);
    counters.increment(arrivals);
    b.doWhile({}, [&] { return counters.loadAtomic(arrivals) != members; });
    fence(b);
  });
  inSpeaker([&] {
    b.ifThen(counters.increment(departures) + 1 == members, [&] {
      fence(b);
      counters.storeAtomic(arrivals, b.i32(0));
      counters.storeAtomic(departures, b.i32(0));
    });
  });
}

} // namespace mlir::fuser
