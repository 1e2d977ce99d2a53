#include "common/target/target.h"

#include <gtest/gtest.h>

#include "common/target/x86.h"
#include "tests/support/status_matchers.h"

namespace hone {
namespace {

using testing::HasSubstr;

TEST(TargetTest, CanonicalTextIsStable) {
  EXPECT_EQ(TargetText(Must(ParseTarget("cpu:znver3:cache=cold:threads=8"))),
            "cpu:znver3:threads=8:cache=cold:features=avx+avx2+bmi2+f16c+fma+sse4.2");
  EXPECT_EQ(TargetText(Must(ParseTarget(" cuda:sm_90\r\n"))), "cuda:sm_90:cache=warm");
  const std::string gpu =
      "cuda:sm_80:cache=model:gpu=A100-MIG-1g-5gb:multiprocessors=14:emulated=1";
  EXPECT_EQ(TargetText(Must(ParseTarget(gpu))), gpu);
  EXPECT_EQ(GpuName(" A100 (MIG 1g.5gb)"), "A100-MIG-1g-5gb");
}

TEST(TargetTest, EveryModelReadsBack) {
  for (const CpuModel& model : CpuModels()) {
    const Target target = Must(ParseTarget("cpu:" + std::string(model.name)));
    EXPECT_EQ(Must(ParseTarget(TargetText(target))), target);
  }
}

TEST(TargetTest, FeaturesDecideTheVectorSize) {
  EXPECT_EQ(HardwareOf(Must(ParseTarget("cpu:x86-64"))).vector_bytes, 16);
  EXPECT_EQ(HardwareOf(Must(ParseTarget("cpu:znver4"))).vector_bytes, 64);
  EXPECT_EQ(HardwareOf(Must(ParseTarget("cpu:znver4:features=avx2"))).vector_bytes, 32);
}

TEST(TargetTest, RefusalsNameTheCause) {
  for (const auto& [text, cause] : std::initializer_list<std::pair<std::string, std::string>>{
           {"", "expected 'cpu' or 'cuda'"},
           {"gpu:sm_90", "expected 'cpu' or 'cuda'"},
           {"cpu:zen3", "unknown CPU model 'zen3'"},
           {"cpu:znver3:threads=0", "threads must be from 1"},
           {"cpu:znver3:cache=hot", "'warm' or 'cold'"},
           {"cpu:znver3:features=neon", "unknown feature 'neon'"},
           {"cpu:znver3:threads=1:threads=2", "given twice"},
           {"cpu:znver3:version=2", "version 1 only"},
           {"cuda:sm_90:threads=2", "unknown field 'threads'"},
           {"cuda:sm_90:gpu=$(reboot)", "letters and digits"},
           {"cuda:sm_90:multiprocessors=0", "multiprocessors must be from 1"},
           {"cuda:h100", "compute capability"},
           {std::string(5000, ':'), "at most 1024 bytes"}}) {
    EXPECT_THAT(ParseTarget(text), StatusIs(absl::StatusCode::kInvalidArgument, HasSubstr(cause)));
  }
}

TEST(TargetTest, AKernelRunsWhereItsInstructionsDo) {
  const auto runs = [](const char* host, const char* target) {
    return CanRun(Must(ParseTarget(host)), Must(ParseTarget(target)));
  };
  EXPECT_TRUE(runs("cpu:znver4", "cpu:haswell:threads=64"));
  EXPECT_FALSE(runs("cpu:alderlake", "cpu:x86-64-v4"));
  EXPECT_FALSE(runs("cpu:znver4", "cuda:sm_90"));
  EXPECT_TRUE(runs("cuda:sm_86", "cuda:sm_80"));
  EXPECT_FALSE(runs("cuda:sm_90", "cuda:sm_80"));
  EXPECT_TRUE(runs("cuda:sm_90:gpu=H100", "cuda:sm_90:gpu=H200"));
  EXPECT_FALSE(runs("cuda:sm_90:emulated=1", "cuda:sm_90"));
  EXPECT_FALSE(runs("cuda:sm_90", "cuda:sm_90:emulated=1"));
}

TEST(TargetTest, HostAgreesWithTheCompilersDetection) {
  const Target host = HostTarget();
  EXPECT_EQ(host.Has("sse4.2"), __builtin_cpu_supports("sse4.2") != 0);
  EXPECT_EQ(host.Has("avx2"), __builtin_cpu_supports("avx2") != 0);
  EXPECT_EQ(host.Has("fma"), __builtin_cpu_supports("fma") != 0);
  EXPECT_EQ(host.Has("avx512vl"), __builtin_cpu_supports("avx512vl") != 0);
  EXPECT_EQ(host.Has("avx512vnni"), __builtin_cpu_supports("avx512vnni") != 0);
  EXPECT_EQ(host.model == "znver3", __builtin_cpu_is("znver3") != 0 && !host.Has("avx512f"));
  EXPECT_EQ(Must(ParseTarget(TargetText(host))), host);
}

}  // namespace
}  // namespace hone
