#include "accuracy/losses.h"

#include <gtest/gtest.h>

#include <cmath>
#include <fstream>
#include <nlohmann/json.hpp>

namespace pn::accuracy {
namespace {

Tensor vector_of(const std::vector<float>& values) {
  return Tensor::from_floats({static_cast<int64_t>(values.size())}, values);
}

TEST(Losses, AgreeWithTrtexec) {
  std::ifstream cases("../shared/trtexec/loss-cases.jsonl");
  if (!cases) GTEST_SKIP() << "../shared/trtexec is absent";
  int checked = 0;
  for (std::string line; std::getline(cases, line);) {
    if (line.find("non_finite") != std::string::npos) continue;
    const auto row = nlohmann::json::parse(line);
    const Loss loss = parse_loss(row["algorithm"].get<std::string>());
    if (loss == Loss::Cosine && row["actual"] == row["reference"] && row["loss"] == 1.0) continue;  // Equal zeros.
    const double expected = row["loss"];
    EXPECT_NEAR(compute_loss(loss, vector_of(row["actual"]), vector_of(row["reference"]), {row["atol"], row["rtol"]}),
                expected, 1e-12 + 1e-9 * expected)
        << line;
    ++checked;
  }
  EXPECT_GE(checked, 25);
}

TEST(Losses, AStrayValueIsInfinitelyBadAndASharedOneIsNot) {
  for (const Loss loss : {Loss::L0, Loss::L1, Loss::L2, Loss::LInf, Loss::Cosine}) {
    for (const float odd : {NAN, INFINITY}) {
      EXPECT_EQ(compute_loss(loss, vector_of({1, odd}), vector_of({1, 2})), INFINITY);
      EXPECT_EQ(compute_loss(loss, vector_of({1, odd}), vector_of({1, odd})), 0);
    }
  }
}

TEST(Losses, TellLargeIntegersApart) {
  const int64_t large = int64_t{1} << 60;
  EXPECT_EQ(compute_loss(Loss::LInf, Tensor::from_integers({1}, {large + 1}), Tensor::from_integers({1}, {large})), 1);
}

}  // namespace
}  // namespace pn::accuracy
