#pragma once

#include <cstddef>
#include <cstdint>
#include <map>
#include <memory>
#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "pacenote/error.h"

#define PACENOTE_API __attribute__((visibility("default")))

namespace pacenote {

enum class DataType : uint8_t { F32, F16, BF16, F64, I8, I16, I32, I64, U8, U16, U32, U64, Bool, F8E4M3, F8E5M2 };

PACENOTE_API size_t size_of(DataType type);
/// "fp32", "int64", "bool" and so on.
PACENOTE_API std::string_view name_of(DataType type);

using Shape = std::vector<int64_t>;

/// An input or output. Its memory is dense and row-major.
struct PACENOTE_API TensorInfo {
  std::string name;
  DataType type = DataType::F32;
  Shape shape;  // -1 for a dimension that depends on the data.

  /// Throws Error if the shape depends on the data.
  [[nodiscard]] size_t bytes() const;
};

/// A dense row-major array in host memory. Copies share their elements.
class PACENOTE_API Tensor {
 public:
  Tensor() = default;
  /// Filled with zeros.
  Tensor(DataType type, Shape shape);
  /// Over memory that `storage` keeps alive.
  Tensor(DataType type, Shape shape, std::shared_ptr<std::byte> storage);
  /// A copy of `values`. Throws Error if their number does not fit the shape.
  Tensor(Shape shape, std::span<const float> values);

  [[nodiscard]] DataType type() const { return type_; }
  [[nodiscard]] const Shape& shape() const { return shape_; }
  [[nodiscard]] size_t count() const;
  [[nodiscard]] size_t bytes() const { return count() * size_of(type_); }
  [[nodiscard]] void* data() const { return storage_.get(); }
  [[nodiscard]] const std::shared_ptr<std::byte>& storage() const { return storage_; }

  /// Throws Error unless T has the size of an element.
  template <class T>
  [[nodiscard]] std::span<T> as() const {
    if (sizeof(T) != size_of(type_)) throw Error("The tensor holds " + std::string(name_of(type_)) + " elements.");
    return {static_cast<T*>(data()), count()};
  }

 private:
  DataType type_ = DataType::F32;
  Shape shape_{0};
  std::shared_ptr<std::byte> storage_;
};

/// These two are keyed by an input's or output's name.
using Tensors = std::map<std::string, Tensor, std::less<>>;
using Shapes = std::map<std::string, Shape, std::less<>>;

/// A range of input shapes, tuned for `opt`.
struct Profile {
  Shapes min, opt, max;
};

}  // namespace pacenote
