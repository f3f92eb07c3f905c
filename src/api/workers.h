// Where a sweep's trials run: in processes of the `pacenote` program, on this machine's GPUs or on a Ray cluster.
#pragma once

#include "base/files.h"
#include "pacenote/build.h"
#include "tune/pool.h"

namespace pn::api {

using PathChange = std::function<std::string(std::string_view flag, const std::string& path)>;

struct WorkerCommand {
  /// The program and its flags, without the worker's role or --device. For a cluster it is given a change, through
  /// which it passes each file's absolute path, so that the file is sent along.
  std::function<std::vector<std::string>(const PathChange&)> words;
  std::string backend, architecture;  // As they were asked for.
  bool runs_outside_builder = false;
};

/// As `options` say, by their devices or their cluster.
std::unique_ptr<tune::Pool> worker_pool(const WorkerCommand& command, const pacenote::TuneOptions& options);

/// $PACENOTE_PROGRAM, or else the program that was built or installed with this library. Empty if there is none.
fs::path installed_program();

}  // namespace pn::api
