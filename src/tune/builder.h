// What the tuner needs from a compiler that runs in this process. The tuner does the rest: worker processes, timing
// statistics, interleaving, measuring equal engines once, and choosing what to save.
#pragma once

#include <cstdint>
#include <filesystem>
#include <map>
#include <memory>
#include <string>
#include <vector>

#include "route/knob_database.h"
#include "route/route.h"

namespace pn::tune {

enum class Check : uint8_t {
  Quick,  // A sample or two, for screening. It should fail only what Full would fail, or else narrowly.
  Full,   // Every sample. No engine is saved without it.
};

struct Verdict {
  bool passed = true;
  std::string reason;                    // Why not, in one line.
  std::map<std::string, double> losses;  // The worst over the samples, by output or by measure. May be NaN.
  double strain = 0;                     // The worst loss over its limit: 1 is the edge of the gate.
  std::string summary;                   // The accuracy kept, in one line for people.
};

struct LayerTime {
  std::string name;
  std::string tactic;
  double ms = 0;
};

/// What the results depend on, as text or hashes, under the keys "model", "data", "shapes", "hardware" and
/// "settings" (the gate's limits, and flags that change builds). A sweep resumes only if all are unchanged.
using Identity = std::map<std::string, std::string>;

/// One built engine. A few are alive at once, and run in turn. It may put off loading until it is first run.
class Candidate {
 public:
  virtual ~Candidate() = default;

  /// Equal for two candidates only if they are the same engine.
  [[nodiscard]] virtual std::string fingerprint() const = 0;
  [[nodiscard]] virtual Route resolved_route() const = 0;
  /// Weights and activations.
  [[nodiscard]] virtual int64_t device_bytes() const = 0;

  virtual Verdict check(Check depth) = 0;
  /// The milliseconds of one inference on a real sample, waited for.
  virtual double time_one() = 0;
  /// The milliseconds per inference when `runs` of them are queued back to back.
  virtual double time_queued(int runs) = 0;
  virtual std::vector<LayerTime> profile() = 0;
  /// Lets the next run load it anew. False if only a new build can.
  virtual bool unload() { return false; }
  /// Writes the engine file, whole or not at all.
  virtual void save(const std::filesystem::path& path) = 0;
};

/// Builds one model for one device. Any exception from it or from a Candidate costs that trial only.
class Builder {
 public:
  virtual ~Builder() = default;

  /// The knobs worth searching for this model, each with the default and the values that the user's flags allow.
  virtual KnobDatabase knobs() = 0;
  virtual Identity identity() = 0;
  /// Overrides for sites that the build never meets are ignored, silently.
  virtual std::unique_ptr<Candidate> build(const Route& route) = 0;

  /// A hint that these routes come next. It must ignore those that cannot be built.
  virtual void prefetch(const std::vector<Route>& /*routes*/) {}
  /// False while a prefetched route is still being built. The search may try others first.
  virtual bool is_ready(const Route& /*route*/) { return true; }
  /// Changes so broad, such as the precision, that advice on layers should wait for them. Found in about `seconds`.
  virtual std::vector<Route> openings(const Route& /*route*/, double /*seconds*/) { return {}; }
  /// In place of those, where `route` is inaccurate: changes that may mend it.
  virtual std::vector<Route> remedies(const Route& /*route*/, double /*seconds*/) { return {}; }
  /// What to try after `route`, found in about `seconds`. The advised routes are applied on top of `route`.
  virtual Advice advise(const Route& /*route*/, double /*seconds*/) { return {}; }
  /// Asked after an exception. False, as when the CUDA context is poisoned, has the worker process replaced.
  virtual bool healthy() { return false; }
};

}  // namespace pn::tune
