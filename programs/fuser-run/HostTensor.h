// Row-major arrays in host memory.
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception

#ifndef FUSER_RUN_HOSTTENSOR_H
#define FUSER_RUN_HOSTTENSOR_H

#include "fuser/Runtime/Argument.h"
#include "llvm/Support/MemoryBuffer.h"

namespace mlir::fuser::run {

using runtime::ElementType;
using runtime::TensorRef;

struct HostTensor : TensorRef {
  /// The elements are not set.
  static llvm::Expected<HostTensor> create(ElementType type,
                                           ArrayRef<int64_t> sizes);
  /// `source` need not be aligned.
  static llvm::Expected<HostTensor> copyOf(const TensorRef &source);
  /// Fails if the sizes are negative, or too large for any memory.
  static llvm::Expected<size_t> countBytes(ElementType type,
                                           ArrayRef<int64_t> sizes);

  StringRef getBytes() const { return memory->MemoryBuffer::getBuffer(); }
  /// Returns the bits of the element at a row-major position, zero-extended.
  uint64_t getBits(int64_t position) const;
  void setBits(int64_t position, uint64_t bits);
  /// Returns an element as an integer or a double, the way a scalar argument
  /// holds it.
  runtime::Argument getScalar(int64_t position) const;

  std::unique_ptr<llvm::WritableMemoryBuffer> memory;
};

/// Puts "<context>: " before the message of `error`, if there is one.
llvm::Error withContext(const Twine &context, llvm::Error error);

} // namespace mlir::fuser::run

#endif // FUSER_RUN_HOSTTENSOR_H
