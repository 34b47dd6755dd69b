// Reads and makes the arrays of NumPy, PyTorch, CuPy and JAX.
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception

#include "Framework.h"

#include "Errors.h"
#include "Torch.h"
#include "fuser/Runtime/Error.h"
#include "llvm/ADT/DenseMap.h"
#include "llvm/Support/FormatVariadic.h"
#include "llvm/Support/MathExtras.h"

namespace nb = nanobind;
using namespace mlir;
using namespace mlir::fuser;
using namespace mlir::fuser::python;
using namespace mlir::fuser::runtime;
using dlpack::TypeCode;

//===----------------------------------------------------------------------===//
// Finding a type's framework
//===----------------------------------------------------------------------===//

static const dlpack::ExchangeAPI *findExchangeAPI(nb::handle type) {
  constexpr const char *kName = "dlpack_exchange_api";
  nb::object capsule =
      nb::getattr(type, "__dlpack_c_exchange_api__", nb::none());
  if (!PyCapsule_IsValid(capsule.ptr(), kName))
    return nullptr;
  const auto *api = static_cast<const dlpack::ExchangeAPI *>(
      PyCapsule_GetPointer(capsule.ptr(), kName));
  while (api && api->version.major != dlpack::kMajorVersion)
    api = api->older;
  return api && api->borrow ? api : nullptr;
}

Framework::Framework(nb::handle type, nb::object adapter)
    : adapter(std::move(adapter)), exchange(findExchangeAPI(type)),
      mustWait(nb::cast<bool>(this->adapter.attr("must_wait"))),
      isMutable(nb::cast<bool>(this->adapter.attr("mutable"))),
      hasStrides(nb::cast<bool>(this->adapter.attr("has_strides"))),
      hasAutograd(nb::cast<bool>(this->adapter.attr("has_autograd"))) {}

Framework *Framework::of(nb::handle object) {
  // Never destroyed, since it holds Python objects. The GIL guards it.
  static auto *known = new DenseMap<PyObject *, Framework *>;
  nb::handle type = object.type();
  if (Framework *framework = known->lookup(type.ptr()))
    return framework;

  nb::object adapter = nb::module_::import_("fuser._private.adapters")
                           .attr("find_adapter")(object);
  if (adapter.is_none())
    return nullptr;
  auto *framework = new Framework(type, std::move(adapter));
  if (framework->isTorch())
    Torch::load(object);
  known->try_emplace(type.inc_ref().ptr(), framework);
  return framework;
}

//===----------------------------------------------------------------------===//
// Reading arrays
//===----------------------------------------------------------------------===//

dlpack::DataType python::getDataType(ElementType type) {
  static constexpr TypeCode kCodes[kNumElementTypes] = {
      TypeCode::Bool,         TypeCode::Int,        TypeCode::Int,
      TypeCode::Int,          TypeCode::Int,        TypeCode::UInt,
      TypeCode::UInt,         TypeCode::UInt,       TypeCode::UInt,
      TypeCode::Float8E4M3FN, TypeCode::Float8E5M2, TypeCode::Float,
      TypeCode::BFloat,       TypeCode::Float,      TypeCode::Float};
  return {kCodes[unsigned(type)], uint8_t(8 * getByteWidth(type)), 1};
}

static std::optional<ElementType> getElementType(dlpack::DataType type) {
  for (unsigned index = 0; index < kNumElementTypes; ++index)
    if (dlpack::DataType known = getDataType(ElementType(index));
        known.code == type.code && known.bits == type.bits && type.lanes == 1)
      return ElementType(index);
  return std::nullopt;
}

static std::string printAttribute(nb::handle object, const char *name) {
  return nb::str(nb::getattr(object, name, nb::str("?"))).c_str();
}

static std::string rejectType(const Array &array) {
  return "has dtype " + printAttribute(array.object, "dtype") +
         ", which kernels cannot read";
}

