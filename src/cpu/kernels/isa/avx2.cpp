#include "cpu/kernels/multiply_groups.h"
#include "cpu/kernels/table.h"

namespace pn::cpu {

Kernels avx2_kernels() { return kernel_table(); }

Kernels avx2_spreading_kernels() {
  Kernels table = kernel_table();
  table.multiply[int(Arithmetic::Int8)] = multiply_groups;
  return table;
}

}  // namespace pn::cpu
