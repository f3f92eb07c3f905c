#include "tune/plan.h"

#include <fmt/format.h>

#include <algorithm>
#include <array>

#include "base/error.h"
#include "base/files.h"
#include "base/log.h"

namespace pn::tune {
namespace {

constexpr std::array<std::string_view, 5> kSearchNames = {"fast", "full", "mixed", "mixed-fast", "auto"};
constexpr std::array<std::string_view, 3> kObjectiveNames = {"latency", "p99", "throughput"};
constexpr int64_t kMostRoutesListed = 100'000;
constexpr size_t kHints = 3;

template <class Enum, class Names>
Enum parse_name(std::string_view kind, std::string_view name, const Names& names) {
  const auto found = std::ranges::find(names, name);
  if (found == names.end()) fail("There is no {} '{}'. Choose one of: {}.", kind, name, fmt::join(names, ", "));
  return static_cast<Enum>(found - names.begin());
}

}  // namespace

SearchKind parse_search(std::string_view name) { return parse_name<SearchKind>("search", name, kSearchNames); }
Objective parse_objective(std::string_view name) { return parse_name<Objective>("objective", name, kObjectiveNames); }
std::string_view name_of(SearchKind search) { return kSearchNames[static_cast<size_t>(search)]; }
std::string_view name_of(Objective objective) { return kObjectiveNames[static_cast<size_t>(objective)]; }

void check_options(const SweepOptions& options) {
  if (options.save_all_engines && options.engine.empty()) fail("--saveAllEngines needs --saveEngine=FILE.");
  if (options.resume && options.cache.empty()) fail("--continue needs --tuningCacheFile=FILE.");
  if (!options.warm_start.empty() && options.search != SearchKind::Auto) {
    fail("--warmStart needs --tuningSearch=auto: the other searches try a fixed list of routes.");
  }
  for (const fs::path& output : {options.engine, options.cache, options.report}) {
    if (!output.empty()) check_writable(output);
  }
  const std::array<std::pair<const char*, fs::path>, 4> files = {{{"--onnx", options.provenance.model},
                                                                  {"--saveEngine", options.engine},
                                                                  {"--tuningCacheFile", options.cache},
                                                                  {"--report", options.report}}};
  const auto resolved = [](const fs::path& path) { return fs::weakly_canonical(fs::absolute(path)); };
  for (size_t second = 1; second < files.size(); ++second) {
    for (size_t first = 0; first < second; ++first) {
      const fs::path& path = files[first].second;
      if (path.empty() || files[second].second.empty() || fs::is_other(path)) continue;
      if (resolved(path) != resolved(files[second].second)) continue;
      fail("{} and {} both name '{}'. Give each a file of its own.", files[first].first, files[second].first,
           path.string());
    }
  }
}

Expression expression_for(const KnobDatabase& knobs, const SweepOptions& options) {
  if (!options.expression) return Expression::everything(knobs, options.pinned);
  Expression expression = Expression::parse(*options.expression, knobs);
  std::string pins;
  for (const auto& [option, value] : options.pinned.settings()) {
    if (std::ranges::count(expression.terms(), option, &Term::option) == 0)
      pins += fmt::format(" {}={}", option, value);
  }
  return pins.empty() ? expression : Expression::parse(*options.expression + pins, knobs);
}

JournalHeader header_for(const Description& builder, const Expression& expression, const SweepOptions& options) {
  JournalHeader header{.tuner_version = builder.knobs.version,
                       .search = std::string(name_of(options.search)),
                       .default_route = builder.knobs.default_route(),
                       .expression = expression.text(),
                       .expression_given = options.expression.has_value(),
                       .engine = options.engine.empty() ? "" : fs::absolute(options.engine).string(),
                       .provenance = options.provenance,
                       .identity = builder.identity};
  header.identity["objective"] = name_of(options.objective);
  header.identity["memory cap"] = std::to_string(options.max_device_bytes);
  return header;
}

std::string changes_between(const JournalHeader& before, const JournalHeader& now) {
  std::vector<std::string> changes;
  const auto compare = [&](std::string_view what, const std::string& old, const std::string& present) {
    if (old == present) return;
    const bool is_hash = old.size() == 64 && old.find_first_not_of("0123456789abcdef") == std::string::npos;
    changes.push_back(is_hash ? fmt::format("the {} changed", what)
                              : fmt::format("the {} changed from '{:.200}' to '{:.200}'", what, old, present));
  };
  compare("tuner version", before.tuner_version, now.tuner_version);
  Identity earlier = before.identity;
  for (const auto& [key, value] : now.identity) compare(key, earlier[key], value);
  compare("search", before.search, now.search);
  if (changes.empty()) compare("route expression", before.expression, now.expression);
  if (changes.empty()) compare("default route", before.default_route.text(), now.default_route.text());
  return fmt::format("{}", fmt::join(changes, "; "));
}

Route difference(const Route& route, const Route& base) {
  Route changes;
  for (const auto& [option, value] : route.settings()) {
    const std::string* usual = base.find(option);
    if (!usual || *usual != value) changes.set(option, value);
  }
  return changes;
}

std::vector<Route> hints_from(const fs::path& cache) {
  if (cache.empty()) return {};
  auto [header, trials] = read_journal(cache);
  std::erase_if(trials, [](const Trial& trial) { return !trial.result.passed(); });
  const int64_t winner = header.outcome ? header.outcome->winner : -1;
  std::ranges::sort(trials, {}, [&](const Trial& trial) { return std::pair(trial.index != winner, trial.result.ms); });
  const Route defaults = header.default_route.expanded();
  std::vector<Route> hints;
  for (size_t i = 0; i < std::min(kHints, trials.size()); ++i) {
    hints.push_back(difference(trials[i].route.expanded(), defaults));
  }
  if (hints.empty()) return hints;
  // Its sites may not suit other shapes, while its model-wide knobs still do.
  Route knobs;
  for (const auto& [option, value] : hints.front().settings()) {
    if (option.find('@') == std::string::npos) knobs.set(option, value);
  }
  if (knobs != hints.front()) hints.push_back(std::move(knobs));
  return hints;
}

void list_routes(const KnobDatabase& knobs, const SweepOptions& options) {
  if (options.search != SearchKind::Fast && options.search != SearchKind::Full) {
    fail(
        "--dryRun cannot list the routes of the {} search, which depend on measurements. Use --tuningSearch=fast or "
        "full.",
        name_of(options.search));
  }
  const Expression expression = expression_for(knobs, options);
  log::info("Expanded to {} build route configurations", options.search == SearchKind::Full
                                                             ? expression.combination_count()
                                                             : std::to_string(expression.single_changes().size()));
  const std::unique_ptr<Search> search = listed_search(options.search, expression);
  const int64_t most = options.max_trials > 0 ? options.max_trials : kMostRoutesListed;
  for (int64_t index = 0; const auto request = search->ask({}); ++index) {
    if (index == most) return log::info("Only the first {} are listed; --tuningTrials=N sets how many.", most);
    log::info("[{}]:{}", index, std::get<Proposal>(*request).route.text());
  }
}

}  // namespace pn::tune
