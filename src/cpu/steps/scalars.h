// The element-wise work that has no vector loop: integers, held as int64, and the rarer functions of reals.
#pragma once

#include "graph/expr.h"

namespace pn::cpu {

/// Whether every value of the type fits an int64.
bool fits_int64(DType type);

/// Strides are in elements. Storing wraps.
void load_integers(DType type, const std::byte* from, int64_t stride, int64_t count, int64_t* to);
void store_integers(DType type, const int64_t* from, int64_t count, std::byte* to, int64_t stride);

/// Truncates and saturates; NaN becomes 0.
void reals_to_integers(DType type, const float* from, int64_t count, int64_t* to);

/// Gives results that are wrapped into `type`. With a count of 0, tells whether the function is known.
bool apply_to_integers(Fn function, DType type, int64_t* out, const int64_t* a, const int64_t* b, const int64_t* c,
                       int64_t count);
bool apply_to_reals(Fn function, float* out, const float* a, const float* b, int64_t count);

}  // namespace pn::cpu
