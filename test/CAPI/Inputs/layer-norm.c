// Runs the layer norm in a .mlir file through the C interface.
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception

#include "fuser-c/Compiler.h"
#include "fuser-c/Dialect.h"
#include "fuser-c/Runtime.h"

#include <math.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

enum { kRows = 3, kColumns = 1025, kMaxSource = 1 << 16 };

static void check(MlirFuserError error) {
  if (mlirFuserErrorIsNull(error))
    return;
  fprintf(stderr, "%s\n", mlirFuserErrorGetMessage(error).data);
  abort();
}

static void expect(MlirFuserErrorKind kind, MlirFuserError error) {
  if (mlirFuserErrorIsNull(error) || mlirFuserErrorGetKind(error) != kind)
    abort();
  printf("refused: %s\n", mlirFuserErrorGetMessage(error).data);
  mlirFuserErrorDestroy(error);
}

static void print(MlirStringRef text, void *stream) {
  fwrite(text.data, 1, text.length, stream);
}

static MlirStringRef string(const char *text) {
  return mlirStringRefCreate(text, strlen(text));
}

/// Parses the file in a context of the host's, which then goes away.
static MlirFuserProgram load(const char *path) {
  static char source[kMaxSource];
  FILE *file = fopen(path, "rb");
  if (!file || fread(source, 1, sizeof(source) - 1, file) == 0)
    abort();
  fclose(file);

  MlirDialectRegistry registry = mlirDialectRegistryCreate();
  mlirDialectHandleInsertDialect(mlirGetDialectHandle__fuser__(), registry);
  mlirFuserRegisterDialects(registry);
  MlirContext context = mlirContextCreateWithRegistry(registry, false);
  MlirModule module = mlirModuleCreateParse(context, string(source));
  if (mlirModuleIsNull(module))
    abort();
  MlirFuserProgram program;
  check(mlirFuserProgramCreate(module, string(""), &program));
  mlirModuleDestroy(module);
  mlirContextDestroy(context);
  mlirDialectRegistryDestroy(registry);
  return program;
}

static bool matchesReference(const float *x, const float *y) {
  bool matches = true;
  for (int row = 0; row < kRows; ++row, x += kColumns, y += kColumns) {
    double mean = 0, variance = 0;
    for (int i = 0; i < kColumns; ++i)
      mean += (double)x[i] / kColumns;
    for (int i = 0; i < kColumns; ++i)
      variance += (x[i] - mean) * (x[i] - mean) / kColumns;
    for (int i = 0; i < kColumns; ++i)
      matches &= fabs(y[i] - (x[i] - mean) / sqrt(variance + 1e-5)) < 1e-5;
  }
  return matches;
}

/// The caller owns the output and the workspace.
static void run(MlirFuserDevice device, MlirFuserCall call, const float *x) {
  static float y[kRows * kColumns];
  void *output = NULL, *workspace = NULL;
  printf("%d output of %zu bytes\n", (int)mlirFuserCallGetNumOutputs(call),
         mlirFuserCallGetOutputSize(call, 0));
  check(mlirFuserDeviceAllocate(device, mlirFuserCallGetOutputSize(call, 0),
                                NULL, &output));
  check(mlirFuserDeviceAllocate(device, mlirFuserCallGetWorkspaceSize(call),
                                NULL, &workspace));
  void *misaligned = (char *)output + 4;
  expect(MlirFuserErrorInput,
         mlirFuserCallRun(call, 1, &misaligned, workspace, NULL));
  check(mlirFuserCallRun(call, 1, &output, workspace, NULL));
  check(mlirFuserDeviceSynchronize(device));

  MlirFuserTensor result = mlirFuserCallGetResult(call, 0).tensor;
  check(mlirFuserDeviceCopyToHost(device, y, result.data, sizeof(y), NULL));
  printf("result [%d, %d] %s\n", (int)result.sizes[0], (int)result.sizes[1],
         matchesReference(x, y) ? "matches" : "differs");
  mlirFuserDeviceDeallocate(device, workspace, NULL);
  mlirFuserDeviceDeallocate(device, output, NULL);
}

static MlirLogicalResult printPass(MlirOperation op, MlirFuserPassInfo pass,
                                   void *last) {
  printf("before %.*s\n", (int)pass.argument.length, pass.argument.data);
  return mlirStringRefEqual(pass.argument, string(last))
             ? mlirLogicalResultFailure()
             : mlirLogicalResultSuccess();
}

