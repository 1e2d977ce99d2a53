#include "common/rewrite/winograd.h"

#include <algorithm>
#include <cmath>
#include <functional>
#include <utility>

#include "absl/strings/str_cat.h"
#include "absl/strings/str_format.h"
#include "common/base/arithmetic.h"
#include "common/base/status.h"
#include "common/rewrite/convolution.h"
#include "common/rewrite/float_data.h"
#include "common/rewrite/linear_map.h"
#include "common/rewrite/reads.h"
#include "common/rewrite/splice.h"
#include "common/rewrite/toom_cook.h"
#include "common/value/inliner.h"
#include "common/workload/dependence.h"
#include "common/workload/nodes.h"

namespace hone::rewrite {
namespace {

// `--math fast` promises an error under 5e-5 of the largest output. A tile is refused if its
// expected error is above this, which leaves room for data that is worse than random.
constexpr double kMostExpectedError = 2e-5;
// The expected error of an f32 sum is this, times the root of its number of terms.
constexpr double kErrorOfOneTerm = 2e-8;
constexpr int64_t kMostTileProducts = 256;
constexpr size_t kMostWindows = 4;
constexpr size_t kMostOffers = 3;

// With fewer channels than this on either side, the transforms cost more than the products save.
constexpr double kFewestChannels = 8;
// An offer must save at least this share of the multiplications.
constexpr double kLeastSaving = 0.2;
// An offer must have this much fewer multiplications than the last one with a smaller filter.
constexpr double kLeastStep = 0.07;

// An offer's filter takes at most twice the memory of the original, or at most this much more.
// Such large filters come from memory in each call, so a larger tile would gain them little.
constexpr double kMostAddedBytes = 32 << 20;

// A transform takes about this long for each vector of the products' operands or results.
constexpr double kTransformCycles = 6;
constexpr double kMemoryBytesPerCycle = 8;
constexpr double kCacheBytesPerCycle = 20;

template <typename T>
std::vector<T> Join(std::initializer_list<std::vector<T>> parts) {
  std::vector<T> all;
  for (const std::vector<T>& part : parts) all.insert(all.end(), part.begin(), part.end());
  return all;
}

// A convolution with a tile chosen, and with each of its axes given one role.
class Tiling {
 public:
  static absl::StatusOr<Tiling> Of(const Convolution& convolution, std::span<const int64_t> tiles) {
    if (tiles.size() != convolution.windows.size()) {
      return absl::InvalidArgumentError(absl::StrCat("it has ", convolution.windows.size(),
                                                     " windows, and needs a number for each"));
    }
    Tiling tiling(convolution);
    for (size_t i = 0; i < tiles.size(); ++i) {
      if (tiles[i] != 1) HONE_RETURN_IF_ERROR(tiling.Transform(convolution.windows[i], tiles[i]));
    }
    if (tiling.transforms_.empty()) return absl::InvalidArgumentError("every number is 1");
    tiling.SortAxes();
    HONE_RETURN_IF_ERROR(tiling.CheckLimits());
    return tiling;
  }

  // Returns the size of the transformed filter, and the number of multiplications.
  double FilterSize() const {
    return Size(PointAxes()) * Size(AxesOf(Join({groups_, channels_, columns_})));
  }
  double Multiplications() const { return FilterSize() * static_cast<double>(TileCount()); }

  // Returns roughly the cycles that one core would take. That is enough to choose the few tiles
  // that are worth planning and estimating.
  double RoughCycles(const Target& target) const {
    const Hardware hardware = HardwareOf(target);
    const double element_bytes = SizeOf(convolution_.filter->type);
    const double lanes = hardware.vector_bytes / element_bytes;
    const double products = Multiplications() / lanes / 2;
    const double transforms = kTransformCycles * Multiplications() / lanes *
                              ((1 / Size(AxesOf(channels_))) + (1 / Size(AxesOf(columns_))));
    const double bytes = FilterSize() * element_bytes;
    const bool from_memory =
        target.cache != CacheMode::kWarm || bytes > static_cast<double>(hardware.l3_bytes) / 2;
    const double waiting = bytes / (from_memory ? kMemoryBytesPerCycle : kCacheBytesPerCycle);
    return std::hypot(products, waiting) + transforms;
  }

  bool HasModestFilter() const {
    double original = Size(AxesOf(Join({groups_, channels_, columns_})));
    for (const Transformed& transform : transforms_) {
      original *= static_cast<double>(Extent(transform.tap));
    }
    const double added = FilterSize() - original;
    return added <= original || added * SizeOf(convolution_.filter->type) <= kMostAddedBytes;
  }

