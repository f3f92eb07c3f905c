// Which nodes get a kernel. The others (views, and most Maps, Concats, Pads, Upsamples and Gathers) are lazy: each
// kernel that reads their result computes the elements that it needs.
#pragma once

#include "graph/graph.h"
#include "route/choices.h"

namespace pn::cuda {

/// A node whose results go to memory, with the Map that its kernel applies on the way.
struct Unit {
  const Node* anchor = nullptr;
  const Node* epilogue = nullptr;
  ValueId result = kNone;  // The epilogue's output, or else the anchor's first. Both have one shape.
};

class Units {
 public:
  Units(const Graph& graph, const Uses& uses, Choices& choices);

  /// In dependency order, with the longest path unbroken so that neighbours can share a kernel.
  [[nodiscard]] const std::vector<Unit>& all() const { return units_; }
  /// The node that computes a lazy value; null for any other.
  [[nodiscard]] const Node* lazy(ValueId value) const { return lazy_[value]; }
  /// The position of the last unit that must finish before `value` can be read, or -1.
  [[nodiscard]] int64_t ready_after(ValueId value) const { return ready_after_[value]; }
  /// The position of the last unit that reads `value`, also through lazy nodes; past the end if an output does.
  [[nodiscard]] int64_t last_reader(ValueId value) const { return last_reader_[value]; }
  /// Whether a convolution or a pooling reads `value` with its axes as they are.
  [[nodiscard]] bool feeds_window(ValueId value) const { return feeds_window_[value]; }
  /// Whether the run measures a size before it computes `value`, so that only the GPU may know where that lies.
  [[nodiscard]] bool follows_measure(ValueId value) const { return follows_measure_[value]; }

 private:
  void choose_lazy(const Graph& graph, const Uses& uses, Choices& choices, const std::vector<NodeId>& anchor_of);
  void trace_readers(const Graph& graph, const std::vector<NodeId>& order);

  std::vector<Unit> units_;
  std::vector<const Node*> lazy_;
  std::vector<int64_t> ready_after_, last_reader_;
  std::vector<bool> feeds_window_, follows_measure_;
};

/// What a Map spends on each element, roughly. Zero for any other node, or none.
int64_t instructions_of(const Node* node);

/// Otherwise kernels run one after another, and each output is finished as early as it can be.
bool runs_branches_together(Choices& choices);

/// A Concat of more inputs than this is copied part by part, since a kernel's arguments are limited.
inline constexpr size_t kMaxInlinedParts = 48;

}  // namespace pn::cuda
