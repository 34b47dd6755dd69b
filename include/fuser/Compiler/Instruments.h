// The built-in instruments.
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception

#ifndef FUSER_COMPILER_INSTRUMENTS_H
#define FUSER_COMPILER_INSTRUMENTS_H

#include "fuser/Compiler/PassContext.h"

#include <chrono>
#include <map>

namespace mlir::fuser {

/// Times each pass, and the passes inside it.
class PassTimer : public Instrument {
public:
  /// Prints one row for each run of a pass, indented by its nesting.
  void printTable(raw_ostream &os) const;
  /// Prints JSON for Perfetto or chrome://tracing.
  void printTrace(raw_ostream &os) const;

  llvm::Expected<bool> runBeforePass(Operation *op,
                                     const PassDescription &pass) override;
  llvm::Error runAfterPass(Operation *op, const PassDescription &pass) override;
  void abandonPass() override;

private:
  using Milliseconds = std::chrono::duration<double, std::milli>;
  struct Record {
    std::string name;
    size_t depth;
    std::chrono::steady_clock::time_point start;
    Milliseconds total{}, nested{};
  };

  std::vector<Record> records;
  /// These are the records of the running passes, outermost first.
  std::vector<size_t> running;
};

/// Counts the ops of each kind after each pass.
class OpCounter : public Instrument {
public:
  using Counts = std::map<std::string, int64_t>;

  /// Returns the name of each pass that ran, with the ops that it left.
  const std::vector<std::pair<std::string, Counts>> &getCounts() const {
    return counts;
  }
  /// Prints the total after each pass, and the kinds of op whose number it
  /// changed.
  void printTable(raw_ostream &os) const;

  llvm::Error runAfterPass(Operation *op, const PassDescription &pass) override;

private:
  std::vector<std::pair<std::string, Counts>> counts;
};

/// Lets only the first `limit` optional passes run. Searching for the least
/// limit that changes a result finds the pass that changes it.
class PassLimit : public Instrument {
public:
  explicit PassLimit(size_t limit) : limit(limit) {}

  /// Returns the optional passes that came up, whether they ran or not.
  ArrayRef<std::string> getCandidates() const { return candidates; }

  llvm::Expected<bool> shouldRun(Operation *op,
                                 const PassDescription &pass) override;

private:
  size_t limit;
  std::vector<std::string> candidates;
};

/// Skips the given passes. It is an error if lowering needs one of them.
llvm::Expected<std::shared_ptr<Instrument>>
createPassDisabler(std::vector<PassDescription> passes);

enum class PrintMode { Before, After, Diff };

/// Hands `write` the IR before or after the given passes, or what they changed.
/// An empty list stands for every pass.
std::shared_ptr<Instrument>
createIRPrinter(PrintMode mode, std::vector<PassDescription> passes,
                std::function<llvm::Error(StringRef)> write);

/// Writes the input, and the IR after each pass, to numbered files in `folder`.
std::shared_ptr<Instrument> createIRDumper(std::string folder);

} // namespace mlir::fuser

#endif // FUSER_COMPILER_INSTRUMENTS_H
