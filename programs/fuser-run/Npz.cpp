// NumPy's .npz format: a ZIP archive of .npy files.
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception

#include "Formats.h"
#include "fuser/Runtime/Error.h"
#include "llvm/Support/EndianStream.h"
#include "llvm/Support/Path.h"

#include <zlib.h>

using namespace mlir;
using namespace mlir::fuser;
using namespace mlir::fuser::run;
using llvm::Error;
using llvm::Expected;

// The signatures of ZIP's records.
static constexpr llvm::StringLiteral kFile = "PK\3\4";
static constexpr llvm::StringLiteral kDirectoryEntry = "PK\1\2";
static constexpr llvm::StringLiteral kEnd = "PK\5\6";
static constexpr llvm::StringLiteral kEnd64 = "PK\6\6";
static constexpr llvm::StringLiteral kEnd64Locator = "PK\6\7";
static constexpr size_t kLocatorSize = 20;
/// A 32-bit field with this value has its true one in the ZIP64 extra field.
static constexpr uint32_t kSee64 = 0xFFFFFFFF;
static constexpr uint16_t kExtra64 = 1, kVersion64 = 45;
static constexpr uint16_t kStored = 0, kDeflated = 8, kEncrypted = 1;
/// Deflate cannot compress by more.
static constexpr uint64_t kMaxRatio = 1032;

bool run::isNpz(StringRef bytes) {
  return bytes.starts_with(kFile) || bytes.starts_with(kEnd);
}

static uint32_t checksum(uint32_t sum, StringRef bytes) {
  return bytes.empty() ? sum : crc32_z(sum, bytes.bytes_begin(), bytes.size());
}

//===----------------------------------------------------------------------===//
// Reading
//===----------------------------------------------------------------------===//

namespace {
/// Reads little-endian fields, and gives zeros past the end.
class Reader {
public:
  Reader(StringRef bytes, uint64_t offset)
      : rest(bytes.substr(offset)), isShort(offset > bytes.size()) {}

  StringRef take(uint64_t size) {
    StringRef taken = rest.substr(0, size);
    isShort |= taken.size() < size;
    rest = rest.drop_front(taken.size());
    return taken;
  }
  template <typename T>
  T read() {
    StringRef bytes = take(sizeof(T));
    return isShort ? 0
                   : llvm::support::endian::read<T>(bytes.data(),
                                                    llvm::endianness::little);
  }
  bool expect(StringRef signature) { return take(4) == signature; }

  StringRef rest;
  bool isShort;
};

struct Member {
  StringRef name;
  uint16_t flags, method;
  uint32_t checksum;
  uint64_t storedSize, size, offset;
};
} // namespace

static Error damaged() {
  return makeInputError("the ZIP archive is damaged or cut short");
}

static std::optional<Member> readDirectoryEntry(Reader &reader) {
  if (!reader.expect(kDirectoryEntry))
    return std::nullopt;
  Member member{};
  reader.take(4); // versions
  member.flags = reader.read<uint16_t>();
  member.method = reader.read<uint16_t>();
  reader.take(4); // time
  member.checksum = reader.read<uint32_t>();
  member.storedSize = reader.read<uint32_t>();
  member.size = reader.read<uint32_t>();
  auto nameSize = reader.read<uint16_t>(), extraSize = reader.read<uint16_t>(),
       commentSize = reader.read<uint16_t>();
  reader.take(8); // disk and attributes
  member.offset = reader.read<uint32_t>();
  member.name = reader.take(nameSize);

  for (Reader extras(reader.take(extraSize), 0); !extras.rest.empty();) {
    bool is64 = extras.read<uint16_t>() == kExtra64;
    Reader extra(extras.take(extras.read<uint16_t>()), 0);
    for (uint64_t *field : {&member.size, &member.storedSize, &member.offset})
      if (is64 && *field == kSee64)
        *field = extra.read<uint64_t>();
  }
  reader.take(commentSize);
  return reader.isShort ? std::nullopt : std::optional(member);
}

static Expected<std::vector<Member>> readDirectory(StringRef bytes) {
  size_t endOffset = bytes.rfind(kEnd);
  if (endOffset == StringRef::npos)
    return damaged();
  Reader end(bytes, endOffset + 10);
  uint64_t count = end.read<uint16_t>();
  end.take(4); // the directory's size
  uint64_t offset = end.read<uint32_t>();

  Reader locator(bytes, endOffset - kLocatorSize);
  if (locator.expect(kEnd64Locator)) {
    locator.take(4); // disk
    end = Reader(bytes, locator.read<uint64_t>());
    if (!end.expect(kEnd64))
      return damaged();
    end.take(28); // size, versions, disks and this disk's count
    count = end.read<uint64_t>();
    end.take(8); // the directory's size
    offset = end.read<uint64_t>();
  }
  if (end.isShort)
    return damaged();

  std::vector<Member> members;
  for (Reader directory(bytes, offset); members.size() < count;) {
    std::optional<Member> member = readDirectoryEntry(directory);
    if (!member)
      return damaged();
    members.push_back(*member);
  }
  return members;
}

