// The analytic estimate against times that were measured. Each file in measured/ has a target, a
// built-in workload with its parameters, and a line "MICROSECONDS | SCHEDULE" for each schedule.

#include "coordinator/estimate/estimate.h"

#include <algorithm>
#include <cmath>
#include <fstream>
#include <map>

#include "absl/strings/str_split.h"
#include "common/plan/make_plan.h"
#include "common/schedule/template.h"
#include "common/workload/builtins.h"
#include "common/workload/parse.h"
#include "tests/support/status_matchers.h"

namespace hone {
namespace {

// Returns Spearman's coefficient: 1 if the two lists are in the same order, and 0 if unrelated.
double RankCorrelation(const std::vector<double>& a, const std::vector<double>& b) {
  const auto rank = [](const std::vector<double>& all, double one) {
    const auto below = std::ranges::count_if(all, [&](double other) { return other < one; });
    return static_cast<double>(below) + static_cast<double>(std::ranges::count(all, one)) / 2;
  };
  double squares = 0;
  for (size_t i = 0; i < a.size(); ++i) squares += std::pow(rank(a, a[i]) - rank(b, b[i]), 2);
  const auto count = static_cast<double>(a.size());
  return 1 - 6 * squares / (count * (count * count - 1));
}

double CorrelationWithMeasured(const std::string& name) {
  std::ifstream file(HONE_SOURCE_DIR "/tests/coordinator/estimate/measured/" + name + ".txt");
  std::string line;
  std::getline(file, line);
  const Target target = Must(ParseTarget(line));
  std::getline(file, line);
  const std::map<std::string, std::string> params =
      absl::StrSplit(line, absl::ByAnyChar(" ="), absl::SkipEmpty());
  const Workload workload = Must(ParseWorkload(Must(FindBuiltinWorkload(name)).source, params));

  std::vector<double> measured;
  std::vector<double> estimated;
  while (std::getline(file, line)) {
    const Template fixed = Must(Template::Parse(line.substr(line.find('|') + 1), workload, target));
    const Schedule schedule = Must(fixed.Instantiate(fixed.InitialValues()));
    measured.push_back(std::stod(line));
    estimated.push_back(EstimatePlan(Must(MakePlan(workload, schedule, target)), target).seconds);
  }
  EXPECT_GE(measured.size(), 30);
  return RankCorrelation(measured, estimated);
}

TEST(EstimateTest, RankCorrelationTellsOrderFromDisorder) {
  EXPECT_EQ(RankCorrelation({1, 2, 3}, {10, 20, 900}), 1);
  EXPECT_EQ(RankCorrelation({1, 2, 3}, {3, 2, 1}), -1);
}

// Each floor is a little under what the estimate reaches.
TEST(EstimateTest, OrdersSchedulesAsTheyWereMeasured) {
  const std::map<std::string, double> floors = {{"matmul", 0.84},
                                                {"conv2d", 0.72},
                                                {"depthwise", 0.75},
                                                {"softmax", 0.45},
                                                {"attention", 0.82}};
  for (const auto& [name, floor] : floors) EXPECT_GE(CorrelationWithMeasured(name), floor) << name;
}

}  // namespace
}  // namespace hone