/// The even and the odd elements of an array interleave, and do not overlap.
static void checkOverlaps(MlirFuserDevice device) {
  MlirFuserProgram program;
  check(mlirFuserProgramCreateParse(
      mlirStringRefCreateFromCString(
          "func.func @f(%x: tensor<4xf32>, %y: tensor<4xf32>)"
          "    -> (tensor<4xf32> {fuser.alias = 0}) {"
          "  %z = arith.addf %x, %y : tensor<4xf32>"
          "  return %z : tensor<4xf32>"
          "}"),
      mlirStringRefCreateFromCString(""), &program));
  float memory[10] = {0};
  int64_t size = 4, stride = 2;
  MlirFuserValue inputs[2] = {
      {.kind = MlirFuserValueTensor,
       .tensor = {MlirFuserF32, memory, 1, &size, &stride}},
      {.kind = MlirFuserValueTensor,
       .tensor = {MlirFuserF32, memory + 1, 1, &size, &stride}}};
  MlirFuserCall call;
  check(mlirFuserCallCreate(program, device, 2, inputs, &call));
  mlirFuserCallDestroy(call);
  inputs[1].tensor.data = memory + 2;
  expect(MlirFuserErrorInput,
         mlirFuserCallCreate(program, device, 2, inputs, &call));
  mlirFuserProgramDestroy(program);
}

typedef struct Bytes {
  char *data;
  size_t size;
} Bytes;

static void keep(MlirStringRef text, void *to) {
  Bytes *bytes = to;
  *bytes = (Bytes){malloc(text.length), text.length};
  memcpy(bytes->data, text.data, text.length);
}

/// A program from a file serves the saved call, and compiles for no other.
static void checkKernelFile(MlirFuserProgram program, MlirFuserDevice device,
                            MlirFuserValue input, const float *x) {
  Bytes bytes;
  MlirFuserKernelFile file;
  check(mlirFuserProgramSave(program, device, 1, 1, &input, keep, &bytes));
  expect(MlirFuserErrorInput,
         mlirFuserKernelFileCreateParse(
             mlirStringRefCreate(bytes.data, bytes.size - 1), &file));
  check(mlirFuserKernelFileCreateParse(
      mlirStringRefCreate(bytes.data, bytes.size), &file));
  free(bytes.data);

  MlirFuserProgram loaded;
  expect(MlirFuserErrorInput,
         mlirFuserProgramCreateFromKernelFile(
             file, mlirFuserKernelFileGetNumPrograms(file), &loaded));
  check(mlirFuserProgramCreateFromKernelFile(file, 0, &loaded));
  mlirFuserKernelFileDestroy(file);

  MlirFuserCall call;
  check(mlirFuserCallCreate(loaded, device, 1, &input, &call));
  run(device, call, x);
  mlirFuserCallDestroy(call);
  int64_t transposed[] = {1, kRows};
  input.tensor.strides = transposed;
  expect(MlirFuserErrorCompile,
         mlirFuserCallCreate(loaded, device, 1, &input, &call));
  mlirFuserProgramDestroy(loaded);
}

MlirModule buildLayerNorm(MlirContext context);

/// The builders give the same fusion without any text.
static void checkBuilders(MlirFuserDevice device, MlirFuserValue input,
                          const float *x) {
  MlirContext context = mlirContextCreate();
  MlirModule module = buildLayerNorm(context);
  MlirFuserProgram program;
  check(mlirFuserProgramCreate(module, string(""), &program));
  mlirModuleDestroy(module);
  mlirContextDestroy(context);

  MlirFuserCall call;
  check(mlirFuserCallCreate(program, device, 1, &input, &call));
  run(device, call, x);
  mlirFuserCallDestroy(call);
  mlirFuserProgramDestroy(program);
}

/// Computes the foreign op below, unless it is given a complaint.
static const char *count(const MlirFuserForeignCall *call, void *device) {
  if (call->operands[0].integer < 0)
    return "the count is negative";
  printf("%.*s %.*s\n", (int)call->callee.length, call->callee.data,
         (int)call->options.length, call->options.data);
  float value = (float)call->operands[0].integer;
  check(mlirFuserDeviceCopyToDevice(*(MlirFuserDevice *)device,
                                    call->results[0].data, &value,
                                    sizeof(value), call->stream));
  return NULL;
}