  bool HasManyChannels() const {
    return std::min(Size(AxesOf(channels_)), Size(AxesOf(columns_))) >= kFewestChannels;
  }

  Workload Write(const Workload& workload, TensorId id) const {
    Splice splice(workload, id);
    const TensorId data = WriteData(splice);
    const TensorId filter = WriteFilter(splice);
    const TensorId outputs = WriteOutputs(splice, WriteProducts(splice, data, filter));

    // The stage itself only picks its element out of the tiles.
    const Tensor& tensor = workload.tensors[id];
    const std::vector<Index>& at = convolution_.position;
    std::vector<Index> position = Pick(at, groups_);
    for (const std::span<const Digit> run : Runs()) {
      Index& tile = position.emplace_back();
      for (const Digit& digit : run) {
        tile = tile * digit.extent + FloorMod(FloorDiv(at[digit.axis], digit.unit), digit.extent);
      }
    }
    for (const Transformed& transform : transforms_) {
      position.push_back(
          FloorMod(FloorDiv(at[transform.output], transform.dilation), transform.tile));
    }
    std::vector<Axis> axes = tensor.stage->axes;
    axes.resize(tensor.rank());
    const Expr read = splice.Read(outputs, Join({position, Pick(at, columns_)}));
    return std::move(splice).Finish(
        {axes, std::nullopt, SubstituteAxes(read, AxisIndices(tensor.rank()), axes)});
  }

 private:
  struct Transformed : Window {
    int64_t tile;
    BilinearAlgorithm algorithm;
  };

  // A tile's number is made of digits. Each is `(axis // unit) % extent` of an output's position.
  struct Digit {
    Var axis;
    int64_t unit;
    int64_t extent;
    Index length = extent;  // This is below the extent in a call with smaller sizes.
  };

  using Reader = std::function<Expr(std::span<const Index>)>;

  explicit Tiling(const Convolution& convolution) : convolution_(convolution) {}

  int64_t Extent(Var axis) const { return convolution_.axes[axis].extent; }

  Index Length(Var axis) const { return convolution_.axes[axis].Length(); }

  absl::Status Transform(const Window& window, int64_t tile) {
    const std::string& name = convolution_.axes[window.output].name;
    const int64_t taps = Extent(window.tap);
    if (taps <= window.stride) {
      return absl::InvalidArgumentError(
          absl::StrCat("its windows along ", name, " do not overlap"));
    }
    if (tile < 1 || tile > Extent(window.output) / window.dilation) {
      return absl::InvalidArgumentError(
          absl::StrCat("a tile of ", tile, " does not fit in ", name));
    }
    std::optional<BilinearAlgorithm> algorithm =
        window.stride <= kMostPoints ? ToomCook(tile, taps, window.stride) : std::nullopt;
    if (!algorithm) {
      return absl::InvalidArgumentError(absl::StrCat("a tile of ", tile, " along ", name,
                                                     " needs over ", kMostPoints, " points"));
    }
    transforms_.push_back({window, tile, *std::move(algorithm)});
    return absl::OkStatus();
  }

  const Transformed* TransformOf(Var axis) const {
    const auto found = std::ranges::find_if(
        transforms_, [&](const Transformed& t) { return t.output == axis || t.tap == axis; });
    return found == transforms_.end() ? nullptr : &*found;
  }

  void SortAxes() {
    const Expr data = convolution_.Guarded(convolution_.data);
    for (Var axis = 0; axis < std::ssize(convolution_.axes); ++axis) {
      const Transformed* transform = TransformOf(axis);
      if (Length(axis) == 1) continue;
      if (axis >= convolution_.rank) {
        if (!transform) channels_.push_back(axis);
      } else if (UsesAxis(*convolution_.filter, axis)) {
        (UsesAxis(*data, axis) ? groups_ : columns_).push_back(axis);
      } else if (!transform) {
        digits_.push_back({axis, 1, Extent(axis), Length(axis)});
      } else {
        // Outputs that are one dilation apart share their data, so those form a tile.
        const int64_t span = transform->tile * transform->dilation;
        digits_.push_back(
            {axis, span, CeilDiv(Extent(axis), span), FloorDiv(Length(axis) + (span - 1), span)});
        digits_.push_back({axis, 1, transform->dilation});
      }
    }
    // Vectors will run along the last axis, so that is the longest.
    for (std::vector<Var>* axes : {&channels_, &columns_}) {
      std::ranges::stable_sort(*axes, {}, [&](Var axis) { return Extent(axis); });
    }
  }

