//===- UseDevice.cpp - Takes a GPU through its paces, for tests -----------===//
//
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//

#include "fuser/Runtime/Device.h"
#include "fuser/Runtime/Error.h"
#include "fuser/Runtime/TicketPool.h"

#include <cstdio>
#include <set>
#include <sys/wait.h>
#include <unistd.h>

using namespace mlir::fuser;

/// Prints the outcome of a step, and tells whether it succeeded.
static bool report(const char *step, llvm::Error error) {
  bool succeeded = !error;
  const char *kind = error.isA<KernelFault>() ? "fault: " : "";
  std::printf("%s: %s%s\n", step, kind,
              succeeded ? "ok" : llvm::toString(std::move(error)).c_str());
  return succeeded;
}

/// Makes `numCalls` calls on each of many streams that all have one handle.
static void countTickets(Device &device, int numCalls) {
  runtime::TicketPool pool(device);
  std::set<char *> sets;
  for (uint64_t stream = 0; stream < 3000; ++stream)
    for (int call = 0; call < numCalls; ++call) {
      auto tickets = llvm::cantFail(pool.borrow(&stream, 4));
      sets.insert(tickets.memory);
      pool.giveBack(tickets, &stream);
    }
  std::printf("%d calls on 3000 streams: %zu sets\n", numCalls, sets.size());
}

int main() {
  std::setbuf(stdout, nullptr);
  std::unique_ptr<Device> device;
  if (!report("open", createCudaDevice(0).moveInto(device)))
    return 0;
  const DeviceInfo &info = device->getInfo();
  std::printf("%s is %s\n", info.name.c_str(), info.chip.c_str());
  report("open another", createCudaDevice(1).takeError());
  report("allocate", device->allocate(1000, nullptr).takeError());
  report("assemble", device->assemble("").takeError());

  std::unique_ptr<DeviceModule> module = llvm::cantFail(device->load(""));
  DeviceKernel *kernel = llvm::cantFail(module->getKernel("sum"));
  Launch launch{{512}, {128}, {16}, 0, /*cooperative=*/true, &launch};
  report("launch", kernel->launch(launch));
  report("wait", device->synchronize());

  countTickets(*device, 3);
  countTickets(*device, 20);
  if (auto partition = llvm::cantFail(device->getPartition(&launch)))
    std::printf("the stream has %d SMs and clusters of %d\n",
                int(partition->numSMs), int(partition->maxClusterSize));

  if (fork() == 0) {
    report("launch in a child", kernel->launch(launch));
    report("open in a child", createCudaDevice(0).takeError());
    return 0;
  }
  wait(nullptr);
  module.reset();
  std::puts("done");
  return 0;
}
