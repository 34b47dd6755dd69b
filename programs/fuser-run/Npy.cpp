// NumPy's .npy format, versions 1 to 3.
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception

#include "Formats.h"
#include "fuser/Runtime/Error.h"
#include "llvm/ADT/Sequence.h"
#include "llvm/ADT/bit.h"
#include "llvm/Support/Endian.h"
#include "llvm/Support/FormatVariadic.h"

using namespace mlir;
using namespace mlir::fuser;
using namespace mlir::fuser::run;
using llvm::Expected;

static constexpr llvm::StringLiteral kMagic = "\x93NUMPY";
/// NumPy pads the header so that the data can be mapped.
static constexpr size_t kDataAlignment = 64;

bool run::isNpy(StringRef bytes) { return bytes.starts_with(kMagic); }

bool run::isNumPyType(ElementType type) {
  return type != ElementType::BF16 && type != ElementType::F8E4M3FN &&
         type != ElementType::F8E5M2;
}

/// Returns NumPy's code for the type without the byte order, such as "f4".
static std::string getDescriptor(ElementType type) {
  char kind = type == ElementType::Bool ? 'b'
              : isFloat(type)           ? 'f'
              : isUnsigned(type)        ? 'u'
                                        : 'i';
  return kind + std::to_string(getByteWidth(type));
}

namespace {
struct Header {
  StringRef descriptor;
  bool isColumnMajor = false;
  SmallVector<int64_t> sizes;
};

/// Reads the Python dictionary at the start of a file.
class HeaderParser {
public:
  explicit HeaderParser(StringRef text) : rest(text) {}

  Expected<Header> parse();

private:
  bool consume(StringRef token) {
    rest = rest.ltrim();
    return rest.consume_front(token);
  }
  bool parseString(StringRef &value);
  bool parseShape(SmallVectorImpl<int64_t> &sizes);
  bool parseValue(StringRef key, Header &header);

  StringRef rest;
};
} // namespace

bool HeaderParser::parseString(StringRef &value) {
  for (StringRef quote : {"'", "\""}) {
    if (!consume(quote))
      continue;
    value = rest.substr(0, rest.find(quote));
    rest = rest.drop_front(value.size());
    return consume(quote);
  }
  return false;
}

bool HeaderParser::parseShape(SmallVectorImpl<int64_t> &sizes) {
  sizes.clear();
  if (!consume("("))
    return false;
  while (!consume(")")) {
    if (rest.consumeInteger(10, sizes.emplace_back()))
      return false;
    // Python 2 marked long integers.
    consume("L");
    if (!consume(","))
      return consume(")");
  }
  return true;
}

bool HeaderParser::parseValue(StringRef key, Header &header) {
  if (key == "descr")
    return parseString(header.descriptor);
  if (key == "shape")
    return parseShape(header.sizes);
  header.isColumnMajor = consume("True");
  return header.isColumnMajor || consume("False");
}

Expected<Header> HeaderParser::parse() {
  auto malformed = [&] {
    std::string excerpt;
    llvm::raw_string_ostream(excerpt).write_escaped(rest.take_front(20).trim());
    return makeInputError("the .npy header is malformed at \"" + excerpt +
                          "\"");
  };
  SmallVector<StringRef, 3> missing = {"descr", "fortran_order", "shape"};
  Header header;
  if (!consume("{"))
    return malformed();
  while (!consume("}")) {
    StringRef key;
    if (!parseString(key) || !llvm::is_contained(missing, key) || !consume(":"))
      return malformed();
    llvm::erase(missing, key);
    if (key == "descr" && consume("["))
      return makeInputError(
          "it holds a structured array; save one field of it instead");
    if (!parseValue(key, header) || !(consume(",") || rest.starts_with("}")))
      return malformed();
  }
  if (!missing.empty())
    return makeInputError("the .npy header has no '" + missing.front() + "'");
  return header;
}

