// Compiled variants on disk, shared between processes.
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception

#include "fuser/Runtime/DiskCache.h"

#include "fuser/Runtime/Error.h"
#include "llvm/ADT/StringExtras.h"
#include "llvm/ADT/StringSwitch.h"
#include "llvm/Support/BLAKE3.h"
#include "llvm/Support/Endian.h"
#include "llvm/Support/FileSystem.h"
#include "llvm/Support/FormatVariadic.h"
#include "llvm/Support/MemoryBuffer.h"
#include "llvm/Support/Path.h"
#include "llvm/Support/Process.h"
#include "llvm/Support/xxhash.h"

#include <cmath>
#include <utime.h>

using namespace mlir;
using namespace mlir::fuser;
using namespace mlir::fuser::runtime;
namespace fs = llvm::sys::fs;
namespace endian = llvm::support::endian;

static constexpr uint64_t kDefaultBytes = uint64_t{1} << 30;
static constexpr size_t kHashBytes = 16;
/// The folder may hold a user's own files, so pruning goes by these names.
static constexpr llvm::StringLiteral kSuffix = ".variant";
static constexpr llvm::StringLiteral kPartialSuffix = ".partial";
/// Pruning reads the whole cache, so it waits for this share of new bytes.
static constexpr uint64_t kPruneShare = 8;
/// Each byte of the tally's file stands for this many bytes of entries.
static constexpr uint64_t kTallyUnit = 4096;

/// Reads a size such as "4096", "500M", "0.5 GiB" or "off".
static std::optional<uint64_t> parseSize(StringRef text) {
  if (text.empty())
    return kDefaultBytes;
  if (text.equals_insensitive("off"))
    return 0;
  StringRef digits =
      text.take_while([](char c) { return llvm::isDigit(c) || c == '.'; });
  std::string unit = text.drop_front(digits.size()).ltrim().lower();
  int power = llvm::StringSwitch<int>(unit)
                  .Cases({"", "b"}, 0)
                  .Cases({"k", "kb", "kib"}, 10)
                  .Cases({"m", "mb", "mib"}, 20)
                  .Cases({"g", "gb", "gib"}, 30)
                  .Cases({"t", "tb", "tib"}, 40)
                  .Default(-1);
  double number = 0;
  // A fraction of a byte means that the unit was forgotten.
  if (power < 0 || digits.getAsDouble(number) ||
      (power == 0 && digits.contains('.')))
    return std::nullopt;
  return static_cast<uint64_t>(std::min(std::ldexp(number, power), 0x1p63));
}

llvm::Expected<DiskCache> DiskCache::fromEnvironment() {
  using llvm::sys::Process;
  std::string size = Process::GetEnv("FUSER_CACHE_SIZE").value_or("");
  std::optional<uint64_t> maxBytes = parseSize(StringRef(size).trim());
  if (!maxBytes)
    return makeInputError("FUSER_CACHE_SIZE is '" + size +
                          "'; expected a size such as 4096, 500M or 0.5G, or "
                          "'off'");

  SmallString<128> given(Process::GetEnv("FUSER_CACHE_DIR").value_or(""));
  if (given.empty() && llvm::sys::path::cache_directory(given))
    llvm::sys::path::append(given, "fuser", "kernels");
  // No shell expands what comes from quotes, a Dockerfile or `os.environ`.
  SmallString<128> folder;
  fs::expand_tilde(given, folder);
  if (folder.starts_with("~"))
    return makeInputError("the cache folder '" + given +
                          "' starts with a home folder that does not exist; "
                          "set FUSER_CACHE_DIR to another");
  return DiskCache(std::string(folder), *maxBytes);
}

static std::string hash(ArrayRef<StringRef> parts) {
  llvm::BLAKE3 hasher;
  for (StringRef part : parts) {
    hasher.update(std::to_string(part.size()) + ":");
    hasher.update(part);
  }
  return llvm::toHex(hasher.final<kHashBytes>(), /*LowerCase=*/true);
}

std::string DiskCache::getKey(StringRef digest, const DeviceInfo &device,
                              StringRef topic) {
  std::string target =
      llvm::formatv("{0} {1} {2} {3} {4} {5}", device.chip, device.isSimulator,
                    device.driverVersion, device.numSMs,
                    device.sharedMemoryPerBlock, device.maxClusterSize);
  return hash({getBuildId(), target, device.name, digest, topic});
}

template <typename Callback>
static void forEachFile(const Twine &folder, Callback callback) {
  std::error_code error;
  for (fs::directory_iterator next(folder, error, /*follow_symlinks=*/false),
       end;
       next != end && !error; next.increment(error))
    callback(StringRef(next->path()));
}

//===----------------------------------------------------------------------===//
// Entries
//
// An entry is a checksum of the rest, the plan's length, the key, the plan and
// the image.
//===----------------------------------------------------------------------===//

static std::optional<std::pair<StringRef, StringRef>> unpack(StringRef entry,
                                                             StringRef key) {
  constexpr size_t kWord = sizeof(uint64_t);
  if (entry.size() < 2 * kWord ||
      endian::read64le(entry.data()) !=
          llvm::xxh3_64bits(entry.drop_front(kWord)))
    return std::nullopt;
  uint64_t planSize = endian::read64le(entry.data() + kWord);
  StringRef rest = entry.drop_front(2 * kWord);
  if (!rest.consume_front(key) || planSize > rest.size())
    return std::nullopt;
  return std::pair(rest.take_front(planSize), rest.drop_front(planSize));
}

