#include "graph/size.h"

#include <gtest/gtest.h>

#include <cmath>
#include <random>

#include "graph/size_table.h"
#include "graph/symbols.h"
#include "graph/view.h"

namespace pn {
namespace {

const Size kBatch(Symbol{0, 1, 16, 4});
const Size kHeight(Symbol{1, 0, 1280, 640});
const Size kWidth(Symbol{2, 2, 40, 20});

/// A size, beside the same arithmetic on plain numbers.
struct Twin {
  Size size;
  std::function<int64_t(SymbolValues)> value;
};

int64_t rounded_down(int64_t a, int64_t b) { return b == 0 ? 0 : int64_t(std::floor(static_cast<long double>(a) / b)); }

Twin random_twin(std::mt19937& random, int depth) {
  if (depth == 0) {
    const int choice = int(random() % 6);
    const int64_t number = int64_t(random() % 40) - 6;
    if (choice > 2) return {number, [=](SymbolValues) { return number; }};
    return {std::array{kBatch, kHeight, kWidth}[choice], [=](SymbolValues values) { return values[choice]; }};
  }
  const Twin a = random_twin(random, depth - 1);
  const Twin b = random_twin(random, int(random() % depth));
  const auto with = [&](const Size& size, int64_t (*apply)(int64_t, int64_t)) {
    return Twin{size, [=](SymbolValues values) { return apply(a.value(values), b.value(values)); }};
  };
  switch (random() % 8) {
    case 0:
      return with(a.size + b.size, [](int64_t x, int64_t y) { return x + y; });
    case 1:
      return with(a.size - b.size, [](int64_t x, int64_t y) { return x - y; });
    case 2:
      return with(a.size * b.size, [](int64_t x, int64_t y) { return x * y; });
    case 3:
      return with(least(a.size, b.size), [](int64_t x, int64_t y) { return std::min(x, y); });
    case 4:
      return with(greatest(a.size, b.size), [](int64_t x, int64_t y) { return std::max(x, y); });
    case 5:
      return b.size.low() > 0 ? with(a.size % b.size, [](int64_t x, int64_t y) { return x - rounded_down(x, y) * y; })
                              : a;
    default:
      return b.size.low() > 0 || b.size.high() < 0 ? with(a.size / b.size, rounded_down) : a;
  }
}

std::vector<int64_t> random_values(std::mt19937& random) {
  std::vector<int64_t> values;
  for (const Size& size : {kBatch, kHeight, kWidth}) {
    const auto choice = random() % 4;
    values.push_back(choice == 0   ? size.low()
                     : choice == 1 ? size.high()
                                   : size.low() + int64_t(random() % (size.high() - size.low() + 1)));
  }
  return values;
}

TEST(Size, AgreesWithPlainArithmetic) {
  std::mt19937 random(1);
  int proved = 0;
  for (int round = 0; round < 1500; ++round) {
    const Twin a = random_twin(random, 1 + round % 4);
    const Twin b = random_twin(random, round % 3);
    const bool at_most = surely_at_most(a.size, b.size);
    proved += at_most ? 1 : 0;
    ASSERT_EQ(Size::from_key(a.size.key()), a.size);
    ASSERT_EQ(a.size.typical(), a.value(std::vector<int64_t>{4, 640, 20})) << a.size.text();
    SizeTable table;
    const int32_t place = table.add(a.size);
    std::vector<int64_t> results;
    for (int point = 0; point < 12; ++point) {
      const std::vector<int64_t> values = random_values(random);
      const int64_t value = a.value(values);
      table.evaluate(values, results);
      ASSERT_EQ(a.size.at(values), value) << a.size.text();
      ASSERT_EQ(results[place], value) << a.size.text();
      ASSERT_TRUE(a.size.low() <= value && value <= a.size.high()) << a.size.text();
      ASSERT_TRUE(a.size == 0 || value % a.size.factor() == 0) << a.size.text();
      ASSERT_TRUE(!at_most || value <= b.value(values)) << a.size.text() << " <= " << b.size.text();
      if (point == 0) {
        ASSERT_EQ(a.size.substituted([&](const Symbol& symbol) { return values[symbol.index]; }), value);
      }
    }
  }
  EXPECT_GT(proved, 200);
}

TEST(Size, EqualExpressionsTakeOneForm) {
  const auto halved = [](const Size& side) { return (side + 2 - 3) / 2 + 1; };
  EXPECT_EQ(halved(halved(kWidth * 32)), kWidth * 8);
  EXPECT_EQ(halved(halved(kHeight)), ceil_div(kHeight, 4));
  EXPECT_EQ((kBatch * (kHeight + 1) * (kWidth + 3) * 6) / ((kWidth + 3) * 2), kBatch * (kHeight + 1) * 3);
  EXPECT_EQ(kHeight + (7 - kHeight % 7) % 7, round_up(kHeight, 7));
  EXPECT_EQ(least(kHeight, INT64_MAX), kHeight);
  EXPECT_EQ(least(kHeight / 2, kHeight), kHeight / 2);
  EXPECT_EQ((kBatch * 2 + (kHeight + 1) / 2).text(), "(s1 + 1)/2 + 2*s0");
}

TEST(Size, ProvesWhatBoundsAloneCannot) {
  EXPECT_TRUE(surely_at_most(kWidth, kBatch * kWidth));
  EXPECT_TRUE(surely_at_most(kHeight / 8 * 8, kHeight));
  EXPECT_TRUE(surely_less(kHeight % 7, 7));
  EXPECT_TRUE(surely_at_most(0, kHeight - least(kHeight, 5)));
  EXPECT_FALSE(surely_at_most(kWidth, kHeight));
}

TEST(Size, DamagedKeysAreRefused) {
  for (const char* key : {"", "1*", "1*s(0,5,1,3)", "1*s(-1,1,5,3)", "1*q(1,2", "1+x"}) {
    EXPECT_THROW(Size::from_key(key), Error) << key;
  }
}

TEST(Size, ShapesAreSolvedForTheirSymbols) {
  const Sizes sizes{kBatch, 3, kWidth * 32 + 1, kBatch};
  std::vector<int64_t> values;
  ASSERT_TRUE(solve_sizes(sizes, {5, 3, 97, 5}, values));
  EXPECT_EQ(values, (std::vector<int64_t>{5, kUnsolved, 3}));
  for (const Shape& shape : std::vector<Shape>{{5, 3, 96, 5}, {5, 3, 97, 6}, {17, 3, 97, 17}, {5, 4, 97, 5}}) {
    EXPECT_FALSE(solve_sizes(sizes, shape, values = {})) << shape_text(shape);
  }
}

TEST(Size, ViewsFollowOpenShapes) {
  const View image = View::in_order({kBatch, 8, kHeight, kWidth}, channels_last_order(4));
  const auto rows = apply_view(op::Reshape{{kBatch, 8, kHeight * kWidth}}, image);
  EXPECT_EQ(rows.value_or(View{}).strides, (Sizes{kHeight * kWidth * 8, 1, 8}));
  EXPECT_FALSE(apply_view(op::Reshape{{kBatch, kHeight * kWidth * 8}}, image));
}

TEST(Size, RulesRecordWhatTheyCannotProve) {
  std::vector<Condition> conditions;
  const auto joined =
      infer_outputs(op::Concat{0}, {{DType::F32, {1, kHeight}}, {DType::F32, {2, kHeight / 2 * 2}}}, &conditions);
  EXPECT_EQ(joined[0].shape, (Sizes{3, kHeight}));
  ASSERT_EQ(conditions.size(), 1);
  EXPECT_TRUE(conditions[0].holds_at(std::vector<int64_t>{1, 6}));
  EXPECT_FALSE(conditions[0].holds_at(std::vector<int64_t>{1, 7}));
  EXPECT_THROW(infer_outputs(op::Concat{0}, {{DType::F32, {1, kHeight}}, {DType::F32, {1, kHeight + 1}}}, &conditions),
               Error);
}

}  // namespace
}  // namespace pn
