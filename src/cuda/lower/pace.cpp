#include "cuda/lower/pace.h"

#include <algorithm>
#include <cmath>
#include <cstdio>

#include "base/files.h"
#include "base/hash.h"
#include "base/log.h"
#include "cuda/lower/rates.h"
#include "cuda/runtime/plan.h"

namespace pn::cuda {
namespace {

const Knob kPace(
    {.name = "cuda:pace",
     .values = {"auto"},
     .per_site = true,
     .help = "How fast the cost model takes the GPU to be. A build measures it once, and records it at the "
             "site `gpu`, so that its route gives the same engine again."});

constexpr int kProductRounds = 512;
constexpr int kCachePasses = 8;
constexpr double kTolerated = 1.35;

int rounded_percent(double share) {
  constexpr std::array kSteps{6, 9, 12, 18, 25, 35, 50, 70, 100, 140, 200, 280, 400};
  if (!(share > 0) || std::isinf(share)) return 100;
  return std::ranges::min(kSteps, {}, [&](int step) { return std::abs(std::log(100 * share / step)); });
}

/// The H100's cycles, over all multiprocessors, in the time of this GPU's.
double over_reference_cycles(const DeviceFacts& facts) {
  return rates::reference::kMegahertz * rates::reference::kMultiprocessors /
         (double(facts.megahertz) * facts.multiprocessors);
}

std::optional<Pace> parse_pace(const std::string& text) {
  Pace pace;
  std::sscanf(text.c_str(), "memory%4d.cache%4d.products%4d.launch%4d.megabytes%4d", &pace.memory, &pace.cache,
              &pace.products, &pace.launch, &pace.cache_megabytes);
  const bool is_sane = std::min({pace.memory, pace.cache, pace.products, pace.launch, pace.cache_megabytes}) > 0;
  return is_sane && text_of(pace) == text ? std::optional(pace) : std::nullopt;
}

Pace time_probes(const DeviceFacts& facts, const KernelCompiler& compiler, int device) {
  Pace pace = stated_pace(facts);
  const int64_t cached = (int64_t{pace.cache_megabytes} << 20) / 4;
  const int64_t uncached = std::clamp<int64_t>(12 * cached, 32 << 20, 384 << 20);
  const auto blocks = static_cast<uint32_t>(4 * facts.multiprocessors);
  Program probes{.architecture = facts.architecture, .schedules = {{.buffers = {{uncached}}}}};
  const auto add = [&](const std::string& call, uint32_t grid) {
    probes.schedules[0].launches.push_back(
        {.kernel = int32_t(probes.kernels.size()), .grid = {grid, 1, 1}, .threads = 256, .arguments = {Pointer{}}});
    probes.schedules[0].steps.push_back({.name = call});
    probes.kernels.push_back({"probe", fmt::format("#include \"kernels/pace.cuh\"\nextern \"C\" __global__ void "
                                                   "__launch_bounds__(256, 4) probe(Vec<u32, 4>* vectors) {{ {}; }}\n",
                                                   call)});
  };
  add("read_memory<256, 1>(vectors, 1)", 1);
  add(fmt::format("read_memory<{}, 1>(vectors, {})", uncached / 16, blocks), blocks);
  add(fmt::format("read_memory<{}, {}>(vectors, {})", cached / 16, kCachePasses, blocks), blocks);
  add(fmt::format("multiply_registers<{}>(vectors)", kProductRounds), blocks);
  compiler.compile(probes.kernels);
  // Other work on the GPU can only slow a probe down.
  std::vector<double> times = time_alone(probes, device);
  for (int again = 0; again < 2; ++again)
    std::ranges::transform(times, time_alone(probes, device), times.begin(), std::ranges::min);

  const auto rate = [&](size_t probe, double amount) { return amount / (times[probe] - times[0]); };
  const std::array rates{rate(1, double(uncached)), rate(2, double(cached * kCachePasses)),
                         rate(3, double(blocks) * 8 * kProductRounds * 8 * 2048)};
  log::verbose(
      "In a microsecond this GPU reads {:.3g} bytes from memory or {:.3g} from its cache, or sums {:.3g} products. "
      "A launch takes {:.2f}.",
      rates[0], rates[1], rates[2], times[0]);
  using namespace rates::reference;
  const double scale = over_reference_cycles(facts);
  // Near what was expected, noise must not decide which kernels a GPU gets.
  const auto correct = [](int& percent, double share) {
    if (std::abs(std::log(100 * share / percent)) > std::log(kTolerated)) percent = rounded_percent(share);
  };
  correct(pace.memory, scale * rates[0] / kMemoryBytesPerMicrosecond);
  correct(pace.cache, scale * rates[1] / kCacheBytesPerMicrosecond);
  correct(pace.products, scale * rates[2] / kMultiplyAddsPerMicrosecond);
  correct(pace.launch, times[0] * facts.megahertz / (kMicrosecondsPerLaunch * kMegahertz));
  return pace;
}

}  // namespace

std::string text_of(const Pace& pace) {
  return fmt::format("memory{}.cache{}.products{}.launch{}.megabytes{}", pace.memory, pace.cache, pace.products,
                     pace.launch, pace.cache_megabytes);
}

Pace stated_pace(const DeviceFacts& facts) {
  if (facts.megahertz == 0) return {};
  const int memory = rounded_percent(over_reference_cycles(facts) * facts.memory_gigabytes_per_second /
                                     rates::reference::kStatedGigabytesPerSecond);
  // The chips with stacked memory are those with the wider tensor cores.
  const bool is_for_data_centres = facts.shared_bytes_per_multiprocessor > 128 << 10;
  return {.memory = memory,
          .products = is_for_data_centres ? 100 : 50,
          .cache_megabytes = std::max(facts.cache_megabytes, 1)};
}

Pace measured_pace(const DeviceFacts& facts, const KernelCompiler& compiler, int device) {
  const Pace stated = stated_pace(facts);
  const fs::path path =
      cache_folder() / "pace-1" /
      sha256(fmt::format("{} {} {} {}", facts.name, facts.architecture, facts.multiprocessors, text_of(stated)));
  std::error_code absent;
  try {
    if (const auto known = fs::exists(path, absent) ? parse_pace(read_file(path)) : std::nullopt) return *known;
    const Pace pace = time_probes(facts, compiler, device);
    // Another process that keeps the GPU busy spoils the times, and memory is the one rate that can be told so.
    if (2 * pace.memory <= stated.memory) return stated;
    fs::create_directories(path.parent_path(), absent);
    if (!absent) write_file(path, text_of(pace), Durability::Cached);
    return pace;
  } catch (const Error& error) {
    log::verbose("The GPU's pace is taken from what its driver states. {}", error.what());
    return stated;
  }
}

Pace settled_pace(Choices& choices, const std::function<Pace()>& own) {
  const std::string option = site_option(kPace, "gpu");
  const std::string* named = choices.route().find(option);
  const std::string text = named && *named != "auto" ? *named : text_of(own());
  const std::optional<Pace> pace = parse_pace(text);
  if (!pace) fail("The route gives {} the value '{}'. Write auto, or one such as {}.", option, text, text_of({}));
  Route route = choices.route();
  route.set(option, text);
  choices.continue_with(std::move(route));
  choices.pick(kPace, "gpu", {"auto", text});
  return *pace;
}

}  // namespace pn::cuda
