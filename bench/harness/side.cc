#include "bench/harness/side.h"

#include <algorithm>
#include <chrono>
#include <cmath>
#include <cstdio>
#include <cstdlib>
#include <cstring>
#include <fstream>
#include <stdexcept>

namespace hone::bench {
namespace {

constexpr double kBatchSeconds = 50e-6;  // Long enough to hide the cost of reading the clock.
constexpr double kGlanceSeconds = 3e-3;
constexpr double kStartUpSeconds = 0.1;
constexpr double kFinalSeconds = 0.5;
constexpr int kFinalRounds = 7;
constexpr double kMargin = 1.5;

double Now() {
  return std::chrono::duration<double>(std::chrono::steady_clock::now().time_since_epoch()).count();
}

double Median(std::vector<double> values) {
  std::ranges::sort(values);
  return (values[(values.size() - 1) / 2] + values[values.size() / 2]) / 2;
}

// The median seconds per call. The first quarter of `seconds` warms up, unless one call outlasts
// the whole.
double Measure(const std::function<void()>& run, double seconds) {
  const double start = Now();
  int64_t warm_calls = 0;
  double warm_seconds = 0;
  while (warm_seconds < seconds / 4) {
    run();
    ++warm_calls;
    warm_seconds = Now() - start;
  }
  if (warm_calls == 1 && warm_seconds > seconds) return warm_seconds;

  const double calls = std::ceil(kBatchSeconds * warm_calls / warm_seconds);
  std::vector<double> samples;
  do {
    const double before = Now();
    for (int call = 0; call < calls; ++call) run();
    samples.push_back((Now() - before) / calls);
  } while (Now() - start < seconds);
  return Median(samples);
}

Tensor Load(const std::string& role, const std::string& path) {
  std::ifstream file(path, std::ios::binary | std::ios::ate);
  if (!file) throw std::runtime_error("cannot read " + path);
  const size_t bytes = file.tellg();
  Tensor tensor{role, path, Allocate(bytes), bytes};
  file.seekg(0).read(static_cast<char*>(tensor.data), bytes);
  return tensor;
}

Problem ReadProblem(int argc, char** argv) {
  Problem problem;
  for (const std::string& word : std::vector<std::string>(argv + 1, argv + argc)) {
    const std::string name = word.substr(0, word.find('='));
    const std::string value = word.substr(name.size() + 1);
    if (name == "input" || name == "const" || name == "output") {
      problem.tensors.push_back(Load(name, value));
    } else {
      problem.settings[name] = value;
    }
  }
  return problem;
}

// Poisons the outputs first, since the losers of the contest have filled them too.
void WriteOutputs(const Problem& problem, const Implementation& implementation) {
  std::vector<Tensor> outputs = problem.tensors;
  std::erase_if(outputs, [](const Tensor& tensor) { return tensor.role != "output"; });
  for (const Tensor& output : outputs) std::memset(output.data, 0xff, output.bytes);
  implementation.run();
  for (const Tensor& output : outputs) {
    std::ofstream file(output.path, std::ios::binary);
    if (!file.write(static_cast<const char*>(output.data), output.bytes).flush()) {
      throw std::runtime_error("cannot write " + output.path);
    }
  }
}

}  // namespace

void* Allocate(size_t bytes) {
  constexpr size_t kAlignment = 64;
  void* data = std::aligned_alloc(kAlignment, (bytes / kAlignment + 1) * kAlignment);
  if (data == nullptr) throw std::bad_alloc();
  return data;
}

// The machine's speed drifts, so an entry is only ever judged against one timed just beside it.
void Contest::Enter(Implementation implementation) {
  // The first look pays for page faults and code generation, so it rules out only the hopeless.
  const double first_look = Measure(implementation.run, kGlanceSeconds);
  if (empty()) {
    entries_.push_back(std::move(implementation));
    return;
  }
  const double leader = Measure(entries_.front().run, kGlanceSeconds);
  if (first_look > kMargin * leader + kStartUpSeconds) return;
  const double seconds = std::min(first_look, Measure(implementation.run, kGlanceSeconds));
  if (seconds > kMargin * leader) return;
  if (leader > kMargin * seconds) entries_.clear();
  entries_.insert(seconds < leader ? entries_.begin() : entries_.end(), std::move(implementation));
}

std::optional<Implementation> Contest::Winner() const {
  if (empty()) return std::nullopt;
  if (entries_.size() == 1) return entries_.front();
  std::vector<std::vector<double>> ratios(entries_.size());  // To each round's fastest.
  const double deadline = Now() + kFinalSeconds;
  for (int round = 0; round < kFinalRounds && Now() < deadline; ++round) {
    std::vector<double> seconds;
    for (const Implementation& entry : entries_) {
      seconds.push_back(Measure(entry.run, kGlanceSeconds));
    }
    const double fastest = std::ranges::min(seconds);
    for (size_t i = 0; i < seconds.size(); ++i) ratios[i].push_back(seconds[i] / fastest);
  }
  return entries_[std::ranges::min_element(ratios, {}, Median) - ratios.begin()];
}

int Serve(int argc, char** argv, const std::function<void(const Problem&, Contest&)>& enter) try {
  const Problem problem = ReadProblem(argc, argv);
  Contest contest;
  enter(problem, contest);
  const std::optional<Implementation> winner = contest.Winner();
  if (!winner) return 0;
  WriteOutputs(problem, *winner);
  std::setvbuf(stdout, nullptr, _IOLBF, 0);
  std::puts(winner->name.c_str());
  for (double seconds; std::scanf("%lf", &seconds) == 1;) {
    std::printf("%.6g\n", Measure(winner->run, seconds));
  }
  return 0;
} catch (const std::exception& error) {
  std::fprintf(stderr, "%s: %s\n", argv[0], error.what());
  return 1;
}

}  // namespace hone::bench