static Expected<ElementType> findType(StringRef descriptor,
                                      ElementType wanted) {
  StringRef code = descriptor.ltrim("<>|=");
  for (unsigned index = 0; index < runtime::kNumElementTypes; ++index) {
    auto type = ElementType(index);
    if (isNumPyType(type) && getDescriptor(type) == code)
      return type;
  }
  if (code == "f1")
    return ElementType::F8E5M2;
  // NumPy saves the other types of ml_dtypes as raw bytes. Since float8_e5m2
  // has a code of its own, raw bytes are never that.
  if (code == "V1" || code == "V2") {
    ElementType type = code == "V1" ? ElementType::F8E4M3FN : ElementType::BF16;
    if (type == wanted)
      return type;
    return makeInputError("its dtype '" + descriptor +
                          "' is raw bytes, as NumPy saves " + getName(type) +
                          ", but the fusion declares " + getName(wanted));
  }
  if (code.starts_with("O"))
    return makeInputError("it holds pickled Python objects, not numbers");
  return makeInputError("its dtype '" + descriptor +
                        "' is not a boolean, an integer, or a float of at "
                        "most 64 bits");
}

Expected<HostTensor> run::readNpy(StringRef bytes, ElementType wanted) {
  if (!bytes.consume_front(kMagic))
    return makeInputError("it is not in the .npy format");
  if (bytes.size() < 6)
    return makeInputError("it ends inside the .npy header");
  unsigned version = static_cast<uint8_t>(bytes[0]);
  if (version < 1 || version > 3)
    return makeInputError("it is in version " + Twine(version) +
                          " of the .npy format; expected 1, 2 or 3");
  size_t length = version == 1
                      ? llvm::support::endian::read16le(bytes.data() + 2)
                      : llvm::support::endian::read32le(bytes.data() + 2);
  bytes = bytes.drop_front(version == 1 ? 4 : 6);
  if (bytes.size() < length)
    return makeInputError("it ends inside the .npy header");
  Expected<Header> header = HeaderParser(bytes.take_front(length)).parse();
  if (!header)
    return header.takeError();
  bytes = bytes.drop_front(length);

  TensorRef stored;
  size_t size = 0;
  if (llvm::Error error =
          findType(header->descriptor, wanted).moveInto(stored.type))
    return error;
  if (llvm::Error error =
          HostTensor::countBytes(stored.type, header->sizes).moveInto(size))
    return error;
  if (bytes.size() > size && isNpy(bytes.drop_front(size)))
    return makeInputError("it holds several arrays, one after another; save "
                          "them in an .npz file instead");
  // Extra bytes are an error too. A transfer in text mode adds some, and shifts
  // every element that follows them.
  if (bytes.size() != size)
    return makeInputError(llvm::formatv("it is damaged: {0} values of shape "
                                        "[{1}] take {2} bytes, but it has {3}",
                                        getName(stored.type),
                                        llvm::iterator_range(header->sizes),
                                        size, bytes.size()));

  stored.data = const_cast<char *>(bytes.data());
  stored.sizes.assign(header->sizes);
  if (header->isColumnMajor)
    std::reverse(stored.sizes.begin(), stored.sizes.end());
  stored.makeRowMajor();
  if (header->isColumnMajor)
    std::reverse(stored.strides.begin(), stored.strides.end());
  stored.sizes.assign(header->sizes);

  Expected<HostTensor> tensor = HostTensor::copyOf(stored);
  if (tensor && header->descriptor.starts_with(">")) {
    unsigned spare = 64 - 8 * getByteWidth(tensor->type);
    for (int64_t position : llvm::seq(tensor->getNumElements()))
      tensor->setBits(position,
                      llvm::byteswap(tensor->getBits(position)) >> spare);
  }
  return tensor;
}

std::string run::getNpyHeader(const HostTensor &tensor) {
  std::string text = "{'descr': '<" + getDescriptor(tensor.type) +
                     "', 'fortran_order': False, 'shape': (";
  for (int64_t size : tensor.sizes)
    text += std::to_string(size) + ",";
  text += ")}";

  std::string header = kMagic.str() + std::string{1, 0, 0, 0};
  size_t total = llvm::alignTo(header.size() + text.size() + 1, kDataAlignment);
  text.resize(total - header.size() - 1, ' ');
  llvm::support::endian::write16le(&header[kMagic.size() + 2], text.size() + 1);
  return header + text + "\n";
}
