#include "cpu/kernels/table.h"

pn::cpu::Kernels pn::cpu::portable_kernels() { return kernel_table(); }
