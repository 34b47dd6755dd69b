// The part of DLPack's ABI, major version 1, that the module reads.
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception

#ifndef FUSER_PYTHON_DLPACK_H
#define FUSER_PYTHON_DLPACK_H

#include <cstdint>

namespace mlir::fuser::python::dlpack {

inline constexpr uint32_t kMajorVersion = 1;

enum class DeviceKind : int32_t {
  CPU = 1,
  CUDA = 2,
  PinnedHost = 3,
  Managed = 13,
};

struct Device {
  DeviceKind kind;
  int32_t ordinal;
};

enum class TypeCode : uint8_t {
  Int = 0,
  UInt = 1,
  Float = 2,
  BFloat = 4,
  Bool = 6,
  Float8E4M3FN = 10,
  Float8E5M2 = 12,
};

struct DataType {
  TypeCode code;
  uint8_t bits;
  uint16_t lanes;
};

struct Tensor {
  void *data;
  Device device;
  int32_t rank;
  DataType type;
  int64_t *sizes;
  /// In elements. Null means row-major.
  int64_t *strides;
  uint64_t byteOffset;
};

struct Version {
  uint32_t major, minor;
};

/// What a capsule named "dltensor_versioned" points to. One named "dltensor"
/// points to a structure that starts with a `Tensor`.
struct ManagedTensor {
  static constexpr uint64_t kReadOnly = 1, kIsCopy = 2;

  Version version;
  void *manager;
  void (*release)(ManagedTensor *);
  uint64_t flags;
  Tensor tensor;
};

/// What a type's `__dlpack_c_exchange_api__` capsule points to. Only the first
/// two fields are the same in every major version. The functions return 0, or
/// else report through `onError` or a Python exception. None waits for a
/// stream.
struct ExchangeAPI {
  Version version;
  const ExchangeAPI *older;

  int (*allocate)(Tensor *prototype, ManagedTensor **result, void *context,
                  void (*onError)(void *context, const char *kind,
                                  const char *message));
  int (*share)(void *object, ManagedTensor **result);
  int (*wrap)(ManagedTensor *tensor, void **object);
  /// May be null. The result points into the object.
  int (*borrow)(void *object, Tensor *result);
  int (*getCurrentStream)(DeviceKind kind, int32_t ordinal, void **stream);
};

} // namespace mlir::fuser::python::dlpack

#endif // FUSER_PYTHON_DLPACK_H
