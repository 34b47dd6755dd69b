// The part of XLA's foreign function interface that Fuser uses.
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception

// The interface is a C ABI whose structures only ever grow at their ends. These
// declarations have the layout of its version 0.3, so the build needs no JAX.

#ifndef FUSER_PYTHON_XLAFFI_H
#define FUSER_PYTHON_XLAFFI_H

#include <cstddef>
#include <cstdint>

namespace mlir::fuser::xla {

inline constexpr int kMajorVersion = 0, kMinorVersion = 3;

struct Context;
struct Error;

struct Extension {
  static constexpr int kAsksForMetadata = 1;

  size_t size;
  int kind;
  Extension *next;
};

/// What each other structure starts with.
template <typename Self>
struct Header {
  size_t structSize = sizeof(Self);
  Extension *extension = nullptr;
};

struct Version : Header<Version> {
  int major = kMajorVersion, minor = kMinorVersion;
};

struct Metadata {
  size_t structSize;
  Version version;
  uint32_t traits;
};

struct MetadataRequest {
  Extension extension;
  Metadata *answer;
};

struct Buffer : Header<Buffer> {
  int type;
  void *data;
  int64_t rank;
  int64_t *sizes;
};

struct Buffers : Header<Buffers> {
  int64_t count;
  int *kinds;
  Buffer **buffers;
};

struct String {
  const char *data;
  size_t size;
};

struct Attributes : Header<Attributes> {
  static constexpr int kString = 4;

  int64_t count;
  int *kinds;
  String **names;
  void **values;
};

struct NewError : Header<NewError> {
  static constexpr int kInternal = 13;

  const char *message;
  int code = kInternal;
};

template <typename T>
struct Query : Header<Query<T>> {
  Context *context;
  T answer;
};

struct Allocation : Header<Allocation> {
  Context *context;
  size_t size, alignment;
  void *data;
};

struct Release : Header<Release> {
  Context *context;
  size_t size;
  void *data;
};

struct Api : Header<Api> {
  Version version;
  void *internal;
  Error *(*createError)(NewError *);
  void *unusedAfterErrors[3];
  Error *(*getStream)(Query<void *> *);
  void *unusedAfterStream[4];
  Error *(*allocate)(Allocation *);
  Error *(*release)(Release *);
  void *unusedAfterMemory[6];
  Error *(*getDeviceOrdinal)(Query<int32_t> *);
};

struct CallFrame : Header<CallFrame> {
  const Api *api;
  Context *context;
  int stage;
  Buffers arguments, results;
  Attributes attributes;
};

} // namespace mlir::fuser::xla

#endif // FUSER_PYTHON_XLAFFI_H
