// Row-major arrays in host memory.
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception

#include "HostTensor.h"

#include "fuser/Runtime/Error.h"
#include "llvm/Support/FormatVariadic.h"
#include "llvm/Support/MathExtras.h"

#include <cstring>

using namespace mlir;
using namespace mlir::fuser;
using namespace mlir::fuser::run;
using llvm::Expected;

static constexpr uint64_t kMaxBytes = uint64_t{1} << 46;

llvm::Error run::withContext(const Twine &context, llvm::Error error) {
  if (!error)
    return error;
  return makeInputError(context + ": " + llvm::toString(std::move(error)));
}

Expected<size_t> HostTensor::countBytes(ElementType type,
                                        ArrayRef<int64_t> sizes) {
  // Zeros are left out, so that the strides of an empty tensor fit too.
  uint64_t bytes = getByteWidth(type);
  for (int64_t size : sizes)
    if (size != 0)
      bytes = llvm::SaturatingMultiply<uint64_t>(bytes, size);
  if (bytes > kMaxBytes)
    return makeInputError(llvm::formatv(
        "the shape [{0}] is negative, or too large for any memory",
        llvm::iterator_range(sizes)));
  return llvm::is_contained(sizes, 0) ? 0 : bytes;
}

Expected<HostTensor> HostTensor::create(ElementType type,
                                        ArrayRef<int64_t> sizes) {
  Expected<size_t> bytes = countBytes(type, sizes);
  if (!bytes)
    return bytes.takeError();
  HostTensor tensor;
  tensor.memory = llvm::WritableMemoryBuffer::getNewUninitMemBuffer(*bytes);
  if (!tensor.memory)
    return makeInputError("there is not enough memory for " + Twine(*bytes) +
                          " bytes");
  tensor.type = type;
  tensor.data = tensor.memory->getBufferStart();
  tensor.sizes.assign(sizes);
  tensor.makeRowMajor();
  return tensor;
}

Expected<HostTensor> HostTensor::copyOf(const TensorRef &source) {
  Expected<HostTensor> copy = create(source.type, source.sizes);
  if (!copy || copy->getBytes().empty())
    return copy;
  if (source.isRowMajor()) {
    std::memcpy(copy->data, source.data, copy->getBytes().size());
    return copy;
  }

  int64_t width = getByteWidth(source.type), offset = 0;
  SmallVector<int64_t> index(source.sizes.size());
  for (int64_t next = 0, end = copy->getNumElements(); next < end; ++next) {
    std::memcpy(static_cast<char *>(copy->data) + next * width,
                static_cast<char *>(source.data) + offset * width, width);
    for (size_t axis = index.size(); axis-- > 0;) {
      offset += source.strides[axis];
      if (++index[axis] < source.sizes[axis])
        break;
      offset -= std::exchange(index[axis], 0) * source.strides[axis];
    }
  }
  return copy;
}

uint64_t HostTensor::getBits(int64_t position) const {
  uint64_t bits = 0;
  int64_t width = getByteWidth(type);
  std::memcpy(&bits, static_cast<char *>(data) + position * width, width);
  return bits;
}

void HostTensor::setBits(int64_t position, uint64_t bits) {
  int64_t width = getByteWidth(type);
  std::memcpy(static_cast<char *>(data) + position * width, &bits, width);
}

runtime::Argument HostTensor::getScalar(int64_t position) const {
  uint64_t bits = getBits(position);
  if (isFloat(type))
    return decodeFloat(bits, type);
  if (isUnsigned(type))
    return static_cast<int64_t>(bits);
  return llvm::SignExtend64(bits, 8 * getByteWidth(type));
}
