// One size class of a session: its launches with their addresses, its graph, and its table of sizes on the device.
#pragma once

#include "cuda/runtime/launches.h"

namespace pn::cuda {

/// The program's context must be current for all of its functions.
class BoundSchedule {
 public:
  /// Makes its own table, whatever `addresses` says. It builds a graph on `replay_stream`, unless that is null.
  BoundSchedule(const Program& program, const Schedule& schedule, Addresses addresses, CUstream replay_stream);

  [[nodiscard]] const std::vector<std::byte*>& ports() const { return addresses_.ports; }
  [[nodiscard]] const std::vector<BoundLaunch>& launches() const { return launches_; }
  [[nodiscard]] const Owned<std::byte*>& table() const { return table_; }

  void set_sizes(const ScheduleSizes::Values& values);
  void move_ports(const std::vector<std::byte*>& ports);
  /// Orders a new table on `stream`, if sizes or ports have changed.
  void send_table(CUstream stream);
  /// After send_table().
  void launch(CUstream stream);
  /// Each launch's milliseconds, after send_table().
  std::vector<double> profile(const Stopwatch& stopwatch, CUstream stream);

 private:
  void build_graph(const Schedule& schedule, CUstream stream);
  void give_up_graph(std::string_view reason);

  Addresses addresses_;
  Owned<std::byte*> table_;
  std::vector<CUtensorMap> host_table_;
  ScheduleSizes::Values values_;
  bool is_table_stale_ = false;
  bool maps_ports_ = false;  // Whether the table holds the address of one.
  std::vector<BoundLaunch> launches_;
  std::vector<int32_t> port_launches_;  // Those that touch an input or an output.
  std::optional<Replay> replay_;
  std::vector<Replay> prefixes_;
};

}  // namespace pn::cuda
