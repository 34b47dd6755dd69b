// The autotuner's winners for one program, in memory and on disk.
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception

#include "Tunings.h"

#include "fuser/Runtime/DiskCache.h"
#include "fuser/Support/Layout.h"

using namespace mlir;
using namespace mlir::fuser;
using namespace mlir::fuser::runtime;

std::string Tunings::describe(ArrayRef<Argument> arguments) {
  std::string bytes;
  auto append = [&](ArrayRef<int64_t> numbers) {
    bytes.append(reinterpret_cast<const char *>(numbers.begin()),
                 reinterpret_cast<const char *>(numbers.end()));
  };
  for (const Argument &argument : arguments) {
    if (const auto *integer = std::get_if<int64_t>(&argument))
      append(*integer);
    if (const auto *tensor = std::get_if<TensorRef>(&argument)) {
      append(tensor->sizes);
      append(tensor->strides);
      append(static_cast<int64_t>(llvm::MinAlign(
          reinterpret_cast<uintptr_t>(tensor->data), kMaxAccessBytes)));
    }
  }
  return bytes;
}

static std::string getSituation(StringRef call, const DeviceInfo &device) {
  return (device.name + device.chip + " " + Twine(device.numSMs) + " " +
          Twine(device.maxClusterSize) + " " + call)
      .str();
}

/// Tunings share the disk cache with variants. An entry holds the situation
/// where a variant has its plan, and the tuning where a variant has its image.
static std::string getKey(StringRef digest, const DeviceInfo &device) {
  return DiskCache::getKey(digest, device, "tunings");
}

/// A mistake in the environment is reported when the call is prepared.
static DiskCache getDiskCache() {
  return llvm::expectedToOptional(DiskCache::fromEnvironment())
      .value_or(DiskCache());
}

void Tunings::insert(StringRef situation, StringRef tuning) {
  bySituation[situation] = texts.insert(tuning).first->getKey();
  isEmpty = false;
}

void Tunings::load(const DeviceInfo &device) {
  std::string key = getKey(digest, device);
  std::lock_guard lock(mutex);
  if (loadedKeys.insert(key).second)
    getDiskCache().forEach(key, [&](StringRef situation, StringRef tuning) {
      insert(situation, tuning);
    });
}

std::optional<StringRef> Tunings::find(ArrayRef<Argument> arguments,
                                       const DeviceInfo &device) {
  if (isEmpty)
    return std::nullopt;
  std::lock_guard lock(mutex);
  auto found = bySituation.find(getSituation(describe(arguments), device));
  if (found == bySituation.end())
    return std::nullopt;
  return found->second;
}

void Tunings::store(ArrayRef<Argument> arguments, const DeviceInfo &device,
                    StringRef tuning) {
  load(device);
  std::string situation = getSituation(describe(arguments), device);
  getDiskCache().store(getKey(digest, device), situation, tuning);
  std::lock_guard lock(mutex);
  insert(situation, tuning);
}

void Tunings::adopt(StringRef call, const DeviceInfo &device,
                    StringRef tuning) {
  load(device);
  std::string situation = getSituation(call, device);
  std::lock_guard lock(mutex);
  if (!bySituation.contains(situation))
    insert(situation, tuning);
}

void Tunings::clear() {
  std::lock_guard lock(mutex);
  isEmpty = true;
  loadedKeys.clear();
  bySituation.clear();
}
