#include "common/rewrite/blocked_softmax.h"

#include <algorithm>
#include <limits>
#include <map>
#include <string>
#include <utility>

#include "absl/strings/str_cat.h"
#include "common/base/status.h"
#include "common/rewrite/float_data.h"
#include "common/rewrite/reads.h"
#include "common/rewrite/softmax_product.h"
#include "common/rewrite/splice.h"
#include "common/value/inliner.h"
#include "common/workload/dependence.h"
#include "common/workload/nodes.h"
#include "common/workload/to_index.h"

namespace hone::rewrite {
namespace {

// A term of an f32 sum goes through at most the additions of one block and those of the steps. With
// more steps than this they are added in f64. See common/plan/core/summation.h.
constexpr int64_t kLongestKeyBlock = 512;
constexpr int64_t kMostSingleSteps = 1024;
constexpr int64_t kFewestSharingRows = 8;
constexpr double kNoScore = -std::numeric_limits<double>::infinity();

Expr Real(double number, Type type) { return MakeConstant(FromReal(number, type)); }

Expr CastInTurn(Expr value, std::span<const Type> types) {
  for (const Type type : types) value = MakeCast(value, type);
  return value;
}

Expr Choose(const Expr& test, const Expr& yes, const Expr& no) {
  return MakeOperation(Op::kSelect, {test, yes, no});
}

Expr IsUnseen(const Expr& peak) {
  return MakeOperation(Op::kEqual, {peak, Real(kNoScore, peak->type)});
}

// Adds the conditions on indices that a test needs in order to hold.
void AddConjuncts(const Value& test, std::vector<Condition>& conditions) {
  if (test->kind == ValueNode::Kind::kTest) {
    conditions.insert(conditions.end(), test->conditions.begin(), test->conditions.end());
  } else if (test->Is(Op::kAnd)) {
    for (const Value& part : test->operands) AddConjuncts(part, conditions);
  }
}

// Returns conditions on indices outside which the score is -inf.
std::vector<Condition> MaskOf(Value score) {
  const auto is_unseen = [](const Value& value) {
    return SameConstant(value, MakeConstant(value->type, kNoScore));
  };
  std::vector<Condition> mask;
  for (;;) {
    if (score->Is(Op::kCast)) {
      score = score->operands[0];
    } else if (score->Is(Op::kSelect) && is_unseen(score->operands[2])) {
      AddConjuncts(score->operands[0], mask);
      score = score->operands[1];
    } else if (score->Is(Op::kSelect) && is_unseen(score->operands[1])) {
      AddConjuncts(MakeOperation(Op::kNot, {score->operands[0]}), mask);
      score = score->operands[2];
    } else {
      return mask;
    }
  }
}

// The axes of a new stage, and the rewritten sum's own axes in terms of those. A member of a
// recurrence has the steps first.
struct BlockFrame {
  std::vector<Axis> axes;
  std::vector<Index> old;
  Index step;
  Index within;  // This is the position within the block of keys.
};

class SoftmaxBlocker {
 public:
  SoftmaxBlocker(const Workload& workload, TensorId stage, SoftmaxProduct found, int64_t block)
      : workload_(workload),
        stage_(stage),
        sum_(workload.tensors[stage]),
        found_(std::move(found)),
        keys_(sum_.stage->axes.back()),
        block_(block),
        steps_(Axis::Of("t", Max(FloorDiv(keys_.Length() + (block - 1), block), 1))),
        type_(found_.weight.exp->type),
        splice_(workload, stage) {
    for (Var axis = 0; axis < sum_.rank(); ++axis) all_.push_back(axis);
    const Facts facts = AxisFacts(sum_.stage->axes);
    const std::vector<bool> none(workload.tensors.size());
    mask_ = MaskOf(
        Inliner(workload, none, facts).Part(found_.score, AxisValues(facts, sum_.rank() + 1)));
    for (const Expr& product : found_.products) products_.push_back(PaddedProduct(product));
    value_ = Padded(found_.value, sum_.stage->axes);
  }

