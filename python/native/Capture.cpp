// Keeps memory alive for as long as a captured graph may use it.
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception

#include "Capture.h"

#include "Errors.h"
#include "llvm/ADT/STLExtras.h"

#include <atomic>

using namespace mlir::fuser;
using namespace mlir::fuser::python;

namespace {
struct Graph {
  CapturedMemory memory;
  std::atomic<bool> isGone = false;
};
} // namespace

static std::atomic<bool> isAnyGone = false;

/// By their captures. Never destroyed, since they hold Python objects. The GIL
/// guards them.
static std::map<uint64_t, Graph> &getGraphs() {
  static auto *graphs = new std::map<uint64_t, Graph>;
  return *graphs;
}

CapturedMemory *CapturedMemory::find(Device &device, Stream stream,
                                     const Array &like) {
  uint64_t capture = unwrap(device.getCaptureId(stream));
  if (!capture || (!getGraphs().count(capture) &&
                   like.framework->reservesMemory(like, capture)))
    return nullptr;
  auto [entry, isNew] = getGraphs().try_emplace(capture);
  auto onDestroyed = [](void *graph) {
    static_cast<Graph *>(graph)->isGone = true;
    isAnyGone = true;
  };
  if (isNew)
    check(device.watchCapture(stream, onDestroyed, &entry->second));
  return &entry->second.memory;
}

void CapturedMemory::releaseUnused() {
  if (!isAnyGone)
    return;
  isAnyGone = false;
  // Freeing an array may let other threads run, so that comes last.
  std::vector<CapturedMemory> unused;
  for (auto &[capture, graph] : llvm::make_early_inc_range(getGraphs())) {
    if (!graph.isGone)
      continue;
    unused.push_back(std::move(graph.memory));
    getGraphs().erase(uint64_t{capture});
  }
}
