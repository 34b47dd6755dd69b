// What PyTorch knows of a tensor, and DLPack cannot say.
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception

#include "Torch.h"

#include "llvm/Support/FormatVariadic.h"

namespace nb = nanobind;
using namespace mlir::fuser;
using namespace mlir::fuser::python;

static nb::object own(PyObject *result) {
  if (!result)
    throw nb::python_error();
  return nb::steal(result);
}

static bool isTrue(nb::handle flag) { return flag.ptr() == Py_True; }

static nb::object call(nb::handle function) {
  return own(PyObject_CallNoArgs(function.ptr()));
}

Torch::Torch(nb::handle torch)
    : autograd(nb::module_::import_("fuser._private.autograd")),
      isNeg(torch.attr("Tensor").attr("is_neg")),
      isInference(torch.attr("Tensor").attr("is_inference")),
      getStorage(torch.attr("Tensor").attr("untyped_storage")),
      getAddress(torch.attr("UntypedStorage").attr("data_ptr")),
      getSize(torch.attr("UntypedStorage").attr("nbytes")),
      builtins(torch.attr("_C")), gradMode(builtins.attr("is_grad_enabled")),
      inferenceMode(builtins.attr("is_inference_mode_enabled")),
      functionMode(builtins.attr("_is_torch_function_mode_enabled")),
      numDispatchModes(builtins.attr("_len_torch_dispatch_stack")),
      isTracing(builtins.attr("_is_tracing")),
      incrementVersion(builtins.attr("_increment_version")),
      forwardAD(torch.attr("autograd").attr("forward_ad")),
      requiresGradName(own(PyUnicode_InternFromString("requires_grad"))),
      levelName(own(PyUnicode_InternFromString("_current_level"))) {}

const Torch &Torch::get() {
  // Never destroyed, since it holds Python objects. The GIL guards it.
  static const Torch *instance = nullptr;
  if (!instance)
    instance = new Torch(nb::module_::import_("torch"));
  return *instance;
}

bool Torch::isNegated(nb::handle tensor) const { return isTrue(isNeg(tensor)); }

std::string Torch::checkStorage(nb::handle tensor,
                                const runtime::TensorRef &elements) const {
  auto [begin, size] = elements.getSpan();
  if (size == 0)
    return {};
  nb::object storage = getStorage(tensor);
  size_t capacity = PyLong_AsSize_t(getSize(storage).ptr());
  if (capacity == 0)
    return "has a storage of 0 bytes, which has been freed or resized";

  char *base = nullptr;
  try {
    base = static_cast<char *>(PyLong_AsVoidPtr(getAddress(storage).ptr()));
  } catch (nb::python_error &error) {
    if (!error.matches(PyExc_RuntimeError))
      throw;
  }
  if (!base)
    return "has no memory of its own";
  if (size_t needed = begin + size - base; needed > capacity)
    return llvm::formatv("needs a storage of {0} bytes, but its own has been "
                         "resized to {1}",
                         needed, capacity);
  return {};
}

bool Torch::isGradEnabled() const { return isTrue(call(gradMode)); }

bool Torch::requiresGrad(nb::handle tensor) const {
  return isTrue(own(PyObject_GetAttr(tensor.ptr(), requiresGradName.ptr())));
}

bool Torch::mayHaveTangents() const {
  nb::object level = own(PyObject_GetAttr(forwardAD.ptr(), levelName.ptr()));
  return PyLong_AsLong(level.ptr()) >= 0;
}

bool Torch::isFrozen(nb::handle tensor) const {
  return isTrue(isInference(tensor)) && !isTrue(call(inferenceMode));
}

void Torch::bumpVersion(nb::handle tensor) const {
  incrementVersion(nb::make_tuple(tensor));
}

bool Torch::hasFunctionMode() const { return isTrue(call(functionMode)); }

bool Torch::hasObserver() const {
  return isTrue(call(isTracing)) ||
         PyLong_AsLong(call(numDispatchModes).ptr()) > 0;
}

Torch::Unobserved::Unobserved()
    : scope(get().builtins.attr("DisableTorchFunction")()) {
  scope.attr("__enter__")();
}

Torch::Unobserved::~Unobserved() {
  nb::error_scope pending;
  scope.attr("__exit__")(nb::none(), nb::none(), nb::none());
}
