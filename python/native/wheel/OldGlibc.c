// What an LLVM that was built on a newer system needs, and glibc 2.28 lacks.
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception

#include <stddef.h>
#include <stdint.h>
#include <sys/random.h>

/// Stands in for the functions that the link leaves out, and reports a failure.
int fuserLeftOut(void) { return -1; }

// NOLINTBEGIN(bugprone-reserved-identifier, readability-identifier-naming)

/// Zero makes libstdc++ count references atomically, which is always right.
char __libc_single_threaded = 0;

uint32_t arc4random(void) {
  uint32_t bits = 0;
  // Only names of temporary files depend on it, and those are checked.
  return getrandom(&bits, sizeof(bits), 0) < 0 ? 0 : bits;
}

struct mallinfo2 {
  size_t counts[10];
};

/// LLVM's timers read it only to report the heap's growth.
struct mallinfo2 mallinfo2(void) { return (struct mallinfo2){{0}}; }

// NOLINTEND(bugprone-reserved-identifier, readability-identifier-naming)
