// The little-endian binary encoding of engine files. A struct lists its members once, with PN_FIELDS.
// Members, enumerators and variant alternatives are stored by position: changing their order changes a file format.
#pragma once

#include <array>
#include <cstdint>
#include <cstring>
#include <optional>
#include <string>
#include <string_view>
#include <type_traits>
#include <utility>
#include <variant>
#include <vector>

#include "base/error.h"

#define PN_FIELDS(...)                    \
  template <class Archive>                \
  void archive_fields(Archive& archive) { \
    archive(__VA_ARGS__);                 \
  }

namespace pn {

class Writer {
 public:
  template <class... Ts>
  void operator()(const Ts&... values) {
    (put(values), ...);
  }
  void raw(const void* data, size_t size) { bytes_.append(static_cast<const char*>(data), size); }
  [[nodiscard]] const std::string& bytes() const { return bytes_; }
  std::string take() { return std::move(bytes_); }

 private:
  template <class T>
  void put(const T& value) {
    if constexpr (std::is_arithmetic_v<T> || std::is_enum_v<T>) {
      raw(&value, sizeof value);
    } else if constexpr (requires { value.write(*this); }) {
      value.write(*this);
    } else {
      const_cast<T&>(value).archive_fields(*this);
    }
  }
  void put(const std::string& text) {
    put(uint64_t{text.size()});
    raw(text.data(), text.size());
  }
  template <class T>
  void put(const std::vector<T>& items) {
    put(uint64_t{items.size()});
    for (const T& item : items) put(item);
  }
  template <class T, size_t N>
  void put(const std::array<T, N>& items) {
    for (const T& item : items) put(item);
  }
  template <class A, class B>
  void put(const std::pair<A, B>& pair) {
    (*this)(pair.first, pair.second);
  }
  template <class T>
  void put(const std::optional<T>& maybe) {
    put(maybe.has_value());
    if (maybe) put(*maybe);
  }
  template <class... Ts>
  void put(const std::variant<Ts...>& choice) {
    put(static_cast<uint32_t>(choice.index()));
    std::visit([this](const auto& value) { this->put(value); }, choice);
  }

  std::string bytes_;
};

/// Never reads past the end, and allocates only in proportion to what it has read. Enumerators are not range-checked.
class Reader {
 public:
  explicit Reader(std::string_view bytes) : rest_(bytes) {}
  template <class... Ts>
  void operator()(Ts&... values) {
    (get(values), ...);
  }
  template <class T>
  T read() {
    T value{};
    get(value);
    return value;
  }
  std::string_view raw(size_t size) {
    require(size <= rest_.size());
    const std::string_view head = rest_.substr(0, size);
    rest_.remove_prefix(size);
    return head;
  }
  [[nodiscard]] size_t remaining() const { return rest_.size(); }
  static void require(bool sound) {
    if (!sound) fail("The file is damaged: its contents are inconsistent. Copy or build it again.");
  }

 private:
  template <class T>
  void get(T& value) {
    if constexpr (std::is_arithmetic_v<T> || std::is_enum_v<T>) {
      std::memcpy(&value, raw(sizeof value).data(), sizeof value);
    } else if constexpr (requires { T::read(*this); }) {
      value = T::read(*this);
    } else {
      value.archive_fields(*this);
    }
  }
  void get(bool& flag) { flag = read<uint8_t>() != 0; }
  void get(std::string& text) { text = raw(read<uint64_t>()); }
  template <class T>
  void get(std::vector<T>& items) {
    const auto count = read<uint64_t>();
    require(count <= rest_.size());
    items.clear();
    for (uint64_t i = 0; i < count; ++i) items.push_back(read<T>());
  }
  template <class T, size_t N>
  void get(std::array<T, N>& items) {
    for (T& item : items) get(item);
  }
  template <class A, class B>
  void get(std::pair<A, B>& pair) {
    (*this)(pair.first, pair.second);
  }
  template <class T>
  void get(std::optional<T>& maybe) {
    maybe.reset();
    if (read<bool>()) maybe = read<T>();
  }
  template <class... Ts>
  void get(std::variant<Ts...>& choice) {
    const auto index = read<uint32_t>();
    uint32_t position = 0;
    require(((position++ == index && (choice = read<Ts>(), true)) || ...));
  }

  std::string_view rest_;
};

}  // namespace pn
