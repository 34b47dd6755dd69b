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

Torch::Builtin::Builtin(nb::handle owner, const char *name, nb::handle sample)
    : callable(owner.attr(name)) {
  nb::object bound = sample ? callable.attr("__get__")(sample) : callable;
  if (PyCFunction_Check(bound.ptr()) &&
      PyCFunction_GetFlags(bound.ptr()) == METH_NOARGS)
    direct = PyCFunction_GetFunction(bound.ptr());
  if (!sample)
    module = nb::borrow(owner);
}

nb::object Torch::Builtin::operator()(nb::handle self) const {
  if (direct)
    return own(direct(self ? self.ptr() : module.ptr(), nullptr));
  return self ? callable(self) : callable();
}

Torch::Torch(nb::handle torch, nb::handle tensor, nb::handle storage)
    : autograd(nb::module_::import_("fuser._private.autograd")),
      builtins(torch.attr("_C")), isNeg(torch.attr("Tensor"), "is_neg", tensor),
      isInference(torch.attr("Tensor"), "is_inference", tensor),
      getStorage(torch.attr("Tensor"), "untyped_storage", tensor),
      getAddress(storage.type(), "data_ptr", storage),
      getSize(storage.type(), "nbytes", storage),
      gradMode(builtins, "is_grad_enabled"),
      inferenceMode(builtins, "is_inference_mode_enabled"),
      functionMode(builtins, "_is_torch_function_mode_enabled"),
      numDispatchModes(builtins, "_len_torch_dispatch_stack"),
      isTracing(builtins.attr("_is_tracing")),
      incrementVersion(builtins.attr("_increment_version")),
      forwardAD(torch.attr("autograd").attr("forward_ad")),
      requiresGradName(own(PyUnicode_InternFromString("requires_grad"))),
      levelName(own(PyUnicode_InternFromString("_current_level"))) {}

void Torch::load(nb::handle tensor) {
  if (instance)
    return;
  nb::module_ torch = nb::module_::import_("torch");
  instance = new Torch(torch, tensor, torch.attr("UntypedStorage")());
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

bool Torch::isGradEnabled() const { return isTrue(gradMode()); }

bool Torch::requiresGrad(nb::handle tensor) const {
  return isTrue(own(PyObject_GetAttr(tensor.ptr(), requiresGradName.ptr())));
}

bool Torch::mayHaveTangents() const {
  nb::object level = own(PyObject_GetAttr(forwardAD.ptr(), levelName.ptr()));
  return PyLong_AsLong(level.ptr()) >= 0;
}

bool Torch::isFrozen(nb::handle tensor) const {
  return isTrue(isInference(tensor)) && !isTrue(inferenceMode());
}

void Torch::bumpVersion(nb::handle tensor) const {
  own(PyObject_CallFunction(incrementVersion.ptr(), "((O))", tensor.ptr()));
}

bool Torch::hasFunctionMode() const { return isTrue(functionMode()); }

bool Torch::hasObserver() const {
  return isTrue(own(PyObject_CallNoArgs(isTracing.ptr()))) ||
         PyLong_AsLong(numDispatchModes().ptr()) > 0;
}

Torch::Unobserved::Unobserved()
    : scope(get().builtins.attr("DisableTorchFunction")()) {
  scope.attr("__enter__")();
}

Torch::Unobserved::~Unobserved() {
  nb::error_scope pending;
  scope.attr("__exit__")(nb::none(), nb::none(), nb::none());
}
