#include "common/rewrite/strassen.h"

#include <algorithm>
#include <utility>

#include "common/base/arithmetic.h"
#include "common/base/status.h"
#include "common/rewrite/float_data.h"
#include "common/rewrite/linear_map.h"
#include "common/rewrite/reads.h"
#include "common/rewrite/splice.h"
#include "common/value/inliner.h"
#include "common/workload/dependence.h"
#include "common/workload/nodes.h"

namespace hone::rewrite {
namespace {

// Below these sizes, the extra sums cost more than the eighth product.
constexpr double kFewestRows = 128;
constexpr double kLeastDepthAndColumns = 512;

// Returns the algorithm. Each matrix numbers the four quarters of its operand row by row.
BilinearAlgorithm Quarters() {
  // clang-format off
  return {
      .data = {{1, 0, 0, 1}, {0, 0, 1, 1}, {1, 0, 0, 0}, {0, 0, 0, 1},
               {1, 1, 0, 0}, {-1, 0, 1, 0}, {0, 1, 0, -1}},
      .filter = {{1, 0, 0, 1}, {1, 0, 0, 0}, {0, 1, 0, -1}, {-1, 0, 1, 0},
                 {0, 0, 0, 1}, {1, 1, 0, 0}, {0, 0, 1, 1}},
      .outputs = {{1, 0, 0, 1, -1, 0, 1}, {0, 0, 1, 0, 1, 0, 0},
                  {0, 1, 0, 1, 0, 0, 0}, {1, -1, 1, 0, 0, 1, 0}}};
  // clang-format on
}

// A sum of products, seen as the product of a matrix of data and a constant one.
struct Product {
  std::vector<Axis> axes;
  Expr data;
  Expr weights;
  // Only the data varies along the rows, and only the weights along the columns. Axes of extent 1
  // are in none of these lists.
  std::vector<Var> rows;
  std::vector<Var> columns;
  std::vector<Var> depth;

  double Size(const std::vector<Var>& vars) const {
    double size = 1;
    for (const Var var : vars) size *= static_cast<double>(axes[var].extent);
    return size;
  }
};

absl::StatusOr<Product> FindProduct(const Workload& workload, TensorId id) {
  const Tensor& tensor = workload.tensors[id];
  const Stage& stage = *tensor.stage;
  if (stage.reduction != Op::kAdd || !stage.body->Is(Op::kMul) || !IsFloat(stage.body->type)) {
    return absl::InvalidArgumentError("it is not a sum of float products");
  }
  if (!ReadsFloatData(workload)[id]) {
    return absl::InvalidArgumentError("it is computed from integers alone, and must stay exact");
  }
  const std::vector<bool> constant = ConstantTensors(workload);
  const auto is_constant = [&](const Expr& factor) {
    return std::ranges::all_of(SourcesOf({.body = factor}), [&](int s) { return constant[s]; });
  };
  Product product{stage.axes, stage.body->operands[0], stage.body->operands[1]};
  if (!is_constant(product.weights)) std::swap(product.data, product.weights);
  if (!is_constant(product.weights)) return absl::InvalidArgumentError("no factor is constant");
  for (Var axis = 0; axis < std::ssize(stage.axes); ++axis) {
    if (stage.axes[axis].extent == 1) continue;
    const bool column = UsesAxis(*product.weights, axis);
    if (axis < tensor.rank() && column && UsesAxis(*product.data, axis)) {
      return absl::InvalidArgumentError("both factors vary along one of its own axes");
    }
    (axis >= tensor.rank() ? product.depth
     : column              ? product.columns
                           : product.rows)
        .push_back(axis);
  }
  if (product.rows.empty() || product.columns.empty() || product.depth.size() != 1) {
    return absl::InvalidArgumentError("it needs rows, columns and exactly one reduced axis");
  }
  return product;
}

class Writer {
 public:
  Writer(const Workload& workload, TensorId id, Product product)
      : splice_(workload, id),
        product_(std::move(product)),
        rank_(workload.tensors[id].rank()),
        row_(ToHalve(product_.rows)),
        column_(ToHalve(product_.columns)),
        depth_(product_.depth[0]),
        halves_(product_.axes) {
    for (const Var axis : {row_, column_, depth_}) {
      halves_[axis].extent = CeilDiv(halves_[axis].extent, 2);
    }
    for (const Var axis : product_.rows) pairs_.extent *= halves_[axis].extent;
    for (const Var axis : product_.columns) columns_.push_back(halves_[axis]);
  }

  Workload Write() && {
    const TensorId data = WriteData();
    const TensorId filter = WriteFilter();
    const TensorId tiles = WriteTiles(WriteProducts(data, filter));

    // The stage itself only picks its element out of the tiles.
    const int64_t half = halves_[column_].extent;
    std::vector<Index> position = {
        0, FloorMod(Index::Of(row_), 2) * 2 + FloorDiv(Index::Of(column_), half)};
    for (const Var axis : product_.rows) {
      position[0] =
          position[0] * halves_[axis].extent + FloorDiv(Index::Of(axis), axis == row_ ? 2 : 1);
    }
    for (const Var axis : product_.columns) {
      position.push_back(axis == column_ ? FloorMod(Index::Of(axis), half) : Index::Of(axis));
    }
    const std::vector<Axis> own(product_.axes.begin(), product_.axes.begin() + rank_);
    const Expr read = SubstituteAxes(splice_.Read(tiles, position), AxisIndices(rank_), own);
    return std::move(splice_).Finish({own, std::nullopt, read});
  }

