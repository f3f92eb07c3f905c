#pragma once

#include <fmt/format.h>
#include <gmock/gmock.h>
#include <unistd.h>

#include "base/log.h"
#include "tune/scripted.h"

namespace pn::tune::scripted {

/// A folder of its own, a quiet log, and a small model: -a=1 saves 10%, -b=1 saves 20% and -b=2 costs 30%.
class SweepTest : public testing::Test {
 protected:
  SweepTest() {
    fs::create_directories(folder);
    log::set_level(log::Level::Off);
    script.knobs = {"scripted", {{"-a", {"0", "1"}, "0"}, {"-b", {"0", "1", "2"}, "0"}}};
    script.time = [](const Route& route) {
      return (has(route, "-a=1") ? 0.9 : 1) * (has(route, "-b=1") ? 0.8 : has(route, "-b=2") ? 1.3 : 1);
    };
    options.engine = folder / "best.plan";
    options.cache = folder / "cache.jsonl";
  }
  ~SweepTest() override { fs::remove_all(folder); }

  static bool has(const Route& route, std::string_view setting) { return route.with(Route::parse(setting)) == route; }
  static std::string summary(const SweepResult& result) {
    return fmt::format("{}", fmt::join(summary_lines(result), "\n"));
  }
  SweepResult run() { return sweep_script(script, options); }

  std::string refusal() {
    try {
      run();
    } catch (const Error& error) {
      return error.what();
    }
    return "accepted";
  }

  const fs::path folder = fs::temp_directory_path() / fmt::format("pacenote-tune-test-{}", ::getpid());
  Script script;
  SweepOptions options;
};

}  // namespace pn::tune::scripted
