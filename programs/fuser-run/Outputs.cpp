// Prints and saves what a run produced.
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception

#include "Outputs.h"

#include "Formats.h"
#include "fuser/Compiler/Files.h"
#include "fuser/Runtime/Error.h"
#include "llvm/ADT/Sequence.h"
#include "llvm/Support/FileSystem.h"
#include "llvm/Support/Format.h"
#include "llvm/Support/FormatVariadic.h"
#include "llvm/Support/Path.h"

#include <cmath>

using namespace mlir;
using namespace mlir::fuser;
using namespace mlir::fuser::run;
using llvm::Error;
namespace fs = llvm::sys::fs;

/// A larger tensor shows only the ends of each axis.
static constexpr int64_t kMaxElementsShown = 256, kEdgeElements = 3;

//===----------------------------------------------------------------------===//
// Saving
//===----------------------------------------------------------------------===//

Error run::writeFile(StringRef path, function_ref<void(raw_ostream &)> write) {
  return withContext("cannot write " + path,
                     replaceFile(path, [&](raw_ostream &os) {
                       write(os);
                       return Error::success();
                     }));
}

Error run::checkDestination(StringRef path, size_t numResults) {
  StringRef folder = llvm::sys::path::parent_path(path);
  if (!folder.empty() && !fs::is_directory(folder))
    return makeInputError("cannot write " + path + ": there is no folder " +
                          folder);
  if (fs::is_directory(path))
    return makeInputError("cannot write " + path + ": it is a folder");
  if (path.ends_with_insensitive(".npy") && numResults != 1)
    return makeInputError("cannot write " + path +
                          ": a .npy file holds one array, but the function "
                          "has " +
                          Twine(numResults) + " results; use .npz");
  return Error::success();
}

static llvm::Expected<HostTensor> widen(const HostTensor &narrow) {
  auto wide = HostTensor::create(ElementType::F32, narrow.sizes);
  if (wide)
    for (int64_t position : llvm::seq(narrow.getNumElements()))
      wide->setBits(position,
                    encodeFloat(std::get<double>(narrow.getScalar(position)),
                                ElementType::F32));
  return wide;
}

Error run::saveResults(StringRef path, std::vector<HostTensor> results) {
  if (path.ends_with_insensitive(".safetensors"))
    return writeFile(path,
                     [&](raw_ostream &os) { writeSafetensors(os, results); });

  for (HostTensor &result : results)
    if (!isNumPyType(result.type))
      if (Error error = widen(result).moveInto(result))
        return error;
  return writeFile(path, [&](raw_ostream &os) {
    if (path.ends_with_insensitive(".npy"))
      os << getNpyHeader(results.front()) << results.front().getBytes();
    else
      writeNpz(os, results);
  });
}

//===----------------------------------------------------------------------===//
// Printing
//===----------------------------------------------------------------------===//

static void printElement(raw_ostream &os, const HostTensor &tensor,
                         int64_t position) {
  runtime::Argument value = tensor.getScalar(position);
  if (const auto *real = std::get_if<double>(&value))
    os << llvm::format("%.*g", tensor.type == ElementType::F64 ? 15 : 6,
                       std::isnan(*real) ? NAN : *real);
  else if (tensor.type == ElementType::Bool)
    os << (tensor.getBits(position) ? "true" : "false");
  else if (isUnsigned(tensor.type))
    os << tensor.getBits(position);
  else
    os << std::get<int64_t>(value);
}

static void printAxis(raw_ostream &os, const HostTensor &tensor, size_t axis,
                      int64_t position) {
  if (axis == tensor.sizes.size())
    return printElement(os, tensor, position);
  int64_t size = tensor.sizes[axis];
  bool isCut =
      tensor.getNumElements() > kMaxElementsShown && size > 2 * kEdgeElements;
  std::string separator = axis + 1 == tensor.sizes.size()
                              ? ", "
                              : ",\n" + std::string(axis + 1, ' ');
  os << '[';
  for (int64_t index = 0; index < size; ++index) {
    if (index > 0)
      os << separator;
    if (isCut && index == kEdgeElements) {
      os << "..." << separator;
      index = size - kEdgeElements;
    }
    printAxis(os, tensor, axis + 1, position + index * tensor.strides[axis]);
  }
  os << ']';
}

void run::printResults(raw_ostream &os, ArrayRef<HostTensor> results) {
  for (auto [index, result] : llvm::enumerate(results)) {
    os << llvm::formatv("result {0}: {1}[{2}]\n", index, getName(result.type),
                        llvm::iterator_range(result.sizes));
    if (result.getNumElements() == 0)
      os << "[]";
    else
      printAxis(os, result, 0, 0);
    os << '\n';
  }
}
