// The built-in instruments.
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception

#include "fuser/Compiler/Instruments.h"

#include "fuser/Compiler/Files.h"
#include "fuser/Compiler/OwnedModule.h"
#include "llvm/ADT/StringExtras.h"
#include "llvm/Support/FileSystem.h"
#include "llvm/Support/FormatVariadic.h"
#include "llvm/Support/JSON.h"
#include "llvm/Support/Path.h"

using namespace mlir;
using namespace mlir::fuser;
using llvm::Error;
using llvm::Expected;
using llvm::formatv;

//===----------------------------------------------------------------------===//
// Timing and counting
//===----------------------------------------------------------------------===//

Expected<bool> PassTimer::runBeforePass(Operation *,
                                        const PassDescription &pass) {
  running.push_back(records.size());
  records.push_back(
      {pass.name, running.size() - 1, std::chrono::steady_clock::now()});
  return true;
}

Error PassTimer::runAfterPass(Operation *, const PassDescription &) {
  Record &record = records[running.back()];
  record.total = std::chrono::steady_clock::now() - record.start;
  running.pop_back();
  if (!running.empty())
    records[running.back()].nested += record.total;
  return Error::success();
}

void PassTimer::abandonPass() {
  records.erase(records.begin() + running.back(), records.end());
  running.pop_back();
}

void PassTimer::printTable(raw_ostream &os) const {
  os << "  total ms    own ms  pass\n";
  Milliseconds all{};
  for (const Record &record : records) {
    Milliseconds own = record.total - record.nested;
    os << formatv("{0,10:f3}{1,10:f3}  ", record.total.count(), own.count());
    os.indent(2 * record.depth) << record.name << "\n";
    all += own;
  }
  os << formatv("{0,10:f3}{1,10}  all\n", all.count(), "");
}

void PassTimer::printTrace(raw_ostream &os) const {
  llvm::json::Array events;
  for (const Record &record : records) {
    Milliseconds start = record.start - records.front().start;
    events.push_back(llvm::json::Object{{"name", record.name},
                                        {"ph", "X"},
                                        {"pid", 1},
                                        {"tid", 1},
                                        {"ts", 1000 * start.count()},
                                        {"dur", 1000 * record.total.count()}});
  }
  os << llvm::json::Object{{"traceEvents", std::move(events)}} << "\n";
}

Error OpCounter::runAfterPass(Operation *op, const PassDescription &pass) {
  Counts &kinds = counts.emplace_back(pass.name, Counts()).second;
  while (Operation *parent = op->getParentOp())
    op = parent;
  op->walk([&](Operation *inner) {
    ++kinds[inner->getName().getStringRef().str()];
  });
  return Error::success();
}

void OpCounter::printTable(raw_ostream &os) const {
  Counts previous;
  for (const auto &[name, kinds] : counts) {
    Counts changes = kinds;
    for (const auto &[kind, count] : previous)
      changes[kind] -= count;
    os << name << ": " << llvm::sum_of(llvm::make_second_range(kinds))
       << " ops\n";
    for (const auto &[kind, change] : changes)
      if (change)
        os << formatv("{0,8} {1}\n",
                      (change > 0 ? "+" : "") + std::to_string(change), kind);
    previous = kinds;
  }
}

//===----------------------------------------------------------------------===//
// Skipping
//===----------------------------------------------------------------------===//

Expected<bool> PassLimit::shouldRun(Operation *, const PassDescription &pass) {
  candidates.push_back(pass.name);
  return candidates.size() <= limit;
}

static bool isAmong(const PassDescription &pass,
                    ArrayRef<PassDescription> passes) {
  return any_of(passes, [&](const PassDescription &other) {
    return other.argument == pass.argument;
  });
}

namespace {
struct PassDisabler : Instrument {
  Expected<bool> shouldRun(Operation *, const PassDescription &pass) override {
    return !isAmong(pass, passes);
  }

  std::vector<PassDescription> passes;
};
} // namespace

Expected<std::shared_ptr<Instrument>>
fuser::createPassDisabler(std::vector<PassDescription> passes) {
  for (const PassDescription &pass : passes)
    if (pass.isNeeded)
      return llvm::createStringError("cannot disable " + pass.name +
                                     ": lowering needs it");
  auto disabler = std::make_shared<PassDisabler>();
  disabler->passes = std::move(passes);
  return disabler;
}

//===----------------------------------------------------------------------===//
// Printing
//===----------------------------------------------------------------------===//

static std::string print(Operation *op) {
  return printModule(op, /*withLocations=*/false);
}

