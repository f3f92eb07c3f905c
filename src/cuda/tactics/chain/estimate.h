// How long a chain's kernel takes.
#pragma once

#include "cuda/tactics/chain/layout.h"

namespace pn::cuda::chain {

double estimate_microseconds(const Chain& chain, const Layout& layout, const DeviceFacts& device,
                             const SizeClass& sizes);

/// At the verbose level, for benchmarks/fit_chain_estimate.py.
void log_terms(const Chain& chain, const Layout& layout, const Context& context, std::string_view name);

}  // namespace pn::cuda::chain
