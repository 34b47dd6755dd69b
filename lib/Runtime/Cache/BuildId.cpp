// Identifies the binary that holds the compiler.
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception

#include "fuser/Runtime/DiskCache.h"
#include "llvm/ADT/StringExtras.h"
#include "llvm/Config/llvm-config.h"
#include "llvm/Support/FileSystem.h"
#include "llvm/Support/FormatVariadic.h"
#include "llvm/Support/MathExtras.h"

#include <link.h>

using namespace mlir;
using namespace mlir::fuser;
using namespace mlir::fuser::runtime;

/// Returns the linker's hash of the binary, from a segment of notes.
static StringRef findBuildNote(const char *notes, size_t size,
                               size_t alignment) {
  for (size_t at = 0; at + sizeof(ElfW(Nhdr)) <= size;) {
    const auto *note = reinterpret_cast<const ElfW(Nhdr) *>(notes + at);
    size_t name = at + sizeof(*note);
    size_t content = llvm::alignTo(name + note->n_namesz, alignment);
    if (note->n_type == NT_GNU_BUILD_ID && StringRef(notes + name) == "GNU")
      return {notes + content, note->n_descsz};
    at = llvm::alignTo(content + note->n_descsz, alignment);
  }
  return {};
}

/// Stops `dl_iterate_phdr` at the binary that holds this function.
static int identify(dl_phdr_info *binary, size_t, void *result) {
  auto self = reinterpret_cast<uintptr_t>(&identify);
  bool isSelf = false;
  StringRef hash;
  for (const ElfW(Phdr) &segment :
       ArrayRef(binary->dlpi_phdr, binary->dlpi_phnum)) {
    uintptr_t begin = binary->dlpi_addr + segment.p_vaddr;
    if (segment.p_type == PT_LOAD)
      isSelf |= self - begin < segment.p_memsz;
    else if (segment.p_type == PT_NOTE && hash.empty())
      hash = findBuildNote(llvm::bit_cast<const char *>(begin), segment.p_memsz,
                           std::max<size_t>(segment.p_align, 4));
  }
  if (!isSelf)
    return 0;

  std::string &id = *static_cast<std::string *>(result);
  id = llvm::toHex(hash, /*LowerCase=*/true);
  // Where the linker wrote no hash, the file's size and time stand in.
  llvm::sys::fs::file_status file;
  StringRef path = binary->dlpi_name;
  if (id.empty() &&
      !llvm::sys::fs::status(path.empty() ? "/proc/self/exe" : path, file))
    id = llvm::formatv(
        "{0}-{1}", file.getSize(),
        file.getLastModificationTime().time_since_epoch().count());
  return 1;
}

std::string runtime::getBuildId() {
  std::string id;
  dl_iterate_phdr(identify, &id);
  return id + " with LLVM " LLVM_VERSION_STRING;
}
