// Builders whose times come from a seeded formula, and a pool on a simulated clock. Shared with the benchmark.
#pragma once

#include <algorithm>
#include <cmath>
#include <random>
#include <set>

#include "base/error.h"
#include "base/files.h"
#include "route/expression.h"
#include "tune/sweep.h"

namespace pn::tune::scripted {

struct Terrain {
  int knobs = 200;
  int that_matter = 10;
  int pairs = 4;  // Among those that matter.
  int crashing_values = 6;
  double noise = 0.02;
};

/// Log time is a sum of effects of single settings and of pairs. Knobs have two to four values; "0" is the default.
class Landscape {
 public:
  Landscape(const Terrain& terrain, uint64_t seed) : noise_(terrain.noise) {
    std::mt19937_64 random(seed);
    const auto between = [&](double low, double high) { return std::lerp(low, high, (random() % 1001) / 1000.0); };
    database_.version = "scripted";
    for (int knob = 0; knob < terrain.knobs; ++knob) {
      std::vector<std::string> values = {"0", "1", "2", "3"};
      values.resize(std::max<size_t>(2, 1 + random() % 4));
      database_.knobs.push_back({fmt::format("-k{}", knob), values, "0"});
    }
    const auto other_value = [&](size_t knob) { return 1 + random() % (database_.knobs[knob].values.size() - 1); };
    while (std::ssize(active_) < terrain.that_matter) {
      if (const size_t knob = random() % terrain.knobs; !std::ranges::count(active_, knob)) active_.push_back(knob);
    }
    for (const size_t knob : active_) {
      for (size_t value = 1; value < database_.knobs[knob].values.size(); ++value) {
        rules_.push_back({knob, value, knob, value, random() % 5 < 3 ? -between(0.01, 0.08) : between(0.01, 0.15)});
      }
    }
    for (int pair = 0; pair < terrain.pairs; ++pair) {
      const size_t position = random() % active_.size();
      const size_t a = active_[position];
      const size_t b = active_[(position + 1 + random() % (active_.size() - 1)) % active_.size()];
      rules_.push_back({a, other_value(a), b, other_value(b), between(0.03, 0.10) * (pair % 2 == 0 ? -1 : 1)});
    }
    for (int crash = 0; crash < terrain.crashing_values; ++crash) {
      const size_t knob = random() % terrain.knobs;
      const size_t value = other_value(knob);
      rules_.push_back({knob, value, knob, value, INFINITY});
    }
  }

  [[nodiscard]] const KnobDatabase& knobs() const { return database_; }
  [[nodiscard]] double noise() const { return noise_; }

  /// Without noise. Infinite for a route that crashes.
  [[nodiscard]] double true_ms(const std::string& route) const {
    Point point(database_.knobs.size());
    for (size_t at = route.find("-k"); at != std::string::npos; at = route.find("-k", at + 1)) {
      point[std::atoi(&route[at + 2])] = route[route.find('=', at) + 1] - '0';
    }
    return time_at(point);
  }

  /// By trying every combination of the knobs that matter.
  [[nodiscard]] double best_ms() const {
    Point point(database_.knobs.size());
    double best = INFINITY;
    for (size_t carried = 0; best = std::min(best, time_at(point)), carried < active_.size();) {
      for (carried = 0; carried < active_.size(); ++carried) {
        const size_t knob = active_[carried];
        if (++point[knob] < database_.knobs[knob].values.size()) break;
        point[knob] = 0;
      }
    }
    return best;
  }

 private:
  struct Rule {
    size_t knob, value, other_knob, other_value;
    double log_ratio;
  };

  [[nodiscard]] double time_at(const Point& point) const {
    double log_ratio = 0;
    for (const Rule& rule : rules_) {
      if (point[rule.knob] == rule.value && point[rule.other_knob] == rule.other_value) log_ratio += rule.log_ratio;
    }
    return 10 * std::exp(log_ratio);
  }

  KnobDatabase database_;
  std::vector<size_t> active_;
  std::vector<Rule> rules_;
  double noise_;
};

/// An outside builder: every time costs a build.
class OutsideWorker final : public Worker {
 public:
  OutsideWorker(const Landscape& landscape, uint64_t seed, std::vector<std::string>& builds, double slowness = 1,
                std::string hardware = "scripted")
      : landscape_(landscape), random_(seed), builds_(builds), slowness_(slowness), hardware_(std::move(hardware)) {}

