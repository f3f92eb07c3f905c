#include "cpu/plan.h"

namespace pn::cpu {
namespace {

const RegisterBackend kCpuBackend({.name = "cpu", .unavailable = [] { return std::string(); }, .read_plan = read_plan});

}  // namespace
}  // namespace pn::cpu