  absl::Status CheckLimits() const {
    if (Size(PointAxes()) > kMostTileProducts) {
      return absl::InvalidArgumentError(
          absl::StrCat("this tile has over ", kMostTileProducts, " products"));
    }
    // The transforms themselves err about as much as eight more terms would.
    double error = kErrorOfOneTerm * std::sqrt(Size(AxesOf(channels_)) + 8);
    for (const Transformed& transform : transforms_) error *= transform.algorithm.ErrorGrowth();
    if (error <= kMostExpectedError) return absl::OkStatus();
    return absl::InvalidArgumentError(absl::StrFormat(
        "this tile would err by about %.0e, and the limit is %.0e; use a smaller one", error,
        kMostExpectedError));
  }

  static double Size(const std::vector<Axis>& axes) {
    double size = 1;
    for (const Axis& axis : axes) size *= static_cast<double>(axis.extent);
    return size;
  }

  template <typename T>
  static std::vector<T> Pick(const std::vector<T>& all, const std::vector<Var>& axes) {
    std::vector<T> picked;
    for (const Var axis : axes) picked.push_back(all[axis]);
    return picked;
  }

  std::vector<Axis> AxesOf(const std::vector<Var>& axes) const {
    return Pick(convolution_.axes, axes);
  }

  // Returns an axis for the multiplications of each transform. It has the name of the tap.
  std::vector<Axis> PointAxes() const {
    std::vector<Axis> axes;
    for (const Transformed& transform : transforms_) {
      axes.push_back({convolution_.axes[transform.tap].name, transform.algorithm.products()});
    }
    return axes;
  }

  int64_t TileCount() const {
    int64_t count = 1;
    for (const Digit& digit : digits_) count *= digit.extent;
    return count;
  }

  // Returns the digits in runs, each of which is one axis of tiles. Only the first digit of a run
  // depends on a size, so that finding the others takes no division by one.
  std::vector<std::span<const Digit>> Runs() const {
    std::vector<std::span<const Digit>> runs;
    for (const Digit& digit : digits_) {
      if (runs.empty() || digit.length.HasSizes()) runs.emplace_back(&digit, 0);
      runs.back() = {runs.back().data(), &digit + 1};
    }
    return runs;
  }

  static Axis AxisOf(std::span<const Digit> run) {
    Index length = run[0].length;
    for (const Digit& digit : run.subspan(1)) length = length * digit.extent;
    return Axis::Of("t", length);
  }

  std::vector<Axis> TileAxes() const {
    std::vector<Axis> axes = AxesOf(groups_);
    for (const std::span<const Digit> run : Runs()) axes.push_back(AxisOf(run));
    return axes;
  }

  // Adds a stage for each transform, which applies its `matrix` along one of the axes from `first`
  // on, and returns the last. `read` gives an element before any is applied.
  TensorId WritePasses(Splice& splice, const std::string& name, Matrix BilinearAlgorithm::* matrix,
                       std::vector<Axis> axes, int first, Reader read) const {
    const auto rank = static_cast<int>(axes.size());
    for (size_t i = 0; i < transforms_.size(); ++i) {
      axes[first + i] = {axes[first + i].name, std::ssize((transforms_[i].algorithm.*matrix)[0])};
    }
    TensorId id = 0;
    for (int pass = 0; pass < std::ssize(transforms_); ++pass) {
      const BilinearAlgorithm& algorithm = transforms_[pass].algorithm;
      const Var axis = first + pass;
      std::vector<Index> position = AxisIndices(rank);
      std::vector<Expr> inputs;
      for (int64_t i = 0; i < axes[axis].extent; ++i) {
        position[axis] = i;
        inputs.push_back(read(position));
      }
      axes[axis].extent = std::ssize(algorithm.*matrix);
      Expr body = ApplyMatrix(algorithm.*matrix, axis, inputs);
      if (matrix == &BilinearAlgorithm::filter) {
        std::vector<Expr> divisors;
        for (const double divisor : algorithm.divisors) {
          divisors.push_back(MakeConstant(FromReal(divisor, body->type)));
        }
        body = MakeOperation(Op::kDiv, {body, Cases(axis, divisors)});
      }
      const bool last = pass + 1 == std::ssize(transforms_);
      id = splice.Add(last ? name : absl::StrCat(name, pass + 1), axes, rank, body);
      read = [&splice, id](std::span<const Index> at) { return splice.Read(id, at); };
    }
    return id;
  }

