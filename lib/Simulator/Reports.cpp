//===- Reports.cpp - What a launch printed, and its memory traffic --------===//
//
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//

#include "Machine.h"

#include "llvm/ADT/STLExtras.h"
#include "llvm/Support/Format.h"
#include "llvm/Support/FormatVariadic.h"
#include "llvm/Support/raw_ostream.h"

#include <cstdio>
#include <cstring>

using namespace mlir::fuser;
using namespace mlir::fuser::sim;
using llvm::StringRef;

/// Global memory moves in sectors. Shared memory has 32 banks, each of which
/// serves one 4-byte word in a pass.
static constexpr unsigned kSectorSize = 32, kNumBanks = 32, kWordSize = 4;
static constexpr unsigned kVectorSize = 16;

//===----------------------------------------------------------------------===//
// Printing
//===----------------------------------------------------------------------===//

template <typename T>
T Machine::readNext(Warp &warp, Path lane, uint64_t &address) {
  T value{};
  address = llvm::alignTo(address, sizeof(T));
  Target target;
  if (!fault &&
      resolve(warp, lane, address, sizeof(T), 1, /*isWrite=*/false, target))
    std::memcpy(&value, target.bytes, sizeof(T));
  address += sizeof(T);
  return value;
}

std::string Machine::readString(Warp &warp, Path lane, uint64_t address) {
  std::string text;
  while (char next = readNext<char>(warp, lane, address))
    text += next;
  return text;
}

Machine::Step Machine::failAssertion(Warp &warp, Path path,
                                     const Instruction &instruction) {
  unsigned lane = llvm::countr_zero(path.lanes);
  Path first{path.pc, laneBit(lane)};
  std::string message = readString(
      warp, first, get(warp, instruction.operands[0]).lanes<uint64_t>()[lane]);
  if (!fault)
    failWaiting("assertion", warp, first, "fails an assertion: " + message);
  return Step::Stop;
}

Machine::Step Machine::print(Warp &warp, Path path,
                             const Instruction &instruction) {
  for (unsigned lane : EachLane(path.lanes)) {
    Path alone{path.pc, laneBit(lane)};
    auto read = [&](uint64_t &address, auto like) {
      return readNext<decltype(like)>(warp, alone, address);
    };
    std::string format =
        readString(warp, alone,
                   get(warp, instruction.operands[0]).lanes<uint64_t>()[lane]);
    uint64_t cursor =
        get(warp, instruction.operands[1]).lanes<uint64_t>()[lane];
    llvm::raw_string_ostream os(
        output[{warp.block->history.id, warp.index * kWarpSize + lane}]);
    for (StringRef rest = format; !rest.empty();) {
      size_t percent = rest.find('%');
      size_t length = rest.find_first_not_of("-+ #.0123456789", percent + 1);
      size_t end = rest.find_first_not_of("hl", length);
      if (percent == StringRef::npos || end == StringRef::npos) {
        os << rest;
        break;
      }
      os << rest.take_front(percent);
      std::string flags = rest.slice(percent, length).str();
      bool isLong = rest[length] == 'l';
      char conversion = rest[end];
      auto write = [&](const char *size, auto value) {
        os << llvm::format((flags + size + conversion).c_str(), value);
      };
      if (StringRef("aAeEfFgG").contains(conversion))
        write("", read(cursor, double{}));
      else if (StringRef("diouxX").contains(conversion) && isLong)
        write("ll", read(cursor, 0LL));
      else if (StringRef("diouxXc").contains(conversion))
        write("", read(cursor, 0));
      else if (conversion == 's')
        write("", readString(warp, alone, read(cursor, uint64_t{})).c_str());
      else
        os << rest.slice(percent + (conversion == '%'), end + 1);
      rest = rest.drop_front(end + 1);
    }
  }
  return fault ? Step::Stop : Step::Continue;
}

//===----------------------------------------------------------------------===//
// Traffic
//===----------------------------------------------------------------------===//

