// A dense row-major array in host memory. Copies share their storage, so write only to a tensor that you just made.
#pragma once

#include <memory>
#include <span>

#include "graph/types.h"

namespace pn {

class Tensor {
 public:
  /// An FP32 tensor with no elements.
  Tensor() = default;
  /// Filled with zeros, and aligned to 64 bytes.
  Tensor(DType type, Shape shape);
  /// Over memory that `storage` keeps alive, aligned to the element.
  Tensor(DType type, Shape shape, std::shared_ptr<std::byte> storage);

  static Tensor from_bytes(DType type, Shape shape, std::string_view bytes);
  static Tensor from_floats(Shape shape, const std::vector<float>& values);
  static Tensor from_integers(Shape shape, const std::vector<int64_t>& values);
  static Tensor filled(DType type, Shape shape, double value);

  [[nodiscard]] DType type() const { return type_; }
  [[nodiscard]] const Shape& shape() const { return shape_; }
  [[nodiscard]] int64_t count() const { return count_; }
  [[nodiscard]] int64_t byte_size() const { return count_ * size_of(type_); }

  [[nodiscard]] std::byte* data() { return storage_.get(); }
  [[nodiscard]] const std::byte* data() const { return storage_.get(); }
  [[nodiscard]] std::string_view bytes() const { return {reinterpret_cast<const char*>(data()), size_t(byte_size())}; }
  /// Identifies the memory, for caches of what was derived from it.
  [[nodiscard]] const std::shared_ptr<std::byte>& storage() const { return storage_; }

  /// T must have the element's size; the narrow floats are unsigned integers here.
  template <class T>
  [[nodiscard]] std::span<T> as() {
    PN_CHECK(sizeof(T) == size_of(type_));
    return {reinterpret_cast<T*>(data()), size_t(count_)};
  }
  template <class T>
  [[nodiscard]] std::span<const T> as() const {
    return const_cast<Tensor*>(this)->as<T>();
  }

  /// One element of any type, converted. A float becomes an integer by truncation, saturating; NaN becomes 0.
  [[nodiscard]] double real(int64_t index) const;
  [[nodiscard]] int64_t integer(int64_t index) const;
  void set_real(int64_t index, double value);
  void set_integer(int64_t index, int64_t value);
  [[nodiscard]] std::vector<int64_t> integers() const;

  /// Shares the storage.
  [[nodiscard]] Tensor reshaped(Shape shape) const;
  /// Shares the storage if the type is already right.
  [[nodiscard]] Tensor converted(DType type) const;

  void write(Writer& writer) const;
  static Tensor read(Reader& reader);

 private:
  DType type_ = DType::F32;
  Shape shape_{0};
  int64_t count_ = 0;
  std::shared_ptr<std::byte> storage_;
};

}  // namespace pn
