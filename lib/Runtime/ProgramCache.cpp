// Shares programs, and so their variants, between equal sources.
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception

#include "fuser/Runtime/ProgramCache.h"

using namespace mlir;
using namespace mlir::fuser;
using namespace mlir::fuser::runtime;

/// A larger source holds a model's weights, which should leave the device when
/// their user lets go of them.
static constexpr size_t kMaxSharedBytes = 4 << 20;

static std::tuple<StringRef, StringRef, StringRef>
getKey(const Source &source) {
  return {source.function, source.name, source.text};
}

std::shared_ptr<Program> ProgramCache::find(const Source &source) {
  auto found = index.find(getKey(source));
  if (found == index.end())
    return nullptr;
  programs.splice(programs.begin(), programs, found->second);
  return programs.front();
}

void ProgramCache::trim(size_t maxIdle, Programs &evicted) {
  size_t numIdle = 0;
  for (auto next = programs.begin(); next != programs.end();) {
    auto current = next++;
    if (current->use_count() > 1 || ++numIdle <= maxIdle)
      continue;
    index.erase(getKey((*current)->getSource()));
    evicted.splice(evicted.end(), programs, current);
  }
}

llvm::Expected<std::shared_ptr<Program>> ProgramCache::get(Source source) {
  if (source.text.size() > kMaxSharedBytes)
    return Program::create(std::move(source), library);

  // Parsing and unloading are slow, so neither happens under the lock.
  Programs evicted;
  std::unique_lock lock(mutex);
  if (std::shared_ptr<Program> known = find(source))
    return known;
  lock.unlock();
  auto created = Program::create(std::move(source), library);
  if (!created)
    return created.takeError();
  lock.lock();
  if (std::shared_ptr<Program> known = find((*created)->getSource()))
    return known;

  std::shared_ptr<Program> program = std::move(*created);
  programs.push_front(program);
  index.emplace(getKey(program->getSource()), programs.begin());
  trim(kMaxIdlePrograms, evicted);
  return program;
}

size_t ProgramCache::getNumVariants() {
  std::lock_guard lock(mutex);
  size_t count = 0;
  for (const std::shared_ptr<Program> &program : programs)
    count += program->getNumVariants();
  return count;
}

size_t ProgramCache::getNumCompiled() {
  std::lock_guard lock(mutex);
  return llvm::count_if(programs, [](const std::shared_ptr<Program> &program) {
    return program->getNumVariants() > 0;
  });
}

void ProgramCache::clear() {
  Programs evicted;
  std::lock_guard lock(mutex);
  trim(0, evicted);
  library->forgetFiles();
  for (const std::shared_ptr<Program> &program : programs)
    program->dropVariants();
}