  absl::StatusOr<Workload> Split() && {
    AddPeak(AddScores("1"));
    splice_.EndRecurrence();
    const SoftmaxWeight& weight = found_.weight;
    const auto add_exps = [&](const std::string& pass) {
      const TensorId scores = AddScores(pass);
      return AddExps(pass, scores, Last(peak_, found_.rows, Scores()));
    };
    if (weight.total) {
      AddTotal(add_exps("2"), std::nullopt);
      splice_.EndRecurrence();
    }
    const TensorId exps = add_exps(weight.total ? "3" : "2");
    if (!weight.total && found_.total) AddTotal(exps, std::nullopt);
    const BlockFrame frame = FrameOf(all_, /*keyed=*/true);
    Expr factor = CastInTurn(Now(exps, found_.rows, frame, /*keyed=*/true), weight.exp_casts);
    if (weight.total) {
      const Expr total = MakeCast(Last(*total_, found_.rows, frame), weight.total->type);
      factor = CastInTurn(MakeOperation(Op::kDiv, {factor, MakeCast(total, factor->type)}),
                          weight.quotient_casts);
    }
    const TensorId sum = AddSum(factor, std::nullopt);
    splice_.EndRecurrence();
    return Finish(Last(sum, all_, Results(all_)));
  }

  absl::StatusOr<Workload> Online() && {
    const SoftmaxWeight& weight = found_.weight;
    const TensorId scores = AddScores("");
    AddPeak(scores);
    const BlockFrame rows = FrameOf(found_.rows, /*keyed=*/false);
    const Expr drop =
        MakeOperation(Op::kSub, {Previous(peak_, Real(kNoScore, type_), found_.rows, rows),
                                 Finite(Now(peak_, found_.rows, rows))});
    const TensorId scale =
        Add("scale", rows, MakeOperation(Op::kExp, {weight.Scaled(drop, /*rounded=*/false)}));
    const TensorId exps = AddExps("", scores, Now(peak_, found_.rows, Scores()));
    if (found_.total) AddTotal(exps, scale);
    const Expr exp = Now(exps, found_.rows, FrameOf(all_, /*keyed=*/true), /*keyed=*/true);
    const TensorId sum =
        AddSum(CastInTurn(CastInTurn(exp, weight.exp_casts), weight.quotient_casts), scale);
    splice_.EndRecurrence();
    Expr result = Last(sum, all_, Results(all_));
    if (weight.total) {
      const Expr total = Last(*total_, found_.rows, Results(all_));
      result = MakeOperation(Op::kDiv, {result, MakeCast(total, result->type)});
    }
    return Finish(result);
  }

 private:
  // Returns the frame of a stage with the steps, these of the sum's axes, and perhaps a block.
  BlockFrame FrameOf(std::span<const Var> own, bool keyed) const {
    BlockFrame frame{{steps_}, std::vector<Index>(sum_.rank() + 1), Index::Of(0)};
    AddAxes(own, frame);
    if (keyed) {
      frame.within = Index::Of(static_cast<Var>(frame.axes.size()));
      frame.axes.push_back({keys_.name, block_});
    }
    frame.old.back() = frame.step * block_ + frame.within;
    return frame;
  }
  BlockFrame Scores() const { return FrameOf(found_.rows, /*keyed=*/true); }

  // Returns the frame of a stage that follows the recurrences.
  BlockFrame Results(std::span<const Var> own) const {
    BlockFrame frame{.old = std::vector<Index>(sum_.rank() + 1)};
    AddAxes(own, frame);
    return frame;
  }

  void AddAxes(std::span<const Var> own, BlockFrame& frame) const {
    for (const Var axis : own) {
      frame.old[axis] = Index::Of(static_cast<Var>(frame.axes.size()));
      frame.axes.push_back(sum_.stage->axes[axis]);
    }
  }

