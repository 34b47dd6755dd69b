// NumPy's .npz format: a ZIP archive of .npy files.
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception

#include "Formats.h"
#include "fuser/Runtime/Error.h"
#include "llvm/ADT/ScopeExit.h"
#include "llvm/Support/Path.h"

#include <archive.h>
#include <archive_entry.h>
#include <clocale>

using namespace mlir;
using namespace mlir::fuser;
using namespace mlir::fuser::run;
using llvm::Error;
using llvm::Expected;

using Archive = std::unique_ptr<archive, int (*)(archive *)>;

/// An archive starts with its first member, or with its end if it has none.
static constexpr llvm::StringLiteral kMember = "PK\3\4", kEnd = "PK\5\6";
/// libarchive gets the checksum of a block of 4 GiB or more wrong.
static constexpr size_t kBlockBytes = size_t{1} << 30;

bool run::isNpz(StringRef bytes) {
  return bytes.starts_with(kMember) || bytes.starts_with(kEnd);
}

static Error damaged(archive *zip) {
  const char *reason = archive_error_string(zip);
  return makeInputError("the ZIP archive is damaged or cut short" +
                        (reason ? ": " + StringRef(reason).trim().str() : ""));
}

/// Calls `visit` on each member, while the archive is ready to read its data.
static Error
forEachMember(StringRef bytes,
              function_ref<Error(archive *, archive_entry *)> visit) {
  if (bytes.starts_with(kEnd))
    return Error::success();
  // libarchive converts the members' names to the thread's locale.
  static const locale_t utf8 = newlocale(LC_CTYPE_MASK, "C.UTF-8", nullptr);
  llvm::scope_exit restore([before = uselocale(utf8)] { uselocale(before); });

  Archive zip(archive_read_new(), archive_read_free);
  archive_read_support_format_zip_seekable(zip.get());
  int status = archive_read_open_memory2(zip.get(), bytes.data(), bytes.size(),
                                         kBlockBytes);
  for (archive_entry *member = nullptr; status == ARCHIVE_OK;) {
    status = archive_read_next_header(zip.get(), &member);
    if (status == ARCHIVE_OK)
      if (Error error = visit(zip.get(), member))
        return error;
  }
  return status == ARCHIVE_EOF ? Error::success() : damaged(zip.get());
}

/// The size that a member claims is not trusted, so `content` grows as it goes.
static Error extract(archive *zip, archive_entry *member,
                     std::string &content) {
  if (archive_entry_is_encrypted(member))
    return makeInputError("it is encrypted");
  // The format's name ends in the member's method, as in "ZIP 2.0 (deflation)".
  StringRef method = StringRef(archive_format_name(zip)).split('(').second;
  if (method.consume_back(")") && method != "uncompressed" &&
      method != "deflation")
    return makeInputError("it uses the ZIP compression method " + method +
                          "; expected none, or deflate as in savez_compressed");
  const void *block = nullptr;
  size_t size = 0;
  la_int64_t offset = 0;
  int status = ARCHIVE_OK;
  while ((status = archive_read_data_block(zip, &block, &size, &offset)) ==
         ARCHIVE_OK)
    content.append(static_cast<const char *>(block), size);
  return status == ARCHIVE_EOF ? Error::success() : damaged(zip);
}

static Expected<HostTensor> readMember(StringRef bytes, size_t position,
                                       ElementType wanted) {
  std::string content;
  size_t next = 0;
  if (Error error = forEachMember(
          bytes, [&](archive *zip, archive_entry *member) -> Error {
            if (next++ != position)
              return Error::success();
            content.reserve(
                std::min<uint64_t>(archive_entry_size(member), bytes.size()));
            return extract(zip, member, content);
          }))
    return error;
  return readNpy(content, wanted);
}

Expected<std::vector<StoredTensor>> run::listNpz(StringRef bytes) {
  std::vector<StoredTensor> tensors;
  size_t next = 0;
  auto list = [&](archive *, archive_entry *member) -> Error {
    size_t position = next++;
    StringRef name = archive_entry_pathname(member);
    if (name.ends_with("/data.pkl"))
      return makeInputError("it was written by torch.save; use "
                            "safetensors.torch.save_file or numpy.save");
    // The archiver of macOS adds a hidden file for each real one.
    if (name.consume_back(".npy") &&
        !llvm::sys::path::filename(name).starts_with("._"))
      tensors.push_back({name.str(), [bytes, position](ElementType wanted) {
                           return readMember(bytes, position, wanted);
                         }});
    return Error::success();
  };
  if (Error error = forEachMember(bytes, list))
    return error;
  return tensors;
}

void run::writeNpz(raw_ostream &os, ArrayRef<HostTensor> tensors) {
  // The stream keeps its own errors, so no call below has one to report.
  auto write = [](archive *, void *stream, const void *data, size_t size) {
    static_cast<raw_ostream *>(stream)->write(static_cast<const char *>(data),
                                              size);
    return static_cast<la_ssize_t>(size);
  };
  Archive zip(archive_write_new(), archive_write_free);
  archive_write_set_format_zip(zip.get());
  archive_write_zip_set_compression_store(zip.get());
  archive_write_set_bytes_per_block(zip.get(), 0);
  archive_write_open(zip.get(), &os, nullptr, write, nullptr);
  for (auto [position, tensor] : llvm::enumerate(tensors)) {
    std::string header = getNpyHeader(tensor);
    archive_entry *member = archive_entry_new();
    archive_entry_set_pathname(member,
                               (getPositionalName(position) + ".npy").c_str());
    archive_entry_set_mode(member, AE_IFREG | 0644);
    archive_entry_set_size(member, header.size() + tensor.getBytes().size());
    archive_write_header(zip.get(), member);
    archive_entry_free(member);
    // One call takes at most 2 GiB.
    for (StringRef rest : {StringRef(header), tensor.getBytes()})
      for (la_ssize_t taken = 1; taken > 0 && !rest.empty();
           rest = rest.substr(taken))
        taken = archive_write_data(zip.get(), rest.data(), rest.size());
  }
}
