// Searches the schedulers' parameters for the ones that suit a call best.
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception

#include "fuser/Runtime/Autotune.h"

#include "../Cache/Tunings.h"
#include "../Execution/Variant.h"
#include "../Parallel.h"
#include "TestBench.h"
#include "fuser/Compiler/PassContext.h"
#include "fuser/Runtime/Error.h"
#include "llvm/ADT/StringExtras.h"
#include "llvm/Support/FormatVariadic.h"
#include "llvm/Support/xxhash.h"

#include <set>

using namespace mlir;
using namespace mlir::fuser;
using namespace mlir::fuser::runtime;
using llvm::Error;
using llvm::Expected;
using llvm::formatv;
using Outcome = Trial::Outcome;

/// A smaller gain is within the noise of a GPU's timer.
static constexpr double kMinSpeedup = 1.01;

//===----------------------------------------------------------------------===//
// Parameters
//===----------------------------------------------------------------------===//

/// Reads the "threads=128 unroll=2" of each kernel in a `fuser.report`.
static std::vector<KernelParameters>
readParameters(const llvm::json::Value &report) {
  std::vector<KernelParameters> kernels;
  for (const llvm::json::Value &entry : *report.getAsArray()) {
    KernelParameters &parameters = kernels.emplace_back();
    const llvm::json::Object *kernel = entry.getAsObject();
    StringRef text = kernel ? kernel->getString("heuristics").value_or("") : "";
    for (StringRef assignment : llvm::split(text, ' ')) {
      auto [name, digits] = assignment.split('=');
      if (int64_t value = 0; llvm::to_integer(digits, value))
        parameters[name.str()] = value;
    }
  }
  return kernels;
}

static std::string printAttribute(ArrayRef<KernelParameters> kernels) {
  std::string text;
  llvm::raw_string_ostream os(text);
  llvm::interleaveComma(kernels, os, [&](const KernelParameters &parameters) {
    os << '{';
    llvm::interleaveComma(parameters, os, [&](const auto &parameter) {
      os << parameter.first << " = " << parameter.second;
    });
    os << '}';
  });
  return "[" + text + "]";
}

static std::string printChanges(const KernelParameters &from,
                                const KernelParameters &to) {
  SmallVector<std::string> changes;
  for (const auto &[name, value] : to)
    if (value != from.at(name))
      changes.push_back(name + "=" + std::to_string(value));
  return llvm::join(changes, " ");
}

/// Returns the points that double or halve one parameter. With `inPairs`, it
/// returns those that double one and halve another.
static std::vector<KernelParameters>
getNeighbors(const KernelParameters &centre, bool inPairs) {
  std::vector<KernelParameters> neighbors;
  auto doubleIn = [](int64_t &value) {
    value = std::max<int64_t>(2 * value, 1);
  };
  for (const auto &[name, value] : centre) {
    if (!inPairs)
      doubleIn(neighbors.emplace_back(centre)[name]);
    if (value <= 1)
      continue;
    KernelParameters halved = centre;
    halved[name] = (value + 1) / 2;
    if (!inPairs) {
      neighbors.push_back(halved);
      continue;
    }
    for (const std::string &other : llvm::make_first_range(centre))
      if (other != name)
        doubleIn(neighbors.emplace_back(halved)[other]);
  }
  return neighbors;
}

StringRef runtime::getName(Outcome outcome) {
  switch (outcome) {
  case Outcome::Measured:
    return "measured";
  case Outcome::Duplicate:
    return "duplicate";
  case Outcome::Refused:
    return "refused";
  case Outcome::Wrong:
    return "wrong";
  }
  llvm_unreachable("unknown outcome");
}

//===----------------------------------------------------------------------===//
// The search
//===----------------------------------------------------------------------===//

class mlir::fuser::runtime::Autotuner {
public:
  Autotuner(Program &program, Executor &executor, const TuningOptions &options)
      : program(program), executor(executor), options(options),
        bench(executor, options.run) {}

  Expected<TuningReport> run(ArrayRef<Argument> arguments);

private:
  struct Candidate {
    Call call;
    /// This is the hash of its plan and its code.
    uint64_t hash = 0;
    /// It was compiled with these parameters.
    std::vector<KernelParameters> kernels;
  };

