#include "common/target/target.h"

#include <algorithm>
#include <array>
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
constexpr int kMaxMultiprocessors = 4096;
constexpr size_t kMaxTextBytes = 1024;
constexpr size_t kMaxGpuNameBytes = 256;
constexpr std::array<const char*, 3> kCacheNames = {"warm", "cold", "model"};
constexpr std::array<const char*, 4> kMathNames = {"ieee", "fast", "tf32", "bf16"};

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

absl::Status SetGpuField(const std::string& name, const std::string& value, Target& target) {
  if (name == "gpu") {
    target.gpu = value;
    if (!value.empty() && GpuName(value) == value) return absl::OkStatus();
    return absl::InvalidArgumentError("gpu must be words of letters and digits, joined by '-'");
  }
  if (name == "multiprocessors") {
    if (absl::SimpleAtoi(value, &target.multiprocessors) && target.multiprocessors >= 1 &&
        target.multiprocessors <= kMaxMultiprocessors) {
      return absl::OkStatus();
    }
    return absl::InvalidArgumentError(
        absl::StrCat("multiprocessors must be from 1 to ", kMaxMultiprocessors));
  }
  if (name == "emulated") {
    target.emulated = value == "1";
    if (value == "0" || value == "1") return absl::OkStatus();
    return absl::InvalidArgumentError("emulated must be 0 or 1");
  }
  return absl::InvalidArgumentError(absl::StrCat(
      "unknown field '", name, "'; this device has cache, math, gpu and multiprocessors"));
}

absl::Status SetField(const std::string& name, const std::string& value, Target& target) {
  if (name == "version") {
    if (value == "1") return absl::OkStatus();
    return absl::InvalidArgumentError("this release reads targets of version 1 only");
  }
  if (name == "cache") {
    const auto found = std::find(kCacheNames.begin(), kCacheNames.end(), value);
    if (found == kCacheNames.end()) {
      return absl::InvalidArgumentError("cache must be 'warm' or 'cold', or 'model'");
    }
    target.cache = static_cast<CacheMode>(found - kCacheNames.begin());
    return absl::OkStatus();
  }
  if (name == "math") {
    HONE_ASSIGN_OR_RETURN(target.math, ParseMath(value));
    return absl::OkStatus();
  }
  if (target.device == Device::kCuda) return SetGpuField(name, value, target);
  if (name == "threads") {
    if (!absl::SimpleAtoi(value, &target.threads) || target.threads < 1 ||
        target.threads > kMaxThreads) {
      return absl::InvalidArgumentError(absl::StrCat("threads must be from 1 to ", kMaxThreads));
    }
    return absl::OkStatus();
  }
  if (name == "features") return SetFeatures(value, target);
  return absl::InvalidArgumentError(absl::StrCat(
      "unknown field '", name, "'; this device has threads, cache, math and features"));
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

std::string_view MathName(Math math) { return kMathNames[static_cast<size_t>(math)]; }

absl::StatusOr<Math> ParseMath(std::string_view name) {
  const auto found = std::find(kMathNames.begin(), kMathNames.end(), name);
  if (found != kMathNames.end()) return static_cast<Math>(found - kMathNames.begin());
  return absl::InvalidArgumentError(
      absl::StrCat("math must be one of ", absl::StrJoin(kMathNames, ", ")));
}

std::string TargetText(const Target& target) {
  std::string modes = absl::StrCat(":cache=", kCacheNames[static_cast<size_t>(target.cache)]);
  if (target.math != Math::kIeee) modes.append(":math=").append(MathName(target.math));
  if (target.device == Device::kCuda) {
    std::string text = absl::StrCat("cuda:", target.model, modes);
    if (!target.gpu.empty()) absl::StrAppend(&text, ":gpu=", target.gpu);
    if (target.multiprocessors > 0) {
      absl::StrAppend(&text, ":multiprocessors=", target.multiprocessors);
    }
    return target.emulated ? text + ":emulated=1" : text;
  }
  return absl::StrCat("cpu:", target.model, ":threads=", target.threads, modes,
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

std::string GpuName(std::string_view product) {
  std::string name(product.substr(0, kMaxGpuNameBytes));
  std::ranges::replace_if(name, [](char c) { return !absl::ascii_isalnum(c); }, '-');
  return absl::StrJoin(absl::StrSplit(name, '-', absl::SkipEmpty()), "-");
}

bool SameModel(const Target& a, const Target& b) {
  return a.model == b.model && a.gpu == b.gpu && a.multiprocessors == b.multiprocessors &&
         a.emulated == b.emulated;
}

bool CanRun(const Target& host, const Target& target) {
  if (host.device != target.device || host.emulated != target.emulated) return false;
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
