#include "cuda/runtime/bound_schedule.h"

#include <algorithm>
#include <utility>

#include "base/log.h"

namespace pn::cuda {
namespace {

/// Profiling by prefixes takes quadratic time and memory.
constexpr size_t kMostPrefixes = 400;

}  // namespace

BoundSchedule::BoundSchedule(const Program& program, const Schedule& schedule, Addresses addresses,
                             CUstream replay_stream)
    : addresses_(std::move(addresses)), host_table_(ceil_div(addresses_.sizes->table_bytes(), sizeof(CUtensorMap))) {
  if (!host_table_.empty()) table_ = allocate_on_device(std::ssize(host_table_) * int64_t{sizeof(CUtensorMap)});
  addresses_.table = table_.get();
  launches_.reserve(schedule.launches.size());
  for (const Launch& launch : schedule.launches) {
    bool touches_port = false;
    for (const Argument& argument : launch.arguments) {
      if (!pointer_in(argument).is_port()) continue;
      const auto* map = std::get_if<TensorMap>(&argument);
      (map != nullptr && !map->is_fixed() ? maps_ports_ : touches_port) = true;
    }
    if (touches_port) port_launches_.push_back(static_cast<int32_t>(launches_.size()));
    launches_.emplace_back(launch, program.kernels[launch.kernel], addresses_);
  }
  if (replay_stream != nullptr && !launches_.empty()) build_graph(schedule, replay_stream);
}

void BoundSchedule::build_graph(const Schedule& schedule, CUstream stream) {
  std::vector<GraphNode> nodes;
  nodes.reserve(launches_.size());
  for (size_t i = 0; i < launches_.size(); ++i) nodes.push_back({&launches_[i], schedule.launches[i].after});
  drop_implied_dependencies(nodes);
  try {
    replay_ = instantiate_graph(nodes, stream);
  } catch (const Error& refusal) {
    give_up_graph(refusal.what());
  }
}

void BoundSchedule::give_up_graph(std::string_view reason) {
  log::warning("CUDA graph replay is off, so kernels are launched one by one, which is slower. {}", reason);
  replay_.reset();
}

void BoundSchedule::set_sizes(const ScheduleSizes::Values& values) {
  if (values == values_) return;
  values_ = values;
  is_table_stale_ = table_ != nullptr;
}

void BoundSchedule::move_ports(const std::vector<std::byte*>& ports) try {
  if (ports == addresses_.ports) return;
  addresses_.ports = ports;
  is_table_stale_ |= maps_ports_;
  for (const int32_t index : port_launches_) {
    if (!launches_[index].follow(addresses_) || !replay_) continue;
    const CUresult result = launches_[index].update(replay_->executable.get(), replay_->nodes[index]);
    if (result != CUDA_SUCCESS) give_up_graph(fmt::format("The GPU could not update it: {}.", describe(result)));
  }
} catch (const Error&) {
  // Some launches have moved and some have not, so the next run must visit them all.
  std::ranges::fill(addresses_.ports, nullptr);
  replay_.reset();
  throw;
}

void BoundSchedule::send_table(CUstream stream) {
  if (!is_table_stale_) return;
  const ScheduleSizes& sizes = *addresses_.sizes;
  sizes.fill(
      values_, [this](const Pointer& pointer) { return addresses_.start_of(pointer); }, host_table_.data());
  // The driver has taken pageable memory by the time it returns, so the next sizes may overwrite it.
  check(driver().cuMemcpyHtoDAsync(device_address(table_.get()), host_table_.data(), sizes.table_bytes(), stream),
        "receive the sizes");
  is_table_stale_ = false;
}

void BoundSchedule::launch(CUstream stream) {
  if (replay_) {
    const CUresult result = driver().cuGraphLaunch(replay_->executable.get(), stream);
    if (result == CUDA_SUCCESS) return;
    give_up_graph(fmt::format("The GPU could not start the graph: {}.", describe(result)));
  }
  for (const BoundLaunch& launch : launches_) launch.start(stream);
}

// An event between two kernels costs more than a small kernel and stops them overlapping. So where it can be, a step's
// time is what it adds to a graph of the steps before it.
std::vector<double> BoundSchedule::profile(const Stopwatch& stopwatch, CUstream stream) {
  std::vector<const BoundLaunch*> prefix;
  std::vector<double> times;
  double before = 0;
  for (const BoundLaunch& launch : launches_) {
    if (!replay_ || launches_.size() > kMostPrefixes) {
      stopwatch.start();
      launch.start(stream);
      stopwatch.stop();
      times.push_back(stopwatch.milliseconds());
      continue;
    }
    prefix.push_back(&launch);
    if (prefixes_.size() < prefix.size()) prefixes_.push_back(instantiate_graph(chain_of(prefix), stream));
    const double total = std::max(before, stopwatch.best_of(2, prefixes_[prefix.size() - 1].executable.get()));
    times.push_back(total - std::exchange(before, total));
  }
  return times;
}

}  // namespace pn::cuda
