// Faults planted in a Winograd kernel, or in the rewrite itself, against a real runner's checks.

#include <gmock/gmock.h>
#include <gtest/gtest.h>

#include <string>

#include "absl/strings/str_cat.h"
#include "absl/strings/str_replace.h"
#include "builder_worker/compile.h"
#include "builder_worker/link/link.h"
#include "common/rewrite/splice.h"
#include "common/workload/parse.h"
#include "common/workload/print.h"
#include "runner_agent/check/variant_checker.h"
#include "runner_agent/cpu/cpu_backend.h"
#include "runner_agent/device/failure.h"
#include "runner_agent/runner.h"
#include "runner_agent/sandbox_main.h"
#include "tests/support/status_matchers.h"

namespace hone {
namespace {

constexpr const char* kConvolution = R"(input X: f32[70, 70, 16]
const F: f32[3, 3, 16, 16]
output Y[y:68, x:68, o:16] = sum[r:3, s:3, c:16](X[y + r, x + s, c] * F[r, s, c, o]))";

KernelPtr KernelOf(const Workload& workload, const Rewrites& claimed = {}) {
  const KernelObject object = Must(CompileKernel(workload, {}, HostTarget()));
  const std::string_view code = object.code;
  return std::make_shared<Kernel>(Kernel{object.symbol, Must(LinkSharedObject({&code, 1})),
                                         object.constant_bytes, object.scratch_bytes, claimed});
}

// A variant is compiled here as a workload of its own. So that its output has the same id as the
// original's, the original gets as many unused stages as the variant has new ones.
class PlantedRewriteTest : public testing::Test {
 protected:
  PlantedRewriteTest() : original_(Must(ParseWorkload(kConvolution))) {
    variant_ = Must(ApplyRewrites(original_, Rewrites{{"winograd", 2, {4, 4}}}));
    std::string unused;
    for (size_t i = 3; i < variant_.tensors.size(); ++i)
      absl::StrAppend(&unused, "U", i, "[] = 0\n");
    original_ =
        Must(ParseWorkload(absl::StrReplaceAll(kConvolution, {{"output", unused + "output"}})));
    rewrites_ = {{"winograd", original_.WithRole(Role::kOutput)[0], {4, 4}}};
  }

  // The coefficient is off by one part in a thousand.
  Workload WithWrongCoefficient() const {
    const std::string source = PrintWorkload(variant_);
    EXPECT_THAT(source, testing::HasSubstr("3.375"));
    return Must(ParseWorkload(absl::StrReplaceAll(source, {{"3.375", "3.378"}})));
  }

  // One tile of 289, halfway along the right border, is zero in one channel.
  Workload WithDroppedTile() const {
    Workload planted = variant_;
    Expr& tiles = planted.tensors.end()[-2].stage->body;
    const Index place = Index::Of(0) * 16 + Index::Of(3) - (((8 * 17) + 16) * 16 + 5);
    tiles = rewrite::ZeroUnless({{Condition::Below(0, Max(place, place * -1))}}, tiles);
    return planted;
  }

  // Returns the runner's verdicts on kernels that all claim to be of the true variant.
  std::vector<absl::Status> Verdicts(const std::vector<Workload>& compiled) const {
    Batch batch = {.workload = original_,
                   .target = HostTarget(),
                   .baseline = {"baseline", KernelOf(original_)}};
    for (const Workload& workload : compiled) {
      batch.candidates.push_back(
          {absl::StrCat(batch.candidates.size()), KernelOf(workload, rewrites_), Purpose::kCheck});
    }
    std::vector<absl::Status> verdicts;
    const auto note = [&](const TrialResult& result) {
      verdicts.push_back(result.timing.status());
    };
    EXPECT_THAT(Runner(MakeCpuBackend()).Run(batch, note), IsOk());
    return verdicts;
  }

  // Returns the verdict on a kernel that is faithful to `variant`, as if a rewrite had made that.
  absl::Status VerdictOnRewrite(const Workload& variant) const {
    const std::unique_ptr<Backend> backend = MakeCpuBackend();
    const std::unique_ptr<Sandbox> sandbox = Must(backend->Open(original_, HostTarget()));
    OutputChecker checker(original_, SubnormalsOf(HostTarget()), *sandbox, DataSet::kRandom,
                          {{.reals = {-1, 1}}}, /*seed=*/1);
    const auto call = [&](const KernelPtr& kernel) {
      sandbox->Assign(Slot::kCandidate, kernel);
      Must(sandbox->Call(Slot::kCandidate, DataSet::kRandom, 0xff, absl::Minutes(1)));
      return kernel;
    };
    call(KernelOf(original_));
    EXPECT_THAT(checker.AdoptBaseline(), IsOk());
    return VariantChecker(variant).Check(checker, call(KernelOf(variant)));
  }

  Workload original_;
  Workload variant_;
  Rewrites rewrites_;
};

MATCHER_P(IsWrong, text, "") {
  return FailureOf(arg) == Failure::kWrongResult &&
         testing::Value(std::string(arg.message()), testing::HasSubstr(text));
}

TEST_F(PlantedRewriteTest, AWrongKernelIsCaughtBeforeAndAfterItsVariantHasABaseline) {
  const Workload coefficient = WithWrongCoefficient();
  const Workload tile = WithDroppedTile();
  EXPECT_THAT(Verdicts({coefficient, tile, variant_, coefficient, tile}),
              testing::ElementsAre(IsWrong("should be"), IsWrong(", 5] is 0"), IsOk(),
                                   IsWrong("should be"), IsWrong(", 5] is 0")));
}

TEST_F(PlantedRewriteTest, AWrongRewriteIsCaughtThoughItsKernelIsFaithful) {
  EXPECT_THAT(VerdictOnRewrite(variant_), IsOk());
  EXPECT_THAT(VerdictOnRewrite(WithWrongCoefficient()), IsWrong("not equal to the original"));
  EXPECT_THAT(VerdictOnRewrite(WithDroppedTile()), IsWrong("not equal to the original"));
}

}  // namespace
}  // namespace hone

int main(int argc, char** argv) {
  hone::ServeIfSandboxChild(argc, argv);
  testing::InitGoogleMock(&argc, argv);
  return RUN_ALL_TESTS();
}