  Reply run(const Job& job) override {
    if (const auto* trial = std::get_if<TrialJob>(&job)) {
      const double ms = build(trial->route.text());
      if (ms == 0) return Failure{"scripted crash"};
      if (!trial->engine.empty()) write_file(trial->engine, trial->route.text(), Durability::Cached);
      return Measurement{.status = Status::Passed, .ms = ms};
    }
    if (const auto* compare = std::get_if<CompareJob>(&job)) {
      Comparison comparison;
      for (const CompactRoute& route : compare->routes) comparison.ms.push_back(build(route.text()));
      return comparison;
    }
    return Description{landscape_.knobs(), {{"hardware", hardware_}}};
  }

 private:
  double build(const std::string& route) {
    builds_.push_back(route);
    const double ms = landscape_.true_ms(route) * slowness_ * std::exp(landscape_.noise() * normal_(random_));
    return std::isinf(ms) ? 0 : ms;
  }

  const Landscape& landscape_;
  std::mt19937_64 random_;
  std::normal_distribution<double> normal_;
  std::vector<std::string>& builds_;
  double slowness_;
  std::string hardware_;
};

/// A compiler in this process, with `time` for its engines' speed. Each run is noisy, and the machine drifts.
struct Script {
  KnobDatabase knobs;
  std::function<double(const Route&)> time;  // May throw, as a failed build does.
  std::function<bool(const Route&, Check)> accurate = [](const Route&, Check) { return true; };
  std::function<double(const Route&)> miss;  // The strain of an inaccurate engine. Unset: far over the limit.
  std::function<int64_t(const Route&)> bytes = [](const Route&) { return 1; };
  std::function<double(const Route&)> spike = [](const Route&) { return 1.0; };  // Of every 20th run.
  std::function<double(const Route&)> queued = [](const Route&) { return 1.0; };
  std::function<bool(const Route&)> is_ready = [](const Route&) { return true; };
  std::vector<Route> openings, remedies;
  Advice advice;
  Identity identity = {{"model", "m"}, {"data", "d"}, {"shapes", "1x3"}, {"hardware", "scripted"}};
  std::string inert_knob;  // It changes no engine.
  double noise = 0;
  double load_noise = 0;  // Fixed for the life of one loaded engine.
  std::mt19937_64 random;

  int64_t runs = 0;
  std::map<std::string, int> checks;  // By engine.
  std::vector<size_t> prefetches;
};

class ScriptedEngine final : public Candidate {
 public:
  ScriptedEngine(Script& script, Route route) : script_(script), route_(std::move(route)), ms_(script.time(route_)) {
    ms_ *= std::exp(script.load_noise * normal_(script.random));
    spike_ = script.spike(route_);
    route_.erase(script.inert_knob);
  }
  [[nodiscard]] std::string fingerprint() const override { return "engine " + route_.text(); }
  [[nodiscard]] Route resolved_route() const override { return route_; }
  [[nodiscard]] int64_t device_bytes() const override { return script_.bytes(route_); }

  Verdict check(Check depth) override {
    ++script_.checks[fingerprint()];
    if (script_.accurate(route_, depth)) return {true, "", {{"y", 0.001}}, 0.1, "close enough"};
    return {false, "y is off.", {{"y", ms_}}, script_.miss ? script_.miss(route_) : 2 + ms_};
  }
  double time_one() override {
    const double drift = 5 * std::sin(static_cast<double>(++script_.runs) / 3000);
    return ms_ * std::exp(script_.noise * (drift + normal_(script_.random))) * (++runs_ % 20 == 0 ? spike_ : 1);
  }
  double time_queued(int /*runs*/) override { return time_one() * script_.queued(route_); }
  std::vector<LayerTime> profile() override { return {{"<script>alert(1)</script>", "tile \"8\"", ms_}}; }
  void save(const fs::path& path) override { write_file(path, route_.text(), Durability::Cached); }

