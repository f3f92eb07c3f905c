// Every loop again, since they all store BF16 faster with this instruction set.
#include "cpu/kernels/table.h"

pn::cpu::Kernels pn::cpu::avx512_bf16_kernels() {
  Kernels table = kernel_table();
  table.multiply[int(Arithmetic::BF16)] = multiply<Arithmetic::BF16>;
  table.multiply[int(Arithmetic::Int8)] = multiply<Arithmetic::Int8>;
  return table;
}