static std::string read(const dlpack::Tensor &source, Array &array,
                        TensorRef *tensor) {
  switch (source.device.kind) {
  case dlpack::DeviceKind::CPU:
  case dlpack::DeviceKind::PinnedHost:
    array.place = kHost;
    break;
  case dlpack::DeviceKind::CUDA:
  case dlpack::DeviceKind::Managed:
    array.place = source.device.ordinal;
    break;
  default:
    return "is on the device " + printAttribute(array.object, "device") +
           "; expected a CUDA GPU or the host";
  }
  if (!tensor)
    return {};
  std::optional<ElementType> type = getElementType(source.type);
  if (!type)
    return rejectType(array);

  tensor->type = *type;
  tensor->sizes.resize_for_overwrite(source.rank);
  tensor->strides.resize_for_overwrite(source.rank);
  // CuPy divides a negative stride in bytes as if it were unsigned. Addresses
  // wrap around, so the bits that a stride in bytes lacks do not count.
  unsigned numBits = 64 - llvm::Log2_32(getByteWidth(*type));
  for (int32_t axis = 0; axis < source.rank; ++axis) {
    tensor->sizes[axis] = source.sizes[axis];
    if (source.strides)
      tensor->strides[axis] = llvm::SignExtend64(source.strides[axis], numBits);
  }
  if (!source.strides)
    tensor->makeRowMajor();
  if (!source.data && tensor->getNumElements() != 0)
    return "has no memory of its own";
  tensor->data = static_cast<char *>(source.data) + source.byteOffset;
  return {};
}

/// Anything but an `Exception`, such as Ctrl-C, goes on to the caller.
static std::string explain(nb::python_error &error) {
  if (!error.matches(PyExc_Exception))
    throw std::move(error);
  nb::str message(error.value());
  return ("cannot be read: " + StringRef(message.c_str()).split('\n').first)
      .str();
}

std::string Framework::borrowDirectly(Array &array, TensorRef *tensor) {
  dlpack::Tensor source{};
  if (exchange->borrow(array.object.ptr(), &source) != 0) {
    nb::python_error error;
    return explain(error);
  }
  return read(source, array, tensor);
}

std::string Framework::borrowThroughAdapter(Array &array, TensorRef *tensor) {
  try {
    array.lease = adapter.attr("export")(array.object);
  } catch (nb::python_error &error) {
    return explain(error);
  }

  // The capsule keeps its name, so that it releases the tensor when it dies.
  PyObject *lease = array.lease.ptr();
  if (PyCapsule_IsValid(lease, "dltensor"))
    return read(
        *static_cast<dlpack::Tensor *>(PyCapsule_GetPointer(lease, "dltensor")),
        array, tensor);
  if (PyCapsule_IsValid(lease, "dltensor_versioned")) {
    auto *managed = static_cast<dlpack::ManagedTensor *>(
        PyCapsule_GetPointer(lease, "dltensor_versioned"));
    if (managed->version.major != dlpack::kMajorVersion)
      return llvm::formatv("uses version {0} of DLPack; expected version {1}",
                           managed->version.major, dlpack::kMajorVersion);
    array.isCopy = managed->flags & dlpack::ManagedTensor::kIsCopy;
    array.isWritable &= !(managed->flags & dlpack::ManagedTensor::kReadOnly);
    return read(managed->tensor, array, tensor);
  }
  if (!PyTuple_Check(lease))
    return "gave something other than a DLPack capsule";

  if (!tensor)
    return {};
  // A `HostArray`: NumPy's DLPack knows neither bfloat16 nor float8.
  std::optional<ElementType> type =
      parseElementType(nb::str(array.lease.attr("dtype")).c_str());
  if (!type)
    return rejectType(array);
  array.object = array.lease.attr("array");
  array.isWritable = nb::cast<bool>(array.lease.attr("writable"));
  *tensor = {*type, llvm::bit_cast<void *>(
                        nb::cast<uintptr_t>(array.lease.attr("address")))};
  for (nb::handle size : array.object.attr("shape"))
    tensor->sizes.push_back(nb::cast<int64_t>(size));
  for (nb::handle bytes : array.object.attr("strides"))
    tensor->strides.push_back(nb::cast<int64_t>(bytes) / getByteWidth(*type));
  return {};
}

std::string Framework::borrowAny(Array &array, TensorRef *tensor) {
  array.framework = this;
  array.isWritable = isMutable;
  return exchange ? borrowDirectly(array, tensor)
                  : borrowThroughAdapter(array, tensor);
}

std::string Framework::borrow(Array &array, TensorRef &tensor) {
  return borrowAny(array, &tensor);
}

std::string Framework::locate(Array &array) {
  return borrowAny(array, nullptr);
}

bool Framework::reservesMemory(const Array &like, uint64_t capture) {
  if (capture != ownCapture &&
      nb::cast<bool>(adapter.attr("is_capturing")(like.object)))
    ownCapture = capture;
  return capture == ownCapture;
}

