#include "common/workload/recurrence.h"

#include <gmock/gmock.h>
#include <gtest/gtest.h>

#include <string>

#include "common/workload/parse.h"
#include "common/workload/sparse.h"
#include "tests/support/status_matchers.h"

namespace hone {
namespace {

// The statements start on line 4, and H is declared on line 3.
std::string WithH(const std::string& statements) {
  return "input X: f32[8, 4]\ninput P: i32[8]\nrecur H: f32[t:8, 4]\n" + statements;
}

std::string DefiningH(const std::string& body) { return WithH("output H[t:8, n:4] = " + body); }

TEST(RecurrenceTest, RefusesEachMistakeWhereItIs) {
  const std::string plain = "input X: f32[8, 4]\n";
  const std::pair<std::string, std::string> refusals[] = {
      {DefiningH("H[t, n]"), ":4:24: the read H[t, n] needs a step that is not computed yet"},
      {DefiningH("H[t + 1, n] if t < 7 else 0"), "t + 1 must be below t"},
      {DefiningH("H[7 - t, n]"), "7 - t must be below t; it is not at t = 0"},
      {DefiningH("sum[k:8](H[k, n] if k <= t else 0)"), "k must be below t"},
      {DefiningH("H[P[t], n]"), "limit it with min(..., t - 1)"},
      {DefiningH("H[min(P[t], t - 1), n]"), "it is not at t = 0"},
      {DefiningH("H[t - 1, n]"), "is out of range"},
      {WithH("G[t:8, n:4] = H[t - 1, n] if t > 0 else 0\noutput H[t:8, n:4] = G[7, n]"),
       "7 must be at most t"},
      {WithH("G[n:4] = H[0, n]"), ":4:10: 'G' is a part of the recurrence of line 3"},
      {DefiningH("1"), "this is i32[8, 4] with its steps along axis 0, but line 3 declares"},
      {WithH(""), ":3:7: 'H' is never defined"},
      {WithH("recur C: f32[s:8]"), "must have its steps, t:8"},
      {WithH("recur C: f32[8]"), "names just the axis of the steps"},
      {WithH("output Y[t:8] = X[t, 0]"), "an output that does not depend on the recurrence"},
      {WithH("Y[t:8] = cumsum[t](X[t, 0])"), "a running reduction cannot stand within"},
      {DefiningH("sort[k:4](H[t - 1, k] if t > 0 else 0)"), "a sort of the recurrence's own"},
      {plain + "output Y[i:8] = cumsum[k:4](X[i, k])", "runs along one of the stage's own axes"},
      {plain + "output Y[] = argmax[i:8, k:4](X[i, k])", "argmax takes one axis"},
      {plain + "output Y[r:5] = sort[k:4](X[0, k])", "must not be longer than 'k'"},
      {plain + "output Y[] = argsort[k:4](X[0, k])", "needs a last axis"},
      {plain + "output Y[r:4] = argsort[k:4](X[r, k])", "cannot depend on 'r'"},
      {plain + "output Y[] = prod[k:4](u8(X[0, k]))", "a prod of 8-bit values"},
  };
  for (const auto& [source, message] : refusals) {
    EXPECT_THAT(ParseWorkload(source),
                StatusIs(absl::StatusCode::kInvalidArgument, testing::HasSubstr(message)))
        << source;
  }
}

TEST(RecurrenceTest, AStageThatDoesNotDependOnItComesBeforeIt) {
  const std::string u = "U[t:8, n:4] = X[t, n] * 2\n";
  const std::string h = "output H[t:8, n:4] = U[7 - t, n] + (H[t - 1, n] if t > 0 else 0)";
  const Workload within = Must(ParseWorkload(WithH(u + h)));
  const Workload before = Must(
      ParseWorkload("input X: f32[8, 4]\ninput P: i32[8]\n" + u + "recur H: f32[t:8, 4]\n" + h));
  EXPECT_EQ(WorkloadKey(within), WorkloadKey(before));
  EXPECT_FALSE(RecurrenceOf(within, 2));
}

TEST(RecurrenceTest, AnAxisHasChainsOnlyIfNoReadCrossesIt) {
  const auto chains = [](const std::string& read) {
    const Workload workload = Must(ParseWorkload(DefiningH(read + " if t > 0 else X[t, n]")));
    return ChainAxesOf(workload, RecurrencesOf(workload)[0]);
  };
  EXPECT_THAT(chains("H[t - 1, n]"), testing::ElementsAre(ChainAxis{1}));
  EXPECT_THAT(chains("H[t - 1, n] + H[t - 1, 0]"), testing::IsEmpty());
}

TEST(RecurrenceTest, AStageThatAReductionAddsTakesNoNameOfTheSource) {
  const Workload workload = Must(ParseWorkload(
      "input X: f32[4]\nY[] = argmax[k:4](X[k])\noutput Y_best[] = Y[]\noutput Z[] = Y_best[]"));
  EXPECT_EQ(workload.tensors[2].name, "Y_best_");
  EXPECT_EQ(workload.tensors.back().type, Type::kI32);
}

TEST(SparseReductionTest, CountsOnlyTheTermsThatDataCanChoose) {
  const auto terms = [](const std::string& reduction) {
    return CountTerms(Must(ParseWorkload("input I: i32[101]\ninput X: f32[100]\n"
                                         "output Y[i:50] = " +
                                         reduction))
                          .tensors.back());
  };
  EXPECT_EQ(terms("sum[k:100](X[k] if I[k] == i else 0)"), 100);
  EXPECT_EQ(terms("max[k:100](k if i == I[k] else -1)"), 100);
  EXPECT_EQ(terms("sum[k:100](X[k] if I[i] <= k < I[i + 1] else 0)"), 100);
  // In these, the terms that are not chosen count too, or the target depends on the element.
  EXPECT_EQ(terms("max[k:100](X[k] if I[k] == i else 0)"), 5000);
  EXPECT_EQ(terms("sum[k:100](X[k] if I[k] + i == i else 0)"), 5000);
}

}  // namespace
}  // namespace hone
