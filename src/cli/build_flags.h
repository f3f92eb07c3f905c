// The flags that say what to build and how to judge it, as the builder's options.
#pragma once

#include "cli/flags.h"
#include "engine/builder.h"
#include "runtime/timing.h"

namespace pn::cli {

/// These throw Error for a bad value, or for flags that exclude each other. They read no file.
engine::BuildOptions build_options(const Arguments& arguments);
std::string architecture(const Arguments& arguments);
accuracy::SampleOptions sample_options(const Arguments& arguments);
accuracy::GateOptions gate_options(const Arguments& arguments);
/// Empty if the flags name no cache, or switch it off.
fs::path timing_cache_path(const Arguments& arguments);
fs::path labels_path(const Arguments& arguments);
vision::ImageOptions image_options(const Arguments& arguments);
SessionOptions session_options(const Arguments& arguments);
engine::TimingOptions timing_options(const Arguments& arguments);

/// --loadEngine, which needs no device.
engine::Engine load_engine(const Arguments& arguments);
/// --loadEngine, on --device.
std::shared_ptr<const engine::Runtime> load_runtime(const Arguments& arguments);

}  // namespace pn::cli
