#include "cpu/kernels/multiply.h"

pn::cpu::Multiply pn::cpu::avx512_int8_multiply() { return multiply<Arithmetic::Int8>; }