 private:
  Script& script_;
  Route route_;
  double ms_;
  double spike_ = 1;
  int64_t runs_ = 0;
  std::normal_distribution<double> normal_;
};

class ScriptedBuilder final : public Builder {
 public:
  explicit ScriptedBuilder(Script& script) : script_(script) {}
  KnobDatabase knobs() override { return script_.knobs; }
  Identity identity() override { return script_.identity; }
  std::unique_ptr<Candidate> build(const Route& route) override {
    return std::make_unique<ScriptedEngine>(script_, route);
  }
  void prefetch(const std::vector<Route>& routes) override { script_.prefetches.push_back(routes.size()); }
  bool is_ready(const Route& route) override { return script_.is_ready(route); }
  std::vector<Route> openings(const Route& /*route*/, double /*seconds*/) override { return script_.openings; }
  std::vector<Route> remedies(const Route& /*route*/, double /*seconds*/) override { return script_.remedies; }
  Advice advise(const Route& /*route*/, double /*seconds*/) override { return script_.advice; }
  bool healthy() override { return true; }

 private:
  Script& script_;
};

inline SweepResult sweep_script(Script& script, const SweepOptions& options) {
  return sweep(*inline_pool(builder_worker(std::make_unique<ScriptedBuilder>(script))), options);
}

/// A model of `sites` layers with four tiles each, where a better tile saves 0.1% to 0.5%. Returns the least time.
inline double script_sites(Script& script, int sites, uint64_t seed) {
  std::mt19937_64 random(seed);
  std::map<std::string, std::vector<double>> changes;
  double best = 0;
  for (int site = 0; site < sites; ++site) {
    const std::string option = fmt::format("-tile@conv{}", site);
    script.advice.sites.push_back({option, "0", {"0", "1", "2", "3"}});
    std::vector<double>& by_tile = changes[option] = {0, 0, 0, 0};
    for (size_t tile = 1; tile < 4; ++tile)
      by_tile[tile] = (0.001 + 0.004 * (random() % 101) / 100) * (random() % 4 == 0 ? -1 : 2);
    best += std::ranges::min(by_tile);
  }
  script.knobs = {"scripted", {{"-fuse", {"on", "off"}, "on"}, {"-tile", {"auto"}, "auto", "", "", true}}};
  script.time = [changes](const Route& route) {
    double log_ratio = 0;
    for (const auto& [option, value] : route.settings()) {
      log_ratio += option == "-fuse" ? 0.2 * (value == "off") : changes.at(option)[value[0] - '0'];
    }
    return 0.3 * std::exp(log_ratio);
  };
  script.random.seed(seed);
  return 0.3 * std::exp(best);
}

/// Each build takes one simulated second.
class SimulatedPool final : public Pool {
 public:
  std::vector<std::unique_ptr<Worker>> workers;
  /// Whether this job takes its worker down. The worker comes back.
  std::function<bool(int worker, const Job&)> loses = [](int, const Job&) { return false; };
  std::set<int> comparers;

  [[nodiscard]] int size() const override { return static_cast<int>(workers.size()); }
  [[nodiscard]] double now() const override { return clock_; }
  void abandon(int worker) override {
    std::erase_if(due_, [&](const auto& entry) { return entry.second.worker == worker; });
  }

  void submit(int worker, const Job& job, double /*seconds*/) override {
    PN_CHECK(std::ranges::none_of(due_, [&](const auto& entry) { return entry.second.worker == worker; }));
    const auto* compare = std::get_if<CompareJob>(&job);
    if (compare) comparers.insert(worker);
    const double seconds =
        compare ? static_cast<double>(compare->routes.size()) : std::holds_alternative<TrialJob>(job);
    due_.emplace(clock_ + seconds,
                 Finished{worker, loses(worker, job) ? Failure{"lost", true} : workers[worker]->run(job)});
  }

  std::optional<Finished> wait(double seconds) override {
    if (due_.empty()) {
      clock_ += seconds;
      return std::nullopt;
    }
    auto next = due_.extract(due_.begin());
    clock_ = next.key();
    return std::move(next.mapped());
  }

 private:
  double clock_ = 0;
  std::multimap<double, Finished> due_;
};

struct OutsideRun {
  SweepResult result;
  std::vector<std::string> builds;  // With those of the confirmation.
};

inline OutsideRun sweep_landscape(const Landscape& landscape, const SweepOptions& options, int workers = 1) {
  OutsideRun run;
  SimulatedPool pool;
  for (int worker = 0; worker < workers; ++worker) {
    pool.workers.push_back(std::make_unique<OutsideWorker>(landscape, 1000 * options.seed + worker, run.builds));
  }
  run.result = sweep(pool, options);
  return run;
}

}  // namespace pn::tune::scripted
