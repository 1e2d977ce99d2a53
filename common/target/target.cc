#include "common/target/target.h"

#include <algorithm>
#include <optional>
#include <vector>

#include "absl/strings/ascii.h"
#include "absl/strings/escaping.h"
#include "absl/strings/numbers.h"
#include "absl/strings/str_cat.h"
#include "absl/strings/str_join.h"
#include "absl/strings/str_split.h"
#include "common/base/status.h"
#include "common/target/x86.h"

namespace hone {
namespace {

constexpr int kMaxThreads = 1024;
constexpr int kOldestCapability = 75;
constexpr size_t kMaxTextBytes = 1024;

template <typename Row>
const Row* FindNamed(std::span<const Row> rows, std::string_view name) {
  const auto found = std::ranges::find(rows, name, &Row::name);
  return found == rows.end() ? nullptr : &*found;
}

template <typename Row>
absl::Status Unknown(const char* what, const std::string& name, std::span<const Row> rows) {
  const auto append_name = [](std::string* out, const Row& row) { out->append(row.name); };
  return absl::InvalidArgumentError(absl::StrCat("unknown ", what, " '", name, "'; known are ",
                                                 absl::StrJoin(rows, ", ", append_name)));
}

absl::Status SetFeatures(const std::string& list, Target& target) {
  target.features.clear();
  for (const std::string& name :
       std::vector<std::string>(absl::StrSplit(list, '+', absl::SkipEmpty()))) {
    const CpuFeature* feature = FindNamed(CpuFeatures(), name);
    if (feature == nullptr) return Unknown("feature", name, CpuFeatures());
    for (; feature != nullptr; feature = FindNamed(CpuFeatures(), feature->extends)) {
      target.features.emplace(feature->name);
    }
  }
  return absl::OkStatus();
}

absl::Status SetField(const std::string& name, const std::string& value, Target& target) {
  const bool cpu = target.device == Device::kCpu;
  if (name == "version") {
    if (value == "1") return absl::OkStatus();
    return absl::InvalidArgumentError("this release reads targets of version 1 only");
  }
  if (name == "cache") {
    if (value != "warm" && value != "cold") {
      return absl::InvalidArgumentError("cache must be 'warm' or 'cold'");
    }
    target.cache = value == "warm" ? CacheMode::kWarm : CacheMode::kCold;
    return absl::OkStatus();
  }
  if (cpu && name == "threads") {
    if (!absl::SimpleAtoi(value, &target.threads) || target.threads < 1 ||
        target.threads > kMaxThreads) {
      return absl::InvalidArgumentError(absl::StrCat("threads must be from 1 to ", kMaxThreads));
    }
    return absl::OkStatus();
  }
  if (cpu && name == "features") return SetFeatures(value, target);
  return absl::InvalidArgumentError(absl::StrCat("unknown field '", name, "'; this device has ",
                                                 cpu ? "threads, cache and features" : "cache"));
}

absl::StatusOr<Target> ReadTarget(const std::vector<std::string>& parts) {
  if (parts.size() < 2 || (parts[0] != "cpu" && parts[0] != "cuda")) {
    return absl::InvalidArgumentError(
        "expected 'cpu' or 'cuda' and a model, as in cpu:znver3 or cuda:sm_90");
  }
  Target target{.device = parts[0] == "cpu" ? Device::kCpu : Device::kCuda, .model = parts[1]};
  if (target.device == Device::kCpu) {
    const CpuModel* model = FindNamed(CpuModels(), target.model);
    if (model == nullptr) return Unknown("CPU model", target.model, CpuModels());
    HONE_RETURN_IF_ERROR(SetFeatures(std::string(model->features), target));
  } else if (ComputeCapability(target.model).value_or(0) < kOldestCapability) {
    return absl::InvalidArgumentError(absl::StrCat("a GPU's model is a compute capability of sm_",
                                                   kOldestCapability, " or later"));
  }
  std::set<std::string> seen;
  for (const std::string& field : std::span(parts).subspan(2)) {
    const std::pair<std::string, std::string> pair = absl::StrSplit(field, absl::MaxSplits('=', 1));
    if (!seen.insert(pair.first).second) {
      return absl::InvalidArgumentError(absl::StrCat("'", pair.first, "' is given twice"));
    }
    HONE_RETURN_IF_ERROR(SetField(pair.first, pair.second, target));
  }
  return target;
}

}  // namespace

std::optional<int> ComputeCapability(std::string model) {
  if (model.ends_with('a')) model.pop_back();
  int capability = 0;
  if (!model.starts_with("sm_") || !absl::SimpleAtoi(model.substr(3), &capability) ||
      model != absl::StrCat("sm_", capability)) {
    return std::nullopt;
  }
  return capability;
}

std::string TargetText(const Target& target) {
  const char* cache = target.cache == CacheMode::kWarm ? "warm" : "cold";
  if (target.device == Device::kCuda) return absl::StrCat("cuda:", target.model, ":cache=", cache);
  return absl::StrCat("cpu:", target.model, ":threads=", target.threads, ":cache=", cache,
                      ":features=", absl::StrJoin(target.features, "+"));
}

absl::StatusOr<Target> ParseTarget(std::string_view text) {
  if (text.size() > kMaxTextBytes) {
    return absl::InvalidArgumentError(
        absl::StrCat("a target's text has at most ", kMaxTextBytes, " bytes"));
  }
  std::string clean(text);
  absl::StripAsciiWhitespace(&clean);
  clean = absl::CHexEscape(clean);  // Messages quote it.
  absl::StatusOr<Target> target = ReadTarget(absl::StrSplit(clean, ':'));
  if (target.ok()) return target;
  return absl::InvalidArgumentError(
      absl::StrCat("target '", clean, "': ", target.status().message()));
}

bool CanRun(const Target& host, const Target& target) {
  if (host.device != target.device) return false;
  if (target.device == Device::kCpu) return std::ranges::includes(host.features, target.features);
  // A cubin runs on later GPUs of its generation, unless it uses one model's own instructions.
  const int has = ComputeCapability(host.model).value_or(0);
  const int needs = ComputeCapability(target.model).value_or(0);
  return target.model.ends_with('a') ? has == needs : has / 10 == needs / 10 && has >= needs;
}

Hardware HardwareOf(const Target& target) {
  const CpuModel* known = FindNamed(CpuModels(), target.model);
  const CpuModel& model = known != nullptr ? *known : CpuModels().front();
  const bool avx512 = target.Has("avx512bw") && target.Has("avx512dq") && target.Has("avx512vl");
  const int narrow_bytes = target.Has("avx") ? 32 : 16;
  return {.vector_bytes = avx512 ? 64 : narrow_bytes,
          .vector_registers = avx512 ? 32 : 16,
          .l1_bytes = int64_t{model.l1_kib} << 10,
          .l2_bytes = int64_t{model.l2_kib} << 10,
          .l3_bytes = int64_t{model.l3_mib} << 20};
}

}  // namespace hone