/// The distinct units of `unit` bytes that some lanes touch.
static llvm::SmallVector<uint64_t, 128>
findUnits(const Target *targets, LaneMask lanes, unsigned size, unsigned unit) {
  llvm::SmallVector<uint64_t, 128> units;
  for (unsigned lane : EachLane(lanes)) {
    const Target &target = targets[lane];
    uint64_t begin = target.location;
    // A GPU's allocators align far better than the host's do, so an array that
    // is aligned for vectors is taken to start a sector.
    if (target.region->space == Space::Global)
      begin = target.region->base % kVectorSize + target.offset;
    for (uint64_t i = begin / unit; i <= (begin + size - 1) / unit; ++i)
      units.push_back(i);
  }
  llvm::sort(units);
  units.erase(llvm::unique(units), units.end());
  return units;
}

void Machine::countTraffic(Path path, const Instruction &instruction,
                           const Target *targets) {
  unsigned size = instruction.size;
  for (LaneMask rest = path.lanes; rest;) {
    const Target &first = targets[firstLane(rest)];
    LaneMask lanes = 0;
    for (unsigned lane : EachLane(rest))
      if (targets[lane].region == first.region)
        lanes |= laneBit(lane);
    rest &= ~lanes;
    bool isShared = first.region->space == Space::Shared;
    if (!isShared && first.region->space != Space::Global)
      continue;

    const SharedBuffer *buffer = findSharedBuffer(first);
    BufferTraffic &entry =
        traffic[{isShared, buffer ? buffer->name : first.region->name}];
    uint64_t bytes = uint64_t{size} * llvm::popcount(lanes);
    entry.bytesRead += instruction.opcode == Opcode::Store ? 0 : bytes;
    entry.bytesWritten += instruction.opcode == Opcode::Load ? 0 : bytes;
    ++entry.requests;
    if (!isShared) {
      entry.transactions += findUnits(targets, lanes, size, kSectorSize).size();
      unsigned unit = instruction.alignment;
      entry.idealTransactions += llvm::divideCeil(
          findUnits(targets, lanes, size, unit).size() * unit, kSectorSize);
      continue;
    }

    // Wide accesses are served half or a quarter of a warp at a time.
    unsigned step = std::clamp(kNumBanks * kWordSize / size, 1U, kWarpSize);
    for (unsigned begin = 0; begin < kWarpSize; begin += step) {
      LaneMask group = lanes & llvm::maskTrailingOnes<LaneMask>(step) << begin;
      std::array<unsigned, kNumBanks> wordsInBank{};
      for (uint64_t word : findUnits(targets, group, size, kWordSize))
        ++wordsInBank[word % kNumBanks];
      entry.transactions += *llvm::max_element(wordsInBank);
      entry.idealTransactions += group != 0;
    }
  }
}

void Machine::deliverReports() {
  // In the order of the threads, so that the text does not depend on the seed.
  std::string text;
  for (const auto &[thread, printed] : output)
    text += printed;
  if (!text.empty() && simulation.print) {
    simulation.print(text);
  } else if (!text.empty()) {
    std::fwrite(text.data(), 1, text.size(), stdout);
    std::fflush(stdout);
  }

  if (!simulation.recordTraffic)
    return;
  KernelTraffic &report = simulation.traffic.emplace_back();
  report.kernel = program.name;
  report.instructions = executed;
  for (auto &[key, entry] : traffic) {
    entry.isShared = key.first;
    entry.name = key.second;
    report.buffers.push_back(entry);
  }
}

std::string mlir::fuser::formatTraffic(llvm::ArrayRef<KernelTraffic> traffic) {
  constexpr const char *kRow =
      "  {0,-14} {1,-6} {2,11} {3,11} {4,9} {5,12} {6,10}\n";
  std::string text;
  llvm::raw_string_ostream os(text);
  for (const KernelTraffic &kernel : traffic) {
    os << "kernel " << kernel.kernel << "\n"
       << llvm::formatv(kRow, "tensor", "memory", "read", "written", "requests",
                        "transactions", "efficiency");
    for (const BufferTraffic &buffer : kernel.buffers)
      os << llvm::formatv(
          kRow, buffer.name, buffer.isShared ? "shared" : "global",
          buffer.bytesRead, buffer.bytesWritten, buffer.requests,
          buffer.transactions,
          llvm::Twine(100 * buffer.idealTransactions / buffer.transactions) +
              "%");
  }
  return text;
}
