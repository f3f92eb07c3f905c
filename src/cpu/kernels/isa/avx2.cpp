#include "cpu/kernels/table.h"

pn::cpu::Kernels pn::cpu::avx2_kernels() { return kernel_table(); }