  TensorId Add(const std::string& suffix, const BlockFrame& frame, Expr body) {
    return splice_.Add(suffix, frame.axes, static_cast<int>(frame.axes.size()), std::move(body));
  }
  TensorId Reduce(const std::string& suffix, const BlockFrame& frame, Expr term, Op op) {
    return splice_.Add(suffix, frame.axes, static_cast<int>(frame.axes.size()) - 1, std::move(term),
                       op);
  }

  // These read a member that has the axes `own`, from a stage with this frame.
  static std::vector<Index> PlaceIn(const Index& step, std::span<const Var> own,
                                    const BlockFrame& frame) {
    std::vector<Index> position = {step};
    for (const Var axis : own) position.push_back(frame.old[axis]);
    return position;
  }
  Expr Now(TensorId id, std::span<const Var> own, const BlockFrame& frame,
           bool keyed = false) const {
    std::vector<Index> position = PlaceIn(frame.step, own, frame);
    if (keyed) position.push_back(frame.within);
    return splice_.Read(id, position);
  }
  Expr Last(TensorId id, std::span<const Var> own, const BlockFrame& frame) const {
    return splice_.Read(id, PlaceIn(steps_.Length() - 1, own, frame));
  }
  static Expr Previous(TensorId id, const Expr& start, std::span<const Var> own,
                       const BlockFrame& frame) {
    std::vector<Expr> indices;
    for (const Index& index : PlaceIn(frame.step - 1, own, frame)) indices.push_back(ToExpr(index));
    return Choose(AllOf({{Condition::Below(0, frame.step)}}), MakeRead(id, start->type, indices),
                  start);
  }

  // Until a row has met a score above -inf, its exponentials are taken from 0, and so are all 0.
  Expr Finite(const Expr& peak) const { return Choose(IsUnseen(peak), Real(0, type_), peak); }

  // Returns the condition, unless it always holds, that a position is not past the last key.
  std::vector<Condition> IsKey(const Index& position) const {
    if (steps_.Length() * block_ == keys_.Length()) return {};
    return {Condition::Below(position, keys_.Length())};
  }

  // Returns `expr`, whose axes begin with the sum's, such that it can be evaluated in whole blocks.
  // Each read along the keys goes through a stage that is padded with zeros, and so can be packed.
  Expr Padded(const Expr& expr, const std::vector<Axis>& axes) {
    const Var keys = sum_.rank();
    if (IsKey(0).empty()) return expr;
    return RewriteReads({.axes = axes, .body = expr}, [&](const Read& read) {
      if (!read.Uses(keys)) return read.expr;
      if (read.guarded) return ZeroUnless(IsKey(Index::Of(keys)), read.expr);
      std::vector<Axis> own;
      std::vector<Index> position;
      std::vector<Index> values(axes.size());
      // The new stage has its axes in the order in which the read's indices use them.
      for (const Expr& index : read.expr->operands) {
        for (Var axis = 0; axis < std::ssize(axes); ++axis) {
          if (!UsesAxis(*index, axis) || values[axis] != 0) continue;
          values[axis] = Index::Of(static_cast<Var>(own.size()));
          own.push_back(axis == keys ? Axis::Of(keys_.name, steps_.Length() * block_) : axes[axis]);
          position.push_back(Index::Of(axis));
        }
      }
      const Expr body = ZeroUnless(IsKey(values[keys]), SubstituteAxes(read.expr, values, own));
      return splice_.Read(splice_.Add("padded", own, static_cast<int>(own.size()), body), position);
    });
  }

  // Returns the reduction that a score reads, over the sum's axes and then its own reduced ones.
  Stage PaddedProduct(const Expr& read) {
    const Tensor& product = workload_.tensors[read->id];
    Stage stage{sum_.stage->axes, product.stage->reduction};
    std::vector<Index> position = *PositionOf(read, stage.axes);
    for (const Axis& axis : std::span(product.stage->axes).subspan(product.rank())) {
      position.push_back(Index::Of(static_cast<Var>(stage.axes.size())));
      stage.axes.push_back(axis);
    }
    stage.body = Padded(SubstituteAxes(product.stage->body, position, stage.axes), stage.axes);
    return stage;
  }

