#include "cpu/kernels/multiply_groups.h"
#include "cpu/kernels/table.h"

namespace pn::cpu {

Kernels avx2_kernels() { return kernel_table(); }

Multiply avx2_grouped_multiply() { return multiply_groups; }

}  // namespace pn::cpu
