#include "client/onnx/blocked_product.h"

#include <numeric>
#include <vector>

#include "absl/strings/str_join.h"
#include "client/onnx/node.h"
#include "client/onnx/stages.h"
#include "common/base/arithmetic.h"

namespace hone::importer {
namespace {

// The products of this many 4-bit codes with 8-bit activations can be added up in 16 bits.
constexpr int64_t kLongestRun = 32;

// The stages here have these axes, in this order: the rows of `x`, the blocks, the runs of a block,
// and then either the places of a run or the columns.
class BlockedProductWriter {
 public:
  BlockedProductWriter(WorkloadWriter& writer, const Value& x, const BlockedWeights& weights)
      : writer_(writer),
        x_(x),
        weights_(weights),
        run_(std::gcd(weights.block, kLongestRun)),
        fields_(8 / weights.bits),
        rows_(Part(x.shape, 0, x.rank() - 1)),
        runs_({CeilDiv(weights.depth, weights.block), weights.block / run_}),
        own_(OwnAxes(rows_.size() + 3)),
        own_run_(Part(own_, 0, x.rank() + 1)) {
    field_ = in_run_.Add(fields_);
    byte_ = in_run_.Add(run_ / fields_);
    place_ = Cat(field_, " * ", run_ / fields_, " + ", byte_);
    total_at_ = Part(own_, 0, x.rank() - 1);
    for (const Dim& extent : runs_) total_at_.push_back(across_runs_.Add(extent));
  }

  const Value& OfFloats() {
    // The decoded weights are a stage of their own, so that a schedule can choose where to expand
    // them. Their axes are the column, the block, the run, the field and the byte.
    const Indices own = OwnAxes(5);
    const std::string code =
        Field(Cast(Type::kI32, Bytes()({own[0], own[1], own[2], own[4]})), own[3]);
    const Value& decoded =
        writer_.Compute(Joined(Joined({weights_.width}, runs_), {fields_, run_ / fields_}),
                        weights_.zero ? Cat("f32(", code, ") - ", Zero(own[1], own[0]))
                                      : Cat("f32(", code, " - ", weights_.common_zero, ")"));
    const std::string weight =
        decoded({own_.back(), own_run_.end()[-2], own_run_.back(), field_, byte_});
    return Total(Cat(Scale(), " * ", SumsOfRuns(Cat(Activation(place_), " * ", weight))));
  }

  const Value& OfIntegers() {
    const Shape runs = Joined(rows_, runs_);
    Terms places;
    const std::string place = places.Add(run_);
    const Value& peak = Shared("peak", [&]() -> const Value& {
      return writer_.Reduce(Op::kMax, runs, places, Cat("abs(", Activation(place), ")"));
    });
    const Value& scale = Shared(
        "scale", [&]() -> const Value& { return writer_.Compute(runs, Cat(peak(), " / 127")); });
    // In a run of zeros the product is NaN, which the cast turns into 0.
    const Value& integers = Shared("integers", [&]() -> const Value& {
      const Value& factor = writer_.Compute(runs, Cat("127 / ", peak()));
      return writer_.Compute(
          Joined(runs, {run_}),
          Format("i8(round($0 * $1))", Activation(own_.back()), factor(own_run_)));
    });
    // The zero point is taken out of each run's sum, so that the codes stay unsigned.
    const int64_t common_zero = weights_.zero ? 1 : weights_.common_zero;
    const Value& offset = Shared(Cat("offset ", common_zero), [&]() -> const Value& {
      const Value& sum = writer_.Reduce(Op::kAdd, runs, places,
                                        Cast(Type::kI32, integers(Joined(own_run_, {place}))));
      return writer_.Compute(runs, Format("f32($0 * $1)", sum(), common_zero));
    });
    const std::string byte = Bytes()({own_.back(), own_run_.end()[-2], own_run_.back(), byte_});
    const std::string sums = SumsOfRuns(
        Format("i32($0) * i32($1)", integers(Joined(own_run_, {place_})), Field(byte, field_)));
    const std::string zero = weights_.zero ? Zero(TotalBlock(), TotalColumn()) + " * " : "";
    return Total(Format("($0 * $1) * (f32($2) - $3$4)", Scale(), scale(total_at_), sums, zero,
                        offset(total_at_)));
  }