  Error build(StringRef tuning, Candidate &candidate);
  Error measureDefault();
  Error search(unsigned kernel);
  Error tryAll(unsigned kernel, ArrayRef<KernelParameters> points);
  Error judge(Candidate &candidate, Trial &trial);
  Error confirmWinner();
  Error announce(const Trial &trial, size_t number);
  Error say(const Twine &line);
  std::string printCost(double cost) const;

  Program &program;
  Executor &executor;
  const TuningOptions &options;
  TestBench bench;
  Candidate original, winner;
  std::set<uint64_t> hashes;
  TuningReport report;
};

Error Autotuner::say(const Twine &line) {
  return options.progress ? options.progress(line.str()) : Error::success();
}

std::string Autotuner::printCost(double cost) const {
  return executor.getInfo().isSimulator
             ? formatv("{0:f0} accesses", cost).str()
             : formatv("{0:f2} us", cost * 1e6).str();
}

Error Autotuner::announce(const Trial &trial, size_t number) {
  std::string verdict = getName(trial.outcome).str();
  if (trial.outcome == Outcome::Measured)
    verdict = formatv("{0}, {1:f2}x", printCost(trial.cost),
                      report.defaultCost / trial.cost);
  else if (!trial.problem.empty())
    verdict += ": " + trial.problem;
  return say(formatv(
      "kernel {0} [{1}/{2}] {3}: {4}", trial.kernel, number,
      options.maxCandidates,
      printChanges(report.defaults[trial.kernel], trial.parameters), verdict));
}

Error Autotuner::build(StringRef tuning, Candidate &candidate) {
  ArrayRef<Argument> arguments = bench.getArguments();
  if (Error error = candidate.call.bind(program.getSignature(), arguments))
    return error;
  Expected<Program::Compiled> compiled =
      program.compile(arguments, executor, tuning, candidate.call);
  if (!compiled)
    return compiled.takeError();
  candidate.hash =
      llvm::xxh3_64bits(candidate.call.getPlan().serialize() + compiled->image);
  candidate.kernels = readParameters(compiled->report);
  return Error::success();
}

Error Autotuner::measureDefault() {
  if (Error error = build("", original))
    return error;
  if (Error error = bench.setReference(original.call))
    return error;
  if (Error error = bench.rate(original.call).moveInto(report.defaultCost))
    return error;
  hashes.insert(original.hash);
  winner = original;
  report.defaults = report.best = original.kernels;
  report.bestCost = report.defaultCost;
  return say("default: " + printCost(report.defaultCost) + " with " +
             printAttribute(report.defaults));
}

Error Autotuner::judge(Candidate &candidate, Trial &trial) {
  if (!hashes.insert(candidate.hash).second) {
    trial.outcome = Outcome::Duplicate;
    return Error::success();
  }
  if (Error error = bench.check(candidate.call).moveInto(trial.problem))
    return error;
  if (!trial.problem.empty()) {
    trial.outcome = Outcome::Wrong;
    return Error::success();
  }
  if (Error error = bench.rate(candidate.call).moveInto(trial.cost))
    return error;
  if (trial.cost * kMinSpeedup < report.bestCost) {
    winner = candidate;
    report.best[trial.kernel] = trial.parameters;
    report.bestCost = trial.cost;
  }
  return Error::success();
}

/// Turns a failure to compile or to launch into the trial's outcome. After a
/// fault the device may be unusable, so that ends the search.
static Error recordRefusal(Error error, Trial &trial) {
  return llvm::handleErrors(
      std::move(error), [&](std::unique_ptr<FuserError> failure) -> Error {
        if (failure->getKind() == ErrorKind::KernelFault ||
            failure->getKind() == ErrorKind::Interrupted)
          return Error(std::move(failure));
        std::string message = failure->message();
        StringRef line = StringRef(message).split('\n').first;
        trial.outcome = Outcome::Refused;
        trial.problem =
            line.contains("error: ") ? line.split("error: ").second : line;
        return Error::success();
      });
}

