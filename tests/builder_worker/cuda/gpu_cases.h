#pragma once

#include <fstream>
#include <map>
#include <span>
#include <string>
#include <vector>

#include "absl/strings/str_cat.h"
#include "absl/strings/str_replace.h"
#include "absl/strings/str_split.h"
#include "builder_worker/compile.h"
#include "coordinator/search/search.h"
#include "coordinator/space/generate.h"
#include "tests/builder_worker/compile/cases.h"
#include "tests/support/random_workload.h"

// Workloads and schedules for the tests of the CUDA generator, none of which uses a GPU.
namespace hone {

inline Target GpuNamed(const std::string& model) { return Must(ParseTarget("cuda:" + model)); }
inline Target Emulated(const std::string& model = "sm_80") {
  return GpuNamed(model + ":emulated=1");
}

inline std::string Source(const Case& test) {
  return Must(ShowKernel(test.workload, test.schedule, test.target, KernelForm::kCuda));
}

inline Case WithSchedule(Case test, const std::string& canonical_text) {
  const Template fixed =
      Must(Template::Parse(canonical_text, WithCanonicalNames(test.workload), test.target));
  test.schedule = Must(fixed.Instantiate(fixed.InitialValues()));
  return test;
}

inline Case Untuned(const std::string& name, const std::map<std::string, std::string>& params,
                    const Target& target) {
  const Case test = CaseOf(name, params, "", target);
  return WithSchedule(test, Must(DefaultSchedule(test.workload, target)));
}

inline constexpr const char* kTensorCores = R"(
Acc: split i by 32, 16; split j by 32, 16; split k by 32, 16
     blocks i.0 j.0; warps i.1 j.1; registers i.2 j.2 k.2; instruction mma_m16n8k16_f16
     pack X at k.0; pack Y at k.0; prefetch X at k.0 by 2; prefetch Y at k.0 by 2
Z: epilogue of Acc)";

inline Case RaggedProduct(const std::string& schedule, const Target& target = Emulated()) {
  return CaseOf("matmul_f16", {{"M", "37"}, {"N", "43"}, {"K", "136"}}, schedule, target);
}

// Every operation in every kind of type, and every cast.
inline Case EveryOperation() {
  std::string source;
  int outputs = 0;
  const auto add = [&](const std::string& type, const std::string& expression) {
    const std::map<std::string, std::string> names = {{"$", "X" + type + "[i]"},
                                                      {"?", "X" + type + "[63 - i]"}};
    absl::StrAppend(&source, "output Y", outputs++,
                    "[i:64] = ", absl::StrReplaceAll(expression, names), "\n");
  };
  for (const Type type : kTensorTypes) {
    absl::StrAppend(&source, "input X", std::string(TypeName(type)), ": ",
                    std::string(TypeName(type)), "[64]\n");
  }
  for (const Type type : kTensorTypes) {
    const std::string name(TypeName(type));
    for (const Type to : kTensorTypes)
      add(name, absl::StrCat(std::string(TypeName(to)), "($ * ?)"));
    add(name, "min($, ?) if $ < ? or not $ != 1 else max(-$, abs(?)) - $");
    if (IsInteger(type)) {
      for (const char* e : {"$ // ? + ($ << ?)", "$ % ? ^ $ >> ?", "$ & ? | 5"}) add(name, e);
    } else if (type == ComputeType(type)) {
      for (const char* e : {"exp($) / sqrt(?)", "log($) + tanh(?)", "erf($) + sin(?) * cos($)",
                            "pow($, ?)", "floor($) + ceil(?) * round($ / 2)", "max($, -inf)"}) {
        add(name, e);
      }
    }
  }
  return CaseOf(source, {}, "", Emulated());
}

// The rows of suite.txt and hard.txt, and matmul_f16.
inline std::map<std::string, Case> Rows(const Target& target) {
  std::map<std::string, Case> rows = {{"matmul_f16", CaseOf("matmul_f16", {}, "", target)}};
  for (const std::string list : {"suite", "hard"}) {
    std::ifstream file(HONE_SOURCE_DIR "/workloads/" + list + ".txt");
    for (std::string line; std::getline(file, line);) {
      const std::vector<std::string> words = absl::StrSplit(line, ' ', absl::SkipEmpty());
      if (words.empty() || line[0] == '#') continue;
      std::map<std::string, std::string> params;
      for (const std::string& word : std::span(words).subspan(2))
        params.insert(absl::StrSplit(word, '='));
      rows[words[0]] =
          CaseOf(absl::StrReplaceAll(words[1], {{"edge/", ""}, {".hone", ""}}), params, "", target);
    }
  }
  return rows;
}

inline absl::StatusOr<KernelObject> Compile(const Case& test) {
  return CompileKernel(test.workload, test.schedule, test.target);
}

}  // namespace hone
