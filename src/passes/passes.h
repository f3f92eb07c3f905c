// Rewrites that keep a graph's meaning. Each pass lives in the file of its name, beside its knob, takes time linear in
// the graph, and returns whether it changed anything. Passes run before precision is chosen.
#pragma once

#include <span>

#include "graph/graph.h"
#include "route/choices.h"

namespace pn::passes {

struct Pass {
  std::string_view name;
  bool (*run)(Graph&, Choices&);  // Takes a tidy graph, and may leave it untidy.
};

/// Runs each pass, then tidies and validates the graph. Throws InternalError naming a pass that broke it.
bool run(Graph& graph, Choices& choices, std::span<const Pass> passes);

/// The standard list. Afterwards:
/// - A Conv, ConvTranspose or MatMul is followed by at most one Map, holding its activation and any residual add, and
///   for a MatMul its bias. The product may be any of that Map's inputs.
/// - Scalar constants are instructions of a Map, not inputs.
/// - A run of Reshapes and Transposes is as short as it can be.
/// `early` and `later` are a back end's own. Both see one function in each Map: the first in the simplified graph, and
/// the second once functions are recognised and scales folded.
void optimize(Graph& graph, Choices& choices, std::span<const Pass> early = {}, std::span<const Pass> later = {});

// The passes, in the order of the standard list. Those before merge_maps see one function in each Map.
bool split_maps(Graph& graph, Choices& choices);
bool fold_constants(Graph& graph, Choices& choices);
bool simplify_arithmetic(Graph& graph, Choices& choices);
bool drop_requantizing(Graph& graph, Choices& choices);
bool simplify_views(Graph& graph, Choices& choices);
bool simplify_concats(Graph& graph, Choices& choices);
bool share_subexpressions(Graph& graph, Choices& choices);
bool fuse_activations(Graph& graph, Choices& choices);
bool fuse_normalizations(Graph& graph, Choices& choices);
bool fuse_attention(Graph& graph, Choices& choices);
bool fold_pads(Graph& graph, Choices& choices);
bool fold_space_to_depth(Graph& graph, Choices& choices);
bool fold_affine(Graph& graph, Choices& choices);
bool trim_filters(Graph& graph, Choices& choices);
bool lower_conv_transpose(Graph& graph, Choices& choices);
bool delay_monotonic(Graph& graph, Choices& choices);
bool widen_pools(Graph& graph, Choices& choices);
bool narrow_integer_products(Graph& graph, Choices& choices);
bool merge_maps(Graph& graph, Choices& choices);
bool hoist_maps(Graph& graph, Choices& choices);
bool merge_siblings(Graph& graph, Choices& choices);

// Early ones. Each back end has its own knob for the first two.
bool dequantize_early(Graph& graph, Choices& choices);
bool dequantize_early_on_gpu(Graph& graph, Choices& choices);
bool narrow_integer_convolutions(Graph& graph, Choices& choices);  // Beside narrow_integer_products.
bool narrow_integer_convolutions_on_gpu(Graph& graph, Choices& choices);
bool look_up_one_hot(Graph& graph, Choices& choices);

// The GPU's later ones.
bool fold_norm_scales(Graph& graph, Choices& choices);
bool fold_upsampling(Graph& graph, Choices& choices);
bool join_convolutions(Graph& graph, Choices& choices);
bool merge_branches(Graph& graph, Choices& choices);
bool sink_row_norms(Graph& graph, Choices& choices);
bool split_gates(Graph& graph, Choices& choices);
bool split_rounded(Graph& graph, Choices& choices);
inline constexpr Pass kGpuPasses[] = {{"split_rounded", split_rounded},        {"split_gates", split_gates},
                                      {"sink_row_norms", sink_row_norms},      {"fold_norm_scales", fold_norm_scales},
                                      {"fold_upsampling", fold_upsampling},    {"merge_branches", merge_branches},
                                      {"join_convolutions", join_convolutions}};

// Not in that list: a GPU's kernels read repeated heads where they lie.
bool share_key_heads(Graph& graph, Choices& choices);

}  // namespace pn::passes
