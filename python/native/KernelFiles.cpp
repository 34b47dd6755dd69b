// Saves the kernels of this process's calls, and loads them.
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception

#include "Bindings.h"
#include "Errors.h"
#include "Process.h"
#include "fuser/Runtime/Error.h"

#include <nanobind/stl/optional.h>
#include <nanobind/stl/string.h>

namespace nb = nanobind;
using namespace mlir;
using namespace mlir::fuser;
using namespace mlir::fuser::python;
using namespace mlir::fuser::runtime;

/// The GIL guards it.
static bool isOnlySaving = false;

bool python::skipsSimulation() { return isOnlySaving; }

static KernelLibrary &getLibrary() { return getProgramCache().getLibrary(); }

static nb::bytes toBytes(StringRef text) {
  return nb::bytes(text.data(), text.size());
}

static void startSaving(const std::optional<std::string> &chip, bool runs) {
  if (getLibrary().isRecording())
    throwError(makeInputError("this process is already saving kernels"));
  std::optional<DeviceInfo> target;
  if (chip)
    target = getSimulator(*chip).getInfo();
  getLibrary().setRecorder(std::make_shared<KernelRecorder>(target));
  isOnlySaving = !runs;
}

/// Returns the file's bytes, and how many programs it holds.
static nb::tuple stopSaving() {
  isOnlySaving = false;
  std::shared_ptr<KernelRecorder> recorder = getLibrary().setRecorder(nullptr);
  KernelFile file = recorder ? recorder->getFile() : KernelFile();
  return nb::make_tuple(toBytes(file.serialize()), file.programs.size());
}

/// Returns the source of each program, and the chip of each of its variants.
static nb::list loadKernels(const nb::bytes &bytes, const std::string &name,
                            bool strict) {
  auto file = std::make_shared<KernelFile>(
      unwrap(KernelFile::parse({bytes.c_str(), bytes.size()}, name)));
  nb::list programs;
  for (const SavedProgram &program : file->programs) {
    nb::list chips;
    for (const SavedVariant &variant : program.variants)
      chips.append(toPython(variant.chip));
    const Source &source = program.source;
    programs.append(nb::make_tuple(nb::make_tuple(toBytes(source.text),
                                                  toPython(source.function),
                                                  toPython(source.name)),
                                   chips));
  }
  getLibrary().addFile(std::move(file), strict);
  return programs;
}

void python::bindKernelFiles(nb::module_ &module) {
  module.def("start_saving", startSaving, nb::arg("chip").none(),
             nb::arg("runs"));
  module.def("stop_saving", stopSaving);
  module.def("load_kernels", loadKernels);
}
