// The .safetensors format: a JSON header, then raw data.
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception

#include "Formats.h"
#include "fuser/Runtime/Error.h"
#include "llvm/ADT/StringSet.h"
#include "llvm/Support/EndianStream.h"
#include "llvm/Support/FormatVariadic.h"
#include "llvm/Support/JSON.h"
#include "llvm/Support/ScopedPrinter.h"

using namespace mlir;
using namespace mlir::fuser;
using namespace mlir::fuser::run;
using llvm::Expected;
namespace json = llvm::json;

static constexpr size_t kLengthBytes = 8;
/// A header nests three deep, and LLVM's parser recurses without a limit.
static constexpr size_t kMaxDepth = 16;
static constexpr llvm::StringLiteral kMetadata = "__metadata__";

static constexpr llvm::StringLiteral kTypeNames[runtime::kNumElementTypes] = {
    "BOOL", "I8",      "I16",     "I32", "I64",  "U8",  "U16", "U32",
    "U64",  "F8_E4M3", "F8_E5M2", "F16", "BF16", "F32", "F64"};

bool run::isSafetensors(StringRef bytes) {
  // The upper half of the length is zero, which no text has.
  return bytes.size() > kLengthBytes &&
         llvm::support::endian::read32le(bytes.data() + 4) == 0 &&
         bytes.drop_front(kLengthBytes).ltrim().starts_with("{");
}

/// Finds what LLVM's parser does not: deep nesting, and a repeated key, of
/// which it would silently keep the last.
static llvm::Error checkStructure(StringRef text) {
  // This holds the keys seen so far in each object or array that is open.
  SmallVector<llvm::StringSet<>, 4> open;
  while (!text.empty()) {
    size_t length = 1;
    if (text.front() == '"')
      for (; length < text.size() && text[length++] != '"';)
        length += text[length - 1] == '\\';
    StringRef token = text.take_front(length);
    text = text.substr(length).ltrim();

    if (token == "{" || token == "[")
      open.emplace_back();
    if (open.size() > kMaxDepth)
      return makeInputError("the .safetensors header nests too deeply");
    if (open.empty())
      continue;
    if (token == "}" || token == "]") {
      open.pop_back();
    } else if (text.starts_with(":")) {
      // The key is decoded first, because one name can be spelled with and
      // without escapes.
      auto key = llvm::expectedToOptional(json::parse<std::string>(token));
      if (key && !open.back().insert(*key).second)
        return makeInputError("the .safetensors header has two entries for '" +
                              *key + "'");
    }
  }
  return llvm::Error::success();
}

/// The format requires the tensors to cover the data exactly, each byte once.
static llvm::Error checkCoverage(const json::Object &header, size_t size) {
  std::vector<std::tuple<uint64_t, uint64_t, StringRef>> ranges;
  for (const auto &[name, entry] : header) {
    if (StringRef(name) == kMetadata)
      continue;
    std::vector<uint64_t> range;
    json::Path::Root root;
    json::ObjectMapper fields(entry, root);
    if (!fields || !fields.map("data_offsets", range) || range.size() != 2 ||
        range[1] < range[0])
      return makeInputError("array '" + StringRef(name) +
                            "' has no valid data_offsets");
    ranges.emplace_back(range[0], range[1], name);
  }
  llvm::sort(ranges);

  auto unclaimed = [](uint64_t from, uint64_t to) {
    return makeInputError(llvm::formatv(
        "it is damaged: bytes {0} to {1} of its data belong to no array", from,
        to));
  };
  uint64_t covered = 0;
  StringRef previous;
  for (auto [begin, end, name] : ranges) {
    if (begin < covered)
      return makeInputError("it is damaged: arrays '" + previous + "' and '" +
                            name + "' overlap");
    if (begin > covered)
      return unclaimed(covered, begin);
    if (end > size)
      return makeInputError("array '" + name +
                            "': the file ends before the tensor does");
    covered = end;
    previous = name;
  }
  return covered < size ? unclaimed(covered, size) : llvm::Error::success();
}

/// `checkCoverage` has accepted the offsets.
static Expected<HostTensor> readTensor(const json::Value &entry,
                                       StringRef data) {
  std::string typeName;
  std::vector<int64_t> sizes, range;
  json::Path::Root root("its header");
  json::ObjectMapper fields(entry, root);
  if (!fields || !fields.map("dtype", typeName) ||
      !fields.map("shape", sizes) || !fields.map("data_offsets", range))
    return root.getError();

  const auto *known = llvm::find(kTypeNames, typeName);
  if (known == std::end(kTypeNames))
    return makeInputError("its dtype " + typeName + " is not supported");
  TensorRef stored;
  stored.type = ElementType(known - kTypeNames);
  Expected<size_t> size = HostTensor::countBytes(stored.type, sizes);
  if (!size)
    return size.takeError();
  if (size_t(range[1] - range[0]) != *size)
    return makeInputError("its data_offsets do not span the " + Twine(*size) +
                          " bytes of its shape");

  stored.data = const_cast<char *>(data.data()) + range[0];
  stored.sizes.assign(sizes.begin(), sizes.end());
  stored.makeRowMajor();
  return HostTensor::copyOf(stored);
}

Expected<std::vector<StoredTensor>> run::listSafetensors(StringRef bytes) {
  uint64_t length = llvm::support::endian::read64le(bytes.data());
  bytes = bytes.drop_front(kLengthBytes);
  if (length > bytes.size())
    return makeInputError("it ends inside the .safetensors header");
  StringRef text = bytes.take_front(length), data = bytes.drop_front(length);
  if (llvm::Error error = checkStructure(text))
    return error;
  Expected<json::Value> header = json::parse(text);
  if (!header)
    return withContext("the .safetensors header is not JSON",
                       header.takeError());
  if (llvm::Error error = checkCoverage(*header->getAsObject(), data.size()))
    return error;

  std::vector<StoredTensor> tensors;
  for (const auto &field : *header->getAsObject())
    if (StringRef(field.first) != kMetadata)
      tensors.push_back(
          {field.first.str(), [entry = field.second, data](ElementType) {
             return readTensor(entry, data);
           }});
  llvm::sort(tensors, [](const StoredTensor &a, const StoredTensor &b) {
    return a.name < b.name;
  });
  return tensors;
}

void run::writeSafetensors(raw_ostream &os, ArrayRef<HostTensor> tensors) {
  // With the widest types first, every tensor is aligned.
  auto order = llvm::to_vector(llvm::make_pointer_range(tensors));
  llvm::sort(order, [](const HostTensor *a, const HostTensor *b) {
    return std::pair(getByteWidth(b->type), a) <
           std::pair(getByteWidth(a->type), b);
  });

  json::Object header;
  size_t end = 0;
  for (const HostTensor *tensor : order) {
    size_t begin = std::exchange(end, end + tensor->getBytes().size());
    header[getPositionalName(tensor - tensors.data())] =
        json::Object{{"dtype", kTypeNames[unsigned(tensor->type)]},
                     {"shape", json::Array(tensor->sizes)},
                     {"data_offsets", json::Array{begin, end}}};
  }
  std::string text = llvm::to_string(json::Value(std::move(header)));
  text.resize(llvm::alignTo(text.size(), kLengthBytes), ' ');
  llvm::support::endian::write<uint64_t>(os, text.size(),
                                         llvm::endianness::little);
  os << text;
  for (const HostTensor *tensor : order)
    os << tensor->getBytes();
}
