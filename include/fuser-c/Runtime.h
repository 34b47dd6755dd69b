// The C interface for compiling, inspecting and launching fusions.
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception

// Objects may be destroyed in any order. Any thread may use a device or a
// program; one thread at a time may use a call.

#ifndef FUSER_C_RUNTIME_H
#define FUSER_C_RUNTIME_H

#include "fuser-c/Error.h"
#include "mlir-c/IR.h"

#ifdef __cplusplus
extern "C" {
#endif

#define DEFINE_C_API_STRUCT(name, storage)                                     \
  struct name {                                                                \
    storage *ptr;                                                              \
  };                                                                           \
  typedef struct name name

DEFINE_C_API_STRUCT(MlirFuserCall, void);
DEFINE_C_API_STRUCT(MlirFuserDevice, void);
DEFINE_C_API_STRUCT(MlirFuserKernelFile, void);
DEFINE_C_API_STRUCT(MlirFuserProgram, void);

#undef DEFINE_C_API_STRUCT

//===----------------------------------------------------------------------===//
// Values
//===----------------------------------------------------------------------===//

typedef enum MlirFuserElementType {
  /// One byte, which holds 0 or 1.
  MlirFuserBool,
  MlirFuserI8,
  MlirFuserI16,
  MlirFuserI32,
  MlirFuserI64,
  MlirFuserU8,
  MlirFuserU16,
  MlirFuserU32,
  MlirFuserU64,
  MlirFuserF8E4M3FN,
  MlirFuserF8E5M2,
  MlirFuserF16,
  MlirFuserBF16,
  MlirFuserF32,
  MlirFuserF64,
} MlirFuserElementType;

typedef struct MlirFuserTensor {
  MlirFuserElementType type;
  /// On the device: the element whose indices are all zero.
  void *data;
  intptr_t rank;
  const int64_t *sizes;
  /// In elements, of any sign. Null means row-major.
  const int64_t *strides;
} MlirFuserTensor;

typedef enum MlirFuserValueKind {
  MlirFuserValueTensor,
  MlirFuserValueInteger,
  MlirFuserValueFloat,
} MlirFuserValueKind;

/// An argument or a result. `kind` says which of the other fields counts.
typedef struct MlirFuserValue {
  MlirFuserValueKind kind;
  MlirFuserTensor tensor;
  int64_t integer;
  double real;
} MlirFuserValue;

//===----------------------------------------------------------------------===//
// Devices
//
// A stream is a `CUstream` or null. The simulator ignores it, and takes any
// host memory as its own.
//===----------------------------------------------------------------------===//

/// Opens a GPU in its primary context, which the CUDA runtime uses too.
MLIR_CAPI_EXPORTED MlirFuserError
mlirFuserDeviceCreateCuda(int ordinal, MlirFuserDevice *device);

/// `chip` is a name such as "sm_90".
MLIR_CAPI_EXPORTED MlirFuserError
mlirFuserDeviceCreateSimulator(MlirStringRef chip, MlirFuserDevice *device);

MLIR_CAPI_EXPORTED void mlirFuserDeviceDestroy(MlirFuserDevice device);

/// Waits for the device, and reports an index that was out of range.
MLIR_CAPI_EXPORTED MlirFuserError
mlirFuserDeviceSynchronize(MlirFuserDevice device);

/// These four serve a caller that has no allocator of its own. All are ordered
/// on `stream`, and the copies are done with the host memory on return.
MLIR_CAPI_EXPORTED MlirFuserError mlirFuserDeviceAllocate(
    MlirFuserDevice device, size_t bytes, void *stream, void **memory);
MLIR_CAPI_EXPORTED void mlirFuserDeviceDeallocate(MlirFuserDevice device,
                                                  void *memory, void *stream);
MLIR_CAPI_EXPORTED MlirFuserError
mlirFuserDeviceCopyToDevice(MlirFuserDevice device, void *to, const void *from,
                            size_t bytes, void *stream);
MLIR_CAPI_EXPORTED MlirFuserError
mlirFuserDeviceCopyToHost(MlirFuserDevice device, void *to, const void *from,
                          size_t bytes, void *stream);

//===----------------------------------------------------------------------===//
// Programs
//===----------------------------------------------------------------------===//

/// Parses and verifies MLIR text or bytecode, and imports its linalg.
/// `function` may be empty if the module has one public function.
MLIR_CAPI_EXPORTED MlirFuserError mlirFuserProgramCreateParse(
    MlirStringRef source, MlirStringRef function, MlirFuserProgram *program);

/// The same from a module, which is not changed and not kept.
MLIR_CAPI_EXPORTED MlirFuserError mlirFuserProgramCreate(
    MlirModule module, MlirStringRef function, MlirFuserProgram *program);

MLIR_CAPI_EXPORTED void mlirFuserProgramDestroy(MlirFuserProgram program);

/// A `fuser.foreign` op whose turn has come. All that it points to is valid
/// only during the callback.
typedef struct MlirFuserForeignCall {
  MlirStringRef callee;
  /// The op's options, as a JSON object.
  MlirStringRef options;
  intptr_t numOperands;
  const MlirFuserValue *operands;
  /// Row-major, aligned to 16 bytes, and still to be filled.
  intptr_t numResults;
  const MlirFuserTensor *results;
  /// The work must be ordered on this stream, as the kernels around it are.
  void *stream;
} MlirFuserForeignCall;

/// Returns null, or else a message that ends the call. The message is copied.
typedef const char *(*MlirFuserForeignCallback)(
    const MlirFuserForeignCall *call, void *userData);

/// Says who computes the foreign ops of the calls that are created from now on.
MLIR_CAPI_EXPORTED void
mlirFuserProgramSetForeignCallback(MlirFuserProgram program,
                                   MlirFuserForeignCallback callback,
                                   void *userData);

typedef enum MlirFuserForm {
  /// The kernels with their schedules.
  MlirFuserFormSchedule,
  /// The host function and the `gpu.module`.
  MlirFuserFormGPU,
  MlirFuserFormLLVM,
  MlirFuserFormPTX,
  /// The PTX, with its guards, its launches and their parameters.
  MlirFuserFormJSON,
} MlirFuserForm;

/// Prints what the program becomes for these arguments, whose data is not read.
MLIR_CAPI_EXPORTED MlirFuserError mlirFuserProgramPrint(
    MlirFuserProgram program, MlirFuserDevice device, intptr_t numArguments,
    const MlirFuserValue *arguments, MlirFuserForm form,
    MlirStringCallback callback, void *userData);

//===----------------------------------------------------------------------===//
// Kernel files
//
// These are the files of Python's `save_kernels` and `load_kernels`.
//===----------------------------------------------------------------------===//

/// Compiles the program for the device's chip, and hands the bytes of a kernel
/// file to `callback`. With a simulator as the device, this needs no GPU.
/// `arguments` holds `numArguments` values for each of `numCalls` calls, whose
/// data is not read.
MLIR_CAPI_EXPORTED MlirFuserError mlirFuserProgramSave(
    MlirFuserProgram program, MlirFuserDevice device, intptr_t numCalls,
    intptr_t numArguments, const MlirFuserValue *arguments,
    MlirStringCallback callback, void *userData);

/// Checks and copies the bytes of a file. They are code, so they must come from
/// someone who is trusted.
MLIR_CAPI_EXPORTED MlirFuserError
mlirFuserKernelFileCreateParse(MlirStringRef bytes, MlirFuserKernelFile *file);

MLIR_CAPI_EXPORTED void mlirFuserKernelFileDestroy(MlirFuserKernelFile file);

/// They are in the order in which they were first called.
MLIR_CAPI_EXPORTED intptr_t
mlirFuserKernelFileGetNumPrograms(MlirFuserKernelFile file);

/// Such a program compiles nothing: a call that the file does not serve fails.
MLIR_CAPI_EXPORTED MlirFuserError mlirFuserProgramCreateFromKernelFile(
    MlirFuserKernelFile file, intptr_t position, MlirFuserProgram *program);

//===----------------------------------------------------------------------===//
// Calls
//===----------------------------------------------------------------------===//

/// Checks the arguments, and finds or compiles kernels for them. Only the
/// tensors' data must outlive this step. An argument that is updated in place
/// must not overlap itself or another, which is checked. The kernels are
/// planned for the thread's green context, if it has one.
///
/// In a function with control flow, or one that reads elements on the host, the
/// results' sizes may depend on data. Then this step runs all that precedes the
/// last such op, on the default stream, and waits. The call is what remains.
MLIR_CAPI_EXPORTED MlirFuserError mlirFuserCallCreate(
    MlirFuserProgram program, MlirFuserDevice device, intptr_t numArguments,
    const MlirFuserValue *arguments, MlirFuserCall *call);

/// The kernels may still be running.
MLIR_CAPI_EXPORTED void mlirFuserCallDestroy(MlirFuserCall call);

/// Outputs are the buffers that the caller provides for the results.
MLIR_CAPI_EXPORTED intptr_t mlirFuserCallGetNumOutputs(MlirFuserCall call);
/// In bytes.
MLIR_CAPI_EXPORTED size_t mlirFuserCallGetOutputSize(MlirFuserCall call,
                                                     intptr_t position);
MLIR_CAPI_EXPORTED size_t mlirFuserCallGetWorkspaceSize(MlirFuserCall call);

/// Enqueues the kernels on `stream`, any number of times, during graph capture
/// too. Each output, and the workspace, is aligned to 16 bytes and need not be
/// initialized. With a null workspace, the device allocates one.
MLIR_CAPI_EXPORTED MlirFuserError mlirFuserCallRun(MlirFuserCall call,
                                                   intptr_t numOutputs,
                                                   void *const *outputs,
                                                   void *workspace,
                                                   void *stream);

MLIR_CAPI_EXPORTED intptr_t mlirFuserCallGetNumResults(MlirFuserCall call);

/// A tensor is a view of an output or of an argument. Its `data` is valid once
/// the call has run, and its sizes and strides live as long as the call.
MLIR_CAPI_EXPORTED MlirFuserValue mlirFuserCallGetResult(MlirFuserCall call,
                                                         intptr_t position);

#ifdef __cplusplus
}
#endif

#endif // FUSER_C_RUNTIME_H
