// Compiled kernels that are saved on one machine, and run on others.
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception

#ifndef FUSER_RUNTIME_KERNELFILE_H
#define FUSER_RUNTIME_KERNELFILE_H

// An entry of the disk cache serves one build on one driver, and may vanish. A
// kernel file serves every program of one release, on every device of a chip.

#include "fuser/Runtime/Program.h"

namespace mlir::fuser::runtime {

/// One variant of a program, with its code in each form that a device may need.
struct SavedVariant {
  /// What it was planned for.
  std::string chip;
  int64_t numSMs = 0;
  /// If the autotuner has seen the call: its winner, and that call.
  std::string tuning, situation;

  std::string plan;
  /// The places in the user's source from which it was compiled.
  std::vector<std::string> places;
  /// One for each module. The bitcode is for the simulator. There are cubins if
  /// the machine that saved them could assemble PTX.
  std::vector<std::string> bitcode, ptx, cubins;
};

struct SavedProgram {
  Source source;
  std::string digest;
  std::vector<SavedVariant> variants;
};

struct KernelFile {
  /// Refuses what is damaged, is no kernel file, or is another release's.
  static llvm::Expected<KernelFile> parse(StringRef bytes, StringRef name);
  std::string serialize() const;

  /// Stands for the file in errors.
  std::string name;
  /// In the order in which they were first called.
  std::vector<SavedProgram> programs;
};

/// Compiles the variants that some calls need, and collects them in a file. Any
/// thread may use it.
class KernelRecorder {
public:
  /// The variants are for `target` or, by default, for each call's own device.
  explicit KernelRecorder(std::optional<DeviceInfo> target = std::nullopt)
      : target(std::move(target)) {}

  /// Does nothing if it has a variant for such arguments. No data is read.
  llvm::Error add(const Program &program, ArrayRef<Argument> arguments,
                  Executor &executor);
  KernelFile getFile();

private:
  /// Needs the lock.
  SavedProgram &getEntry(const Program &program);

  const std::optional<DeviceInfo> target;
  std::mutex mutex;
  KernelFile file;
};

/// What several programs share: files to look in before they compile, a
/// recorder of their calls, and the counts of those calls. Any thread may use
/// it.
class KernelLibrary {
public:
  using Files = std::vector<std::shared_ptr<const KernelFile>>;

  /// Once a file is `strict`, a call that no file serves is an error.
  void addFile(std::shared_ptr<const KernelFile> file, bool strict);
  Files getFiles();
  bool isStrict() const { return strictness; }
  void forgetFiles();

  /// Returns the recorder before it. Null stands for none.
  std::shared_ptr<KernelRecorder>
  setRecorder(std::shared_ptr<KernelRecorder> next);
  std::shared_ptr<KernelRecorder> getRecorder();
  /// Takes no lock.
  bool isRecording() const { return recording; }

  /// Each prepared call adds to one of these. A file counts as the disk.
  std::atomic<uint64_t> compiles = 0, hits = 0, diskHits = 0;

private:
  std::atomic<bool> strictness = false, recording = false;
  std::mutex mutex;
  Files files;
  std::shared_ptr<KernelRecorder> recorder;
};

} // namespace mlir::fuser::runtime

#endif // FUSER_RUNTIME_KERNELFILE_H