static bool inflateAll(StringRef stored, MutableArrayRef<char> target) {
  z_stream stream{};
  if (inflateInit2(&stream, -MAX_WBITS) != Z_OK)
    return false;
  stream.next_in = const_cast<Bytef *>(stored.bytes_begin());
  stream.next_out = reinterpret_cast<Bytef *>(target.data());
  int status = Z_OK;
  while (status == Z_OK) {
    // zlib counts what is available in 32 bits.
    stream.avail_in = std::min<size_t>(stored.size() - stream.total_in, kSee64);
    stream.avail_out =
        std::min<size_t>(target.size() - stream.total_out, kSee64);
    status = inflate(&stream, Z_NO_FLUSH);
  }
  inflateEnd(&stream);
  return status == Z_STREAM_END && stream.total_out == target.size();
}

static Expected<HostTensor> readMember(StringRef bytes, const Member &member,
                                       ElementType wanted) {
  if (member.flags & kEncrypted)
    return makeInputError("it is encrypted");
  if (member.method != kStored && member.method != kDeflated)
    return makeInputError("it uses ZIP compression method " +
                          Twine(member.method) +
                          "; expected none, or deflate as in savez_compressed");
  Reader file(bytes, member.offset);
  if (!file.expect(kFile))
    return damaged();
  file.take(22); // what the directory has said already
  uint64_t nameSize = file.read<uint16_t>();
  file.take(nameSize + file.read<uint16_t>());
  StringRef content = file.take(member.storedSize);
  if (file.isShort || member.size > content.size() * kMaxRatio)
    return damaged();

  std::unique_ptr<llvm::WritableMemoryBuffer> inflated;
  if (member.method == kDeflated) {
    inflated = llvm::WritableMemoryBuffer::getNewUninitMemBuffer(member.size);
    if (!inflated)
      return makeInputError("there is not enough memory to decompress it");
    if (!inflateAll(content, inflated->getBuffer()))
      return damaged();
    content = inflated->MemoryBuffer::getBuffer();
  }
  if (checksum(0, content) != member.checksum)
    return damaged();
  return readNpy(content, wanted);
}

Expected<std::vector<StoredTensor>> run::listNpz(StringRef bytes) {
  Expected<std::vector<Member>> members = readDirectory(bytes);
  if (!members)
    return members.takeError();
  std::vector<StoredTensor> tensors;
  for (const Member &member : *members) {
    StringRef name = member.name;
    if (name.ends_with("/data.pkl"))
      return makeInputError("it was written by torch.save; use "
                            "safetensors.torch.save_file or numpy.save");
    // The archiver of macOS adds a hidden file for each real one.
    if (!name.consume_back(".npy") ||
        llvm::sys::path::filename(name).starts_with("._"))
      continue;
    tensors.push_back({name.str(), [bytes, member](ElementType wanted) {
                         return readMember(bytes, member, wanted);
                       }});
  }
  return tensors;
}

//===----------------------------------------------------------------------===//
// Writing
//
// Members are stored, and always in ZIP64, so that size makes no difference.
//===----------------------------------------------------------------------===//

template <typename... Fields>
static void writeFields(raw_ostream &os, Fields... fields) {
  (llvm::support::endian::write(os, fields, llvm::endianness::little), ...);
}

void run::writeNpz(raw_ostream &os, ArrayRef<HostTensor> tensors) {
  using U16 = uint16_t;
  using U32 = uint32_t;
  constexpr U32 kFirstDay = 0x00210000; // 1980-01-01, for equal bytes each run
  uint64_t start = os.tell();
  std::string directory;
  llvm::raw_string_ostream entries(directory);

  for (auto [position, tensor] : llvm::enumerate(tensors)) {
    std::string name = getPositionalName(position) + ".npy";
    std::string header = getNpyHeader(tensor);
    uint64_t size = header.size() + tensor.getBytes().size();
    uint64_t offset = os.tell() - start;
    U32 sum = checksum(checksum(0, header), tensor.getBytes());
    auto writeShared = [&](raw_ostream &to, U16 extraSize) {
      writeFields(to, kVersion64, U16{0}, kStored, kFirstDay, sum, kSee64,
                  kSee64, U16(name.size()), extraSize);
    };

    writeShared(os << kFile, 20);
    writeFields(os << name, kExtra64, U16{16}, size, size);
    os << header << tensor.getBytes();

    writeFields(entries << kDirectoryEntry, kVersion64);
    writeShared(entries, 28);
    writeFields(entries, U16{0}, U16{0}, U16{0}, U32{0}, kSee64);
    writeFields(entries << name, kExtra64, U16{24}, size, size, offset);
  }

  uint64_t offset = os.tell() - start, size = directory.size();
  uint64_t count = tensors.size();
  os << directory;
  // NumPy knows an empty archive by the end record at its start.
  if (count != 0) {
    writeFields(os << kEnd64, uint64_t{44}, kVersion64, kVersion64, U32{0},
                U32{0}, count, count, size, offset);
    writeFields(os << kEnd64Locator, U32{0}, offset + size, U32{1});
  }
  auto shortCount = U16(std::min<uint64_t>(count, 0xFFFF));
  writeFields(os << kEnd, U32{0}, shortCount, shortCount, U32(size),
              U32(std::min<uint64_t>(offset, kSee64)), U16{0});
}
