#include "runner_agent/check/range_checker.h"

#include <algorithm>
#include <cmath>
#include <cstring>
#include <optional>
#include <set>
#include <string>
#include <string_view>
#include <utility>

#include "absl/strings/str_cat.h"
#include "common/base/status.h"
#include "common/rewrite/in_f64.h"
#include "common/schedule/schedule.h"
#include "runner_agent/check/output_checker.h"
#include "runner_agent/device/failure.h"
#include "runner_agent/timing/sequential_test.h"

namespace hone {
namespace {

// Past any buckets, this many consecutive values have every remainder by a tile of up to four of
// the widest vectors.
constexpr int64_t kRunOfValues = 65;
constexpr char kPoison = '\xff';
constexpr int64_t kWatchedBytesAfter = 4096;
// A variant that is this near the baseline, as a share of the largest output, needs no interpreter.
constexpr double kNearEnough = 5e-5;
// The interpreter is slow on recurrences, sorts and scatters, and has already checked the baseline
// at the main point. So the points of a rig share this much of such work, or ten times as much if
// the check is not a quick one. Once that is spent, each point still has a little.
constexpr int64_t kSlowWorkOfRig = 250'000;
constexpr int64_t kLeastSlowWork = 1'000;
constexpr int kTimedPairs = 5;
constexpr double kBurstSeconds = 3e-4;

// Returns the points at which one size runs through its least values, and the others stay small.
std::vector<SizePoint> SmallPoints(const Workload& workload) {
  std::set<SizePoint> points = {LeastPoint(workload)};
  const int64_t reach = workload.WithRole(Role::kConst).empty() ? kBucketsReach : 0;
  for (size_t running = 0; running < workload.sizes.size(); ++running) {
    for (int64_t step = 0; step < reach + kRunOfValues; ++step) {
      SizePoint point;
      for (const Size& size : workload.sizes) {
        const bool runs = point.size() == running;
        const int64_t small = std::max<int64_t>(size.low, 1) + (step % 3);
        point.push_back(std::min(runs ? size.low + step : small, size.high));
      }
      if (step <= workload.sizes[running].high - workload.sizes[running].low) points.insert(point);
    }
  }
  return {points.begin(), points.end()};
}

std::vector<SizePoint> LargePoints(const Workload& workload) {
  std::set<SizePoint> points = {GreatestPoint(workload)};
  SizePoint awkward;
  for (const Size& size : workload.sizes) {
    awkward.push_back(std::min((size.low + ((size.high - size.low) / 3)) | 1, size.high));
  }
  points.insert(awkward);
  for (const TimedPoint& timed : TimedPoints(workload)) points.insert(timed.point);
  return {points.begin(), points.end()};
}

// Returns a workload whose arguments are as large as they are at any of the points.
Workload RoomFor(const Workload& workload, std::span<const SizePoint> points) {
  Workload room = AtPoint(workload, points[0]);
  for (Tensor& tensor : room.tensors) tensor.shape = {1};
  for (const SizePoint& point : points) {
    const Workload fixed = AtPoint(workload, point);
    for (size_t id = 0; id < room.tensors.size(); ++id) {
      int64_t& elements = room.tensors[id].shape[0];
      elements = std::max(elements, fixed.tensors[id].elements());
    }
  }
  return room;
}

// Returns the element at which two outputs differ most, unless they differ by no more than `share`
// of the largest one.
std::optional<int64_t> FurthestElement(const char* actual, const char* expected,
                                       const Tensor& tensor, double share) {
  if (std::memcmp(actual, expected, tensor.bytes()) == 0) return std::nullopt;
  int64_t furthest = 0;
  double most = -1;
  double largest = 0;
  for (int64_t i = 0, count = tensor.elements(); i < count; ++i) {
    const Scalar a = LoadScalar(actual, tensor.type, i);
    const Scalar b = LoadScalar(expected, tensor.type, i);
    if (std::isfinite(b.real)) largest = std::max(largest, std::abs(b.real));
    if (a.integer == b.integer &&
        (a.real == b.real || (std::isnan(a.real) && std::isnan(b.real)))) {
      continue;
    }
    const double distance = std::abs(a.AsDouble() - b.AsDouble());
    if (distance <= most) continue;
    furthest = i;
    if (std::isnan(distance)) return i;
    most = distance;
  }
  return most < 0 || (share > 0 && most <= share * largest) ? std::nullopt
                                                            : std::optional(furthest);
}

}  // namespace

// Checks one kernel at one point.
class RangeChecker::PointCheck {
 public:
  // `variant` is the workload as the kernel's rewrites have made it.
  PointCheck(RangeChecker& owner, Rig& rig, const SizePoint& point, const Workload& variant)
      : owner_(owner),
        rig_(rig),
        original_(AtPoint(owner.workload_, point)),
        variant_(AtPoint(variant, point)),
        outputs_(original_.WithRole(Role::kOutput)),
        interpreter_(variant_, rig.inputs, owner.subnormals_) {
    rig.sandbox->SetSizes(point, /*poisons_scratch=*/false);
  }