  // Begins a pass with the stages that compute a block of scores, and returns the last of them.
  TensorId AddScores(const std::string& pass) {
    splice_.BeginRecurrence();
    const BlockFrame frame = Scores();
    std::map<TensorId, Expr> blocks;
    for (size_t i = 0; i < products_.size(); ++i) {
      BlockFrame own = frame;
      for (const Axis& axis : std::span(products_[i].axes).subspan(sum_.rank() + 1)) {
        own.old.push_back(Index::Of(static_cast<Var>(own.axes.size())));
        own.axes.push_back(axis);
      }
      const TensorId id = splice_.Add("dot" + pass, own.axes, static_cast<int>(frame.axes.size()),
                                      SubstituteAxes(products_[i].body, own.old, own.axes),
                                      *products_[i].reduction);
      blocks[found_.products[i]->id] = Now(id, found_.rows, frame, /*keyed=*/true);
    }
    const Expr score =
        Rebuild(SubstituteAxes(found_.score, frame.old, frame.axes), [&](const Expr& node) {
          const auto block =
              node->kind == ExprNode::Kind::kRead ? blocks.find(node->id) : blocks.end();
          return block == blocks.end() ? node : MakeCast(block->second, node->type);
        });
    return Add(
        "score" + pass, frame,
        Choose(AllOf(IsKey(frame.old.back())), MakeCast(score, type_), Real(kNoScore, type_)));
  }

  // Adds a member with the axes `own`, which each step that the mask leaves changes by `update`.
  TensorId AddCarried(const std::string& suffix, std::span<const Var> own, const Expr& start,
                      absl::FunctionRef<Expr(const Expr& previous, const BlockFrame&)> update) {
    const BlockFrame keyed = FrameOf(own, /*keyed=*/true);
    const Facts facts = AxisFacts(keyed.axes);
    std::vector<Condition> live;
    for (const Condition& condition : mask_) {
      const Index slack = condition.slack.Substitute([&](Var axis) { return keyed.old[axis]; });
      const std::optional<Condition> some = facts.Relaxed({slack}, keyed.within.Vars());
      if (some && facts.Decide(*some) != true) live.push_back(*some);
    }
    const BlockFrame frame = FrameOf(own, /*keyed=*/false);
    const Expr previous = Previous(splice_.next(), start, own, frame);
    return Add(suffix, frame, Choose(AllOf(live), update(previous, frame), previous));
  }

  void AddPeak(TensorId scores) {
    const TensorId top =
        Reduce("top", Scores(), Now(scores, found_.rows, Scores(), /*keyed=*/true), Op::kMax);
    peak_ = AddCarried("peak", found_.rows, Real(kNoScore, type_),
                       [&](const Expr& previous, const BlockFrame& frame) {
                         return MakeOperation(Op::kMax, {previous, Now(top, found_.rows, frame)});
                       });
  }

  TensorId AddExps(const std::string& pass, TensorId scores, const Expr& peak) {
    const Expr difference =
        MakeOperation(Op::kSub, {Now(scores, found_.rows, Scores(), /*keyed=*/true), Finite(peak)});
    return Add("exp" + pass, Scores(),
               MakeOperation(Op::kExp, {found_.weight.Scaled(difference, /*rounded=*/true)}));
  }

  // Adds the member that sums the blocks' `parts`, and scales what it has by `scale` at each step.
  TensorId AddRunningSum(const std::string& suffix, std::span<const Var> own, TensorId parts,
                         Type type, std::optional<TensorId> scale) {
    if (steps_.extent > kMostSingleSteps) type = Type::kF64;
    return AddCarried(suffix, own, Real(0, type), [&](Expr previous, const BlockFrame& frame) {
      if (scale) {
        previous =
            MakeOperation(Op::kMul, {previous, MakeCast(Now(*scale, found_.rows, frame), type)});
      }
      return MakeOperation(Op::kAdd, {previous, MakeCast(Now(parts, own, frame), type)});
    });
  }