/// The branch depends on what the foreign op gives.
static void checkForeignOp(MlirFuserDevice device) {
  const char *source = "func.func @f(%n: i32) -> tensor<f32> {\n"
                       "  %x = fuser.foreign \"count\"(%n) with {base = 10} : "
                       "(i32) -> tensor<f32>\n"
                       "  %value = tensor.extract %x[] : tensor<f32>\n"
                       "  %one = arith.constant 1.0 : f32\n"
                       "  %large = arith.cmpf ogt, %value, %one : f32\n"
                       "  %y = scf.if %large -> tensor<f32> {\n"
                       "    %root = math.sqrt %x : tensor<f32>\n"
                       "    scf.yield %root : tensor<f32>\n"
                       "  } else {\n"
                       "    scf.yield %x : tensor<f32>\n"
                       "  }\n"
                       "  return %y : tensor<f32>\n"
                       "}";
  MlirFuserProgram program;
  MlirFuserCall call;
  MlirFuserValue n = {.kind = MlirFuserValueInteger, .integer = -1};
  check(mlirFuserProgramCreateParse(string(source), string(""), &program));
  expect(MlirFuserErrorInput,
         mlirFuserCallCreate(program, device, 1, &n, &call));
  mlirFuserProgramSetForeignCallback(program, count, &device);
  expect(MlirFuserErrorInput,
         mlirFuserCallCreate(program, device, 1, &n, &call));

  n.integer = 9;
  void *output;
  float root;
  check(mlirFuserCallCreate(program, device, 1, &n, &call));
  check(mlirFuserDeviceAllocate(device, sizeof(root), NULL, &output));
  check(mlirFuserCallRun(call, 1, &output, NULL, NULL));
  check(mlirFuserDeviceCopyToHost(device, &root, output, sizeof(root), NULL));
  printf("root %g\n", root);
  mlirFuserDeviceDeallocate(device, output, NULL);
  mlirFuserCallDestroy(call);
  mlirFuserProgramDestroy(program);
}

int main(int argc, char **argv) {
  if (argc != 2)
    return EXIT_FAILURE;
  MlirFuserProgram program;
  expect(
      MlirFuserErrorDefinition,
      mlirFuserProgramCreateParse(string("\nfunc.func"), string(""), &program));
  program = load(argv[1]);

  MlirFuserDevice device;
  MlirFuserError noGPU = mlirFuserDeviceCreateCuda(0, &device);
  if (!mlirFuserErrorIsNull(noGPU))
    check(mlirFuserDeviceCreateSimulator(string("sm_90"), &device));
  mlirFuserErrorDestroy(noGPU);

  static float x[kRows * kColumns];
  for (int i = 0; i < kRows * kColumns; ++i)
    x[i] = (float)(sin(i) + 0.001 * i);
  int64_t sizes[] = {kRows, kColumns};
  MlirFuserValue input = {.kind = MlirFuserValueTensor,
                          .tensor = {MlirFuserF64, NULL, 2, sizes, NULL}};
  check(mlirFuserDeviceAllocate(device, sizeof(x), NULL, &input.tensor.data));
  check(mlirFuserDeviceCopyToDevice(device, input.tensor.data, x, sizeof(x),
                                    NULL));

  MlirFuserCall call;
  expect(MlirFuserErrorInput,
         mlirFuserCallCreate(program, device, 1, &input, &call));
  input.tensor.type = MlirFuserF32;
  check(mlirFuserCallCreate(program, device, 1, &input, &call));
  run(device, call, x);
  check(mlirFuserProgramPrint(program, device, 1, &input, MlirFuserFormPTX,
                              print, stdout));

  // The kernel is cached by now, and the instrument still sees the passes.
  MlirFuserInstrument instrument = {.runBeforePass = printPass,
                                    .userData = "fuser-segment"};
  MlirFuserPassContext context;
  MlirFuserCall stopped;
  check(mlirFuserPassContextEnter(1, &instrument, 2, &context));
  expect(MlirFuserErrorCompile,
         mlirFuserCallCreate(program, device, 1, &input, &stopped));
  check(mlirFuserPassContextExit(context));

  checkOverlaps(device);
  checkKernelFile(program, device, input, x);
  checkBuilders(device, input, x);
  checkForeignOp(device);
  mlirFuserDeviceDeallocate(device, input.tensor.data, NULL);
  mlirFuserDeviceDestroy(device);
  mlirFuserProgramDestroy(program);
  mlirFuserCallDestroy(call);
  return EXIT_SUCCESS;
}
