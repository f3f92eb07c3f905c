#include "cpu/kernels/multiply.h"

pn::cpu::Multiply pn::cpu::avx2_int8_multiply() { return multiply<Arithmetic::Int8>; }
