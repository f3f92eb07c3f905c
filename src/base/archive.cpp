#include "base/archive.h"

#include "base/blob_table.h"

namespace pn {
namespace {

constexpr size_t kLargestInlineBlob = 256;
constexpr int kDeepestMessage = 1000;

void append_varint(std::string& bytes, uint64_t number) {
  for (; number >= 0x80; number >>= 7) bytes.push_back(static_cast<char>(number | 0x80));
  bytes.push_back(static_cast<char>(number));
}

template <class Wire>
void append_key(std::string& bytes, uint32_t tag, Wire wire) {
  append_varint(bytes, uint64_t{tag} << 3 | static_cast<uint64_t>(wire));
}

}  // namespace

Writer::Outer Writer::enter() {
  append_key(bytes_, tag_, Reader::Wire::Bytes);
  return {bytes_.size(), std::exchange(tag_, 1) + 1, name_};
}

void Writer::leave(const Outer& outer) {
  std::string length;
  append_varint(length, bytes_.size() - outer.start);
  bytes_.insert(outer.start, length);
  tag_ = outer.tag;
  name_ = outer.name;
}

void Writer::put_varint_field(uint64_t number) {
  append_key(bytes_, tag_++, Reader::Wire::Varint);
  append_varint(bytes_, number);
}

void Writer::put_fixed_field(const void* data, size_t size) {
  append_key(bytes_, tag_++, size == 4 ? Reader::Wire::Fixed32 : Reader::Wire::Fixed64);
  raw(data, size);
}

void Writer::put_text(std::string_view text) {
  if (tagged()) {
    append_key(bytes_, tag_++, Reader::Wire::Bytes);
    append_varint(bytes_, text.size());
  } else {
    put(uint64_t{text.size()});
  }
  bytes_.append(text);
}

// Tagged, a blob is two members: its bytes if they are few, and otherwise its place in the table, counted from 1.
void Writer::blob(const Blob& blob) {
  if (!tagged()) {
    bytes_.append(blob.bytes());
    return;
  }
  const bool is_small = blob.size <= kLargestInlineBlob;
  put_text(is_small ? blob.bytes() : "");
  put(is_small ? 0 : table_->add_weights(name_, blob) + 1);
}

void Writer::put(const MachineCode& code) {
  if (tagged()) return put(table_->add_code(code));
  put_text(*code.bytes);
}

uint64_t Reader::take_varint() {
  uint64_t number = 0;
  for (int shift = 0;; shift += 7) {
    require(shift < 64);
    const auto byte = static_cast<uint8_t>(raw(1)[0]);
    number |= uint64_t{byte & 0x7fU} << shift;
    if (byte < 0x80) return number;
  }
}

std::optional<Reader::Field> Reader::take_field(Wire wire) {
  const uint32_t tag = tag_++;
  if (rest_.empty()) return std::nullopt;
  const std::string_view start = rest_;
  const uint64_t key = take_varint();
  if (key >> 3 > tag) {
    rest_ = start;
    return std::nullopt;
  }
  require(key >> 3 == tag && static_cast<Wire>(key & 7) == wire);
  if (wire == Wire::Varint) return Field{.number = take_varint()};
  return Field{.bytes = raw(wire == Wire::Bytes ? take_varint() : wire == Wire::Fixed32 ? 4 : 8)};
}

std::optional<Reader::Outer> Reader::enter() {
  const auto field = take_field(Wire::Bytes);
  if (!field) return std::nullopt;
  require(++depth_ < kDeepestMessage);
  return Outer{std::exchange(rest_, field->bytes), std::exchange(tag_, 1)};
}

void Reader::leave(const Outer& outer) {
  rest_ = outer.rest;
  tag_ = outer.tag;
  --depth_;
}

void Reader::refuse_alternative() const {
  require(tagged());
  fail("The file uses a feature that this Pacenote lacks. Upgrade, or build it again.");
}

void Reader::get(std::string& text) {
  if (!tagged()) {
    text = raw(read<uint64_t>());
  } else if (const auto field = take_field(Wire::Bytes)) {
    text = field->bytes;
  }
}

void Reader::get(MachineCode& code) {
  code =
      tagged() ? table_->code(read<uint64_t>()) : MachineCode{std::make_shared<const std::string>(read<std::string>())};
}

std::shared_ptr<std::byte> Reader::blob(size_t size) {
  if (!tagged()) return aligned_copy(raw(size)).data;
  const auto few = read<std::string>();
  const auto place = read<uint64_t>();
  const Blob blob = place == 0 ? aligned_copy(few) : table_->weights(place - 1);
  require(blob.size == size);
  return blob.data;
}

}  // namespace pn
