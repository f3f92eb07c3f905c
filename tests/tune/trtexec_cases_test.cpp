// Answers that came from running trtexec's own parser and search.
#include <gtest/gtest.h>

#include <fstream>
#include <nlohmann/json.hpp>

#include "base/files.h"
#include "tune/search/search.h"

namespace pn::tune {
namespace {

std::vector<std::string> drain(Search& search) {
  std::vector<std::string> routes;
  while (const auto request = search.ask({})) routes.push_back(std::get<Proposal>(*request).route.text());
  return routes;
}

void check_routes(const nlohmann::json& known, const Expression& expression) {
  const auto search = listed_search(parse_search(known["search"].get<std::string>()), expression);
  const std::vector<std::string> routes = drain(*search);
  ASSERT_EQ(routes, known["routes"].get<std::vector<std::string>>());
  if (!known.contains("phase1_times")) return;
  for (size_t i = 0; i < routes.size(); ++i) {
    const nlohmann::json& ms = known["phase1_times"][i];
    search->tell({.route = CompactRoute::as_written(routes[i]),
                  .result = ms.is_null() ? Measurement{} : Measurement{.status = Status::Passed, .ms = ms}});
  }
  EXPECT_EQ(drain(*search), known["phase2_routes"].get<std::vector<std::string>>());
}

void check_count(const nlohmann::json& known, const Expression& expression) {
  const bool full = known["search"] == "full";
  const std::vector<Point> scan = expression.single_changes();
  EXPECT_EQ(full ? expression.combination_count() : std::to_string(scan.size()), known["count"].get<std::string>());
  for (const auto& entry : known["indexed"].items()) {
    std::optional<Point> point = full ? expression.combination(entry.key()) : std::nullopt;
    if (!full && std::stoul(entry.key()) < scan.size()) point = scan[std::stoul(entry.key())];
    EXPECT_EQ(point ? nlohmann::json(expression.route(*point).text()) : nlohmann::json(), entry.value());
  }
}

TEST(TrtexecCases, AllHold) {
  std::ifstream cases("../shared/trtexec/route-cases.jsonl");
  if (!cases) GTEST_SKIP() << "../shared/trtexec is absent";
  const KnobDatabase knobs = KnobDatabase::parse(read_file("../shared/trtexec/route-knobs.json"));
  int count = 0;
  for (std::string line; std::getline(cases, line); ++count) {
    SCOPED_TRACE(line.substr(0, 200));
    const auto known = nlohmann::json::parse(line);
    try {
      const Expression expression = Expression::parse(known["expr"].get<std::string>(), knobs);
      ASSERT_FALSE(known.contains("error"));
      known.contains("count") ? check_count(known, expression) : check_routes(known, expression);
    } catch (const ExpressionError& error) {
      EXPECT_EQ(error.kind(), known.value("error", ""));
    }
  }
  EXPECT_GT(count, 80);
}

}  // namespace
}  // namespace pn::tune
