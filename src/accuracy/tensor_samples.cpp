// Samples from arrays, raw files and seeds.
#include <algorithm>
#include <mutex>

#include "accuracy/arrays.h"
#include "accuracy/sources.h"
#include "base/log.h"

namespace pn::accuracy {
namespace {

/// An array holds one sample, a stack of samples, or any number of batch entries. Gives the number of samples.
int64_t samples_in(const Tensor& array, const Port& port, const std::string& source) {
  if (is_float(array.type()) && !is_float(port.type)) {
    fail("{} holds {} values, but the input '{}' is {}. Save it in that type.", source, name_of(array.type()),
         port.name, name_of(port.type));
  }
  const auto tail = [](const Shape& shape) {
    return shape.empty() ? Shape{-1} : Shape(shape.begin() + 1, shape.end());
  };
  const Shape& shape = array.shape();
  if (shape == port.shape) return 1;
  if (array.count() > 0 && element_count(port.shape) > 0 &&
      (tail(shape) == port.shape || shape == tail(port.shape) || (!shape.empty() && tail(shape) == tail(port.shape)))) {
    return ceil_div(array.count(), element_count(port.shape));
  }
  fail(
      "{} has the shape {}, but the input '{}' is {}. Give that shape, or a stack of them; for a dynamic model, "
      "choose the shape with --shapes.",
      source, shape_text(shape), port.name, shape_text(port.shape));
}

/// Goes round to the array's start where it ends inside a batch.
Tensor take_sample(const Tensor& array, const Port& port, int64_t index, const std::string& source) {
  Tensor sample(array.type(), port.shape);
  for (int64_t done = 0; done < sample.byte_size();) {
    const int64_t from = (index * sample.byte_size() + done) % array.byte_size();
    const int64_t size = std::min(sample.byte_size() - done, array.byte_size() - from);
    std::memcpy(sample.data() + done, array.data() + from, size);
    done += size;
  }
  return converted_exactly(sample, port, source);
}

std::string port_names(const std::vector<Port>& ports) {
  std::string names;
  for (const Port& port : ports) names += fmt::format("{}'{}'", names.empty() ? "" : ", ", port.name);
  return names;
}

std::vector<Tensor> arrays_for(const std::vector<Port>& inputs, const fs::path& path) {
  const std::vector<NamedArray> arrays = read_arrays(path);
  if (inputs.size() == 1 && arrays.size() == 1) return {arrays[0].values};
  std::vector<Tensor> ordered;
  for (const Port& input : inputs) {
    const auto found = std::ranges::find(arrays, input.name, &NamedArray::name);
    if (found == arrays.end()) {
      fail("{} has no array of numbers named '{}'. Save one for each of {} with numpy.savez.", path.string(),
           input.name, port_names(inputs));
    }
    ordered.push_back(found->values);
  }
  return ordered;
}

/// `open` gives one array for each input.
void append_stack(Entries& entries, std::vector<Port> inputs, const std::string& source,
                  const std::function<std::vector<Tensor>()>& open, const ShapeChooser& shapes_for, bool is_alone) {
  const std::vector<Tensor> arrays = open();
  if (shapes_for) {
    std::vector<Shape> shapes(arrays.size());
    std::ranges::transform(arrays, shapes.begin(), &Tensor::shape);
    try {
      shapes = shapes_for(shapes, is_alone);
    } catch (const Error& error) {
      fail("{} does not suit the engine. {}", source, error.what());
    }
    for (size_t i = 0; i < inputs.size(); ++i) inputs[i].shape = shapes[i];
  }
  int64_t count = 1;
  for (size_t i = 0; i < inputs.size(); ++i) {
    const int64_t held = samples_in(arrays[i], inputs[i], source);
    if (held != 1 && count != 1 && held != count) {
      fail("{} holds {} samples for '{}' but {} for an earlier input.", source, held, inputs[i].name, count);
    }
    count = std::max(count, held);
  }
  for (int64_t index = 0; index < count; ++index) {
    const auto load = [inputs, open, index, source] {
      const std::vector<Tensor> stack = open();
      Sample sample;
      for (size_t i = 0; i < inputs.size(); ++i)
        sample.inputs.push_back(take_sample(stack[i], inputs[i], index, source));
      return sample;
    };
    entries.push_back({"", load});
  }
}

/// Keeps the latest file open, so that a compressed stack is not unpacked for each of its samples.
class OpenArrays {
 public:
  explicit OpenArrays(std::vector<Port> inputs) : inputs_(std::move(inputs)) {}

  std::vector<Tensor> get(const fs::path& path) {
    const std::lock_guard lock(mutex_);
    if (path != path_) arrays_ = arrays_for(inputs_, path);
    path_ = path;
    return arrays_;
  }

