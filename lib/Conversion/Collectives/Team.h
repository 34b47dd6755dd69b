// The threads and blocks that work together.
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception

// A collective over some coordinates of a launch divides it into *teams*, whose
// members differ only in those coordinates.

#ifndef FUSER_LIB_CONVERSION_COLLECTIVES_TEAM_H
#define FUSER_LIB_CONVERSION_COLLECTIVES_TEAM_H

#include "Buffer.h"
#include "fuser/Dialect/FuserDialect.h"

namespace mlir::fuser {

/// A coordinate is a position in a range whose extent may be known only at run
/// time.
struct Coordinate {
  Val index;
  Val extent;
  /// No launch has a larger extent.
  int64_t bound = 1;

  static Coordinate getUnit(DeviceBuilder &b) { return {b.i32(0), b.i32(1)}; }
  /// Combines two coordinates into one, in row-major order: this one varies
  /// more slowly.
  Coordinate then(const Coordinate &faster) const;
};

/// Describes the teams of threads inside one block. Some members of a team
/// share a warp, at lane numbers that differ in a fixed set of bits. They form
/// a *part*, and can exchange values through shuffles.
class ThreadTeam {
public:
  ThreadTeam(DeviceBuilder &b, ArrayRef<ParallelType> over);

  /// This is the thread's position in its part. The extent is a constant.
  Coordinate lane;
  /// Each bit of `lane`, from the lowest on, corresponds to this bit of the
  /// thread's number in its warp.
  SmallVector<int64_t, 5> laneBits;
  /// This is the part's position in its team.
  Coordinate part;
  /// This is the team's position in the block.
  Coordinate team;
  /// No block has more threads.
  int64_t blockBound = 1;

  /// Returns the thread's position in its whole team.
  Coordinate getMember() const { return part.then(lane); }
};

/// Describes the teams of blocks in a grid.
class BlockTeam {
public:
  BlockTeam(DeviceBuilder &b, ArrayRef<ParallelType> over);

  /// These are the block's position in its team, and the team's position in the
  /// grid.
  Coordinate member, team;
  /// These are the extents of those two, as indices on the host.
  Val hostMembers, hostTeams;

  /// Treats each run of an op inside a loop as a separate team, so that the
  /// runs do not share tickets or workspace.
  void separateRounds(Value round, Value rounds);
  /// Allocates `size` elements of workspace for each team, where `size` is an
  /// index on the host.
  Buffer getWorkspace(unsigned width, Val size) const;
  Buffer getTickets(Val count) const;
};

/// Returns the number of blocks in a cluster of `launch`, if it is a constant.
std::optional<int64_t> getClusterSize(gpu::LaunchOp launch);

/// Returns whether a thread may reach `op` more than once in a launch.
bool isRepeated(Operation *op);

/// Builds the condition that this block is the last of `expected` blocks to
/// arrive at `ticket`. That block sees what the others wrote before they
/// arrived, and resets the ticket to zero.
Val arriveLast(DeviceBuilder &b, Buffer ticket, Val expected);

/// This is a barrier for a team of blocks. Creating one makes the launch
/// cooperative.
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
