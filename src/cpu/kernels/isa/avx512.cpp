#include "cpu/kernels/table.h"

pn::cpu::Kernels pn::cpu::avx512_kernels() { return kernel_table(); }