Error Autotuner::tryAll(unsigned kernel, ArrayRef<KernelParameters> points) {
  // Compiling a batch takes every core, and nothing is measured meanwhile.
  while (!points.empty()) {
    ArrayRef<KernelParameters> batch = points.take_front(getNumCores());
    points = points.drop_front(batch.size());
    std::vector<Candidate> candidates(batch.size());
    std::vector<Trial> trials(batch.size());
    if (Error error = runInParallel(batch.size(), [&](size_t index) {
          std::vector<KernelParameters> kernels = report.best;
          kernels[kernel] = batch[index];
          trials[index] = {kernel, batch[index]};
          return recordRefusal(
              build(printAttribute(kernels), candidates[index]), trials[index]);
        }))
      return error;

    for (auto [candidate, trial] : llvm::zip_equal(candidates, trials)) {
      if (trial.outcome != Outcome::Refused)
        if (Error error = recordRefusal(judge(candidate, trial), trial))
          return error;
      report.trials.push_back(trial);
      size_t number = llvm::count_if(report.trials, [&](const Trial &other) {
        return other.kernel == kernel;
      });
      if (Error error = announce(trial, number))
        return error;
    }
  }
  return Error::success();
}

Error Autotuner::search(unsigned kernel) {
  std::set<KernelParameters> tried{report.best[kernel]};
  for (bool inPairs = false;;) {
    KernelParameters centre = report.best[kernel];
    std::vector<KernelParameters> points;
    for (KernelParameters &point : getNeighbors(centre, inPairs))
      if (tried.size() <= options.maxCandidates && tried.insert(point).second)
        points.push_back(std::move(point));
    if (Error error = tryAll(kernel, points))
      return error;
    bool isStuck = report.best[kernel] == centre;
    if (isStuck && inPairs)
      return Error::success();
    inPairs = isStuck;
  }
}

/// The best of many noisy measurements looks better than it is, so the winner
/// and the default are measured once more.
Error Autotuner::confirmWinner() {
  if (report.best != report.defaults) {
    if (Error error = bench.rate(original.call).moveInto(report.defaultCost))
      return error;
    if (Error error = bench.rate(winner.call).moveInto(report.bestCost))
      return error;
  }
  if (report.bestCost * kMinSpeedup < report.defaultCost)
    return say(formatv(
        "best: {0}, {1:f2}x, with {2}", printCost(report.bestCost),
        report.defaultCost / report.bestCost, printAttribute(report.best)));
  report.best = report.defaults;
  report.bestCost = report.defaultCost;
  return say("best: the default");
}

Expected<TuningReport> Autotuner::run(ArrayRef<Argument> arguments) {
  if (PassContext::current())
    return makeInputError("cannot autotune under a PassContext, where nothing "
                          "that is compiled is kept");
  Expected<uint64_t> capture =
      executor.getDevice().getCaptureId(options.run.stream);
  if (!capture)
    return capture.takeError();
  if (*capture)
    return makeInputError("cannot autotune while a CUDA graph is captured");
  if (Error error = original.call.bind(program.getSignature(), arguments))
    return error;
  // Other work would disturb the timing, and may be making the arguments.
  if (Error error = executor.synchronize())
    return error;

  if (Error error = bench.setArguments(program.getSignature(), arguments))
    return error;
  if (Error error = measureDefault())
    return error;
  if (!original.call.getLaunches().empty())
    for (unsigned kernel = 0; kernel < report.best.size(); ++kernel)
      if (Error error = search(kernel))
        return error;
  if (Error error = confirmWinner())
    return error;

  program.tunings->store(
      arguments, executor.getInfo(),
      report.best == report.defaults ? "" : printAttribute(report.best));
  // The next call then finds the winner compiled.
  if (Error error = program.prepare(arguments, executor, winner.call))
    return error;
  return std::move(report);
}

Expected<TuningReport> runtime::autotune(Program &program,
                                         ArrayRef<Argument> arguments,
                                         Executor &executor,
                                         const TuningOptions &options) {
  return Autotuner(program, executor, options).run(arguments);
}
