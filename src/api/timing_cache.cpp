// The file is text: a line that names the format, then a line for each entry, with its key, a tab and its route.
#include "api/timing_cache.h"

#include "base/hash.h"
#include "base/log.h"
#include "route/compact_route.h"
#include "vision/text.h"

namespace pn::api {
namespace {

constexpr std::string_view kTimingCacheHeader = "pacenote timing cache 1";

std::string timing_key(const std::string& model_hash, const engine::InputShapes& shapes, std::string_view precision,
                       bool allow_tf32, const Target& target) {
  Writer writer;
  writer(model_hash, shapes, std::string(precision), allow_tf32, target.architecture, target.device_name);
  return sha256(writer.bytes());
}

std::map<std::string, CompactRoute> read_timing_cache(const fs::path& path) {
  std::map<std::string, CompactRoute> routes;
  if (std::error_code ignored; !fs::is_regular_file(path, ignored)) return routes;
  std::string text = read_file(path);
  std::erase(text, '\r');
  const std::vector<std::string_view> lines = vision::pieces(text, "\n");
  if (!lines.empty() && lines.front() != kTimingCacheHeader) {
    fail("'{}' is not a timing cache that this Pacenote reads, so it is left alone. Name a new --timingCacheFile.",
         path.string());
  }
  for (const std::string_view line : lines) {
    if (const size_t tab = line.find('\t'); tab != std::string::npos)
      routes[std::string(line.substr(0, tab))] = CompactRoute::as_written(std::string(line.substr(tab + 1)));
  }
  return routes;
}

}  // namespace

void check_timing_cache(const fs::path& cache) {
  check_writable(cache);
  read_timing_cache(cache);
}

std::optional<engine::CheckedEngine> build_recalled(const fs::path& cache, engine::Builder& builder) {
  const auto routes = read_timing_cache(cache);
  const engine::BuildOptions& options = builder.options();
  const auto found =
      routes.find(timing_key(builder.model().hash(), builder.profiles().front().opt, name_of(options.precision),
                             options.target.allow_tf32, builder.backend().target()));
  if (found == routes.end()) return std::nullopt;
  log::info("Using the route that {} holds for this model.", cache.string());
  std::string obstacle;
  try {
    engine::CheckedEngine checked = builder.build(found->second.expanded());
    if (checked.verdict.passed()) return checked;
    obstacle = checked.verdict.reason;
  } catch (const Error& error) {
    obstacle = error.what();
  }
  log::warning("That route does not suit this build, which goes on without it. Tune again to replace it. {}", obstacle);
  return std::nullopt;
}

void remember_route(const fs::path& cache, const engine::Engine& engine) {
  auto routes = read_timing_cache(cache);
  routes[timing_key(engine.model_hash, engine.profiles().front().opt, engine.precision, engine.allow_tf32,
                    engine.target)] = CompactRoute::as_written(engine.route);
  std::string text = fmt::format("{}\n", kTimingCacheHeader);
  for (const auto& [key, route] : routes) text += fmt::format("{}\t{}\n", key, route.text());
  write_file(cache, text);
}

}  // namespace pn::api