Stream Framework::getStream(const Array &like) {
  if (!exchange)
    return llvm::bit_cast<Stream>(
        nb::cast<uintptr_t>(adapter.attr("stream")(like.object)));
  Stream stream = nullptr;
  if (exchange->getCurrentStream(dlpack::DeviceKind::CUDA, like.place, &stream))
    throw nb::python_error();
  return stream;
}

//===----------------------------------------------------------------------===//
// Making arrays
//===----------------------------------------------------------------------===//

static nb::object toTuple(ArrayRef<int64_t> values) {
  nb::object tuple =
      nb::steal(PyTuple_New(static_cast<Py_ssize_t>(values.size())));
  if (!tuple.is_valid())
    throw nb::python_error();
  for (auto [index, value] : llvm::enumerate(values))
    PyTuple_SetItem(tuple.ptr(), static_cast<Py_ssize_t>(index),
                    nb::int_(value).release().ptr());
  return tuple;
}

Framework::Request Framework::getRequest(const Array &like,
                                         const TensorRef &tensor) {
  auto hash = static_cast<size_t>(tensor.type);
  for (int64_t size : tensor.sizes)
    hash = 31 * hash + size + 1;
  CachedRequest &slot = requests[hash % requests.size()];
  if (slot.request.function.is_valid() && slot.place == like.place &&
      slot.type == tensor.type && slot.sizes == tensor.sizes)
    return slot.request;

  auto found = allocators.find({like.place, tensor.type});
  if (found == allocators.end()) {
    nb::object pair =
        adapter.attr("allocator")(like.object, toPython(getName(tensor.type)));
    found =
        allocators
            .try_emplace({like.place, tensor.type}, Allocator{pair[0], pair[1]})
            .first;
  }
  Request request{found->second.function,
                  nb::make_tuple(toTuple(tensor.sizes), toTuple(tensor.strides),
                                 found->second.dtype)};
  slot = {like.place, tensor.type, tensor.sizes, request};
  return request;
}

Array Framework::allocate(const Array &like, TensorRef &tensor) {
  tensor.makeRowMajor();
  Request request = getRequest(like, tensor);
  Array array;
  array.object = nb::steal(
      PyObject_CallObject(request.function.ptr(), request.arguments.ptr()));
  if (!array.object.is_valid())
    adapter.attr("raise_allocation_failure")(nb::python_error().value());

  TensorRef made;
  std::string problem = borrow(array, made);
  if (problem.empty() && array.isCopy)
    problem = "is exported as a copy, so kernels cannot fill it";
  if (problem.empty() &&
      (made.type != tensor.type || made.sizes != tensor.sizes ||
       !made.isRowMajor() || array.place != like.place))
    problem = "has another dtype, layout or device than was asked for";
  if (!problem.empty())
    throwError(makeDeviceError("the output that the inputs' framework made " +
                               problem));
  tensor.data = made.data;
  return array;
}

ManagedMemory Framework::allocateBytes(Place place, size_t size) {
  ManagedMemory memory(nullptr, [](dlpack::ManagedTensor *managed) {
    if (managed->release)
      managed->release(managed);
  });
  if (!exchange)
    return memory;

  auto count = static_cast<int64_t>(size);
  dlpack::Tensor prototype{};
  prototype.device = place == kHost
                         ? dlpack::Device{dlpack::DeviceKind::CPU, 0}
                         : dlpack::Device{dlpack::DeviceKind::CUDA, place};
  prototype.rank = 1;
  prototype.type = {TypeCode::UInt, 8, 1};
  prototype.sizes = &count;
  dlpack::ManagedTensor *managed = nullptr;
  auto ignore = [](void *, const char *, const char *) {};
  if (exchange->allocate(&prototype, &managed, nullptr, ignore) == 0)
    memory.reset(managed);
  return memory;
}

nb::object Framework::view(const Array &base, const TensorRef &tensor,
                           int64_t offset, bool isOnlyUse) {
  return adapter.attr("view")(base.object, toTuple(tensor.sizes),
                              toTuple(tensor.strides), offset,
                              toPython(getName(tensor.type)), isOnlyUse);
}

nb::object Framework::gather(const Array &base, const TensorRef &whole,
                             const TensorRef &tensor, int64_t offset) {
  return adapter.attr("gather")(base.object,
                                whole.isRowMajor() ? nb::object(nb::none())
                                                   : toTuple(whole.strides),
                                toTuple(tensor.sizes), toTuple(tensor.strides),
                                offset, toPython(getName(tensor.type)));
}

nb::object Framework::copy(const Array &array) {
  return adapter.attr("copy")(array.object);
}
