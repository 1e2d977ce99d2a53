#include "common/index/index.h"

#include <gtest/gtest.h>

#include <array>
#include <functional>
#include <ostream>
#include <random>

#include "common/base/arithmetic.h"
#include "common/index/facts.h"

namespace hone {

std::string Text(const Index& index) {
  return index.ToString([](Var var) { return std::string(1, static_cast<char>('a' + var)); });
}
void PrintTo(const Index& index, std::ostream* out) { *out << Text(index); }
void PrintTo(const Range& range, std::ostream* out) { *out << range.low << ".." << range.high; }

namespace {

class IndexTest : public testing::Test {
 protected:
  static Facts WithExtents(std::initializer_list<int64_t> extents) {
    Facts facts;
    Var var = 0;
    for (const int64_t extent : extents) facts.SetRange(var++, {0, extent - 1});
    return facts;
  }

  const Index a_ = Index::Of(0);
  const Index b_ = Index::Of(1);
  const Index c_ = Index::Of(2);
  const Index d_ = Index::Of(3);
};

TEST_F(IndexTest, EqualSumsCompareEqual) {
  EXPECT_EQ(a_ * 2 + b_ - a_ + 3, Index(3) + b_ + a_);
  EXPECT_EQ((a_ - a_).AsConstant(), 0);
  EXPECT_EQ(Min(a_, b_), Min(b_, a_));
  EXPECT_EQ(Max(a_ + b_, a_ + 3), a_ + Max(b_, 3));
}

TEST_F(IndexTest, DivisionTakesOutWhatItCan) {
  EXPECT_EQ(FloorMod(a_ * 2 + 1, 2), Index(1));
  EXPECT_EQ(FloorDiv(a_ * 8 + b_, 4), a_ * 2 + FloorDiv(b_, 4));
  EXPECT_EQ(FloorMod(a_ * 4 + 1, 8), FloorMod(a_, 2) * 4 + 1);
  EXPECT_EQ(FloorDiv(FloorDiv(a_, 3), 5), FloorDiv(a_, 15));
  EXPECT_EQ(FloorMod(FloorMod(a_, 12), 4), FloorMod(a_, 4));
}

TEST_F(IndexTest, DigitsOfAFusedLoopJoinAgain) {
  const Index high = FloorDiv(a_, 35);
  const Index middle = FloorMod(FloorDiv(a_, 7), 5);
  const Index low = FloorMod(a_, 7);
  EXPECT_EQ((high * 35 + middle * 7 + low) * 3, a_ * 3);
  EXPECT_EQ(middle * 7 + low, FloorMod(a_, 35));
  EXPECT_EQ(FloorDiv(FloorMod(a_, 35), 7) * 7 + low + high * 35, a_);
  EXPECT_EQ(FloorDiv(a_ * 6 + b_ - 1, 4) * 4 + FloorMod(a_ * 6 + b_ - 1, 4), a_ * 6 + b_ - 1);
}

TEST_F(IndexTest, StrideIsUnknownInsideAnAtom) {
  const Index index = a_ * 5 + FloorDiv(b_, 2);
  EXPECT_EQ(index.Stride(0), 5);
  EXPECT_EQ(index.Stride(1), std::nullopt);
  EXPECT_EQ(index.Stride(2), 0);
  EXPECT_EQ(index.Vars(), (std::vector<Var>{0, 1}));
}

TEST_F(IndexTest, PrintsAsPythonWouldRead) {
  EXPECT_EQ(Text(FloorMod(a_ + b_, 3) * 2 - FloorDiv(c_, 4) - 1),
            "-(c // 4) + 2*((a + b) % 3) - 1");
  EXPECT_EQ(Text(Min(a_, 7) - b_), "-b + min(a, 7)");
}

TEST_F(IndexTest, RangesDecideAtoms) {
  const Facts facts = WithExtents({100, 8, 1, 3});
  EXPECT_EQ(facts.Simplify(FloorDiv(a_ * 8 + b_, 8)), a_);
  EXPECT_EQ(facts.Simplify(FloorDiv(a_ * 8 + b_, 32)), FloorDiv(a_, 4));
  EXPECT_EQ(facts.Simplify(FloorMod(a_ * 8 + b_, 32)), FloorMod(a_, 4) * 8 + b_);
  EXPECT_EQ(facts.Simplify(FloorMod(a_ * 2 + c_ + 1, 2)), Index(1));
  EXPECT_EQ(facts.Simplify(Min(b_, 7) + Max(a_, -1)), a_ + b_);
  EXPECT_EQ(facts.RangeOf(FloorMod(a_ * 8 + d_, 32)), (Range{0, 26}));
  EXPECT_EQ(facts.RangeOf(FloorMod(d_ + 9, 8)), (Range{1, 3}));
}

TEST_F(IndexTest, TermsThatMoveTogetherCancel) {
  const Facts facts = WithExtents({10});
  EXPECT_EQ(facts.RangeOf(Min(a_ * 6 + 6, 56) - a_ * 6), (Range{2, 6}));
  EXPECT_EQ(facts.RangeOf(a_ - FloorMod(a_, 4)), (Range{0, 8}));
  EXPECT_EQ(facts.RangeOf(a_ - FloorDiv(a_, 4) * 4), (Range{0, 3}));
  EXPECT_EQ(facts.RangeOf(FloorDiv(a_ * 3 + 3, 2) - FloorDiv(a_ * 3, 2)), (Range{1, 2}));
}

TEST_F(IndexTest, ConditionsTightenAndCombine) {
  Facts facts = WithExtents({10, 6, 3, 8});
  facts.Assume(Condition::AtMost(a_ * 6 + b_, 55));
  EXPECT_EQ(facts.RangeOf(a_ * 12 + b_ * 2 + c_), (Range{0, 112}));
  facts.Assume(Condition::Below(c_ * 8 + d_, 20));
  EXPECT_EQ(facts.RangeOf((a_ * 6 + b_) * 20 + c_ * 8 + d_), (Range{0, 56 * 20 - 1}));
  facts.Assume(Condition::AtMost(9, a_));
  EXPECT_EQ(facts.RangeOf(b_), (Range{0, 1}));
  EXPECT_EQ(facts.Decide(Condition::Below(b_, 2)), true);
  EXPECT_EQ(facts.Decide(Condition::Below(b_, 1)), std::nullopt);
}

TEST_F(IndexTest, AssumedDivisibilityRemovesTheRemainder) {
  Facts facts = WithExtents({10, 3});
  facts.Assume({FloorMod(a_ - b_ + 1, 2) * -1});
  EXPECT_EQ(facts.Simplify(FloorMod(a_ - b_ + 1, 2)), Index(0));
}

TEST_F(IndexTest, BoundsSaturate) {
  Facts facts = WithExtents({int64_t{1} << 40});
  EXPECT_EQ(facts.RangeOf(a_ * (int64_t{1} << 40)), (Range{0, Range::kUnbounded}));
  EXPECT_EQ(facts.RangeOf(FloorDiv(b_, 4) + a_), Range{});
}

TEST_F(IndexTest, DeepNestingIsAnsweredWithoutBlowingUp) {
  Index index = a_;
  for (int depth = 0; depth < 60; ++depth) {
    index = Min(FloorMod(index * 2 + a_, 1002), b_ + 500) + FloorDiv(a_, 3);
  }
  EXPECT_LE(WithExtents({9, 9}).RangeOf(index).high, 510);
}

constexpr int kVars = 3;
using Values = std::array<int64_t, kVars>;

// An index beside the plain arithmetic that it stands for.
struct Sample {
  Index index;
  std::function<int64_t(const Values&)> value;
};

class Generator {
 public:
  explicit Generator(int seed) : random_(seed) {}

