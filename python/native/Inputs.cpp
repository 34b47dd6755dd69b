// Turns the inputs of a call into the runtime's arguments.
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception

#include "Inputs.h"

#include "Errors.h"
#include "Process.h"
#include "Simulation.h"
#include "Torch.h"
#include "fuser/Runtime/Error.h"
#include "fuser/Runtime/Overlap.h"

namespace nb = nanobind;
using namespace mlir;
using namespace mlir::fuser;
using namespace mlir::fuser::python;
using namespace mlir::fuser::runtime;

static std::string getTypeName(nb::handle object) {
  return nb::str(object.type().attr("__name__")).c_str();
}

static std::string describe(Place place) {
  return place == kHost ? "in host memory" : "on GPU " + std::to_string(place);
}

void Inputs::reject(unsigned index, const Twine &problem) const {
  throwError(signature.reject(index, problem));
}

void Inputs::checkObstacle(unsigned index, nb::handle obstacle) const {
  if (nb::len(obstacle))
    reject(index, nb::str(obstacle).c_str());
}

void Inputs::rejectUnreadable(unsigned index, StringRef problem) const {
  const Array &array = arrays[index];
  if (array.framework->isTorch())
    checkObstacle(index,
                  Torch::get().autograd.attr("wrapper_obstacle")(array.object));
  reject(index, problem);
}

Inputs::Inputs(const Signature &signature, nb::handle inputs, nb::handle like,
               Caller caller)
    : signature(signature), originals(inputs), caller(caller) {
  if (!PyList_Check(inputs.ptr()) && !PyTuple_Check(inputs.ptr()))
    throwError(makeInputError("expected a list of inputs, but was given a " +
                              getTypeName(inputs)));
  size_t count = nb::len(inputs);
  check(signature.checkCount(count));
  arguments.resize(count);
  arrays.resize(count);

  model = count;
  for (unsigned index = 0; index < count; ++index) {
    nb::object input = nb::steal(PySequence_GetItem(inputs.ptr(), index));
    if (!input.is_valid())
      throw nb::python_error();
    if (!signature.arguments[index].isTensor) {
      arguments[index] = readScalar(index, input);
      continue;
    }
    readArray(index, std::move(input));
    if (arrays[index].framework->isTorch())
      tensors.emplace_back(index, arrays[index].object);
    model = std::min(model, index);
    if (arrays[index].place != getModel().place)
      reject(index, "is " + describe(arrays[index].place) + ", but input " +
                        Twine(model) + " is " + describe(getModel().place));
  }
  if (model == count)
    addModel(like);
  if (!tensors.empty())
    inspectTensors();
  if (getModel().place != kHost)
    stream = getModel().framework->getStream(getModel());
}

void Inputs::readArray(unsigned index, nb::object object) {
  Framework *framework = Framework::of(object);
  if (!framework)
    reject(index, "is of type " + getTypeName(object) +
                      ", but the fusion declares a tensor; pass a NumPy, "
                      "PyTorch, CuPy or JAX array");
  arrays[index].object = std::move(object);
  std::string problem =
      framework->borrow(arrays[index], std::get<TensorRef>(arguments[index]));
  if (!problem.empty())
    rejectUnreadable(index, problem);
}

void Inputs::addModel(nb::handle like) {
  Array &array = arrays.emplace_back();
  array.object = like.is_none() ? nb::module_::import_("numpy").attr("empty")(0)
                                : nb::borrow(like);
  Framework *framework = Framework::of(array.object);
  std::string problem =
      framework ? framework->locate(array) : "is not an array";
  if (!problem.empty())
    throwError(
        makeInputError("the array that gives the outputs' device " + problem));
}

Argument Inputs::readScalar(unsigned index, nb::handle object) {
  ElementType type = signature.arguments[index].type;
  auto mismatch = [&](const Twine &found) {
    reject(index, "is " + found +
                      ", but the fusion declares a scalar of type " +
                      getName(type));
  };

  nb::object number = nb::borrow(object);
  if (!PyFloat_Check(number.ptr()) && !PyLong_Check(number.ptr()) &&
      nb::hasattr(number, "item") && nb::hasattr(number, "shape")) {
    nb::tuple shape(number.attr("shape"));
    for (nb::handle size : shape)
      if (!size.equal(nb::int_(1)))
        mismatch(Twine("an array of shape ") + nb::str(shape).c_str());
    if (caller == Caller::User)
      noteScalarTensor(index, number);
    number = number.attr("item")();
  }
  if (PyFloat_Check(number.ptr()))
    return PyFloat_AsDouble(number.ptr());
  if (!PyLong_Check(number.ptr()))
    mismatch("of type " + getTypeName(number));

  Argument value;
  if (isFloat(type))
    value = PyLong_AsDouble(number.ptr());
  else if (type == ElementType::U64)
    value = static_cast<int64_t>(PyLong_AsUnsignedLongLong(number.ptr()));
  else
    value = static_cast<int64_t>(PyLong_AsLongLong(number.ptr()));
  if (PyErr_Occurred()) {
    PyErr_Clear();
    mismatch("an integer that is out of range");
  }
  return value;
}

bool Inputs::mixesFrameworks() const {
  return llvm::any_of(arrays, [&](const Array &array) {
    return array.framework && !array.framework->isSame(*getModel().framework);
  });
}

Executor &Inputs::getExecutor() const {
  Place place = getModel().place;
  return place == kHost ? getCurrentSimulator()
                        : unwrap(getGPU(place).getPartition(stream));
}

//===----------------------------------------------------------------------===//
// In-place updates
//===----------------------------------------------------------------------===//

