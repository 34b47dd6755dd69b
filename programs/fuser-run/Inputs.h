// Turns the values of --input into a function's arguments.
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception

#ifndef FUSER_RUN_INPUTS_H
#define FUSER_RUN_INPUTS_H

#include "HostTensor.h"

namespace mlir::fuser::run {

/// Reads a whole file, or standard input for "-".
llvm::Expected<std::unique_ptr<llvm::MemoryBuffer>> readFile(StringRef path);

class InputReader {
public:
  /// Without `needsData`, an input that is given as a shape gets no memory.
  InputReader(const runtime::Signature &signature, uint64_t seed,
              bool needsData)
      : signature(signature), seed(seed), needsData(needsData) {}

  /// Adds the next argument, or several from an archive. `spec` is a number, a
  /// shape with a type, a file, or `archive:name`.
  llvm::Error add(StringRef spec);

  /// The tensors point into this object.
  ArrayRef<runtime::Argument> getArguments() const { return arguments; }

private:
  llvm::Error addSpec(StringRef spec);
  llvm::Error addNumber(StringRef text);
  llvm::Error addRandom(ElementType type, ArrayRef<int64_t> sizes);
  llvm::Error addFile(StringRef path, std::optional<StringRef> member);
  llvm::Error addTensor(llvm::Expected<HostTensor> tensor);

  bool isComplete() const {
    return arguments.size() == signature.arguments.size();
  }
  const runtime::Parameter &getNext() const {
    return signature.arguments[arguments.size()];
  }

  const runtime::Signature &signature;
  uint64_t seed;
  bool needsData;
  std::vector<runtime::Argument> arguments;
  std::vector<HostTensor> tensors;
};

} // namespace mlir::fuser::run

#endif // FUSER_RUN_INPUTS_H
