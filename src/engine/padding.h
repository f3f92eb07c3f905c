// Serves a batch with the plan of a larger one, so that a wide range of batches needs only a few plans.
#pragma once

#include "engine/engine.h"

namespace pn::engine {

/// Proves that `large`, given inputs that start with those of `small`, gives outputs that start with those of `small`,
/// whatever the rest of its inputs hold. The graphs are one model at two shapes. False where it cannot tell.
bool computes_prefix(const Graph& small, const Graph& large);

struct BatchPlan {
  std::vector<InputShapes> compiled;  // Each at most 1.5 times the one before.
  std::vector<PaddedShapes> padded;   // The other batches of the range.
};

/// Nothing unless only the batch varies, over at most 256 sizes, and its entries provably never meet. `exact` are
/// shapes that get a plan in any case.
std::optional<BatchPlan> plan_batches(const importer::Model& model, const Profile& profile,
                                      const std::vector<InputShapes>& exact);

/// The start of the buffers of `whole`, which must outlive it, as a session for the smaller shapes.
std::unique_ptr<Session> padded_session(Session& whole, const Variant& planned, const PaddedShapes& shapes);

}  // namespace pn::engine
