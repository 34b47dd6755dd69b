// Turns the values of --input into a function's arguments.
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception

#include "Inputs.h"

#include "Formats.h"
#include "fuser/Runtime/Error.h"
#include "llvm/ADT/Sequence.h"
#include "llvm/ADT/StringExtras.h"
#include "llvm/Support/FileSystem.h"
#include "llvm/Support/FormatVariadic.h"

#include <cmath>
#include <random>

using namespace mlir;
using namespace mlir::fuser;
using namespace mlir::fuser::run;
using llvm::Error;
using llvm::Expected;

/// Random integers stay below this, so that sums and products rarely overflow.
static constexpr uint64_t kIntegerRange = 10;
static constexpr size_t kMaxNamesShown = 10;

Expected<std::unique_ptr<llvm::MemoryBuffer>> run::readFile(StringRef path) {
  auto file = llvm::MemoryBuffer::getFileOrSTDIN(path);
  if (!file)
    return makeInputError("cannot read the file: " + file.getError().message());
  return std::move(*file);
}

Error InputReader::addTensor(Expected<HostTensor> tensor) {
  if (!tensor)
    return tensor.takeError();
  // A file may hold any nonzero byte for true.
  if (tensor->type == ElementType::Bool)
    for (int64_t position : llvm::seq(tensor->getNumElements()))
      tensor->setBits(position, tensor->getBits(position) != 0);
  if (!getNext().isTensor && tensor->getNumElements() == 1)
    arguments.push_back(tensor->getScalar(0));
  else
    arguments.emplace_back(TensorRef(tensors.emplace_back(std::move(*tensor))));
  return Error::success();
}

//===----------------------------------------------------------------------===//
// Numbers and shapes
//===----------------------------------------------------------------------===//

static std::optional<bool> parseBool(StringRef text) {
  if (text.equals_insensitive("true") || text.equals_insensitive("false"))
    return text.equals_insensitive("true");
  return std::nullopt;
}

static bool isNumber(StringRef text) {
  double unused = 0;
  // "0x8xf32" is a shape, and "0xf32" too, whatever `strtod` thinks.
  return parseBool(text) || (!text.empty() && !text.contains_insensitive('x') &&
                             llvm::to_float(text, unused));
}

Error InputReader::addNumber(StringRef text) {
  const runtime::Parameter &parameter = getNext();
  ElementType type = parameter.type;
  if (!parameter.sizes.empty())
    return makeInputError(llvm::formatv(
        "it is a number, but the fusion declares a tensor of rank {0}; give a "
        "file, or a shape with its type, as in 8x128xf32",
        parameter.sizes.size()));

  unsigned width = type == ElementType::Bool ? 1 : 8 * getByteWidth(type);
  if (std::optional<bool> flag = parseBool(text))
    text = *flag ? "1" : "0";
  text.consume_front("+");
  uint64_t bits = 0;
  bool fits = false;
  if (isFloat(type)) {
    double value = 0;
    fits = llvm::to_float(text, value);
    bits = encodeFloat(value, type);
  } else if (width == 1 || isUnsigned(type)) {
    fits = llvm::to_integer(text, bits, 10) && llvm::isUIntN(width, bits);
  } else {
    int64_t value = 0;
    fits = llvm::to_integer(text, value, 10) && llvm::isIntN(width, value);
    bits = value;
  }
  if (!fits)
    return makeInputError("it is not a value of the declared type " +
                          getName(type));
  Expected<HostTensor> tensor = HostTensor::create(type, {});
  if (tensor)
    tensor->setBits(0, bits);
  return addTensor(std::move(tensor));
}

/// Takes MLIR's names and NumPy's. MLIR's integers have the sign of `declared`.
static std::optional<ElementType> parseType(StringRef name,
                                            ElementType declared) {
  static constexpr llvm::StringLiteral kNames[runtime::kNumElementTypes] = {
      "i1",   "i8",       "i16",    "i32", "i64",  "ui8", "ui16", "ui32",
      "ui64", "f8E4M3FN", "f8E5M2", "f16", "bf16", "f32", "f64"};
  if (isUnsigned(declared) && name == kNames[unsigned(declared)].drop_front())
    return declared;
  for (auto [index, known] : llvm::enumerate(kNames))
    if (known.equals_insensitive(name))
      return ElementType(index);
  return name == "index" ? ElementType::I64 : runtime::parseElementType(name);
}

/// The standard fixes this engine's output, but not that of its distributions.
static void fill(HostTensor &tensor, std::mt19937_64 &engine) {
  auto uniform = [&] {
    return std::ldexp(static_cast<double>(engine() >> 11) + 1, -53);
  };
  for (int64_t position : llvm::seq(tensor.getNumElements())) {
    if (!isFloat(tensor.type)) {
      bool isBool = tensor.type == ElementType::Bool;
      tensor.setBits(position, engine() % (isBool ? 2 : kIntegerRange));
      continue;
    }
    // Box and Muller's transform.
    double radius = std::sqrt(-2 * std::log(uniform()));
    double normal = radius * std::cos(2 * llvm::numbers::pi * uniform());
    tensor.setBits(position, encodeFloat(normal, tensor.type));
  }
}

