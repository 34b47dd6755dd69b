// Raises the runtime's errors as Python exceptions.
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception

#include "Errors.h"
#include "PythonError.h"

#include "fuser/Runtime/Error.h"

namespace nb = nanobind;
using namespace mlir::fuser;
using namespace mlir::fuser::python;

nb::str python::toPython(llvm::StringRef text) {
  PyObject *result = PyUnicode_DecodeUTF8(
      text.data(), static_cast<Py_ssize_t>(text.size()), "backslashreplace");
  if (!result)
    throw nb::python_error();
  return nb::steal<nb::str>(result);
}

static nb::object getClass(ErrorKind kind) {
  nb::module_ errors = nb::module_::import_("fuser._private.errors");
  switch (kind) {
  case ErrorKind::Definition:
    return errors.attr("DefinitionError");
  case ErrorKind::Schedule:
    return errors.attr("ScheduleError");
  case ErrorKind::Input:
    return errors.attr("InputError");
  case ErrorKind::Compile:
    return errors.attr("CompileError");
  case ErrorKind::Device:
    return errors.attr("DeviceError");
  case ErrorKind::KernelFault:
    return errors.attr("KernelFault");
  case ErrorKind::Interrupted:
    return nb::borrow(PyExc_KeyboardInterrupt);
  }
  llvm_unreachable("unknown kind of error");
}

static void addDetails(nb::handle exception,
                       const KernelFault::Details &details) {
  nb::list index, threads;
  for (int64_t coordinate : details.index)
    index.append(coordinate);
  for (const std::string &thread : details.threads)
    threads.append(toPython(thread));
  exception.attr("kind") = toPython(details.kind);
  exception.attr("kernel") = toPython(details.kernel);
  exception.attr("tensor") = toPython(details.tensor);
  exception.attr("index") = nb::tuple(index);
  exception.attr("threads") = nb::tuple(threads);
  exception.attr("location") = toPython(details.location);
  exception.attr("seed") = details.seed;
}

void python::throwError(llvm::Error error) {
  // LLVM is built without exceptions, so none may pass through its frames.
  std::unique_ptr<llvm::ErrorInfoBase> info;
  llvm::handleAllErrors(std::move(error),
                        [&](std::unique_ptr<llvm::ErrorInfoBase> next) {
                          if (!info)
                            info = std::move(next);
                        });

  if (info->isA<PythonError>())
    static_cast<PythonError &>(*info).rethrow();

  ErrorKind kind = info->isA<FuserError>()
                       ? static_cast<FuserError &>(*info).getKind()
                       : ErrorKind::Compile;
  nb::object exception = getClass(kind)(toPython(info->message()));
  if (info->isA<KernelFault>())
    addDetails(exception, static_cast<KernelFault &>(*info).getDetails());
  PyErr_SetObject(exception.type().ptr(), exception.ptr());
  throw nb::python_error();
}