  int Between(int low, int high) { return low + static_cast<int>(random_() % (high - low + 1)); }

  Sample Expression(int depth) {
    if (depth == 0) {
      const Var var = Between(0, kVars - 1);
      const int64_t k = std::array{1, 1, 1, -1, 2, 3, 4, 6, 8, 0}[Between(0, 9)];
      const int64_t offset = Between(-3, 3) * Between(0, 1);
      return {Index::Of(var) * k + offset, [=](const Values& v) { return v[var] * k + offset; }};
    }
    const auto [x, f] = Expression(Between(0, depth - 1));
    const auto [y, g] = Expression(depth - 1);
    const int64_t k = std::array{2, 2, 3, 4, 4, 6, 8, 12, 16, -2, -3, 1}[Between(0, 11)];
    switch (Between(0, 8)) {
      case 0:
        return {x - y, [f = f, g = g](const Values& v) { return f(v) - g(v); }};
      case 1:
        return {FloorDiv(y, k), [g = g, k](const Values& v) { return FloorDiv(g(v), k); }};
      case 2:
        return {FloorMod(y, k), [g = g, k](const Values& v) { return FloorMod(g(v), k); }};
      case 3:
        return {Min(x, y), [f = f, g = g](const Values& v) { return std::min(f(v), g(v)); }};
      case 4:
        return {Max(x, y), [f = f, g = g](const Values& v) { return std::max(f(v), g(v)); }};
      case 5:
        return {FloorMod(FloorDiv(y, k), 3) * k + FloorMod(y, k), [g = g, k](const Values& v) {
                  return FloorMod(FloorDiv(g(v), k), 3) * k + FloorMod(g(v), k);
                }};
      case 6:
        return {FloorDiv(y, k) * k + x + FloorMod(y, k),
                [f = f, g = g](const Values& v) { return f(v) + g(v); }};
      default:
        return {x * k + y, [f = f, g = g, k](const Values& v) { return f(v) * k + g(v); }};
    }
  }

