// The index algebra: its text must mean what was built, and must simplify enough for vector accesses.
#include "cuda/lower/index.h"

#include <gtest/gtest.h>

#include "cuda/lower/code.h"

#include <random>

namespace pn::cuda {
namespace {

/// Evaluates Index::text() for the variables a, b and c.
class IndexText {
 public:
  IndexText(std::string text, const Shape& variables) : text_(std::move(text)), variables_(variables) {}

  int64_t sum() {
    int64_t total = take("-") ? -product() : product();
    while (true) {
      if (take(" + ")) {
        total += product();
      } else if (take(" - ")) {
        total -= product();
      } else {
        return total;
      }
    }
  }

  bool test() {
    if (text_ == "true" || text_ == "false") return text_ == "true";
    const int64_t left = sum();
    take(" < ");
    return left < sum();
  }

 private:
  bool take(std::string_view word) {
    if (text_.compare(at_, word.size(), word) != 0) return false;
    at_ += word.size();
    return true;
  }

  int64_t product() {
    const int64_t left = atom();
    return take(" * ") ? left * atom() : left;
  }

  int64_t atom() {
    const bool quotient = take("quot(");
    if (quotient || take("rest(")) {
      const int64_t dividend = sum();
      take(", ");
      const int64_t divisor = atom();
      take(")");
      EXPECT_GE(dividend, 0) << "the device divides unsigned numbers: " << text_;
      return quotient ? dividend / divisor : dividend % divisor;
    }
    if (text_[at_] >= 'a') return variables_[text_[at_++] - 'a'];
    size_t length = 0;
    const int64_t number = std::stoll(text_.substr(at_), &length);
    at_ += length;
    return number;
  }

  std::string text_;
  Shape variables_;
  size_t at_ = 0;
};

TEST(Index, RandomArithmeticKeepsItsValueAndItsRange) {
  std::mt19937 random(7);
  const auto below = [&](int64_t bound) { return static_cast<int64_t>(random() % bound); };
  for (int round = 0; round < 1500; ++round) {
    Shape variables;
    std::vector<std::pair<Index, int64_t>> made;
    for (const char* name : {"a", "b", "c"}) {
      const int64_t extent = 1 + below(below(2) == 0 ? 6 : 200);
      variables.push_back(below(extent));
      made.emplace_back(Index::variable(name, extent), variables.back());
    }
    for (int step = 0; step < 8; ++step) {
      const auto [x, value] = made[below(std::ssize(made))];
      const auto [y, other] = made[below(std::ssize(made))];
      const int64_t number = 1 + below(12);
      const int64_t remainder = (value % number + number) % number;
      const std::array<std::pair<Index, int64_t>, 5> results{{{x * number + y, value * number + other},
                                                              {x - y - number, value - other - number},
                                                              {x / number, (value - remainder) / number},
                                                              {x % number, remainder},
                                                              {x / number * number + x % number + y, value + other}}};
      const auto& [index, expected] = made.emplace_back(results[below(5)]);
      ASSERT_EQ(IndexText(index.text(), variables).sum(), expected) << index.text();
      ASSERT_TRUE(index.low().number() <= expected && expected <= index.high().number()) << index.text();
      ASSERT_EQ(IndexText(index.below(number), variables).test(), expected < number) << index.below(number);
    }
  }
}

/// The text with each placeholder's value in its place.
std::string with_values(std::string text, SymbolValues values) {
  for (size_t mark = 0; (mark = text.find('$')) != std::string::npos;) {
    const size_t length = text.find('}', mark) + 1 - mark;
    text.replace(mark, length, std::to_string(Size::from_key(text.substr(mark + 3, length - 4)).at(values)));
  }
  return text;
}

TEST(Index, RandomArithmeticOnOpenSizesKeepsItsValueAndItsRange) {
  std::mt19937 random(8);
  const auto below = [&](int64_t bound) { return static_cast<int64_t>(random() % bound); };
  const Size height(Symbol{0, 1, 40, 8});
  const Size width(Symbol{1, 1, 9, 3});
  const Sizes sizes{height, width, width * 4, height * width, (height + 1) / 2, height + 3, 2, 8};
  for (int round = 0; round < 300; ++round) {
    const Shape symbols{1 + below(40), 1 + below(9)};
    Shape variables;
    std::vector<std::pair<Index, int64_t>> made;
    for (const char* name : {"a", "b", "c"}) {
      const Size extent = sizes[below(8)] * sizes[below(8)];
      variables.push_back(below(extent.at(symbols)));
      made.emplace_back(Index::variable(name, extent), variables.back());
    }
    for (int step = 0; step < 4; ++step) {
      const auto [x, value] = made[below(std::ssize(made))];
      const auto [y, other] = made[below(std::ssize(made))];
      const Size& size = sizes[below(8)];
      const int64_t number = size.at(symbols);
      const int64_t remainder = (value % number + number) % number;
      const int64_t choice = below(4);
      const Index index = choice == 0 ? x * size + y : choice == 1 ? x - y - size : choice == 2 ? x / size : x % size;
      const int64_t expected =
          std::array{value * number + other, value - other - number, (value - remainder) / number, remainder}[choice];
      made.emplace_back(index, expected);
      ASSERT_EQ(IndexText(with_values(index.text(), symbols), variables).sum(), expected) << index.text();
      ASSERT_TRUE(index.low().at(symbols) <= expected && expected <= index.high().at(symbols)) << index.text();
      ASSERT_EQ(IndexText(with_values(index.below(size), symbols), variables).test(), expected < number);
    }
  }
}

TEST(Index, AReshapeAndItsInverseCancel) {
  const Size side(Symbol{1, 1, 300, 20});
  for (const Sizes& shape : {Sizes{3, 20, 7, 16}, Sizes{Size(Symbol{0, 1, 8, 1}), side, (side + 1) / 2, 16}}) {
    const Index flat = Index::variable("a", shape.count());
    EXPECT_EQ(dot(unflatten(flat, shape), shape.strides()).text(), "a");
  }
}

TEST(Index, LanesStayAdjacentThroughADivision) {
  const Index first = Index::variable("a", 1000) * 8;
  const auto offset = [](const Index& flat) { return dot(unflatten(flat, {100, 80}), {96, 1}); };
  EXPECT_TRUE(offset(first).is_multiple_of(8));
  EXPECT_EQ((offset(first + 7) - offset(first)).constant(), 7);
  EXPECT_EQ(first.below(48), (first + 7).below(48));
}

}  // namespace
}  // namespace pn::cuda
