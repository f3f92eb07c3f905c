#include "graph/ops.h"

#include <algorithm>

#include "graph/graph.h"

namespace pn {
namespace {

/// Stands in for an archive, to reach a primitive's members.
struct SizeVisitor {
  const std::function<void(Size&)>& visit;

  template <class... Members>
  void operator()(Members&... members) const {
    (reach(members), ...);
  }
  template <class Member>
  void reach(Member& member) const {
    if constexpr (std::is_same_v<Member, Size>) {
      visit(member);
    } else if constexpr (std::is_same_v<Member, Sizes> || std::is_same_v<Member, std::vector<Sizes>>) {
      for (auto& item : member) reach(item);
    }
  }
};

}  // namespace

void op::Region::write(Writer& writer) const { writer(*graph); }

op::Region op::Region::read(Reader& /*reader*/) {
  Reader::require(false);
  return {};
}

std::string_view name_of(const Op& op) {
  return std::visit([](const auto& primitive) { return primitive.kName; }, op);
}

bool is_view(const Op& op) {
  return std::holds_alternative<op::Reshape>(op) || std::holds_alternative<op::Transpose>(op) ||
         std::holds_alternative<op::Slice>(op) || std::holds_alternative<op::Broadcast>(op);
}

void for_each_size(Op& op, const std::function<void(Size&)>& visit) {
  SizeVisitor visitor{visit};
  std::visit([&](auto& primitive) { primitive.archive_fields(visitor); }, op);
}

Sizes symbols_defined_by(const Op& op) {
  if (const auto* measure = std::get_if<op::Measure>(&op)) return Sizes(1, measure->symbol);
  if (const auto* branch = std::get_if<op::If>(&op)) return branch->defines;
  const auto* loop = std::get_if<op::Loop>(&op);
  return loop != nullptr ? loop->defines : Sizes();
}

Sizes broadcast_sizes(const Sizes& a, const Sizes& b) {
  Sizes result = a;
  if (b.size() > a.size()) result.insert(result.begin(), b.size() - a.size(), 1);
  for (size_t axis = 0; axis < b.size(); ++axis) {
    Size& extent = result[result.size() - b.size() + axis];
    if (extent == 1 || (b[axis] != 1 && b[axis].is_number() && !extent.is_number())) extent = b[axis];
  }
  return result;
}

}  // namespace pn
