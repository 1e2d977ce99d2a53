#include "client/cli/doctor/disturbances.h"

#include <gmock/gmock.h>
#include <gtest/gtest.h>
#include <unistd.h>

#include <fstream>
#include <map>
#include <string>

namespace hone {
namespace {

using testing::AllOf;
using testing::ElementsAre;
using testing::HasSubstr;
using testing::IsEmpty;
using testing::Pair;

// A quiet host whose cores 0 to 3 may be used, and whose core 4 is always busy.
class DisturbancesTest : public testing::Test {
 protected:
  DisturbancesTest() {
    for (int core = 0; core < 5; ++core) {
      WriteOfCore(core, "cpufreq/scaling_governor", core < 4 ? "performance" : "powersave");
      WriteOfCore(core, "topology/thread_siblings_list", std::to_string(core));
    }
    Write("sys/devices/system/cpu/cpufreq/boost", "0");
    Write("sys/kernel/mm/transparent_hugepage/enabled", "always [madvise] never");
  }
  ~DisturbancesTest() override { std::filesystem::remove_all(host_.root); }

  void Write(const std::string& path, const std::string& text) const {
    std::filesystem::create_directories((host_.root / path).parent_path());
    std::ofstream(host_.root / path) << text << '\n';
  }
  void WriteOfCore(int core, const std::string& name, const std::string& text) const {
    Write("sys/devices/system/cpu/cpu" + std::to_string(core) + "/" + name, text);
  }

  // By check, while 100 ticks pass and core 0 gains the given ones.
  std::map<std::string, std::string> Warnings(const std::string& first = "1 0 0 99 0 0 0 0") {
    Write("proc/stat", "cpu  0 0 0 0 0 0 0 0\ncpu0 0 0 0 0 0 0 0 0\ncpu4 0 0 0 0 0 0 0 0");
    host_.wait = [&] {
      Write("proc/stat", "cpu  500 0 0 0 0 0 0 0\ncpu0 " + first +
                             "\ncpu1 0 0 0 100 0 0 0 0\ncpu2 0 0 0 100 0 0 0 0"
                             "\ncpu3 0 0 0 0 100 0 0 0\ncpu4 100 0 0 0 0 0 0 0\nintr 7");
    };
    std::map<std::string, std::string> warnings;
    for (const v1::Finding& finding : FindDisturbances(host_)) {
      if (finding.verdict() == v1::Finding::VERDICT_OK) continue;
      warnings[finding.check()] = finding.detail() + "; " + finding.advice();
    }
    return warnings;
  }

  HostView host_ = {.root = testing::TempDir() + "host" + std::to_string(getpid()),
                    .cores = {0, 1, 2, 3},
                    .usable_cores = 4};
};

TEST_F(DisturbancesTest, OtherCoresDoNotCount) { EXPECT_THAT(Warnings(), IsEmpty()); }

TEST_F(DisturbancesTest, AHostThatHidesItsSettingsDrawsNoWarning) {
  std::filesystem::remove_all(host_.root / "sys");
  EXPECT_THAT(Warnings(), IsEmpty());
}

TEST_F(DisturbancesTest, QuotaBelowTheCores) {
  host_.usable_cores = 2;
  EXPECT_THAT(Warnings(), ElementsAre(Pair("quota", HasSubstr("2 of 4"))));
}

TEST_F(DisturbancesTest, ClocksThatVary) {
  WriteOfCore(2, "cpufreq/scaling_governor", "schedutil");
  Write("sys/devices/system/cpu/intel_pstate/no_turbo", "0");
  EXPECT_THAT(Warnings(), ElementsAre(Pair("boost", HasSubstr("no_turbo")),
                                      Pair("governor", HasSubstr("schedutil"))));
}

TEST_F(DisturbancesTest, UnlikeOrSharedCoresComeWithThoseToUse) {
  for (const int core : {0, 1}) WriteOfCore(core, "topology/thread_siblings_list", "0-1");
  Write("sys/devices/cpu_atom/cpus", "2-4");
  EXPECT_THAT(Warnings(), ElementsAre(Pair("hybrid", HasSubstr("taskset -c 0-1 ")),
                                      Pair("smt", HasSubstr("taskset -c 0,2-3 "))));
}

TEST_F(DisturbancesTest, LoadCountsProgramsAndOtherMachines) {
  EXPECT_THAT(Warnings("40 10 10 0 0 0 0 40"),
              ElementsAre(Pair("load", AllOf(HasSubstr("use 15%"), HasSubstr("machines 10%")))));
}

TEST_F(DisturbancesTest, HugePagesTurnedOff) {
  Write("sys/kernel/mm/transparent_hugepage/enabled", "always madvise [never]");
  EXPECT_THAT(Warnings(), ElementsAre(Pair("huge_pages", HasSubstr("madvise"))));
}

}  // namespace
}  // namespace hone
