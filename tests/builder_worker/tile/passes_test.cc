// The tile IR before and after each pass, against the files in golden/. A file starts with a
// target, a workload and a schedule, and the test prints the rest. With HONE_UPDATE_GOLDEN=1 it
// rewrites the files instead; read the difference before you commit it.

#include <cstdlib>
#include <filesystem>
#include <fstream>
#include <set>
#include <sstream>

#include "absl/strings/ascii.h"
#include "absl/strings/str_cat.h"
#include "absl/strings/str_split.h"
#include "builder_worker/tile/lower.h"
#include "common/plan/make_plan.h"
#include "common/schedule/template.h"
#include "common/workload/parse.h"
#include "tests/support/status_matchers.h"

namespace hone::tile {
namespace {

// Returns what a golden file should hold, and adds the passes that changed anything to `active`.
std::string Regenerated(const std::string& file, std::set<std::string>& active) {
  const std::vector<std::string> sections = absl::StrSplit(file, "\n--- ");
  const auto body = [&](int section) {
    return sections.at(section).substr(sections.at(section).find('\n'));
  };
  const Target target = Must(ParseTarget(std::string(absl::StripAsciiWhitespace(body(0)))));
  const Workload workload = Must(ParseWorkload(body(1)));
  const Schedule schedule = Must(Must(Template::Parse(body(2), workload, target)).Instantiate({}));

  TileProgram program = FormTiles(Must(MakePlan(workload, schedule, target)), target);
  std::string before = ProgramText(program);
  std::string text = absl::StrCat(sections[0], "\n--- ", sections[1], "\n--- ", sections[2],
                                  "\n--- form-tiles\n", before);
  for (const Pass& pass : PassesFor(target.device)) {
    pass.run(program, target);
    std::string after = ProgramText(program);
    if (after == before) continue;
    active.insert(pass.name);
    absl::StrAppend(&text, "\n--- ", pass.name, "\n", after);
    before = std::move(after);
  }
  return text;
}

TEST(PassesTest, EachPassPrintsWhatTheGoldenFilesHold) {
  std::set<std::string> active;
  for (const auto& entry :
       std::filesystem::directory_iterator(HONE_SOURCE_DIR "/tests/builder_worker/tile/golden")) {
    std::ostringstream golden;
    golden << std::ifstream(entry.path()).rdbuf();
    const std::string actual = Regenerated(golden.str(), active);
    if (std::getenv("HONE_UPDATE_GOLDEN") != nullptr) {
      std::ofstream(entry.path()) << actual;
    } else {
      EXPECT_EQ(actual, golden.str()) << entry.path();
    }
  }
  for (const Device device : {Device::kCpu, Device::kCuda}) {
    for (const Pass& pass : PassesFor(device)) {
      EXPECT_TRUE(active.contains(pass.name)) << "no golden file shows " << pass.name;
    }
  }
}

}  // namespace
}  // namespace hone::tile
