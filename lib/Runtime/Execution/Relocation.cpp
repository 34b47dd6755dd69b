// Follows the lines of a user's source to where they have moved.
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception

#include "Relocation.h"

#include "fuser/Runtime/Error.h"
#include "fuser/Support/AssertionPlace.h"
#include "llvm/ADT/StringExtras.h"

#include <deque>

using namespace mlir;
using namespace mlir::fuser;
using namespace mlir::fuser::runtime;
using llvm::Error;
using llvm::Expected;

Relocation::Relocation(ArrayRef<std::string> before,
                       ArrayRef<std::string> now) {
  StringRef from, to;
  for (auto [oldEntry, newEntry] : llvm::zip(before, now)) {
    from = oldEntry.empty() ? from : oldEntry;
    to = newEntry.empty() ? to : newEntry;
    wasSplit |= places.try_emplace(from, to).first->second != to;
    longest = std::max(longest, from.size());
    hasMoved |= from != to;
  }
}

std::string Relocation::apply(StringRef message) const {
  std::string result;
  size_t done = 0;
  for (size_t colon = message.find(':'); hasMoved && colon != StringRef::npos;
       colon = message.find(':', colon + 1)) {
    size_t end = colon + 1;
    end += message.drop_front(end).take_while(llvm::isDigit).size();
    // One file's name may end in another's, so the longest comes first.
    for (size_t begin = std::max(done, end - std::min(end, longest));
         end > colon + 1 && begin <= colon; ++begin) {
      auto found = places.find(message.slice(begin, end));
      if (found == places.end())
        continue;
      result.append(message.slice(done, begin)).append(found->second);
      done = end;
      break;
    }
  }
  return result.append(message.drop_front(done));
}

void Relocation::applyToCubin(std::string &cubin) const {
  std::string_view mark = kAssertionPlaceMark;
  llvm::StringMap<std::string> records;
  for (size_t end = cubin.find(mark, kAssertionPlaceBytes);
       hasMoved && end != std::string::npos; end = cubin.find(mark, end + 1)) {
    if (records.empty())
      for (const auto &[from, to] : places)
        records[encodeAssertionPlace(from)] = encodeAssertionPlace(to);
    size_t begin = end - kAssertionPlaceBytes;
    auto found = records.find(StringRef(cubin).slice(begin, end + mark.size()));
    if (found != records.end())
      llvm::copy(found->second, &cubin[begin]);
  }
}

namespace {
class MovedKernel final : public DeviceKernel {
public:
  MovedKernel(DeviceKernel &kernel, const Relocation &relocation)
      : kernel(kernel), relocation(relocation) {}

  Error launch(const Launch &launch) override {
    return llvm::handleErrors(
        kernel.launch(launch), [&](const KernelFault &fault) {
          KernelFault::Details details = fault.getDetails();
          details.location = relocation.apply(details.location);
          return llvm::make_error<KernelFault>(
              relocation.apply(fault.message()), std::move(details));
        });
  }
  Expected<KernelResources> getResources() override {
    return kernel.getResources();
  }
  Expected<int64_t> getMaxResidentBlocks(Dim3 block, uint32_t shared) override {
    return kernel.getMaxResidentBlocks(block, shared);
  }

private:
  DeviceKernel &kernel;
  const Relocation &relocation;
};

class MovedModule final : public DeviceModule {
public:
  MovedModule(std::unique_ptr<DeviceModule> module, Relocation relocation)
      : module(std::move(module)), relocation(std::move(relocation)) {}

  Expected<DeviceKernel *> getKernel(StringRef name) override {
    Expected<DeviceKernel *> kernel = module->getKernel(name);
    if (!kernel)
      return kernel;
    return &kernels.emplace_back(**kernel, relocation);
  }

private:
  std::unique_ptr<DeviceModule> module;
  Relocation relocation;
  std::deque<MovedKernel> kernels;
};
} // namespace

std::unique_ptr<DeviceModule>
Relocation::applyToFaults(std::unique_ptr<DeviceModule> module) const {
  if (!hasMoved)
    return module;
  return std::make_unique<MovedModule>(std::move(module), *this);
}
