// Users' files, read and written with care.
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception

#ifndef FUSER_COMPILER_FILES_H
#define FUSER_COMPILER_FILES_H

#include "mlir/Support/LLVM.h"
#include "llvm/Support/Error.h"

#include <string>

namespace mlir::fuser {

/// Undoes what editors on Windows do to a text file: UTF-16, and a byte-order
/// mark. Bytecode passes unchanged.
std::string decodeSource(StringRef bytes);

/// Refuses text that MLIR's parser would not survive: it recurses for each open
/// bracket, makes room for as many values as a use such as `%x#7` or a vector's
/// type claims, and asks for the width of `index` in a dense array. The error
/// is a diagnostic, with its place in the file `name`.
llvm::Error screenSource(StringRef source, StringRef name);

/// Replaces `path` only once `write` has succeeded and all is written. "-" is
/// standard output. To clean up after a signal it installs LLVM's handlers for
/// the whole process, which a library must not do.
llvm::Error replaceFile(StringRef path,
                        function_ref<llvm::Error(raw_ostream &)> write,
                        bool handlesSignals = true);

} // namespace mlir::fuser

#endif // FUSER_COMPILER_FILES_H
