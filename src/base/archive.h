// How structs become bytes. A struct lists its members once, with PN_FIELDS, or has write() and read().
//
// A member is known by its position, as are enumerators and a variant's alternatives, so all of these grow only at
// their ends. A struct that format 1 stored puts kAfterFormat1 before the members that it has gained since:
//
//   PN_FIELDS(kernel, grid, kAfterFormat1, open_grid, size_class)
//
// A file that lacks a member leaves it at its default, so choose a default that means what older files meant.
#pragma once

#include <array>
#include <cstdint>
#include <cstring>
#include <memory>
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

enum class ArchiveFormat : uint8_t {
  Positional,  // Every member, little-endian, one after another. For hashing, and for what only this release reads.
  Format1,     // The same, without the members after kAfterFormat1.
  Tagged,      // Format 2: protobuf's wire format. Members that the reader does not know are skipped.
};

struct AfterFormat1 {};
inline constexpr AfterFormat1 kAfterFormat1;

/// Bytes that `data` keeps alive.
struct Blob {
  std::shared_ptr<std::byte> data;
  size_t size = 0;
  [[nodiscard]] std::string_view bytes() const { return {reinterpret_cast<const char*>(data.get()), size}; }
};

/// A kernel's binary. Positionally it is a string. Format 2 compresses all of them together.
struct MachineCode {
  std::shared_ptr<const std::string> bytes;
};

/// Where the tagged encoding keeps weights and machine code (base/blob_table.h).
class BlobTable;

template <class T>
concept ArchivedAsList = requires {
  typename T::allocator_type;
}
&&!std::is_same_v<T, std::string>;

class Writer {
 public:
  explicit Writer(ArchiveFormat format = ArchiveFormat::Positional) : format_(format) {}
  explicit Writer(BlobTable& table) : format_(ArchiveFormat::Tagged), table_(&table) {}

  template <class... Ts>
  void operator()(const Ts&... values) {
    (void)(put_member(values) && ...);
  }
  /// Makes one member of all that `write` writes, which can then grow. Reader::nested() reads it.
  template <class Write>
  void nested(const Write& write) {
    if (!tagged()) return write();
    const Outer outer = enter();
    write();
    leave(outer);
  }
  /// Bytes whose number the reader can work out.
  void blob(const Blob& blob);
  /// Not for the tagged encoding.
  void raw(const void* data, size_t size) { bytes_.append(static_cast<const char*>(data), size); }

  [[nodiscard]] ArchiveFormat format() const { return format_; }
  [[nodiscard]] const std::string& bytes() const { return bytes_; }
  std::string take() { return std::move(bytes_); }

 private:
  struct Outer {
    size_t start;
    uint32_t tag;
    std::string_view name;
  };
  [[nodiscard]] bool tagged() const { return format_ == ArchiveFormat::Tagged; }
  Outer enter();
  void leave(const Outer& outer);
  void put_varint_field(uint64_t number);
  void put_fixed_field(const void* data, size_t size);
  void put_text(std::string_view text);

  bool put_member(const AfterFormat1& /*mark*/) { return format_ != ArchiveFormat::Format1; }
  template <class T>
  bool put_member(const T& value) {
    put(value);
    return true;
  }

  template <class T>
  void put(const T& value) {
    if constexpr (std::is_enum_v<T>) {
      put(static_cast<std::underlying_type_t<T>>(value));
    } else if constexpr (std::is_arithmetic_v<T>) {
      if (!tagged()) {
        raw(&value, sizeof value);
      } else if constexpr (std::is_floating_point_v<T>) {
        put_fixed_field(&value, sizeof value);
      } else {  // Zigzag, whether signed or not, so that a member's type may widen.
        const auto number = static_cast<uint64_t>(value);
        put_varint_field(number << 1 ^ -(number >> 63));
      }
    } else if constexpr (requires { value.write(*this); }) {
      nested([&] { value.write(*this); });
    } else if constexpr (ArchivedAsList<T>) {
      if (!tagged()) put(uint64_t{value.size()});
      put_items(value);
    } else {
      nested([&] {
        if constexpr (requires { name_ = value.name; }) name_ = value.name;
        const_cast<T&>(value).archive_fields(*this);
      });
    }
  }
  template <class Items>
  void put_items(const Items& items) {
    nested([&] {
      for (const typename Items::value_type& item : items) {
        tag_ = 1;
        put(item);
      }
    });
  }
  void put(const std::string& text) { put_text(text); }
  void put(const MachineCode& code);
  template <class T, size_t N>
  void put(const std::array<T, N>& items) {
    put_items(items);
  }
  template <class A, class B>
  void put(const std::pair<A, B>& pair) {
    nested([&] { (*this)(pair.first, pair.second); });
  }
  template <class T>
  void put(const std::optional<T>& maybe) {
    if (!tagged()) put(maybe.has_value());
    nested([&] {
      if (maybe) put(*maybe);
    });
  }
  template <class... Ts>
  void put(const std::variant<Ts...>& choice) {
    nested([&] {
      put(static_cast<uint32_t>(choice.index()));
      std::visit([this](const auto& value) { this->put(value); }, choice);
    });
  }