Error InputReader::addRandom(ElementType type, ArrayRef<int64_t> sizes) {
  if (!needsData && getNext().isTensor) {
    TensorRef tensor{type, nullptr, SmallVector<int64_t, 6>(sizes)};
    tensor.makeRowMajor();
    arguments.emplace_back(std::move(tensor));
    return HostTensor::countBytes(type, sizes).takeError();
  }
  Expected<HostTensor> tensor = HostTensor::create(type, sizes);
  std::seed_seq seeds{seed, seed >> 32, uint64_t{arguments.size()}};
  std::mt19937_64 engine(seeds);
  if (tensor)
    fill(*tensor, engine);
  return addTensor(std::move(tensor));
}

//===----------------------------------------------------------------------===//
// Files
//===----------------------------------------------------------------------===//

static Expected<std::vector<StoredTensor>> list(StringRef bytes) {
  if (isNpy(bytes))
    return std::vector<StoredTensor>{
        {"", [bytes](ElementType wanted) { return readNpy(bytes, wanted); }}};
  if (isNpz(bytes))
    return listNpz(bytes);
  if (isSafetensors(bytes))
    return listSafetensors(bytes);
  if (bytes.empty())
    return makeInputError("the file is empty");
  if (bytes.starts_with("\x1F\x8B"))
    return makeInputError("the file is compressed with gzip; unpack it first");
  if (bytes.starts_with("version https://git-lfs"))
    return makeInputError("the file is a Git LFS pointer; fetch its content");
  return makeInputError("the file is not in the .npy, .npz or .safetensors "
                        "format");
}

static std::string listNames(ArrayRef<StoredTensor> stored) {
  auto quote = [](const StoredTensor &one) { return "'" + one.name + "'"; };
  return llvm::join(llvm::map_range(stored.take_front(kMaxNamesShown), quote),
                    ", ") +
         (stored.size() > kMaxNamesShown ? ", ..." : "");
}

Error InputReader::addFile(StringRef path, std::optional<StringRef> member) {
  auto file = readFile(path);
  if (!file)
    return file.takeError();
  Expected<std::vector<StoredTensor>> stored = list((*file)->getBuffer());
  if (!stored)
    return stored.takeError();
  if (stored->empty())
    return makeInputError("the archive holds no array");

  auto find = [&](StringRef name) -> const StoredTensor * {
    // Of two members with one name, NumPy takes the later.
    for (const StoredTensor &one : llvm::reverse(*stored))
      if (!name.empty() && one.name == name)
        return &one;
    return nullptr;
  };
  auto addStored = [&](const StoredTensor &one) {
    Error error = addTensor(one.read(getNext().type));
    return one.name.empty()
               ? std::move(error)
               : withContext("array '" + one.name + "'", std::move(error));
  };
  if (member && find(*member))
    return addStored(*find(*member));
  if (member && isNpy((*file)->getBuffer()))
    return makeInputError("a .npy file holds one array, which has no name");
  if (member)
    return makeInputError("it has no array '" + *member + "', only " +
                          listNames(*stored));
  if (stored->size() == 1)
    return addStored(stored->front());

  // An archive's order means nothing, so its arrays go by their names.
  size_t numAdded = 0;
  for (; !isComplete(); ++numAdded) {
    const StoredTensor *next = find(getNext().name);
    if (!next)
      next = find(getPositionalName(numAdded));
    if (!next)
      break;
    if (Error error = addStored(*next))
      return error;
  }
  if (numAdded > 0)
    return Error::success();
  return makeInputError("it holds several arrays (" + listNames(*stored) +
                        "); choose one, as in " + path + ":" +
                        stored->front().name);
}

Error InputReader::addSpec(StringRef spec) {
  if (isComplete())
    return makeInputError(llvm::formatv("the function takes only {0} input{1}",
                                        arguments.size(),
                                        arguments.size() == 1 ? "" : "s"));
  if (isNumber(spec))
    return addNumber(spec);

  SmallVector<int64_t> sizes;
  StringRef rest = spec;
  for (uint64_t size = 0;;) {
    StringRef after = rest;
    if (after.consumeInteger(10, size) || !after.consume_front("x"))
      break;
    sizes.push_back(static_cast<int64_t>(size));
    rest = after;
  }
  if (std::optional<ElementType> type = parseType(rest, getNext().type))
    return addRandom(*type, sizes);

  if (spec == "-" || llvm::sys::fs::exists(spec))
    return addFile(spec, std::nullopt);
  // Both a path and an array's name may hold colons.
  for (size_t colon = spec.find(':'); colon != StringRef::npos;
       colon = spec.find(':', colon + 1))
    if (llvm::sys::fs::exists(spec.take_front(colon)))
      return addFile(spec.take_front(colon), spec.drop_front(colon + 1));
  if (!sizes.empty() && !spec.contains('.'))
    return makeInputError("a shape must end in a type such as f32, bf16 or "
                          "i64, as in 1024x768xf32, but this one ends in '" +
                          rest + "'");
  return makeInputError("there is no such file, and it is neither a number "
                        "nor a shape such as 1024x768xf32");
}

Error InputReader::add(StringRef spec) {
  return withContext("--input " + spec, addSpec(spec));
}