  absl::Status Run(bool is_baseline, absl::Duration limit) {
    std::vector<std::string> expected;
    if (is_baseline) {
      interpreter_.LimitSlowWork(std::max(rig_.slow_work_left, kLeastSlowWork));
    } else {
      HONE_RETURN_IF_ERROR(Call(Slot::kReference, limit));
      for (const TensorId id : outputs_)
        expected.emplace_back(Output(id), original_.tensors[id].bytes());
    }
    HONE_RETURN_IF_ERROR(Call(Slot::kCandidate, limit));
    for (size_t i = 0; i < outputs_.size(); ++i) {
      HONE_RETURN_IF_ERROR(CheckEnd(outputs_[i]));
      for (const int64_t element :
           Suspects(outputs_[i], is_baseline ? nullptr : expected[i].data())) {
        HONE_RETURN_IF_ERROR(CheckElement(i, element));
      }
    }
    rig_.slow_work_left -= interpreter_.slow_work();
    return absl::OkStatus();
  }

 private:
  bool IsRewritten() const { return variant_.tensors.size() != original_.tensors.size(); }

  absl::Status Call(Slot slot, absl::Duration limit) {
    return rig_.sandbox->Call(slot, DataSet::kRandom, kPoison, limit).status();
  }

  const char* Output(TensorId id) const {
    return static_cast<const char*>(rig_.sandbox->Output(DataSet::kRandom, id));
  }

  absl::Status CheckEnd(TensorId id) const {
    const Tensor& tensor = original_.tensors[id];
    const int64_t spare = rig_.room.tensors[id].bytes() - tensor.bytes();
    const std::string_view after(Output(id) + tensor.bytes(), std::min(spare, kWatchedBytesAfter));
    const size_t written = after.find_first_not_of(kPoison);
    if (written == std::string_view::npos) return absl::OkStatus();
    return KernelFailure(Failure::kOutOfBounds,
                         absl::StrCat("the kernel wrote to memory after ", tensor.name, ": byte ",
                                      tensor.bytes() + written, ", and it has ", tensor.bytes()));
  }

  std::vector<int64_t> Suspects(TensorId id, const char* expected) const {
    const Tensor& tensor = original_.tensors[id];
    const int64_t count = tensor.elements();
    if (count == 0) return {};
    if (expected != nullptr) {
      const std::optional<int64_t> furthest =
          FurthestElement(Output(id), expected, tensor, IsRewritten() ? kNearEnough : 0);
      return furthest ? std::vector{*furthest} : std::vector<int64_t>();
    }
    // The last element lies in the tail of every axis, and the last of the first row in only one.
    std::vector<int64_t> elements = {count - 1, tensor.rank() > 0 ? tensor.shape.back() - 1 : 0,
                                     static_cast<int64_t>(owner_.random_.Next() % count)};
    const int size = SizeOf(tensor.type);
    const size_t unwritten =
        std::string_view(Output(id), tensor.bytes()).find(std::string(size, kPoison));
    if (unwritten != std::string_view::npos) {
      elements.push_back(std::min(static_cast<int64_t>(unwritten + size - 1) / size, count - 1));
    }
    return elements;
  }

  std::optional<Reference> Interpret(Interpreter& interpreter, const Workload& workload,
                                     size_t output, int64_t element) const {
    if (owner_.work_limit_ > 0) interpreter.LimitWork(interpreter.work() + owner_.work_limit_);
    Reference reference = interpreter.At(workload.WithRole(Role::kOutput)[output], element);
    return interpreter.gave_up() ? std::nullopt : std::optional(reference);
  }

  std::optional<Reference> InterpretInF64(const Workload& workload, size_t output,
                                          int64_t element) const {
    const Workload wide = rewrite::InF64(workload);
    Interpreter interpreter(wide, rig_.inputs, owner_.subnormals_);
    return Interpret(interpreter, wide, output, element);
  }

