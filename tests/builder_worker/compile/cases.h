#pragma once

#include <unistd.h>

#include <cstdio>
#include <cstdlib>
#include <fstream>
#include <map>
#include <sstream>
#include <string>

#include "common/schedule/template.h"
#include "common/workload/builtins.h"
#include "common/workload/parse.h"
#include "tests/builder_worker/property/check.h"
#include "tests/support/status_matchers.h"

namespace hone {

// `source` is a workload's text, or a built-in one's name.
inline Case CaseOf(const std::string& source, const std::map<std::string, std::string>& params,
                   const std::string& schedule, const Target& target) {
  const absl::StatusOr<BuiltinWorkload> builtin = FindBuiltinWorkload(source);
  Case test{.seed = 4, .source = builtin.ok() ? std::string(builtin->source) : source};
  test.workload = Must(ParseWorkload(test.source, params));
  test.target = target;
  test.schedule = Must(Must(Template::Parse(schedule, test.workload, target)).Instantiate({}));
  return test;
}

// The file that `command INPUT -o OUTPUT` makes of a text.
inline std::string CompileWith(const std::string& command, const std::string& text) {
  const std::string input = testing::TempDir() + "hone_test_" + std::to_string(getpid());
  const std::string output = input + ".o";
  std::ofstream(input) << text;
  // NOLINTNEXTLINE(cert-env33-c)
  HONE_CHECK(std::system((command + " '" + input + "' -o '" + output + "'").c_str()) == 0);
  std::ostringstream bytes;
  bytes << std::ifstream(output, std::ios::binary).rdbuf();
  std::remove(input.c_str());
  std::remove(output.c_str());
  return bytes.str();
}

}  // namespace hone
