#include "engine/roles.h"

#include <algorithm>

#include "vision/text.h"

namespace pn::engine {
namespace {

using Words = std::initializer_list<std::string_view>;

bool mentions(const std::string& name, Words words) {
  const std::string lower = vision::lower_case(name);
  return std::ranges::any_of(words, [&](std::string_view word) { return lower.find(word) != std::string::npos; });
}

bool is_one_of(const std::string& name, Words words) { return std::ranges::count(words, vision::lower_case(name)) > 0; }

bool names_batch(const std::string& symbol) { return mentions(symbol, {"batch"}) || is_one_of(symbol, {"b", "bs"}); }

bool names_length(const std::string& symbol) {
  return mentions(symbol, {"seq", "len", "time", "frame", "token", "step"}) || is_one_of(symbol, {"l", "t", "s"});
}

Role length_role(const importer::Declaration& input, size_t axis) {
  const std::string& symbol = input.dimensions[axis].symbol;
  if (mentions(symbol, {"total", "+"})) return Role::AllTokens;
  if (mentions(input.name, {"encoder"}) && mentions(symbol, {"encoder"})) {
    return mentions(input.name, {"past", "cache"}) ? Role::PastFrames : Role::Frames;
  }
  if (mentions(symbol, {"past"}) || mentions(input.name, {"past", "cache"})) return Role::PastTokens;
  if (!is_float(input.type) || mentions(input.name, {"mask"})) return Role::Tokens;
  const bool is_one_channel = input.dimensions.size() <= 2 || input.dimensions[axis - (axis > 0 ? 1 : 0)].extent == 1;
  const bool is_last = axis + 1 == input.dimensions.size();
  return is_last && is_one_channel ? Role::Samples : Role::Frames;
}

Role role_of(const importer::Declaration& input, size_t axis, bool has_batch) {
  const std::vector<importer::Dimension>& dimensions = input.dimensions;
  const size_t rank = dimensions.size();
  const std::string& symbol = dimensions[axis].symbol;
  if (dimensions[axis].extent >= 0) return Role::Fixed;
  if (names_batch(symbol)) return Role::Batch;
  if (names_length(symbol) || mentions(symbol, {"past", "total"})) return length_role(input, axis);
  if (axis == 0) {
    const bool is_time_major = rank == 3 && (dimensions[1].extent == 1 || names_batch(dimensions[1].symbol));
    return rank == 1 || (is_time_major && dimensions[2].extent >= 0) ? length_role(input, axis) : Role::Batch;
  }
  // A recurrent layer's state is [layers, batch, cells].
  if (rank == 3 && axis == 1 && has_batch && dimensions[0].extent > 0) return Role::Batch;
  if (rank < 4 || mentions(input.name, {"past", "cache"})) return length_role(input, axis);
  const auto is_colour = [&](size_t place) { return dimensions[place].extent == 1 || dimensions[place].extent == 3; };
  const bool channels_last = dimensions[1].extent < 0 && dimensions[rank - 1].extent >= 0;
  if (axis == 1 && !channels_last) return Role::Channels;
  const bool is_picture = is_colour(channels_last ? rank - 1 : 1) || (!channels_last && dimensions[1].extent < 0);
  return rank == 4 && is_picture ? Role::PictureSide : Role::MapSide;
}

}  // namespace

Roles roles_of(const std::vector<importer::Declaration>& inputs) {
  const bool has_batch = std::ranges::any_of(inputs, [](const importer::Declaration& input) {
    return !input.dimensions.empty() && role_of(input, 0, false) == Role::Batch;
  });
  Roles roles(inputs.size());
  std::vector<std::string> batch_symbols;
  for (size_t i = 0; i < inputs.size(); ++i) {
    for (size_t axis = 0; axis < inputs[i].dimensions.size(); ++axis) {
      const Role role = roles[i].emplace_back(role_of(inputs[i], axis, has_batch));
      if (role == Role::Batch) batch_symbols.push_back(inputs[i].dimensions[axis].symbol);
    }
  }
  // An input with no batch of its own may share another's. Some exporters give every axis one name, such as "?".
  for (size_t i = 0; i < inputs.size(); ++i) {
    for (size_t axis = 0; axis < roles[i].size() && std::ranges::count(roles[i], Role::Batch) == 0; ++axis) {
      const std::string& symbol = inputs[i].dimensions[axis].symbol;
      const bool is_shared = !symbol.empty() && symbol != "?" && std::ranges::count(batch_symbols, symbol) > 0;
      if (is_shared && roles[i][axis] != Role::Fixed) roles[i][axis] = Role::Batch;
    }
  }
  return roles;
}

}  // namespace pn::engine