 private:
  const std::string& TotalBlock() const { return total_at_[rows_.size()]; }
  const std::string& TotalColumn() const { return own_[rows_.size()]; }
  std::string Scale() const { return weights_.scale(TotalBlock(), TotalColumn()); }

  std::string Zero(const std::string& block, const std::string& column) {
    const Indices own = OwnAxes(2);
    return Cast(Type::kF32, writer_.Compute({runs_[0], weights_.width},
                                            weights_.zero(own[0], own[1]))({block, column}));
  }

  // Products with the same input round it only once.
  const Value& Shared(const std::string& what, absl::FunctionRef<const Value&()> make) {
    return writer_.Once(x_, Cat(what, " in blocks of ", weights_.block), make);
  }

  // Returns `read` of the row of weights at a place of a run, or 0 past the last row.
  std::string AtRow(const std::string& block, const std::string& run, const std::string& place,
                    absl::FunctionRef<std::string(const std::string&)> read) const {
    const std::string row =
        Format("($0 * $1 + $2 * $3 + $4)", block, weights_.block, run, run_, place);
    if (weights_.depth % weights_.block == 0) return read(row);
    return Format("($0 if $1 < $2 else 0)", read(row), row, weights_.depth);
  }

  std::string Activation(const std::string& place) const {
    return AtRow(own_run_.end()[-2], own_run_.back(), place, [&](const std::string& row) {
      return x_(Joined(Part(own_, 0, x_.rank() - 1), {row}));
    });
  }

  // The codes of a run are dealt out so that neighbouring bytes hold neighbouring codes in the same
  // field. One shift and one mask of a vector then give codes in the order of the activations.
  const Value& Bytes() {
    const int64_t bytes = run_ / fields_;
    const Indices own = OwnAxes(4);
    std::vector<std::string> fields;
    for (int64_t field = 0; field < fields_; ++field) {
      const auto code = [&](const std::string& row) { return weights_.code(row, own[0]); };
      fields.push_back(Format("$0 << $1",
                              AtRow(own[1], own[2], Cat(own[3], " + ", field * bytes), code),
                              field * weights_.bits));
    }
    return writer_.Compute(Joined(Joined({weights_.width}, runs_), {bytes}),
                           Cast(Type::kU8, absl::StrJoin(fields, " | ")));
  }

  std::string Field(const std::string& byte, const std::string& field) const {
    if (fields_ == 1) return byte;
    return Format("($0 >> $1 * $2 & $3)", byte, field, weights_.bits, (1 << weights_.bits) - 1);
  }

  // Defines the sum of `term` over each run, and returns the text by which the total reads it.
  std::string SumsOfRuns(const std::string& term) {
    const Shape shape = Joined(Joined(rows_, runs_), {weights_.width});
    return writer_.Reduce(Op::kAdd, shape, in_run_, term)(Joined(total_at_, {TotalColumn()}));
  }

  const Value& Total(const std::string& term) {
    return writer_.Reduce(Op::kAdd, Joined(rows_, {weights_.width}), across_runs_, term);
  }

  WorkloadWriter& writer_;
  const Value& x_;
  const BlockedWeights& weights_;
  const int64_t run_;
  const int64_t fields_;  // A byte holds this many codes.
  const Shape rows_;
  const Shape runs_;  // This has the number of blocks, and that of the runs in each.
  const Indices own_;
  const Indices own_run_;  // These are the axes of `own_` that choose a run.
  // A run's sum goes through the fields and the bytes, which together give a place in the run.
  Terms in_run_;
  std::string field_;
  std::string byte_;
  std::string place_;
  Terms across_runs_;
  Indices total_at_;  // The total chooses a run by these indices.
};

}  // namespace

const Value& BlockedProduct(WorkloadWriter& writer, const Value& x, const BlockedWeights& weights,
                            ActivationBits activations) {
  Require(x.rank() > 0 && x.shape.back() == weights.depth && x.type == Type::kF32,
          "$0 of $1 does not multiply with weights of $2 rows", Show(x.shape),
          std::string(TypeName(x.type)), weights.depth);
  BlockedProductWriter product(writer, x, weights);
  return activations == ActivationBits::kEight ? product.OfIntegers() : product.OfFloats();
}

}  // namespace hone::importer