  // Adds the data as an image with its channels last, and with zeros out to whole tiles. Its axes
  // are the digits of a tile's number, except that a window's first digit counts single inputs.
  TensorId WriteImage(Splice& splice) const {
    std::vector<Axis> axes;
    std::vector<Index> values(convolution_.axes.size());
    std::vector<Condition> inside;
    for (const auto& [axis, unit, extent, length] : digits_) {
      const Index own = Index::Of(static_cast<Var>(axes.size()));
      axes.push_back(Axis::Of(convolution_.axes[axis].name, length));
      const Transformed* transform = TransformOf(axis);
      if (!transform || unit > 1) continue;
      // The position along the line is given as the tap, which may then be past the filter's end.
      const auto [output, tap, stride, dilation] = Window(*transform);
      Axis& line = axes.end()[-2];
      const Index outputs = line.Length() * transform->tile;
      line = Axis::Of(line.name, (outputs - 1) * stride + Extent(tap));
      values[tap] = Index::Of(static_cast<Var>(axes.size()) - 2);
      const Index last_output = FloorDiv(Length(output) - 1 - own, dilation);
      inside.push_back(Condition::Below(values[tap], last_output * stride + Extent(tap)));
    }
    for (Var digit = 0; digit < std::ssize(digits_); ++digit) {
      values[digits_[digit].axis] = Index::Of(digit);
    }
    for (const Var axis : Join({groups_, channels_})) {
      values[axis] = Index::Of(static_cast<Var>(axes.size()));
      axes.push_back(convolution_.axes[axis]);
    }
    const Facts facts = AxisFacts(axes);
    for (Condition& condition : inside) condition.slack = facts.Simplify(condition.slack);
    std::erase_if(inside, [&](const Condition& c) { return facts.Decide(c) == true; });
    const Expr data = SubstituteAxes(convolution_.Guarded(convolution_.data), values, axes);
    return splice.Add("image", axes, static_cast<int>(axes.size()), ZeroUnless(inside, data));
  }

  // Adds the transformed data, whose axes are the points, the groups, the tile and the channels.
  TensorId WriteData(Splice& splice) const {
    const TensorId image = WriteImage(splice);
    const size_t tile_axis = transforms_.size() + groups_.size();
    const auto read = [&](std::span<const Index> at) {
      std::vector<Index> position;
      size_t point = 0;
      size_t next = tile_axis;
      for (const std::span<const Digit> run : Runs()) {
        const Index& tile = at[next++];
        const int64_t count = AxisOf(run).extent;
        int64_t weight = count;
        for (const auto& [axis, unit, extent, length] : run) {
          weight /= extent;
          Index digit = FloorDiv(tile, weight);
          if (weight * extent < count || extent == 1) digit = FloorMod(digit, extent);
          if (const Transformed* transform = TransformOf(axis); transform && unit > 1) {
            digit = digit * (transform->tile * transform->stride) + at[point++];
          }
          position.push_back(digit);
        }
      }
      position.insert(position.end(), &at[transforms_.size()], &at[tile_axis]);
      position.insert(position.end(), at.begin() + next, at.end());
      return splice.Read(image, position);
    };
    return WritePasses(splice, "data", &BilinearAlgorithm::data,
                       Join({PointAxes(), TileAxes(), AxesOf(channels_)}), 0, read);
  }

  // Adds the transformed filter, whose axes are the points, groups, channels and columns.
  TensorId WriteFilter(Splice& splice) const {
    std::vector<Var> order;
    for (const Transformed& transform : transforms_) order.push_back(transform.tap);
    const std::vector<Var> rest = Join({groups_, channels_, columns_});
    const std::vector<Axis> plain = AxesOf(Join({order, rest}));
    order = Join({order, rest});
    const auto read = [&](std::span<const Index> at) {
      std::vector<Index> values(convolution_.axes.size());
      for (size_t i = 0; i < order.size(); ++i) values[order[i]] = at[i];
      return SubstituteAxes(convolution_.filter, values, plain);
    };
    return WritePasses(splice, "filter", &BilinearAlgorithm::filter, plain, 0, read);
  }