  void AddTotal(TensorId exps, std::optional<TensorId> scale) {
    const Expr term =
        CastInTurn(Now(exps, found_.rows, Scores(), /*keyed=*/true), found_.total_term->exp_casts);
    total_ = AddRunningSum("total", found_.rows, Reduce("part", Scores(), term, Op::kAdd),
                           term->type, scale);
  }

  TensorId AddSum(const Expr& weight, std::optional<TensorId> scale) {
    const BlockFrame frame = FrameOf(all_, /*keyed=*/true);
    const Expr value = SubstituteAxes(value_, frame.old, frame.axes);
    const TensorId block =
        Reduce("block", frame, MakeOperation(Op::kMul, {weight, value}), Op::kAdd);
    return AddRunningSum("sum", all_, block, weight->type, scale);
  }

  // Adds a stage that holds `value`, or what the original gives if the row's scores are all -inf.
  TensorId AddResult(const std::string& suffix, std::span<const Var> own, const Expr& value,
                     const SoftmaxWeight& weight, Type type) {
    const BlockFrame frame = Results(own);
    Expr unseen = Real(0, value->type);
    if (!weight.zero_if_unseen) {
      unseen = Choose(AllOf({{Condition::Below(0, keys_.Length())}}),
                      Real(std::numeric_limits<double>::quiet_NaN(), value->type), unseen);
    }
    return Add(suffix, frame,
               MakeCast(Choose(IsUnseen(Last(peak_, found_.rows, frame)), unseen, value), type));
  }

  // Makes the stages from `first` on read `replacement`, which has the rows as its axes, in place
  // of the stage that `original` reads. That read must have a row for each index that varies.
  void Redirect(const Expr& original, TensorId moved_to, TensorId replacement, TensorId first,
                Workload& variant) const {
    const std::vector<Index> position = *PositionOf(original, sum_.stage->axes);
    std::vector<size_t> places;
    for (const Var row : found_.rows) {
      places.push_back(std::ranges::find(position, Index::Of(row)) - position.begin());
      if (places.back() == position.size() ||
          workload_.tensors[original->id].Length(static_cast<int>(places.back())) !=
              sum_.Length(row)) {
        return;
      }
    }
    for (Tensor& tensor : std::span(variant.tensors).subspan(first)) {
      tensor.stage->body = Rebuild(tensor.stage->body, [&](const Expr& node) {
        if (node->kind != ExprNode::Kind::kRead || node->id != moved_to) return node;
        std::vector<Expr> indices;
        indices.reserve(places.size());
        for (const size_t place : places) indices.push_back(node->operands[place]);
        return MakeRead(replacement, node->type, std::move(indices));
      });
    }
  }

  bool IsReadLater(TensorId id) const {
    return std::ranges::any_of(
        std::span(workload_.tensors).subspan(stage_ + 1),
        [&](const Tensor& later) { return std::ranges::count(SourcesOf(*later.stage), id) > 0; });
  }

  absl::StatusOr<Workload> Finish(const Expr& sum) {
    const BlockFrame rows = Results(found_.rows);
    const Expr& peak = found_.weight.peak;
    std::vector<std::pair<Expr, TensorId>> replaced;
    if (IsReadLater(peak->id)) {
      replaced.emplace_back(
          peak, Add("peaks", rows, MakeCast(Last(peak_, found_.rows, rows), peak->type)));
    }
    if (total_ && IsReadLater(found_.total->id)) {
      replaced.emplace_back(found_.total,
                            AddResult("totals", found_.rows, Last(*total_, found_.rows, rows),
                                      *found_.total_term, found_.total->type));
    }
    const TensorId result = AddResult("result", all_, sum, found_.weight, sum_.type);
    const TensorId rewritten = splice_.next();
    const Stage copy{
        Results(all_).axes, std::nullopt,
        MakeCast(splice_.Read(result, AxisIndices(sum_.rank())), ComputeType(sum_.type))};
    Workload variant = std::move(splice_).Finish(copy);
    const auto moved = [&](TensorId id) { return id < stage_ ? id : id + rewritten - stage_; };
    for (const auto& [original, replacement] : replaced) {
      Redirect(original, moved(original->id), replacement, rewritten, variant);
    }
    const std::vector<bool> needed = NeededTensors(variant);
    std::vector<Expr> unwanted = found_.products;
    unwanted.push_back(peak);
    for (const Expr& read : unwanted) {
      if (!needed[moved(read->id)]) continue;
      return absl::InvalidArgumentError(
          absl::StrCat("other stages need '", workload_.tensors[read->id].name, "' too"));
    }
    return variant;
  }

