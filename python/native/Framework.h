// Reads and makes the arrays of NumPy, PyTorch, CuPy and JAX.
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception

#ifndef FUSER_PYTHON_FRAMEWORK_H
#define FUSER_PYTHON_FRAMEWORK_H

#include "DLPack.h"
#include "fuser/Runtime/Argument.h"
#include "fuser/Runtime/Device.h"

#include <nanobind/nanobind.h>

#include <array>
#include <map>

namespace mlir::fuser::python {

class Framework;

/// A GPU's ordinal, or `kHost`.
using Place = int;
inline constexpr Place kHost = -1;

/// A Python array whose memory is in use.
struct Array {
  Framework *framework = nullptr;
  nanobind::object object;
  /// Whatever else keeps the memory valid.
  nanobind::object lease;
  Place place = kHost;
  bool isWritable = true;
  /// Whether the memory that was lent is not the array's own.
  bool isCopy = false;
};

dlpack::DataType getDataType(runtime::ElementType type);

using ManagedMemory =
    std::unique_ptr<dlpack::ManagedTensor, void (*)(dlpack::ManagedTensor *)>;

/// What is known about one Python type of array. Whatever is particular to a
/// library is in its adapter, in `fuser/_private.adapters.py`. Where the type
/// has DLPack's exchange API, a call runs no Python code.
class Framework {
public:
  /// Returns null if `object` is not an array.
  static Framework *of(nanobind::handle object);

  /// Fills in `tensor`, and the rest of `array` from its `object`. If it
  /// cannot, it returns the reason, as the end of a sentence about the array.
  std::string borrow(Array &array, runtime::TensorRef &tensor);
  /// The same for an array of any dtype, whose elements will not be read.
  std::string locate(Array &array);

  bool isTorch() const { return hasAutograd; }
  /// A library may have several types, such as a tensor and a parameter.
  bool isSame(const Framework &other) const {
    return adapter.is(other.adapter);
  }

  /// The stream on which the framework orders its work, on a GPU.
  Stream getStream(const Array &like);
  /// Whether a call must end before the framework may see its results.
  bool needsWait() const { return mustWait; }
  /// Whether it keeps what it allocates during this capture for the graph.
  bool reservesMemory(const Array &like, uint64_t capture);

  /// Makes a row-major array beside `like`, and sets the `data` of `tensor`.
  Array allocate(const Array &like, runtime::TensorRef &tensor);
  /// Memory with no Python object. Null without the exchange API, or on
  /// failure: `allocate` then raises the framework's own exception.
  ManagedMemory allocateBytes(Place place, size_t size);

  /// If `isOnlyUse`, `base` may itself be turned into the view.
  nanobind::object view(const Array &base, const runtime::TensorRef &tensor,
                        int64_t offset, bool isOnlyUse);
  /// Stands in for `view` where the framework has no strides.
  nanobind::object gather(const Array &base, const runtime::TensorRef &whole,
                          const runtime::TensorRef &tensor, int64_t offset);
  bool canView() const { return hasStrides; }
  nanobind::object copy(const Array &array);

private:
  Framework(nanobind::handle type, nanobind::object adapter);

  /// Without a `tensor`, these find only the array's place.
  std::string borrowAny(Array &array, runtime::TensorRef *tensor);
  std::string borrowDirectly(Array &array, runtime::TensorRef *tensor);
  std::string borrowThroughAdapter(Array &array, runtime::TensorRef *tensor);

  /// The call of an allocator that makes one kind of array.
  struct Request {
    nanobind::object function, arguments;
  };
  /// Outputs repeat from call to call, and making their arguments is slow.
  struct CachedRequest {
    Place place;
    runtime::ElementType type;
    SmallVector<int64_t, 6> sizes;
    Request request;
  };
  Request getRequest(const Array &like, const runtime::TensorRef &tensor);

  struct Allocator {
    nanobind::object function, dtype;
  };

  nanobind::object adapter;
  const dlpack::ExchangeAPI *exchange = nullptr;
  bool mustWait, isMutable, hasStrides, hasAutograd;
  /// The latest capture for which `reservesMemory` was true.
  uint64_t ownCapture = 0;
  /// Each request has one slot, by its hash.
  std::array<CachedRequest, 61> requests{};
  std::map<std::pair<Place, runtime::ElementType>, Allocator> allocators;
};

} // namespace mlir::fuser::python

#endif // FUSER_PYTHON_FRAMEWORK_H