/// Returns the lines that `after` drops and adds. It keeps each line that it
/// can match with a later one of `before`, nearest first, which is quick on any
/// input and close to the shortest diff on IR.
static std::string diff(StringRef before, StringRef after) {
  SmallVector<StringRef> from, to;
  before.split(from, '\n');
  after.split(to, '\n');
  llvm::StringMap<SmallVector<size_t, 1>> positions;
  for (auto [i, line] : llvm::enumerate(from))
    positions[line].push_back(i);

  std::string text;
  size_t i = 0, j = 0;
  while (i < from.size() || j < to.size()) {
    // Find the next pair of equal lines that skips the fewest.
    size_t nextI = from.size(), nextJ = to.size();
    for (size_t k = j; k < to.size() && i + k < nextI + nextJ; ++k) {
      const SmallVector<size_t, 1> &equal = positions[to[k]];
      const size_t *match = llvm::lower_bound(equal, i);
      if (match != equal.end() && *match + k < nextI + nextJ)
        std::tie(nextI, nextJ) = std::pair(*match, k);
    }
    if (nextI > i || nextJ > j)
      text += formatv("@@ -{0},{1} +{2},{3} @@\n", i + 1, nextI - i, j + 1,
                      nextJ - j);
    for (; i < nextI; ++i)
      text += ("-" + from[i] + "\n").str();
    for (; j < nextJ; ++j)
      text += ("+" + to[j] + "\n").str();
    ++i, ++j;
  }
  return text;
}

namespace {
class IRPrinter : public Instrument {
public:
  IRPrinter(PrintMode mode, std::vector<PassDescription> passes,
            std::function<Error(StringRef)> write)
      : mode(mode), passes(std::move(passes)), write(std::move(write)) {}

  Expected<bool> runBeforePass(Operation *op,
                               const PassDescription &pass) override {
    if (wants(PrintMode::Before, pass))
      if (Error error = write("// before " + pass.name + "\n" + print(op)))
        return error;
    inputs.push_back(wants(PrintMode::Diff, pass) ? print(op) : "");
    return true;
  }

  Error runAfterPass(Operation *op, const PassDescription &pass) override {
    std::string input = inputs.pop_back_val();
    if (wants(PrintMode::After, pass))
      return write("// after " + pass.name + "\n" + print(op));
    if (!wants(PrintMode::Diff, pass))
      return Error::success();
    std::string changes = diff(input, print(op));
    return write("// " + pass.name +
                 (changes.empty() ? " changed nothing\n" : " changed\n") +
                 changes);
  }

  void abandonPass() override { inputs.pop_back(); }

private:
  bool wants(PrintMode when, const PassDescription &pass) const {
    return mode == when && (passes.empty() || isAmong(pass, passes));
  }

  PrintMode mode;
  std::vector<PassDescription> passes;
  std::function<Error(StringRef)> write;
  /// This holds what each running pass started from.
  SmallVector<std::string> inputs;
};

class IRDumper : public Instrument {
public:
  explicit IRDumper(std::string folder) : folder(std::move(folder)) {}

  Expected<bool> runBeforePass(Operation *op,
                               const PassDescription &) override {
    if (written == 0)
      if (Error error = dump(op, "input"))
        return error;
    return true;
  }

  Error runAfterPass(Operation *op, const PassDescription &pass) override {
    return dump(op, pass.name);
  }

private:
  Error dump(Operation *op, std::string name) {
    if (std::error_code code = llvm::sys::fs::create_directories(folder))
      return llvm::createFileError(folder, code);
    std::replace_if(
        name.begin(), name.end(), [](char c) { return !llvm::isAlnum(c); },
        '-');
    SmallString<128> path(folder);
    llvm::sys::path::append(path, formatv("{0:d3}-{1}.mlir", written++, name));
    auto write = [&](raw_ostream &os) {
      os << printModule(op, /*withLocations=*/true);
      return Error::success();
    };
    if (Error error = replaceFile(path, write, /*handlesSignals=*/false))
      return llvm::createFileError(path, std::move(error));
    return Error::success();
  }

  std::string folder;
  unsigned written = 0;
};
} // namespace

std::shared_ptr<Instrument>
fuser::createIRPrinter(PrintMode mode, std::vector<PassDescription> passes,
                       std::function<Error(StringRef)> write) {
  return std::make_shared<IRPrinter>(mode, std::move(passes), std::move(write));
}

std::shared_ptr<Instrument> fuser::createIRDumper(std::string folder) {
  return std::make_shared<IRDumper>(std::move(folder));
}
