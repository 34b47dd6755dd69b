// What a host compiler's runtime gives the code of run.mlir.
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

void *mgpuMemAlloc(uint64_t size, void *stream, bool isHostShared);
void mgpuMemFree(void *memory, void *stream);

// The host's tensors must lie where kernels can reach them.
__attribute__((visibility("hidden"))) void *malloc(size_t size) {
  return mgpuMemAlloc(size, NULL, true);
}
__attribute__((visibility("hidden"))) void free(void *memory) {
  mgpuMemFree(memory, NULL);
}

typedef struct {
  float *allocated, *aligned;
  int64_t offset, size, stride;
} Vector;

void _mlir_ciface_reverse(const Vector *from, const Vector *to) {
  for (int64_t i = 0; i < from->size; ++i)
    to->aligned[to->offset + i] =
        from->aligned[from->offset + from->size - 1 - i];
}
