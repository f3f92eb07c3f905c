#include "cuda/general/kernels.h"

#include <algorithm>

#include "cuda/kernels/general_descriptors.cuh"
#include "cuda/lower/code.h"

namespace pn::cuda::any_shape {
namespace {

static_assert(int{general::kE5M2} == static_cast<int>(DType::F8E5M2) &&
              int{general::kBool} == static_cast<int>(DType::Bool));
static_assert(int{general::kReplace} == static_cast<int>(op::Combine::Replace) &&
              int{general::kCast} == static_cast<int>(Fn::Cast));

struct Recipe {
  const char *name, *header, *descriptor, *function;
  KernelShape shape;
};

// In `function`, {0} is the threads, {1} the tile and {2} the stages.
constexpr auto kRecipes = std::to_array<Recipe>({
    {"map_floats", "map", "Map", "map_floats<{0}>"},
    {"map_any", "map", "Map", "map_any<{0}>"},
    {"fold", "fold", "Fold", "fold<{0}>"},
    {"shared_rows", "rows", "Rows", "shared_rows<{0}>", {256}},
    {"lines", "rows", "Rows", "lines<{0}>"},
    {"top_k", "rows", "Rows", "select_top<{0}, true>", {1024}},
    {"rank_all", "rows", "Rows", "select_top<{0}, false>", {1024}},
    {"suppress", "rows", "Rows", "suppress_boxes<{0}>", {512}},
    {"small_f16", "product", "Product", "product<f16, {1}, {2}>", {128, 32, 6}},
    {"large_f16", "product", "Product", "product<f16, {1}, {2}>", {128, 64, 3}},
    {"small_bf16", "product", "Product", "product<bf16, {1}, {2}>", {128, 32, 6}},
    {"large_bf16", "product", "Product", "product<bf16, {1}, {2}>", {128, 64, 3}},
    {"small_tf32", "product", "Product", "product<f32, {1}, {2}>", {128, 32, 6}},
    {"large_tf32", "product", "Product", "product<f32, {1}, {2}>", {128, 64, 3}},
});

constexpr std::array kCommonUnary{Fn::Neg,     Fn::Abs,  Fn::Sqrt, Fn::Exp,      Fn::Tanh,     Fn::Relu,
                                  Fn::Sigmoid, Fn::Silu, Fn::Gelu, Fn::GeluTanh, Fn::HardSwish};
constexpr std::array kCommonBinary{Fn::Add, Fn::Sub, Fn::Mul, Fn::Div, Fn::Min, Fn::Max};

std::string function_list(std::string_view macro, std::span<const Fn> functions) {
  std::string text = fmt::format("#define {}(X)", macro);
  for (const Fn function : functions) text += fmt::format(" X({}, {})", static_cast<int>(function), name_of(function));
  return text + "\n";
}

std::vector<Fn> functions_between(Fn first, Fn last) {
  std::vector<Fn> functions;
  for (auto number = static_cast<int>(first); number <= static_cast<int>(last); ++number)
    functions.push_back(static_cast<Fn>(number));
  return functions;
}

std::string function_lists() {
  return function_list("PN_COMMON_UNARY", kCommonUnary) + function_list("PN_COMMON_BINARY", kCommonBinary) +
         function_list("PN_ANY_UNARY", std::array{Fn::Neg, Fn::Abs, Fn::Sign, Fn::Relu}) +
         function_list("PN_REAL_UNARY", functions_between(Fn::Floor, Fn::HardSwish)) +
         function_list("PN_ANY_BINARY", functions_between(Fn::Add, Fn::Max)) +
         function_list("PN_INTEGER_BINARY", functions_between(Fn::And, Fn::ShiftRight)) +
         function_list("PN_UNARY_TESTS", functions_between(Fn::IsNan, Fn::IsInf)) +
         function_list("PN_BINARY_TESTS", functions_between(Fn::Equal, Fn::LessEqual)) +
         fmt::format("constexpr int kNot = {}, kSelect = {};\n", static_cast<int>(Fn::Not),
                     static_cast<int>(Fn::Select));
}

Kernel write_source(const Recipe& recipe) {
  Scalars pointers(general::kMaxInputs + 2);
  for (size_t i = 0; i < pointers.size(); ++i) pointers[i] = fmt::format("p{}", i);
  Kernel kernel{.entry = fmt::format("general_{}", recipe.name)};
  const auto [threads, tile, stages] = recipe.shape;
  kernel.source = fmt::format(
      "{0}#include \"kernels/general_{1}.cuh\"\n"
      "extern \"C\" __global__ void __launch_bounds__({2}) {3}(const general::Header* header, u8* {4}) {{\n"
      "  general::{5}(general::nearby<{2}, general::{6}>(header), general::Buffers{{{{{7}}}}});\n}}\n",
      function_lists(), recipe.header, threads, kernel.entry, joined(pointers, ", u8* "),
      fmt::format(fmt::runtime(recipe.function), threads, tile, stages), recipe.descriptor, joined(pointers));
  return kernel;
}

}  // namespace

KernelShape shape_of(KernelId id) { return kRecipes[static_cast<size_t>(id)].shape; }

const Kernel& kernel_of(KernelId id) {
  static const auto kKernels = [] {
    std::array<Kernel, kRecipes.size()> kernels;
    std::ranges::transform(kRecipes, kernels.begin(), write_source);
    return kernels;
  }();
  return kKernels[static_cast<size_t>(id)];
}

std::vector<Kernel> all_kernels(const DeviceFacts& device) {
  std::vector<Kernel> kernels(device.capability >= 80 ? kRecipes.size() : static_cast<size_t>(KernelId::SmallBF16));
  for (size_t id = 0; id < kernels.size(); ++id) kernels[id] = kernel_of(static_cast<KernelId>(id));
  return kernels;
}

bool is_common(Fn function) {
  return function <= Fn::Constant ||
         std::ranges::count(kCommonUnary, function) + std::ranges::count(kCommonBinary, function) > 0;
}

std::string write_kernels(const std::vector<Kernel>& kernels) {
  Writer writer(ArchiveFormat::Format1);
  writer(int32_t{general::kGeneralVersion}, kernels);
  return writer.take();
}

std::vector<Kernel> read_kernels(std::string_view bytes) {
  Reader reader(bytes, ArchiveFormat::Format1);
  if (reader.read<int32_t>() != general::kGeneralVersion) return {};
  return reader.read<std::vector<Kernel>>();
}

}  // namespace pn::cuda::any_shape
