// Our own compiler, as the tuner sees a builder.
#pragma once

#include "engine/builder.h"
#include "tune/builder.h"

namespace pn::api {

/// Whether the builder proposes other precisions.
enum class Types : uint8_t { Searched, Settled };

/// Its candidates must not outlive it.
std::unique_ptr<tune::Builder> tuning_builder(std::shared_ptr<engine::Builder> builder, Types types = Types::Searched);

}  // namespace pn::api