  absl::Status CheckElement(size_t output, int64_t element) {
    const Tensor& tensor = original_.tensors[outputs_[output]];
    const auto wrong = [&](const std::string& actual, const std::string& wanted) {
      return KernelFailure(Failure::kWrongResult, absl::StrCat(ElementText(tensor, element), " is ",
                                                               actual, " and should be ", wanted));
    };
    const Scalar actual = LoadScalar(Output(outputs_[output]), tensor.type, element);
    const std::optional<Reference> reference = Interpret(interpreter_, variant_, output, element);
    if (reference && !reference->Admits(actual))
      return wrong(actual.ToString(), reference->ToString());
    if (!IsRewritten()) return absl::OkStatus();
    const std::optional<Reference> own = InterpretInF64(variant_, output, element);
    const std::optional<Reference> exact = InterpretInF64(original_, output, element);
    if (!own || !exact || AgreeInF64(*own, *exact)) return absl::OkStatus();
    return wrong(own->value.ToString() + " in its rewritten form", exact->value.ToString());
  }

  RangeChecker& owner_;
  Rig& rig_;
  const Workload original_;
  const Workload variant_;
  const std::vector<TensorId> outputs_;
  Interpreter interpreter_;  // It interprets `variant_`.
};

absl::StatusOr<std::unique_ptr<RangeChecker>> RangeChecker::Create(
    const Backend& backend, Workload workload, const Target& target, const Recipe& recipe,
    uint64_t seed, int64_t work_limit) {
  std::unique_ptr<RangeChecker> checker(
      new RangeChecker(std::move(workload), SubnormalsOf(target), seed, work_limit));
  const Workload& ranged = checker->workload_;
  for (const std::vector<SizePoint>& points : {SmallPoints(ranged), LargePoints(ranged)}) {
    Rig& rig = checker->rigs_.emplace_back(Rig{points, RoomFor(ranged, points)});
    HONE_ASSIGN_OR_RETURN(rig.sandbox, backend.Open(rig.room, target));
    // The elements are drawn independently, so the start of each input serves a smaller shape.
    for (TensorId id = 0; !rig.room.tensors[id].stage; ++id) {
      void* data = rig.sandbox->Input(DataSet::kRandom, id);
      DrawTensor(rig.room.tensors[id], recipe, checker->random_, data);
      rig.inputs.push_back(data);
    }
  }
  return checker;
}

absl::Status RangeChecker::Check(const KernelPtr& kernel, const KernelPtr& baseline,
                                 absl::Duration limit) {
  HONE_ASSIGN_OR_RETURN(const Workload variant, ApplyRewrites(workload_, kernel->rewrites));
  for (Rig& rig : rigs_) {
    rig.sandbox->Assign(Slot::kCandidate, kernel);
    rig.sandbox->Assign(Slot::kReference, baseline);
    rig.slow_work_left = work_limit_ > 0 ? kSlowWorkOfRig : 10 * kSlowWorkOfRig;
    for (const SizePoint& point : rig.points) {
      const absl::Status status =
          PointCheck(*this, rig, point, variant).Run(kernel == baseline, limit);
      if (const std::optional<Failure> failure = FailureOf(status)) {
        return KernelFailure(*failure, absl::StrCat("at ", PointText(point, workload_.sizes), ", ",
                                                    status.message()));
      }
      HONE_RETURN_IF_ERROR(status);
    }
    rig.sandbox->Rest();
  }
  return absl::OkStatus();
}

absl::StatusOr<RangeChecker::PointTime> RangeChecker::Time(const KernelPtr& kernel,
                                                           const KernelPtr& reference,
                                                           const SizePoint& point,
                                                           absl::Duration limit) {
  Sandbox& sandbox = *rigs_.back().sandbox;
  sandbox.SetSizes(point, /*poisons_scratch=*/false);
  sandbox.Assign(Slot::kCandidate, kernel);
  if (reference) sandbox.Assign(Slot::kReference, reference);
  std::vector<Burst> bursts;
  for (int pair = 0; pair < kTimedPairs; ++pair) {
    const double warm_up = pair == 0 ? kBurstSeconds : 0;
    bursts.push_back({Slot::kCandidate, warm_up, kBurstSeconds});
    if (reference) bursts.push_back({Slot::kReference, warm_up, kBurstSeconds});
  }
  HONE_ASSIGN_OR_RETURN(const std::vector<Sample> samples, sandbox.Time(bursts, limit));
  std::vector<double> seconds;
  std::vector<double> ratios;
  for (size_t i = 0; i < samples.size(); i += reference ? 2 : 1) {
    seconds.push_back(samples[i].seconds);
    ratios.push_back(reference ? samples[i].seconds / samples[i + 1].seconds : 1);
  }
  return PointTime{Median(seconds), Median(ratios)};
}

void RangeChecker::Rest() {
  for (const Rig& rig : rigs_) rig.sandbox->Rest();
}

}  // namespace hone