 private:
  std::mt19937 random_;
};

TEST(IndexPropertyTest, EveryAnswerAgreesWithEnumeration) {
  int points = 0;
  for (int seed = 0; seed < 6000; ++seed) {
    Generator random(seed);
    Facts facts;
    std::vector<Values> domain(1);
    for (Var var = 0; var < kVars; ++var) {
      const int low = random.Between(-4, 4) * random.Between(0, 1);
      const int high = low + random.Between(0, 5);
      facts.SetRange(var, {low, high});
      for (Values values : std::exchange(domain, {})) {
        for (values[var] = low; values[var] <= high; ++values[var]) domain.push_back(values);
      }
    }
    Sample sample = random.Expression(random.Between(1, 4));
    for (int left = random.Between(0, 3); left > 0; --left) {
      const Sample slack = random.Expression(random.Between(0, 2));
      facts.Assume({slack.index});
      std::erase_if(domain, [&](const Values& values) { return slack.value(values) < 0; });
      const int64_t k = random.Between(-2, 2);
      sample = {sample.index + slack.index * k, [sample, slack, k](const Values& values) {
                  return sample.value(values) + slack.value(values) * k;
                }};
    }
    const Sample replacement = random.Expression(1);
    const Index substituted = sample.index.Substitute(0, replacement.index);
    const Range range = facts.RangeOf(sample.index);
    const Index simplified = facts.Simplify(sample.index);
    SCOPED_TRACE("seed " + std::to_string(seed) + ": " + Text(sample.index));
    for (const Values& values : domain) {
      const auto value_of = [&](Var var) { return values[var]; };
      const int64_t expected = sample.value(values);
      ASSERT_EQ(sample.index.Evaluate(value_of), expected);
      ASSERT_EQ(simplified.Evaluate(value_of), expected) << Text(simplified);
      ASSERT_LE(range.low, expected);
      ASSERT_GE(range.high, expected);
      ASSERT_EQ(substituted.Evaluate(value_of),
                sample.value({replacement.value(values), values[1], values[2]}));
      ++points;
    }
  }
  EXPECT_GT(points, 50000);
}

}  // namespace
}  // namespace hone
