//===- RaceDetector.cpp - Finds conflicting, unordered accesses -----------===//
//
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//

#include "RaceDetector.h"

#include "llvm/ADT/STLExtras.h"

using namespace mlir::fuser::sim;

void RaceDetector::Page::pushRead(uint32_t &list, Access access) {
  uint32_t entry = freeReads;
  if (entry) {
    freeReads = reads[entry].next;
  } else {
    entry = reads.size();
    reads.emplace_back();
  }
  reads[entry] = {access, list};
  list = entry;
}

void RaceDetector::Page::popRead(uint32_t &list) {
  uint32_t entry = std::exchange(list, reads[list].next);
  reads[entry].next = std::exchange(freeReads, entry);
}

void RaceDetector::Page::splitCells(unsigned newShift) {
  std::vector<Cell> split(kPageSize >> newShift);
  if (!cells.empty()) {
    llvm::SmallVector<Access> list;
    for (auto [index, cell] : llvm::enumerate(split)) {
      cell = cells[index >> (cellShift - newShift)];
      for (; cell.reads; cell.reads = reads[cell.reads].next)
        list.push_back(reads[cell.reads].access);
      while (!list.empty())
        pushRead(cell.reads, list.pop_back_val());
    }
  }
  cells = std::move(split);
  cellShift = newShift;
}

RaceDetector::Page &RaceDetector::getPage(uint64_t number) {
  if (!lastPage || number != lastNumber) {
    std::unique_ptr<Page> &page = pages[number];
    if (!page)
      page = std::make_unique<Page>();
    lastNumber = number;
    lastPage = page.get();
  }
  return *lastPage;
}

void RaceDetector::forget(uint64_t location, uint64_t size) {
  for (uint64_t offset = 0; offset < size; offset += kPageSize)
    pages.erase((location + offset) / kPageSize);
  lastPage = nullptr;
}

std::optional<Access> RaceDetector::record(Page &page, Cell &cell,
                                           const Access &access,
                                           const WarpHistory &warp,
                                           bool changes) {
  unsigned lane = firstLane(access.lanes);
  auto getUnordered = [&](const Access &earlier) {
    return earlier.lanes ? order.getUnordered(earlier, warp, lane) : 0;
  };
  // A write is behind us also if something that saw it, or repeated it, is.
  auto hasWitness = [&](const Access &write) {
    for (uint32_t i = cell.reads; i; i = page.reads[i].next) {
      const Access &read = page.reads[i].access;
      if ((write.isAtomic ? read.isAtomic : read.isWrite) &&
          getUnordered(read) != read.lanes)
        return true;
    }
    return false;
  };

  auto racesWithRepeat = [&] {
    for (uint32_t i = cell.reads; i; i = page.reads[i].next)
      if (page.reads[i].access.isWrite && getUnordered(page.reads[i].access))
        return true;
    return false;
  };

  bool isUnordered = getUnordered(cell.write);
  bool isRedundant = access.isWrite && !access.isAtomic && !changes &&
                     (isUnordered || racesWithRepeat());
  if (isUnordered && !isRedundant && !hasWitness(cell.write))
    return cell.write;
  // Atomic writes to one place form a chain, so the last stands for them all.
  if (!access.isAtomic && getUnordered(cell.atomicWrite) &&
      !hasWitness(cell.atomicWrite))
    return cell.atomicWrite;

  if (access.isWrite && !isRedundant) {
    // An atomic write also ends the atomic reads, which saw an older value.
    for (; cell.reads; page.popRead(cell.reads)) {
      Access read = page.reads[cell.reads].access;
      if (access.isAtomic && read.isAtomic)
        continue;
      if ((read.lanes = getUnordered(read)))
        return read;
    }
    cell.atomicWrite.lanes = 0;
    (access.isAtomic ? cell.atomicWrite : cell.write) = access;
    return std::nullopt;
  }

  // Whatever races with a read that this one follows also races with this one.
  while (cell.reads) {
    Access &last = page.reads[cell.reads].access;
    if (last.isWrite != access.isWrite || last.isAtomic != access.isAtomic)
      break;
    if (last.block == access.block && last.warp == access.warp &&
        last.time == access.time &&
        (last.pc == access.pc || last.lanes & access.lanes)) {
      last.lanes |= access.lanes;
      return std::nullopt;
    }
    if (last.isWrite || HappensBefore::getLocallyUnordered(last, warp, lane))
      break;
    page.popRead(cell.reads);
  }
  page.pushRead(cell.reads, access);
  return std::nullopt;
}

std::optional<Access> RaceDetector::record(uint64_t location, unsigned size,
                                           const Access &access,
                                           const WarpHistory &warp,
                                           bool changes) {
  unsigned shift = llvm::countr_zero(location | size | kMaxCellSize);
  for (uint64_t end = location + size; location < end;) {
    Page &page = getPage(location / kPageSize);
    if (page.cells.empty() || shift < page.cellShift)
      page.splitCells(shift);
    Cell &cell = page.cells[location % kPageSize >> page.cellShift];
    if (std::optional<Access> race = record(page, cell, access, warp, changes))
      return race;
    location += 1U << page.cellShift;
  }
  return std::nullopt;
}