static std::string pack(StringRef key, StringRef plan, StringRef image) {
  constexpr size_t kWord = sizeof(uint64_t);
  std::string entry = (std::string(2 * kWord, 0) + key + plan + image).str();
  endian::write64le(entry.data() + kWord, plan.size());
  endian::write64le(entry.data(),
                    llvm::xxh3_64bits(StringRef(entry).drop_front(kWord)));
  return entry;
}

/// Whether the file is an intact entry, and `accept` takes it.
static bool offer(StringRef path, StringRef key,
                  function_ref<bool(StringRef, StringRef)> accept) {
  if (!path.ends_with(kSuffix) || !fs::is_regular_file(path))
    return false;
  // Volatile means read, not mapped: a mapping faults if the file shrinks.
  auto file = llvm::MemoryBuffer::getFile(path, /*IsText=*/false,
                                          /*RequiresNullTerminator=*/true,
                                          /*IsVolatile=*/true);
  if (!file)
    return false;
  auto parts = unpack((*file)->getBuffer(), key);
  if (!parts)
    (void)fs::remove(path);
  if (!parts || !accept(parts->first, parts->second))
    return false;
  // Pruning takes the files that were touched longest ago.
  utime(path.str().c_str(), nullptr);
  return true;
}

bool DiskCache::find(StringRef key,
                     function_ref<bool(StringRef, StringRef)> accept) const {
  bool found = false;
  if (isEnabled())
    forEachFile(folder + "/" + key, [&](StringRef path) {
      found = found || offer(path, key, accept);
    });
  return found;
}

void DiskCache::forEach(StringRef key,
                        function_ref<void(StringRef, StringRef)> use) const {
  if (isEnabled())
    forEachFile(folder + "/" + key, [&](StringRef path) {
      offer(path, key, [&](StringRef plan, StringRef image) {
        use(plan, image);
        return true;
      });
    });
}

/// Writes and closes `descriptor`. Returns false on failure.
static bool writeAll(int descriptor, StringRef bytes) {
  llvm::raw_fd_ostream os(descriptor, /*shouldClose=*/true);
  os << bytes;
  os.close();
  bool isWritten = !os.has_error();
  os.clear_error();
  return isWritten;
}

void DiskCache::store(StringRef key, StringRef plan, StringRef image) const {
  std::string entry = pack(key, plan, image);
  std::string stem = (folder + "/" + key + "/" + hash({plan})).str();
  if (!isEnabled() || entry.size() > maxBytes ||
      fs::create_directories(llvm::sys::path::parent_path(stem)))
    return;

  std::string partial =
      llvm::formatv("{0}-{1}-{2}{3}", stem, llvm::sys::Process::getProcessId(),
                    llvm::sys::Process::GetRandomNumber(), kPartialSuffix);
  int descriptor = -1;
  if (fs::openFileForWrite(partial, descriptor, fs::CD_CreateNew))
    return;
  if (!writeAll(descriptor, entry) || fs::rename(partial, stem + kSuffix))
    (void)fs::remove(partial);
  else if (tally(entry.size()))
    prune();
}

//===----------------------------------------------------------------------===//
// Pruning
//===----------------------------------------------------------------------===//

/// The count is a file's length, since appending is atomic.
bool DiskCache::tally(uint64_t bytes) const {
  std::string path = folder + "/fuser-tally";
  int descriptor = -1;
  uint64_t units = 0;
  if (fs::openFileForWrite(path, descriptor, fs::CD_OpenAlways,
                           fs::OF_Append) ||
      !writeAll(descriptor,
                std::string(llvm::divideCeil(bytes, kTallyUnit), '.')) ||
      fs::file_size(path, units))
    return true;
  if (units * kTallyUnit < maxBytes / kPruneShare)
    return false;
  (void)fs::remove(path);
  return true;
}

namespace {
struct Entry {
  llvm::sys::TimePoint<> time;
  uint64_t size;
  std::string path;
};
} // namespace

/// Includes the partial files of writers that died.
static std::vector<Entry> listEntries(StringRef folder) {
  std::vector<Entry> entries;
  forEachFile(folder, [&](StringRef subfolder) {
    StringRef name = llvm::sys::path::filename(subfolder);
    if (name.size() != 2 * kHashBytes || !llvm::all_of(name, llvm::isHexDigit))
      return;
    forEachFile(subfolder, [&](StringRef path) {
      fs::file_status file;
      if ((path.ends_with(kSuffix) || path.ends_with(kPartialSuffix)) &&
          !fs::status(path, file))
        entries.push_back(
            {file.getLastModificationTime(), file.getSize(), path.str()});
    });
  });
  return entries;
}

uint64_t DiskCache::getBytes() const {
  uint64_t bytes = 0;
  for (const Entry &entry : listEntries(folder))
    bytes += entry.size;
  return bytes;
}

/// Leaves room for the bytes that can arrive before the next time.
void DiskCache::prune() const {
  std::vector<Entry> entries = listEntries(folder);
  llvm::sort(entries,
             [](const Entry &a, const Entry &b) { return a.time > b.time; });
  uint64_t bytes = 0;
  for (const Entry &entry : entries) {
    bytes += entry.size;
    if (bytes <= maxBytes - maxBytes / kPruneShare)
      continue;
    (void)fs::remove(entry.path);
    // This fails while the folder has other entries.
    (void)fs::remove(llvm::sys::path::parent_path(entry.path));
  }
}
