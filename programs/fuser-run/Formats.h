// The file formats of arrays: .npy, .npz and .safetensors.
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception

#ifndef FUSER_RUN_FORMATS_H
#define FUSER_RUN_FORMATS_H

#include "HostTensor.h"

#include <functional>

namespace mlir::fuser::run {

/// Describes an array in a file. Nothing is decoded until it is wanted, so the
/// others may be of any type. `wanted` settles a type that the file leaves
/// open.
struct StoredTensor {
  std::string name;
  std::function<llvm::Expected<HostTensor>(ElementType wanted)> read;
};

/// The results of these point into `bytes`.
llvm::Expected<std::vector<StoredTensor>> listNpz(StringRef bytes);
llvm::Expected<std::vector<StoredTensor>> listSafetensors(StringRef bytes);
llvm::Expected<HostTensor> readNpy(StringRef bytes, ElementType wanted);

bool isNpy(StringRef bytes);
bool isNpz(StringRef bytes);
bool isSafetensors(StringRef bytes);

/// NumPy's formats take only the types for which this is true.
bool isNumPyType(ElementType type);
std::string getNpyHeader(const HostTensor &tensor);
/// Both name the tensors `arr_0`, `arr_1` and so on, as NumPy does.
void writeNpz(raw_ostream &os, ArrayRef<HostTensor> tensors);
void writeSafetensors(raw_ostream &os, ArrayRef<HostTensor> tensors);

inline std::string getPositionalName(size_t position) {
  return "arr_" + std::to_string(position);
}

} // namespace mlir::fuser::run

#endif // FUSER_RUN_FORMATS_H
