// Lets Python functions see device memory, and compute foreign ops.
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception

#include "Foreign.h"

#include "Errors.h"
#include "PythonError.h"

namespace nb = nanobind;
using namespace mlir;
using namespace mlir::fuser;
using namespace mlir::fuser::python;
using namespace mlir::fuser::runtime;

static nb::object getHelper(const char *name) {
  return nb::module_::import_("fuser._private.foreign").attr(name);
}

static void copy(void *to, const void *from, size_t size,
                 const Inputs &inputs) {
  Device &device = inputs.getExecutor().getDevice();
  check(withoutGIL(
      [&] { return device.copyToDevice(to, from, size, inputs.getStream()); }));
}

//===----------------------------------------------------------------------===//
// Lending memory
//===----------------------------------------------------------------------===//

namespace {
/// What a capsule named "dltensor" points to, followed by what that refers to.
struct Loan {
  dlpack::Tensor tensor;
  void *manager;
  void (*release)(Loan *);

  TensorRef elements;
  std::shared_ptr<void> owner;
};
} // namespace

static nb::object makeCapsule(const TensorRef &elements, Place place,
                              std::shared_ptr<void> owner) {
  auto *loan = new Loan{
      {}, nullptr, [](Loan *self) { delete self; }, elements, std::move(owner)};
  loan->tensor = {elements.data,
                  {dlpack::DeviceKind::CUDA, place},
                  static_cast<int32_t>(elements.sizes.size()),
                  getDataType(elements.type),
                  loan->elements.sizes.data(),
                  loan->elements.strides.data(),
                  0};
  // A framework that takes the loan over renames the capsule.
  return nb::steal(PyCapsule_New(loan, "dltensor", [](PyObject *capsule) {
    if (PyCapsule_IsValid(capsule, "dltensor"))
      delete static_cast<Loan *>(PyCapsule_GetPointer(capsule, "dltensor"));
  }));
}

/// The simulator's memory is never shared, since an array that a function kept
/// would crash the process once the call had ended.
static bool canShare(const TensorRef &tensor, const Array &like) {
  return like.place != kHost && like.framework->canView() &&
         tensor.getNumElements() != 0 &&
         llvm::all_of(tensor.strides, [](int64_t step) { return step >= 0; });
}

nb::object python::lend(const Argument &value, const Inputs &inputs,
                        std::shared_ptr<void> owner) {
  if (const auto *integer = std::get_if<int64_t>(&value))
    return nb::int_(*integer);
  if (const auto *real = std::get_if<double>(&value))
    return nb::float_(*real);
  const auto &tensor = std::get<TensorRef>(value);
  const Array &like = inputs.getModel();
  if (canShare(tensor, like))
    return getHelper("from_capsule")(
        makeCapsule(tensor, like.place, std::move(owner)), like.object);

  auto [begin, size] = tensor.getSpan();
  int64_t width = getByteWidth(tensor.type);
  TensorRef whole = tensor;
  if (!tensor.isRowMajor())
    whole.sizes = {static_cast<int64_t>(size) / width};
  Framework &framework = *like.framework;
  Array array = framework.allocate(like, whole);
  copy(whole.data, begin, size, inputs);
  if (tensor.isRowMajor())
    return array.object;
  int64_t offset = (static_cast<char *>(tensor.data) - begin) / width;
  return framework.canView()
             ? framework.view(array, tensor, offset, /*isOnlyUse=*/false)
             : framework.gather(array, whole, tensor, offset);
}

//===----------------------------------------------------------------------===//
// Foreign ops
//===----------------------------------------------------------------------===//

/// Moves the elements of `object` to `result`, unless it shows that memory.
static llvm::Error store(nb::handle object, const TensorRef &result,
                         const ForeignCall &call, const Inputs &inputs) {
  Array array{Framework::of(object), nb::borrow(object)};
  TensorRef found;
  if (!array.framework || !array.framework->borrow(array, found).empty() ||
      array.place != inputs.getModel().place || found.type != result.type ||
      found.sizes != result.sizes || !found.isRowMajor())
    return call.fail("a result is not a row-major array on the inputs' device");
  if (found.data != result.data)
    copy(result.data, found.data, result.getSpan().second, inputs);
  return llvm::Error::success();
}

llvm::Error ForeignFunctions::operator()(const ForeignCall &call) const {
  return callPython([&]() -> llvm::Error {
    nb::list operands, results;
    for (const Argument &operand : call.operands)
      operands.append(lend(operand, inputs));
    const Array &like = inputs.getModel();
    for (TensorRef result : call.results)
      results.append(canShare(result, like)
                         ? lend(result, inputs)
                         : like.framework->allocate(like, result).object);

    nb::object filled = getHelper("call")(
        functions, toPython(call.callee), toPython(call.options),
        toPython(call.location), operands, results);
    for (auto [index, result] : llvm::enumerate(call.results))
      if (llvm::Error error =
              store(nb::object(filled[index]), result, call, inputs))
        return error;
    return llvm::Error::success();
  });
}