 private:
  std::vector<Port> inputs_;
  std::mutex mutex_;
  fs::path path_;
  std::vector<Tensor> arrays_;
};

bool matches_pattern(std::string_view pattern, std::string_view name) {
  const size_t star = pattern.find('*');
  return star != std::string_view::npos && name.size() + 1 >= pattern.size() &&
         name.starts_with(pattern.substr(0, star)) && name.ends_with(pattern.substr(star + 1));
}

uint64_t split_mix(uint64_t& state) {
  uint64_t bits = state += 0x9E3779B97F4A7C15;
  bits = (bits ^ bits >> 30) * 0xBF58476D1CE4E5B9;
  bits = (bits ^ bits >> 27) * 0x94D049BB133111EB;
  return bits ^ bits >> 31;
}

Tensor seeded_tensor(const Port& port, uint64_t state) {
  if (is_float(port.type)) {
    Tensor values(DType::F32, port.shape);
    for (float& value : values.as<float>()) value = static_cast<float>(split_mix(state) >> 40) / (1 << 23) - 1;
    return values.converted(port.type);
  }
  // The first is 1, so that a mask hides not everything and a count is not zero.
  Tensor values(port.type, port.shape);
  const uint64_t range = port.type == DType::U8 ? 256 : 2;
  for (int64_t i = 0; i < values.count(); ++i) {
    values.set_integer(i, i == 0 ? 1 : static_cast<int64_t>(split_mix(state) % range));
  }
  return values;
}

}  // namespace

std::vector<Tensor> seeded_inputs(const std::vector<Port>& inputs, uint64_t seed, std::vector<Tensor> first) {
  for (size_t i = first.size(); i < inputs.size(); ++i) first.push_back(seeded_tensor(inputs[i], seed << 20 | i));
  return first;
}

std::vector<std::optional<Tensor>> read_raw_files(const std::vector<Port>& ports, const RawFiles& files) {
  for (const auto& file : files) {
    const auto is_named = [&](const Port& port) {
      return port.name == file.first || matches_pattern(file.first, port.name);
    };
    if (std::ranges::none_of(ports, is_named)) {
      fail("No tensor is named '{}'. The names are {}.", file.first, port_names(ports));
    }
  }
  std::vector<std::optional<Tensor>> tensors;
  for (const Port& port : ports) {
    auto found = std::ranges::find(files, port.name, &RawFiles::value_type::first);
    if (found == files.end()) {
      found = std::ranges::find_if(files, [&](const auto& file) { return matches_pattern(file.first, port.name); });
    }
    tensors.emplace_back();
    if (found == files.end()) continue;
    const std::string bytes = read_file(found->second);
    // trtexec takes the first half of a file of exactly twice the size.
    if (bytes.size() != port.bytes() && bytes.size() != 2 * port.bytes()) {
      fail("{} has {} bytes, but '{}' ({} {}) needs {}. Write it with no header, as numpy.ndarray.tofile does.",
           found->second.string(), bytes.size(), port.name, name_of(port.type), shape_text(port.shape), port.bytes());
    }
    if (bytes.size() != port.bytes()) {
      log::warning("{} is twice the size of '{}' ({} {}): only its first half is used.", found->second.string(),
                   port.name, name_of(port.type), shape_text(port.shape));
    }
    tensors.back() = Tensor::from_bytes(port.type, port.shape, std::string_view(bytes).substr(0, port.bytes()));
  }
  return tensors;
}

Samples::Entry raw_entry(const std::vector<Port>& inputs, const RawFiles& files) {
  Sample sample{seeded_inputs(inputs, 0)};
  const auto loaded = read_raw_files(inputs, files);
  for (size_t i = 0; i < inputs.size(); ++i) sample.inputs[i] = loaded[i].value_or(sample.inputs[i]);
  return {.load = [sample] { return sample; }, .pinned = true};
}

Entries array_entries(const std::vector<Port>& inputs, const std::vector<fs::path>& files,
                      const ShapeChooser& shapes_for) {
  const auto latest = std::make_shared<OpenArrays>(inputs);
  Entries entries;
  for (const fs::path& path : files) {
    append_stack(
        entries, inputs, path.string(), [latest, path] { return latest->get(path); }, shapes_for, files.size() == 1);
  }
  return entries;
}

Entries given_entries(const std::vector<Port>& inputs, const std::vector<Tensor>& arrays,
                      const ShapeChooser& shapes_for, bool is_alone) {
  if (arrays.size() != inputs.size()) {
    fail("A sample has {} arrays, but the model's inputs are {}.", arrays.size(), port_names(inputs));
  }
  Entries entries;
  append_stack(
      entries, inputs, "A sample", [arrays] { return arrays; }, shapes_for, is_alone);
  return entries;
}

}  // namespace pn::accuracy
