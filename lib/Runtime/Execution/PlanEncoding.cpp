// Turns a launch plan into bytes, and back.
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception

#include "Plan.h"

#include <cstring>
#include <type_traits>

using namespace mlir;
using namespace mlir::fuser;
using namespace mlir::fuser::runtime;

/// Hands the parts of `value` to `stream`, so that one list of fields serves
/// both directions. `T` is const when writing.
template <typename Stream, typename T>
static void transfer(Stream &stream, T &value) {
  using Type = std::remove_const_t<T>;
  auto each = [&](auto &...fields) { (transfer(stream, fields), ...); };
  if constexpr (std::is_same_v<Type, Plan>) {
    each(value.initialRegisters, value.code, value.layouts, value.operands,
         value.buffers, value.outputs, value.views, value.pointers,
         value.launches, value.steps, value.foreignCalls, value.foreignValues,
         value.results, value.constants, value.kernels, value.strings);
  } else if constexpr (std::is_same_v<Type, Layout>) {
    each(value.order, value.strides, value.alignment, value.wide);
  } else if constexpr (std::is_trivially_copyable_v<Type>) {
    static_assert(std::has_unique_object_representations_v<Type>,
                  "padding would make equal plans differ");
    stream.bytes(&value, sizeof(value));
  } else {
    stream.length(value);
    for (auto &element : value)
      transfer(stream, element);
  }
}

namespace {
struct Writer {
  void bytes(const void *data, size_t size) {
    text.append(static_cast<const char *>(data), size);
  }
  template <typename List>
  void length(const List &list) {
    auto count = static_cast<uint32_t>(list.size());
    bytes(&count, sizeof(count));
  }

  std::string text;
};

struct Reader {
  void bytes(void *data, size_t size) {
    if (size > rest.size()) {
      isShort = true;
      return;
    }
    std::memcpy(data, rest.data(), size);
    rest = rest.drop_front(size);
  }
  template <typename List>
  void length(List &list) {
    uint32_t count = 0;
    bytes(&count, sizeof(count));
    isShort |= count > rest.size();
    list.resize(isShort ? 0 : count);
  }

  StringRef rest;
  bool isShort = false;
};
} // namespace

std::string Plan::serialize() const {
  Writer writer;
  transfer(writer, *this);
  return std::move(writer.text);
}

std::optional<Plan> Plan::deserialize(StringRef bytes) {
  Plan plan;
  Reader reader{bytes};
  transfer(reader, plan);
  if (reader.isShort || !reader.rest.empty())
    return std::nullopt;
  return plan;
}