  const Workload& workload_;
  const TensorId stage_;
  const Tensor& sum_;
  const SoftmaxProduct found_;
  const Axis& keys_;
  const int64_t block_;
  const Axis steps_;
  const Type type_;  // The scores and their exponentials have this type.
  Splice splice_;
  std::vector<Var> all_;  // These are all the axes of the sum's result.
  std::vector<Condition> mask_;
  std::vector<Stage> products_;  // These and `value_` are padded.
  Expr value_;
  TensorId peak_ = 0;
  std::optional<TensorId> total_;
};

absl::StatusOr<SoftmaxProduct> FindForBlocks(const Workload& workload, TensorId stage,
                                             std::span<const int64_t> numbers) {
  if (numbers.size() != 1 || numbers[0] < 2 || numbers[0] > kLongestKeyBlock) {
    return absl::InvalidArgumentError(
        absl::StrCat("it takes one number, the keys in a block, from 2 to ", kLongestKeyBlock));
  }
  return FindSoftmaxProduct(workload, stage);
}

std::vector<std::vector<int64_t>> OfferBlocks(const Workload& workload, TensorId stage,
                                              std::initializer_list<int64_t> blocks) {
  const absl::StatusOr<SoftmaxProduct> found = FindSoftmaxProduct(workload, stage);
  if (!found.ok() || found->products.empty()) return {};
  const std::vector<Axis>& axes = workload.tensors[stage].stage->axes;
  const auto shares_values = [&](Var row) {
    return axes[row].extent >= kFewestSharingRows && !UsesAxis(*found->value, row);
  };
  if (std::ranges::none_of(found->rows, shares_values)) return {};
  std::vector<std::vector<int64_t>> offers;
  for (const int64_t block : blocks) {
    if (block < axes.back().extent) offers.push_back({block});
  }
  if (!offers.empty() && !OnlineSoftmax(workload, stage, offers[0]).ok()) offers.clear();
  return offers;
}

}  // namespace

absl::StatusOr<Workload> SplitSoftmax(const Workload& workload, TensorId stage,
                                      std::span<const int64_t> numbers) {
  HONE_ASSIGN_OR_RETURN(SoftmaxProduct found, FindForBlocks(workload, stage, numbers));
  return SoftmaxBlocker(workload, stage, std::move(found), numbers[0]).Split();
}

absl::StatusOr<Workload> OnlineSoftmax(const Workload& workload, TensorId stage,
                                       std::span<const int64_t> numbers) {
  HONE_ASSIGN_OR_RETURN(SoftmaxProduct found, FindForBlocks(workload, stage, numbers));
  if (!ReadsFloatData(workload)[found.weight.peak->id]) {
    return absl::InvalidArgumentError("its scores come from integers alone, and must stay exact");
  }
  return SoftmaxBlocker(workload, stage, std::move(found), numbers[0]).Online();
}

std::vector<std::vector<int64_t>> OfferSplitSoftmax(const Workload& workload, TensorId stage,
                                                    const Target& target) {
  // A looser level has the running maximum, which takes less work.
  if (target.device == Device::kCpu || target.math != Math::kIeee) return {};
  return OfferBlocks(workload, stage, {64, 32});
}

std::vector<std::vector<int64_t>> OfferOnlineSoftmax(const Workload& workload, TensorId stage,
                                                     const Target& target) {
  if (target.device == Device::kCpu) return OfferBlocks(workload, stage, {128, 64, 256});
  return OfferBlocks(workload, stage, {64, 32, 128});
}

}  // namespace hone::rewrite
