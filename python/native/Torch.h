// What PyTorch knows of a tensor, and DLPack cannot say.
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception

#ifndef FUSER_PYTHON_TORCH_H
#define FUSER_PYTHON_TORCH_H

#include "fuser/Runtime/Argument.h"

#include <nanobind/nanobind.h>

namespace mlir::fuser::python {

/// Every call asks these questions, so each goes straight to a builtin function
/// of PyTorch. What follows from an unusual answer is written in Python, in
/// `fuser/_private/autograd.py`.
class Torch {
public:
  /// Takes any tensor, and comes before `get`.
  static void load(nanobind::handle tensor);
  static const Torch &get() { return *instance; }

  /// Whether the tensor's memory holds its negation.
  bool isNegated(nanobind::handle tensor) const;
  /// Says how the tensor's storage fails to hold `elements`; nothing if it
  /// does.
  std::string checkStorage(nanobind::handle tensor,
                           const runtime::TensorRef &elements) const;

  bool isGradEnabled() const;
  bool requiresGrad(nanobind::handle tensor) const;
  /// Whether forward-mode differentiation is under way.
  bool mayHaveTangents() const;
  /// Whether it is an inference tensor, outside of inference mode.
  bool isFrozen(nanobind::handle tensor) const;
  /// Lets autograd notice that a value which it has saved is gone.
  void bumpVersion(nanobind::handle tensor) const;

  /// Whether Python code sees each use of a tensor, as under `torch.device`.
  bool hasFunctionMode() const;
  /// Whether anything else is watching the ops that run, as tracers do.
  bool hasObserver() const;
  /// While this lives, a function mode does not see the questions above, which
  /// would take it a microsecond each.
  class Unobserved {
  public:
    Unobserved();
    Unobserved(const Unobserved &) = delete;
    Unobserved &operator=(const Unobserved &) = delete;
    ~Unobserved();

  private:
    nanobind::object scope;
  };

  /// The module `fuser._private.autograd`.
  const nanobind::object autograd;

private:
  /// A function or method without arguments. One that is written in C is called
  /// directly, since the way through the interpreter would double its cost.
  class Builtin {
  public:
    /// `owner` is a module, or else a type of which `sample` is an object.
    Builtin(nanobind::handle owner, const char *name,
            nanobind::handle sample = {});

    nanobind::object operator()(nanobind::handle self = {}) const;

  private:
    nanobind::object callable, module;
    PyCFunction direct = nullptr;
  };

  Torch(nanobind::handle torch, nanobind::handle tensor,
        nanobind::handle storage);

  /// Never destroyed, since it holds Python objects. The GIL guards it.
  static inline const Torch *instance = nullptr;

  nanobind::object builtins;
  Builtin isNeg, isInference, getStorage, getAddress, getSize;
  Builtin gradMode, inferenceMode, functionMode, numDispatchModes;
  nanobind::object isTracing, incrementVersion, forwardAD;
  nanobind::object requiresGradName, levelName;
};

} // namespace mlir::fuser::python

#endif // FUSER_PYTHON_TORCH_H