  ArchiveFormat format_;
  BlobTable* table_ = nullptr;
  std::string bytes_;
  uint32_t tag_ = 1;       // Of the next member.
  std::string_view name_;  // Of the innermost struct that has one. It names the weights within.
};

/// Never reads past the end, and allocates only in proportion to what it has read. Enumerators are not range-checked.
class Reader {
 public:
  explicit Reader(std::string_view bytes, ArchiveFormat format = ArchiveFormat::Positional)
      : format_(format), rest_(bytes) {}
  Reader(std::string_view bytes, const BlobTable& table)
      : format_(ArchiveFormat::Tagged), table_(&table), rest_(bytes) {}

  template <class... Ts>
  void operator()(Ts&... values) {
    (void)(get_member(values) && ...);
  }
  template <class T>
  T read() {
    T value{};
    get(value);
    return value;
  }
  /// Calls `read` on what Writer::nested() wrote, unless the file lacks that member.
  template <class Read>
  void nested(const Read& read) {
    if (!tagged()) return read();
    if (const auto outer = enter()) {
      read();
      leave(*outer);
    }
  }
  /// Aligned to 64 bytes. It may lie in a mapped file, and must not be written to.
  std::shared_ptr<std::byte> blob(size_t size);
  /// Not for the tagged encoding.
  std::string_view raw(size_t size) {
    require(size <= rest_.size());
    const std::string_view head = rest_.substr(0, size);
    rest_.remove_prefix(size);
    return head;
  }

  [[nodiscard]] ArchiveFormat format() const { return format_; }
  [[nodiscard]] size_t remaining() const { return rest_.size(); }
  static void require(bool sound) {
    if (!sound) fail("The file is damaged: its contents are inconsistent. Copy or build it again.");
  }

 private:
  struct Outer {
    std::string_view rest;
    uint32_t tag;
  };
  struct Field {
    uint64_t number = 0;
    std::string_view bytes;
  };
  enum class Wire : uint8_t { Varint = 0, Fixed64 = 1, Bytes = 2, Fixed32 = 5 };
  friend class Writer;

  [[nodiscard]] bool tagged() const { return format_ == ArchiveFormat::Tagged; }
  uint64_t take_varint();
  /// The next member, if the file has it.
  std::optional<Field> take_field(Wire wire);
  std::optional<Outer> enter();
  void leave(const Outer& outer);
  [[noreturn]] void refuse_alternative() const;

  bool get_member(const AfterFormat1& /*mark*/) { return format_ != ArchiveFormat::Format1; }
  template <class T>
  bool get_member(T& value) {
    get(value);
    return true;
  }

  template <class T>
  void get(T& value) {
    if constexpr (std::is_arithmetic_v<T> || std::is_enum_v<T>) {
      if (!tagged()) {
        std::memcpy(&value, raw(sizeof value).data(), sizeof value);
      } else if constexpr (std::is_floating_point_v<T>) {
        const auto field = take_field(sizeof value == 4 ? Wire::Fixed32 : Wire::Fixed64);
        if (field) std::memcpy(&value, field->bytes.data(), sizeof value);
      } else if (const auto field = take_field(Wire::Varint)) {
        value = static_cast<T>(field->number >> 1 ^ -(field->number & 1));
      }
    } else if constexpr (requires { T::read(*this); }) {
      nested([&] { value = T::read(*this); });
    } else if constexpr (ArchivedAsList<T>) {
      nested([&] { get_items(value); });
    } else {
      nested([&] { value.archive_fields(*this); });
    }
  }
  template <class Items>
  void get_items(Items& items) {
    const uint64_t count = tagged() ? 0 : read<uint64_t>();
    require(count <= rest_.size());
    items.clear();
    for (uint64_t i = 0; tagged() ? !rest_.empty() : i < count; ++i) {
      const size_t before = rest_.size();
      tag_ = 1;
      if constexpr (requires { typename Items::mapped_type; }) {
        items.insert(read<std::pair<typename Items::key_type, typename Items::mapped_type>>());
      } else {
        items.push_back(read<typename Items::value_type>());
      }
      require(!tagged() || rest_.size() < before);
    }
  }
  void get(bool& flag) {
    uint8_t number = flag ? 1 : 0;
    get(number);
    flag = number != 0;
  }
  void get(std::string& text);
  void get(MachineCode& code);
  template <class T, size_t N>
  void get(std::array<T, N>& items) {
    nested([&] {
      for (T& item : items) {
        tag_ = 1;
        get(item);
      }
    });
  }
  template <class A, class B>
  void get(std::pair<A, B>& pair) {
    nested([&] { (*this)(pair.first, pair.second); });
  }
  template <class T>
  void get(std::optional<T>& maybe) {
    nested([&] {
      maybe.reset();
      if (tagged() ? !rest_.empty() : read<bool>()) maybe = read<T>();
    });
  }
  template <class... Ts>
  void get(std::variant<Ts...>& choice) {
    nested([&] {
      const auto index = read<uint32_t>();
      uint32_t position = 0;
      if (!((position++ == index && (choice = read<Ts>(), true)) || ...)) refuse_alternative();
    });
  }

  ArchiveFormat format_;
  const BlobTable* table_ = nullptr;
  std::string_view rest_;  // Of the innermost message, if tagged.
  uint32_t tag_ = 1;       // Of the next member.
  int depth_ = 0;
};

}  // namespace pn
