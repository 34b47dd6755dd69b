// One of CUB's algorithms for one shape, which the BENCH_ macros choose.
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception

#include <cstdint>
#include <cuda_bf16.h>
#include <thrust/iterator/counting_iterator.h>
#include <thrust/iterator/transform_iterator.h>

using Key = BENCH_KEY;

/// The start of each row, given that of the first.
template <typename Start> struct RowStart {
  Start first;
  int stride;
  __host__ __device__ Start operator()(int row) const {
    return first + row * stride;
  }
};

template <typename Start> static auto getRows(Start first, int stride) {
  return thrust::make_transform_iterator(thrust::counting_iterator<int>(0),
                                         RowStart<Start>{first, stride});
}

#if BENCH_SEGMENTED_SORT
#include <cub/device/device_segmented_sort.cuh>
#elif BENCH_TOPK
#include <cub/device/device_topk.cuh>
#else
#include <cub/device/device_batched_topk.cuh>
#endif

static cudaError_t launch(void *scratch, size_t &bytes, const Key *keys,
                          const int64_t *columns, Key *values, int64_t *indices,
                          cudaStream_t stream) {
#if BENCH_SEGMENTED_SORT
  auto offsets = getRows(0, BENCH_WIDTH);
  return cub::DeviceSegmentedSort::StableSortPairs(
      scratch, bytes, keys, values, columns, indices, BENCH_ROWS * BENCH_WIDTH,
      BENCH_ROWS, offsets, offsets + 1, stream);
#else
  namespace execution = cuda::execution;
  // CUB implements nothing stricter.
  cuda::std::execution::env environment{
      cuda::stream_ref(stream),
      execution::require(execution::determinism::not_guaranteed,
#if !BENCH_TOPK
                         execution::tie_break::unspecified,
#endif
                         execution::output_ordering::unsorted)};
  thrust::counting_iterator<int64_t> counter(0);
#if BENCH_TOPK
  return cub::DeviceTopK::MaxPairs(scratch, bytes, keys, values, counter,
                                   indices, BENCH_WIDTH, BENCH_KEPT,
                                   environment);
#else
  return cub::DeviceBatchedTopK::MaxPairs(
      scratch, bytes, getRows(keys, BENCH_WIDTH), getRows(values, BENCH_KEPT),
      getRows(counter, 0), getRows(indices, BENCH_KEPT),
      cuda::args::constant<BENCH_WIDTH>{}, cuda::args::constant<BENCH_KEPT>{},
      BENCH_ROWS, environment);
#endif
#endif
}

/// Without `scratch`, only sets `bytes` to its size. Returns an error, or null.
extern "C" __attribute__((visibility("default"))) const char *
run(void *scratch, size_t *bytes, const Key *keys, const int64_t *columns,
    Key *values, int64_t *indices, cudaStream_t stream) {
  cudaError_t status =
      launch(scratch, *bytes, keys, columns, values, indices, stream);
  return status == cudaSuccess ? nullptr : cudaGetErrorString(status);
}
