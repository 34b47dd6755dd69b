//===- RaceDetector.h - Finds conflicting, unordered accesses ---*- C++ -*-===//
//
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//

#ifndef FUSER_LIB_SIMULATOR_RACEDETECTOR_H
#define FUSER_LIB_SIMULATOR_RACEDETECTOR_H

#include "HappensBefore.h"

namespace mlir::fuser::sim {

/// Remembers, for each piece of memory, its last writes and the reads since.
/// A race is found whichever of the two accesses ran first.
class RaceDetector {
public:
  explicit RaceDetector(HappensBefore &order) : order(order) {}

  /// Records the access of one thread, and returns an earlier one that it races
  /// with, if any. `changes` says whether a write brings new bytes: threads may
  /// race to store the same value.
  std::optional<Access> record(uint64_t location, unsigned size,
                               const Access &access, const WarpHistory &warp,
                               bool changes);

  /// Drops the records of a range that starts on a page boundary.
  void forget(uint64_t location, uint64_t size);

private:
  static constexpr unsigned kPageSize = 1024;
  static constexpr unsigned kMaxCellSize = 16;

  struct Read {
    Access access;
    uint32_t next;
  };

  struct Cell {
    Access write{}, atomicWrite{};
    /// A list in `Page::reads`, newest first. Redundant writes are in it too.
    uint32_t reads = 0;
  };

  /// A page's cells are as large as the accesses to it allow, so that a vector
  /// access costs no more than a scalar one.
  struct Page {
    unsigned cellShift = 0;
    std::vector<Cell> cells;
    /// Entry 0 ends every list.
    std::vector<Read> reads{Read{}};
    uint32_t freeReads = 0;

    void splitCells(unsigned newShift);
    void pushRead(uint32_t &list, Access access);
    void popRead(uint32_t &list);
  };

  std::optional<Access> record(Page &page, Cell &cell, const Access &access,
                               const WarpHistory &warp, bool changes);
  Page &getPage(uint64_t number);

  HappensBefore &order;
  llvm::DenseMap<uint64_t, std::unique_ptr<Page>> pages;
  uint64_t lastNumber = 0;
  Page *lastPage = nullptr;
};

} // namespace mlir::fuser::sim

#endif // FUSER_LIB_SIMULATOR_RACEDETECTOR_H