 private:
  // Returns the axis that is cut in two: the first of even extent, or else the longest.
  Var ToHalve(const std::vector<Var>& vars) const {
    return std::ranges::max(vars, {}, [&](Var var) {
      const int64_t extent = product_.axes[var].extent;
      return extent % 2 == 0 ? Range::kUnbounded : extent;
    });
  }

  // Returns a factor at `values` of the product's axes, and zero past an odd extent's end.
  Expr Quarter(const Expr& factor, const std::vector<Index>& values,
               const std::vector<Axis>& axes) const {
    const Facts facts = AxisFacts(axes);
    std::vector<Condition> inside;
    for (const Var axis : {row_, column_, depth_}) {
      Condition condition = Condition::Below(values[axis], product_.axes[axis].extent);
      if (facts.Decide(condition) != true) inside.push_back(std::move(condition));
    }
    return ZeroUnless(inside, SubstituteAxes(factor, values, axes));
  }

  TensorId WriteData() {
    const std::vector<Axis> axes = {products_, pairs_, halves_[depth_]};
    std::vector<Expr> quarters;
    for (int quarter = 0; quarter < 4; ++quarter) {
      std::vector<Index> values(halves_.size());
      int64_t weight = pairs_.extent;
      for (const Var axis : product_.rows) {
        weight /= halves_[axis].extent;
        values[axis] = FloorMod(FloorDiv(Index::Of(1), weight), halves_[axis].extent);
        values[axis] = AxisFacts(axes).Simplify(values[axis]);
      }
      values[row_] = values[row_] * 2 + quarter / 2;
      values[depth_] = Index::Of(2) + (quarter % 2 * halves_[depth_].extent);
      quarters.push_back(Quarter(product_.data, values, axes));
    }
    return splice_.Add("data", axes, 3, ApplyMatrix(Quarters().data, 0, quarters));
  }

  TensorId WriteFilter() {
    std::vector<Axis> axes = {products_, halves_[depth_]};
    axes.insert(axes.end(), columns_.begin(), columns_.end());
    std::vector<Expr> quarters;
    for (int quarter = 0; quarter < 4; ++quarter) {
      std::vector<Index> values(halves_.size());
      for (Var i = 0; i < std::ssize(columns_); ++i) values[product_.columns[i]] = Index::Of(2 + i);
      values[depth_] = Index::Of(1) + (quarter / 2 * halves_[depth_].extent);
      values[column_] = values[column_] + (quarter % 2 * halves_[column_].extent);
      quarters.push_back(Quarter(product_.weights, values, axes));
    }
    const auto rank = static_cast<int>(axes.size());
    return splice_.Add("filter", axes, rank, ApplyMatrix(Quarters().filter, 0, quarters));
  }

  TensorId WriteProducts(TensorId data, TensorId filter) {
    std::vector<Axis> axes = {products_, pairs_};
    axes.insert(axes.end(), columns_.begin(), columns_.end());
    const auto rank = static_cast<int>(axes.size());
    axes.push_back(halves_[depth_]);
    std::vector<Index> in_filter = AxisIndices(rank);
    in_filter[1] = Index::Of(rank);
    const std::vector<Index> in_data = {Index::Of(0), Index::Of(1), Index::Of(rank)};
    return splice_.Add(
        "dot", axes, rank,
        MakeOperation(Op::kMul, {splice_.Read(data, in_data), splice_.Read(filter, in_filter)}));
  }

  TensorId WriteTiles(TensorId products) {
    std::vector<Axis> axes = {pairs_, {"q", 4}};
    axes.insert(axes.end(), columns_.begin(), columns_.end());
    const auto rank = static_cast<int>(axes.size());
    std::vector<Index> position = AxisIndices(rank);
    position[1] = Index::Of(0);
    std::vector<Expr> inputs;
    for (int64_t product = 0; product < products_.extent; ++product) {
      position[0] = product;
      inputs.push_back(splice_.Read(products, position));
    }
    return splice_.Add("tiles", axes, rank, ApplyMatrix(Quarters().outputs, 1, inputs));
  }

  Splice splice_;
  Product product_;
  int rank_;
  // These three axes are cut in two.
  Var row_;
  Var column_;
  Var depth_;
  std::vector<Axis> halves_;  // These are the product's axes, with those three halved.
  Axis products_ = {"p", 7};
  Axis pairs_ = {"t", 1};  // This axis counts through all pairs of rows.
  std::vector<Axis> columns_;
};

}  // namespace

absl::StatusOr<Workload> Strassen(const Workload& workload, TensorId stage,
                                  std::span<const int64_t> numbers) {
  if (!numbers.empty()) return absl::InvalidArgumentError("it takes no numbers");
  HONE_ASSIGN_OR_RETURN(Product product, FindProduct(workload, stage));
  return Writer(workload, stage, std::move(product)).Write();
}

std::vector<std::vector<int64_t>> OfferStrassen(const Workload& workload, TensorId stage,
                                                const Target& target) {
  if (target.device != Device::kCpu) return {};
  const absl::StatusOr<Product> product = FindProduct(workload, stage);
  const bool large = product.ok() && product->Size(product->rows) >= kFewestRows &&
                     std::min(product->Size(product->depth), product->Size(product->columns)) >=
                         kLeastDepthAndColumns;
  return std::vector<std::vector<int64_t>>(large ? 1 : 0);
}

}  // namespace hone::rewrite