void Inputs::replaceWithCopy(unsigned index) {
  readArray(index, arrays[index].framework->copy(arrays[index]));
  isAnyCopied = true;
}

void Inputs::copyUpdated() {
  for (auto [index, parameter] : llvm::enumerate(signature.arguments))
    if (parameter.alias)
      replaceWithCopy(index);
}

using Span = std::pair<char *, size_t>;

/// An optimizer has too many tensors to compare each pair in every call.
static bool areApart(SmallVector<Span, 8> spans) {
  llvm::erase_if(spans, [](Span span) { return span.second == 0; });
  llvm::sort(spans);
  return llvm::adjacent_find(spans, [](Span first, Span next) {
           return next.first < first.first + first.second;
         }) == spans.end();
}

void Inputs::protectFromUpdates() {
  SmallVector<Span, 8> spans;
  bool isSafe = false;
  for (auto [updated, parameter] : llvm::enumerate(signature.arguments)) {
    if (!parameter.alias)
      continue;
    if (!arrays[updated].isWritable || arrays[updated].isCopy)
      reject(updated, "is updated in place, but its memory cannot be written");
    if (spans.empty()) {
      for (const Argument &argument : arguments) {
        const auto *tensor = std::get_if<TensorRef>(&argument);
        spans.push_back(tensor ? tensor->getSpan() : Span());
      }
      isSafe = areApart(spans);
    }
    if (isSafe)
      continue;

    auto [begin, size] = spans[updated];
    for (auto [other, span] : llvm::enumerate(spans)) {
      if (other == updated ||
          std::max(begin, span.first) >=
              std::min(begin + size, span.first + span.second))
        continue;
      if (!signature.arguments[other].alias) {
        replaceWithCopy(other);
        span = {};
      } else if (mayOverlap(std::get<TensorRef>(arguments[updated]),
                            std::get<TensorRef>(arguments[other]))) {
        reject(updated, "shares memory with input " + Twine(other) +
                            ", and both are updated in place");
      }
    }
  }
}

//===----------------------------------------------------------------------===//
// PyTorch
//===----------------------------------------------------------------------===//

void Inputs::noteScalarTensor(unsigned index, nb::handle object) {
  Array array{Framework::of(object), nb::borrow(object)};
  if (!array.framework || !array.framework->isTorch())
    return;
  tensors.emplace_back(index, array.object);
  // PyTorch reads an element without looking at the size of its storage.
  TensorRef element;
  std::string unreadable = array.framework->borrow(array, element);
  // An older PyTorch notices that itself, when it exports the tensor.
  if (StringRef(unreadable).contains("out of bounds for storage"))
    reject(index, unreadable);
  if (unreadable.empty() &&
      !nb::len(Torch::get().autograd.attr("wrapper_obstacle")(object)))
    if (std::string problem = Torch::get().checkStorage(object, element);
        !problem.empty())
      reject(index, problem);
}

void Inputs::inspectTensors() {
  const Torch &torch = Torch::get();
  hasFunctionMode = caller == Caller::User && torch.hasFunctionMode();
  std::optional<Torch::Unobserved> unobserved;
  if (hasFunctionMode)
    unobserved.emplace();

  for (const auto &[index, tensor] : tensors) {
    const auto *elements = std::get_if<TensorRef>(&arguments[index]);
    if (!elements)
      continue;
    if (caller == Caller::User)
      if (std::string problem = torch.checkStorage(tensor, *elements);
          !problem.empty())
        rejectUnreadable(index, problem);
    if (!torch.isNegated(tensor))
      continue;
    if (signature.arguments[index].alias)
      reject(index, "is updated in place, but PyTorch has negated it lazily; "
                    "update the result of its `resolve_neg` method");
    replaceWithCopy(index);
  }
}

void Inputs::checkAutograd() {
  if (tensors.empty())
    return;
  const Torch &torch = Torch::get();
  std::optional<Torch::Unobserved> unobserved;
  if (hasFunctionMode)
    unobserved.emplace();
  if (hasFunctionMode || torch.hasObserver())
    checkObstacle(tensors.front().first,
                  torch.autograd.attr("tracing_obstacle")());

  bool mayHaveTangents = torch.mayHaveTangents();
  bool isGradEnabled = torch.isGradEnabled();
  for (const auto &[index, tensor] : tensors) {
    bool isUpdated = signature.arguments[index].alias.has_value();
    if (mayHaveTangents)
      checkObstacle(index, torch.autograd.attr("tangent_obstacle")(tensor));
    if (isUpdated && torch.isFrozen(tensor))
      reject(index, "cannot be updated: Inplace update to inference tensor "
                    "outside InferenceMode is not allowed; update a clone");
    if (!isGradEnabled || !torch.requiresGrad(tensor))
      continue;
    needsGradient = true;
    if (isUpdated)
      checkObstacle(index, torch.autograd.attr("overwrite_obstacle")(tensor));
    if (!getModel().framework->isTorch())
      reject(index, "needs a gradient, but the outputs are not PyTorch's; "
                    "detach it, or call the fusion under torch.no_grad()");
  }
}

void Inputs::recordUpdates() const {
  for (const auto &[index, tensor] : tensors) {
    if (!signature.arguments[index].alias)
      continue;
    if (needsGradient)
      Torch::get().autograd.attr("record_overwrite")(tensor, originals);
    Torch::get().bumpVersion(tensor);
  }
}

void Inputs::recordResults(nb::list &results) const {
  if (!needsGradient)
    return;
  nb::object record = Torch::get().autograd.attr("record_result");
  for (size_t index = 0; index < results.size(); ++index)
    results[index] = record(results[index], originals);
}