  // Adds a matrix product for each point and group, of the tiles by the columns.
  TensorId WriteProducts(Splice& splice, TensorId data, TensorId filter) const {
    const std::vector<Axis> axes =
        Join({PointAxes(), TileAxes(), AxesOf(columns_), AxesOf(channels_)});
    const std::vector<Index> all = AxisIndices(static_cast<int>(axes.size()));
    const auto channels = all.end() - std::ssize(channels_);
    const auto columns = channels - std::ssize(columns_);
    const Expr term = MakeOperation(
        Op::kMul, {splice.Read(data, Join<Index>({{all.begin(), columns}, {channels, all.end()}})),
                   splice.Read(filter, Join<Index>({{all.begin(), columns - std::ssize(Runs())},
                                                    {channels, all.end()},
                                                    {columns, channels}}))});
    return splice.Add("dot", axes, static_cast<int>(channels - all.begin()), term);
  }

  // Adds the outputs, whose axes are the groups, the tile, the place in the tile and the columns.
  TensorId WriteOutputs(Splice& splice, TensorId products) const {
    std::vector<Var> outputs;
    for (const Transformed& transform : transforms_) outputs.push_back(transform.output);
    const auto first = static_cast<int>(TileAxes().size());
    const auto read = [&](std::span<const Index> at) {
      std::vector<Index> position(at.begin(), at.end());
      std::rotate(position.begin(), position.begin() + first,
                  position.begin() + first + std::ssize(outputs));
      return splice.Read(products, position);
    };
    return WritePasses(splice, "tiles", &BilinearAlgorithm::outputs,
                       Join({TileAxes(), AxesOf(outputs), AxesOf(columns_)}), first, read);
  }

  const Convolution& convolution_;
  std::vector<Transformed> transforms_;
  std::vector<Digit> digits_;
  std::vector<Var> groups_;    // Both the data and the filter vary along these own axes.
  std::vector<Var> columns_;   // Only the filter varies along these.
  std::vector<Var> channels_;  // These reduced axes are not transformed.
};

absl::StatusOr<Convolution> FloatConvolution(const Workload& workload, TensorId stage) {
  std::optional<Convolution> convolution = FindConvolution(workload, stage);
  if (!convolution) {
    return absl::InvalidArgumentError("it is not a sum of float products over a sliding window");
  }
  if (!ReadsFloatData(workload)[stage]) {
    return absl::InvalidArgumentError("it is computed from integers alone, and must stay exact");
  }
  return *std::move(convolution);
}

}  // namespace

absl::StatusOr<Workload> Winograd(const Workload& workload, TensorId stage,
                                  std::span<const int64_t> tiles) {
  HONE_ASSIGN_OR_RETURN(const Convolution convolution, FloatConvolution(workload, stage));
  HONE_ASSIGN_OR_RETURN(const Tiling tiling, Tiling::Of(convolution, tiles));
  return tiling.Write(workload, stage);
}

std::vector<std::vector<int64_t>> OfferWinograd(const Workload& workload, TensorId stage,
                                                const Target& target) {
  if (target.device != Device::kCpu) return {};
  const absl::StatusOr<Convolution> convolution = FloatConvolution(workload, stage);
  if (!convolution.ok() || convolution->windows.size() > kMostWindows) return {};
  struct Offer {
    double filter_size;
    double multiplications;
    double cycles;
    std::vector<int64_t> tiles;
  };
  std::vector<Offer> offers;
  std::vector<int64_t> tiles(convolution->windows.size(), 1);
  const auto advance = [&] {
    return std::ranges::any_of(tiles, [](int64_t& tile) { return (tile = tile % 7 + 1) > 1; });
  };
  while (advance()) {
    const absl::StatusOr<Tiling> tiling = Tiling::Of(*convolution, tiles);
    if (tiling.ok() && tiling->HasManyChannels() && tiling->HasModestFilter()) {
      offers.push_back(
          {tiling->FilterSize(), tiling->Multiplications(), tiling->RoughCycles(target), tiles});
    }
  }
  std::ranges::stable_sort(offers, {}, [](const Offer& offer) {
    return std::pair(offer.filter_size, offer.multiplications);
  });
  double to_beat = 1 - kLeastSaving;
  for (const Axis& axis : convolution->axes) to_beat *= static_cast<double>(axis.extent);
  std::vector<Offer> unbeaten;
  for (const Offer& offer : offers) {
    if (offer.multiplications > to_beat) continue;
    to_beat = offer.multiplications * (1 - kLeastStep);
    unbeaten.push_back(offer);
  }
  std::ranges::stable_sort(unbeaten, {}, &Offer::cycles);
  unbeaten.resize(std::min(unbeaten.size(), kMostOffers));
  std::vector<std::vector<int64_t>> best(unbeaten.size());
  std::ranges::transform(unbeaten, best.begin(), &Offer::tiles);
  return best;
}

}  // namespace hone::rewrite
