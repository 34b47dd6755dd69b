//===- Team.h - The threads and blocks that work together -------*- C++ -*-===//
//
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//
//
// A collective over some coordinates of a launch divides it into *teams*, whose
// members differ only in those coordinates.
//
//===----------------------------------------------------------------------===//

#ifndef FUSER_LIB_CONVERSION_COLLECTIVES_TEAM_H
#define FUSER_LIB_CONVERSION_COLLECTIVES_TEAM_H

#include "Buffer.h"
#include "fuser/Dialect/FuserDialect.h"

namespace mlir::fuser {

/// A place in a range whose extent may be known only at run time.
struct Coordinate {
  Val index;
  Val extent;
  /// No launch has a larger extent.
  int64_t bound = 1;

  static Coordinate getUnit(DeviceBuilder &b) { return {b.i32(0), b.i32(1)}; }
  /// The coordinate of which this one is the slower digit.
  Coordinate then(const Coordinate &faster) const;
};

/// The teams of threads inside one block. Some members of a team share a warp,
/// at lane numbers that differ in a fixed set of bits. They form a *part*, and
/// can talk through shuffles.
class ThreadTeam {
public:
  ThreadTeam(DeviceBuilder &b, ArrayRef<ParallelType> over);

  /// The thread among the lanes of its part. The extent is a constant.
  Coordinate lane;
  /// For each bit of `lane`, the lowest first, that bit of the lane number.
  SmallVector<int64_t, 5> laneBits;
  /// The part among those of its team.
  Coordinate part;
  /// The team among those of the block.
  Coordinate team;
  /// No block has more threads.
  int64_t blockBound = 1;

  /// The thread among all the members of its team.
  Coordinate getMember() const { return part.then(lane); }
};

/// The teams of blocks in a grid.
class BlockTeam {
public:
  BlockTeam(DeviceBuilder &b, ArrayRef<ParallelType> over);

  /// The block among those of its team, and the team among those of the grid.
  Coordinate member, team;
  /// Their extents, as indices on the host.
  Val hostMembers, hostTeams;

  /// Makes a run of an op inside a loop count as a team of its own.
  void separateRounds(Value round, Value rounds);
  /// A workspace of `size` elements for each team, where `size` is an index on
  /// the host.
  Buffer getWorkspace(unsigned width, Val size) const;
  Buffer getTickets(Val count) const;
};

SmallVector<ParallelType> getParallelTypes(ArrayAttr over);

/// The number of blocks in a cluster of `launch`, if it is a constant.
std::optional<int64_t> getClusterSize(gpu::LaunchOp launch);

/// Whether a thread may reach `op` more than once in a launch.
bool isRepeated(Operation *op);

/// Whether this block is the last of `expected` to arrive at `ticket`. The last
/// sees what the others wrote before they came, and leaves the ticket at zero.
Val arriveLast(DeviceBuilder &b, Buffer ticket, Val expected);

/// A barrier for a team of blocks. It makes the launch cooperative.
class GridBarrier {
public:
  GridBarrier(DeviceBuilder &b, const BlockTeam &blocks);

  static constexpr int64_t kTurns = 3;

  /// Waits for the team, and makes its writes visible. `turn` is below
  /// `kTurns`, and never the same twice in a row.
  void sync(Val turn) const;

private:
  DeviceBuilder &b;
  Val members;
  Buffer counters;
};

} // namespace mlir::fuser

#endif // FUSER_LIB_CONVERSION_COLLECTIVES_TEAM_H
