#include "common/reference/interpreter.h"

#include <algorithm>
#include <cmath>
#include <cstring>
#include <limits>
#include <optional>
#include <span>
#include <tuple>
#include <utility>

#include "absl/container/flat_hash_map.h"
#include "absl/container/inlined_vector.h"
#include "absl/strings/str_cat.h"
#include "common/base/check.h"
#include "common/reference/column.h"
#include "common/reference/ranking.h"
#include "common/workload/dependence.h"
#include "common/workload/nodes.h"
#include "common/workload/sparse.h"

namespace hone {
namespace {

// A stage without a reduction is evaluated again at each read, and not cached, if it has at most
// this many nodes. The count includes the inlined stages that it reads.
constexpr int64_t kLargestInlined = 128;

// This limit exceeds the depth of any one stage, yet fits in a thread's stack.
constexpr int kDeepestRecursion = 1200;
// Only single elements can be suspended, so columns stop well short of that.
constexpr int kDeepestColumn = 100;

// An element of a recurrence is computed and remembered on its own, which takes as long as this
// many terms of a column.
constexpr int64_t kWorkOfStep = 40;
// A term of a product has at most this many nodes. Each few more cost as much as such a term.
constexpr int64_t kNodesOfProduct = 24;
constexpr int64_t kNodesPerWork = 4;

// A tensor's cache is cleared when it holds this many elements.
constexpr size_t kMostRemembered = size_t{1} << 21;

// A larger elementwise stage is evaluated a column at a time where a read has at least this many
// lanes, and this many such columns are remembered. So are those of a recurrence's members.
constexpr int kFewestColumnLanes = 8;
constexpr size_t kMostColumns = size_t{1} << 13;

// A read whose indices are uncertain admits anything once it may reach more elements than this.
constexpr double kMostAlternatives = 256;

using Form = Column::Form;
using Axes = absl::InlinedVector<Linear, 8>;

// The `size` lanes, starting at lane `first`, of the points that `axes` describe.
struct Lanes {
  const Linear* axes;
  int first;
  int size;
};

// Says where the terms of a scatter go. Each entry is the offset of an element along the target
// axes, and the row-major position of a term. The entries are in order.
using ScatteredTerms = std::vector<std::pair<int64_t, int64_t>>;
constexpr int64_t kAnyTarget = -1;  // This is the offset for a term whose target is uncertain.

Reference MakeReference(const ValueBounds& bounds, Type type) {
  if (!IsFloat(type)) {
    return {{type, bounds.integer}, {type, bounds.range.low}, {type, bounds.range.high}};
  }
  const RealBounds rounded = CastBounds(bounds, Type::kF64, type).real;
  double value = bounds.real.value;
  if (rounded.only_nan()) {
    value = std::numeric_limits<double>::quiet_NaN();
  } else if (!rounded.may_be_nan || !std::isnan(value)) {
    value = std::fmin(std::fmax(value, rounded.low), rounded.high);
  }
  return {{Type::kF64, 0, value},
          {Type::kF64, 0, rounded.low},
          {Type::kF64, 0, rounded.high},
          rounded.may_be_nan};
}

}  // namespace

// Evaluation recurses from stage to stage. Where that gets too deep, it is `suspended_`: it unwinds
// with meaningless values, and each element that was under way is started again, innermost first.
class Interpreter::Engine {
 public:
  Engine(const Workload& workload, std::vector<const void*> data, Subnormals subnormals)
      : tensors_(workload.tensors),
        data_(std::move(data)),
        flushes_(subnormals == Subnormals::kFlushedByBf16),
        remembered_(tensors_.size()) {
    for (const Tensor& tensor : tensors_) {
      const bool elementwise = tensor.stage && !tensor.stage->reduction;
      copies_bf16_.push_back(flushes_ && elementwise && IsBf16(*tensor.stage->body));
      const bool recurs = tensor.stage && tensor.stage->step;
      const int64_t size = elementwise && !recurs ? InlinedSize(*tensor.stage->body) : 0;
      inlined_sizes_.push_back(size <= kLargestInlined ? size : 0);
      const auto is_direct = [&](TensorId source) { return direct_[source]; };
      direct_.push_back(
          !tensor.stage ||
          (elementwise && !recurs && std::ranges::all_of(SourcesOf(*tensor.stage), is_direct)));
      scatters_.push_back(ScatterOf(tensor));
      data_bounds_.push_back(DataBoundsOf(tensor));
      first_origins_.push_back(first_origins_.back() + tensor.elements());
    }
  }

  Reference At(TensorId tensor, int64_t element) {
    HONE_CHECK(element >= 0 && element < tensors_.at(tensor).elements());
    std::vector<std::pair<TensorId, int64_t>> wanted = {{tensor, element}};
    may_forget_ = true;
    ValueBounds bounds;
    while (!wanted.empty() && !gave_up()) {
      suspended_ = false;
      bounds = Element(wanted.back().first, wanted.back().second);
      wanted.pop_back();
      wanted.insert(wanted.end(), unfinished_.rbegin(), unfinished_.rend());
      unfinished_.clear();
    }
    return MakeReference(bounds, tensors_[tensor].type);
  }

  std::optional<Reference> AtWithin(TensorId tensor, int64_t element, int64_t work) {
    const int64_t limit = std::exchange(work_limit_, std::min(work_limit_, work_ + work));
    const Reference reference = At(tensor, element);
    const bool finished = !gave_up();
    work_limit_ = limit;
    return finished ? std::optional(reference) : std::nullopt;
  }

  int64_t work() const { return work_; }
  void LimitWork(int64_t limit) { work_limit_ = limit; }
  int64_t slow_work() const { return slow_work_; }
  void LimitSlowWork(int64_t limit) { slow_work_limit_ = limit; }
  bool gave_up() const { return work_ > work_limit_ || slow_work_ > slow_work_limit_; }

 private:
  // Borrows a column from the engine's stack of columns until the end of the scope.
  class Scratch {
   public:
    explicit Scratch(Engine& engine) : in_use_(engine.columns_in_use_) {
      if (in_use_ == engine.columns_.size()) engine.columns_.push_back(std::make_unique<Column>());
      column_ = engine.columns_[in_use_++].get();
    }
    Scratch(const Scratch&) = delete;
    Scratch& operator=(const Scratch&) = delete;
    ~Scratch() { --in_use_; }

    Column& operator*() const { return *column_; }
    Column* operator->() const { return column_; }

   private:
    size_t& in_use_;
    Column* column_;
  };

  int64_t InlinedSize(const ExprNode& node) const {
    int64_t size = 1 + (node.kind == ExprNode::Kind::kRead ? inlined_sizes_[node.id] : 0);
    for (const Expr& operand : node.operands) size += InlinedSize(*operand);
    return size;
  }

  // Returns whether `node` is a bf16 value, or only widens, copies or chooses among such values.
  bool IsBf16(const ExprNode& node) const {
    if (node.type == Type::kBF16) return true;
    if (node.kind == ExprNode::Kind::kConstant) return node.real == 0 && node.integer == 0;
    if (node.kind == ExprNode::Kind::kRead) {
      return node.id < std::ssize(copies_bf16_) && copies_bf16_[node.id];
    }
    if (node.Is(Op::kSelect)) return IsBf16(*node.operands[1]) || IsBf16(*node.operands[2]);
    return node.Is(Op::kCast) && IsBf16(*node.operands[0]);
  }

  // Returns whether a kernel may add up `term`, the body of a sum, with a bf16 instruction.
  bool MayFlush(const ExprNode& term) const {
    if (!flushes_ || term.type != Type::kF32) return false;
    if (term.Is(Op::kSelect)) return MayFlush(*term.operands[1]) || MayFlush(*term.operands[2]);
    return term.Is(Op::kMul) && IsBf16(*term.operands[0]) && IsBf16(*term.operands[1]);
  }

  bool FlushesInCast(Type from, Type to) const {
    return flushes_ && to == Type::kBF16 && from != to && IsFloat(from);
  }

  void Cast(Column& column, Type to) const {
    if (FlushesInCast(column.type, to)) column.AllowFlushing();
    column.Cast(to);
  }

  // Evaluates the two factors of a term of a sum.
  void EvaluateFactors(const ExprNode& product, Lanes lanes, Column& a, Column& b) {
    Evaluate(*product.operands[0], lanes, a);
    Evaluate(*product.operands[1], lanes, b);
    if (!MayFlush(product)) return;
    a.AllowFlushing();
    b.AllowFlushing();
  }

  // A stage that only copies or chooses an element of another keeps that element's origin.
  void SetOrigin(ValueBounds& bounds, TensorId id, int64_t element) const {
    if (bounds.origin == 0) bounds.origin = first_origins_[id] + element;
  }

  ValueBounds Element(TensorId id, int64_t element) {
    const Tensor& tensor = tensors_[id];
    if (!tensor.stage) {
      const Scalar value = LoadScalar(data_[id], tensor.type, element);
      return IsFloat(tensor.type) ? ValueBounds{RealBounds::Exactly(value.real)}
                                  : ValueBounds::Exactly(value.integer);
    }
    absl::flat_hash_map<int64_t, ValueBounds>& known = remembered_[id];
    if (const auto found = known.find(element); found != known.end()) return found->second;
    if (suspended_) return {};
    suspended_ = depth_ > kDeepestRecursion;
    ValueBounds bounds = suspended_ ? ValueBounds() : Compute(id, element);
    SetOrigin(bounds, id, element);
    if (suspended_) {
      unfinished_.emplace_back(id, element);
      // If the cache were cleared now, the suspended elements might never make progress.
      may_forget_ = false;
    } else {
      // A recurrence would have to start again from its first step.
      if (may_forget_ && known.size() >= kMostRemembered && !tensor.stage->step) known.clear();
      known.emplace(element, bounds);
      if (tensor.stage->step) work_ += kWorkOfStep;
    }
    return bounds;
  }

  ValueBounds Compute(TensorId id, int64_t element) {
    const Tensor& tensor = tensors_[id];
    const Stage& stage = *tensor.stage;
    Axes axes(stage.axes.size());
    for (int axis = tensor.rank(); axis-- > 0; element /= tensor.shape[axis]) {
      axes[axis].base = element % tensor.shape[axis];
    }
    if (stage.step) ++slow_work_;
    if (stage.sorts()) return SortedPosition(id, axes);
    ValueBounds bounds = axes.size() == tensor.shape.size() ? ValueAt(*stage.body, axes)
                         : scatters_[id]                    ? ReduceScattered(id, axes)
                                                            : Reduce(id, axes);
    const Type computed = stage.body->type;
    if (FlushesInCast(computed, tensor.type)) bounds.real = OrFlushed(bounds.real);
    return computed == tensor.type ? bounds : CastBounds(bounds, computed, tensor.type);
  }

  ValueBounds ValueAt(const ExprNode& node, const Axes& axes) {
    const Scratch value(*this);
    Evaluate(node, {axes.data(), 0, 1}, *value);
    ++work_;
    return value->At(0);
  }

  // Visits the points at which the axes from `rank` on are within their `ranges`, a column at a
  // time. Its lanes run along the longest of those axes, or along the last one that fills it.
  void ForEachColumn(size_t rank, std::span<const IntegerRange> ranges, Axes axes,
                     absl::FunctionRef<void(Lanes)> visit) {
    const auto length = [&](size_t axis) { return ranges[axis].high - ranges[axis].low + 1; };
    size_t along = rank;
    for (size_t axis = rank; axis < axes.size(); ++axis) {
      if (length(axis) <= 0) return;
      if (length(axis) >= std::min<int64_t>(length(along), Column::kLanes)) along = axis;
      axes[axis].base = ranges[axis].low;
    }
    axes[along].stride = 1;
    const auto advance = [&] {
      for (size_t axis = axes.size(); axis-- > rank;) {
        axes[axis].base += axis == along ? Column::kLanes : 1;
        if (axes[axis].base <= ranges[axis].high) return true;
        axes[axis].base = ranges[axis].low;
      }
      return false;
    };
    do {
      const int64_t left = ranges[along].high + 1 - axes[along].base;
      const auto size = static_cast<int>(std::min<int64_t>(left, Column::kLanes));
      visit({axes.data(), 0, size});
      work_ += size;
      suspended_ |= gave_up();
    } while (!suspended_ && advance());
  }

  static absl::InlinedVector<IntegerRange, 8> WholeRanges(const Stage& stage) {
    absl::InlinedVector<IntegerRange, 8> ranges;
    for (const Axis& axis : stage.axes) ranges.push_back({0, axis.extent - 1});
    return ranges;
  }

  Reducer ReducerFor(const Stage& stage) const {
    const Op op = *stage.reduction;
    return {op, stage.body->type, op == Op::kAdd && MayFlush(*stage.body)};
  }

  void AddTerms(const Stage& stage, Lanes lanes, Reducer& reducer) {
    const bool sums = stage.reduction == Op::kAdd;
    const Scratch a(*this);
    const ExprNode* term = stage.body.get();
    // A guard that all lanes agree on must not hide a product from the quick way to sum it.
    while (sums && term->Is(Op::kSelect) && !SummaryOf(term->operands[0]).has_read) {
      Evaluate(*term->operands[0], lanes, *a);
      if (a->form != Form::kLinear) break;
      term = term->operands[a->linear.base != 0 ? 1 : 2].get();
    }
    if (sums && term->Is(Op::kMul)) {
      const Scratch b(*this);
      EvaluateFactors(*term, lanes, *a, *b);
      reducer.AddProducts(*a, *b);
    } else {
      Evaluate(*term, lanes, *a, sums);
      reducer.Add(*a);
    }
  }

  ValueBounds Reduce(TensorId id, const Axes& axes) {
    const Stage& stage = *tensors_[id].stage;
    auto ranges = WholeRanges(stage);
    // The body still tests each term, so the bounds need only leave out none that may count.
    if (const std::optional<DataBounds>& bounds = data_bounds_[id]) {
      auto& [low, high] = ranges[bounds->axis];
      if (bounds->lower)
        low = std::clamp(ValueAt(*bounds->lower->value, axes).range.low, low, high);
      if (bounds->upper)
        high = std::clamp(ValueAt(*bounds->upper->value, axes).range.high, low, high);
    }
    Reducer reducer = ReducerFor(stage);
    // A recurrence may need all the terms of all its steps, so a long term counts for what it
    // costs.
    const int64_t extra =
        stage.step ? (SummaryOf(stage.body).nodes - kNodesOfProduct) / kNodesPerWork : 0;
    ForEachColumn(tensors_[id].rank(), ranges, axes, [&](Lanes lanes) {
      AddTerms(stage, lanes, reducer);
      if (extra <= 0) return;
      work_ += extra * lanes.size;
      slow_work_ += extra * lanes.size / kWorkOfStep;
    });
    return reducer.Total();
  }

  // Goes once through the terms of a scatter, for all the elements that share their targets.
  ScatteredTerms FindTargets(TensorId id, const Axes& axes) {
    const Tensor& tensor = tensors_[id];
    const Stage& stage = *tensor.stage;
    ScatteredTerms terms;
    const Scratch target(*this);
    ForEachColumn(tensor.rank(), WholeRanges(stage), axes, [&](Lanes lanes) {
      Linear term;
      for (size_t axis = tensor.rank(); axis < axes.size(); ++axis) {
        const int64_t extent = stage.axes[axis].extent;
        term = {term.base * extent + lanes.axes[axis].base,
                term.stride * extent + lanes.axes[axis].stride};
      }
      slow_work_ += lanes.size;
      const size_t first = terms.size();
      for (int lane = 0; lane < lanes.size; ++lane) terms.emplace_back(0, term.At(lane));
      for (const auto& [axis, value] : scatters_[id]->targets) {
        Evaluate(*value, lanes, *target);
        for (int lane = 0; lane < lanes.size; ++lane) {
          const IntegerRange range = target->At(lane).range;
          int64_t& offset = terms[first + lane].first;
          // A term whose target is on no element is listed under the nearest, and tested there.
          offset = offset == kAnyTarget || !range.is_point()
                       ? kAnyTarget
                       : offset * tensor.shape[axis] +
                             std::clamp<int64_t>(range.low, 0, tensor.shape[axis] - 1);
        }
      }
    });
    if (!suspended_) std::ranges::sort(terms);
    return terms;
  }

  ValueBounds ReduceScattered(TensorId id, Axes axes) {
    const Tensor& tensor = tensors_[id];
    const Stage& stage = *tensor.stage;
    const Scatter& scatter = *scatters_[id];
    Axes row(tensor.rank());
    int64_t offset = 0;
    for (const auto& [target, value] : scatter.targets) {
      offset = offset * tensor.shape[target] + axes[target].base;
      for (int axis = 0; axis < tensor.rank(); ++axis) {
        if (UsesAxis(*value, axis)) row[axis] = axes[axis];
      }
    }
    const std::pair key(id, ElementAt(tensor, row).base);
    if (!scattered_rows_.contains(key)) {
      ScatteredTerms terms = FindTargets(id, axes);
      if (suspended_) return {};
      scattered_rows_[key] = std::move(terms);
    }
    // The first term is always tested. If it goes elsewhere, it stands for all that do.
    std::vector<int64_t> terms = {0};
    for (const int64_t wanted : {kAnyTarget, offset}) {
      for (const auto& [target, term] : std::ranges::equal_range(
               scattered_rows_[key], wanted, {}, &ScatteredTerms::value_type::first)) {
        if (term != 0) terms.push_back(term);
      }
    }
    Reducer reducer = ReducerFor(stage);
    for (int64_t term : terms) {
      for (size_t axis = axes.size(); axis-- > tensor.shape.size();
           term /= stage.axes[axis].extent) {
        axes[axis].base = term % stage.axes[axis].extent;
      }
      AddTerms(stage, {axes.data(), 0, 1}, reducer);
      ++work_;
    }
    return reducer.Total();
  }

  ValueBounds SortedPosition(TensorId id, Axes axes) {
    const Tensor& tensor = tensors_[id];
    const Stage& stage = *tensor.stage;
    const int64_t rank = std::exchange(axes[tensor.rank() - 1].base, 0);
    const std::pair key(id, ElementAt(tensor, {axes.begin(), axes.end() - 1}).base);
    if (!sorted_rows_.contains(key)) {
      std::vector<ValueBounds> keys;
      keys.reserve(stage.axes.back().extent);
      const Scratch column(*this);
      ForEachColumn(tensor.rank(), WholeRanges(stage), axes, [&](Lanes lanes) {
        Evaluate(*stage.body, lanes, *column);
        slow_work_ += lanes.size;
        for (int lane = 0; lane < lanes.size; ++lane) keys.push_back(column->At(lane));
      });
      if (suspended_) return {};
      sorted_rows_[key] = RankBounds(keys, stage.body->type, tensor.shape.back());
    }
    return sorted_rows_[key][rank];
  }

  // Writes the values of `node` at `lanes` to `out`. `summed` says that the value is a term written
  // in a sum's own body, so that a product may be fused with the addition.
  void Evaluate(const ExprNode& node, Lanes lanes, Column& out, bool summed = false) {
    ++depth_;
    if (node.kind == ExprNode::Kind::kAxis) {
      out.Reset(Form::kLinear, node.type, lanes.size);
      out.linear = {lanes.axes[node.id].At(lanes.first), lanes.axes[node.id].stride};
    } else if (node.kind == ExprNode::Kind::kConstant || node.kind == ExprNode::Kind::kSize) {
      out.Reset(IsFloat(node.type) ? Form::kExact : Form::kLinear, node.type, lanes.size);
      out.linear = {node.integer, 0};
      if (out.form == Form::kExact) std::fill_n(out.reals.begin(), lanes.size, node.real);
    } else if (node.kind == ExprNode::Kind::kRead) {
      Read(node, lanes, out);
    } else if (node.op == Op::kSelect) {
      Select(node, lanes, out, summed);
    } else if (summed && node.op == Op::kMul) {
      const Scratch second(*this);
      EvaluateFactors(node, lanes, out, *second);
      out.MultiplyForSum(*second);
    } else {
      Evaluate(*node.operands[0], lanes, out);
      if (node.op == Op::kCast) {
        Cast(out, node.type);
      } else if (node.operands.size() == 1) {
        out.Apply(node.op, out);
      } else {
        const Scratch second(*this);
        Evaluate(*node.operands[1], lanes, *second);
        out.Apply(node.op, *second);
      }
    }
    --depth_;
  }

  // Evaluates a selection. Each run of lanes that agree on the condition evaluates only its own
  // branch, and a lane whose condition is uncertain admits both branches.
  void Select(const ExprNode& node, Lanes lanes, Column& out, bool summed) {
    const Scratch condition(*this);
    Evaluate(*node.operands[0], lanes, *condition);
    const auto branch = [&](int64_t holds) -> const ExprNode& {
      return *node.operands[holds != 0 ? 1 : 2];
    };
    if (condition->form == Form::kLinear)
      return Evaluate(branch(condition->linear.base), lanes, out, summed);

    const Scratch part(*this);
    const Scratch other(*this);
    out.Reset(Form::kExact, node.type, 0);
    while (out.size < lanes.size) {
      const ValueBounds truth = condition->At(out.size);
      Lanes run = {lanes.axes, lanes.first + out.size, 1};
      while (truth.range.is_point() && out.size + run.size < lanes.size &&
             truth.range.Contains(condition->At(out.size + run.size).range)) {
        ++run.size;
      }
      Evaluate(branch(truth.integer), run, *part, summed);
      if (!truth.range.is_point()) {
        Evaluate(branch(1 - truth.integer), run, *other, summed);
        part->Generalize(Form::kBounded);
        part->bounds[0] = EitherBounds(part->bounds[0], other->At(0));
      }
      out.Append(*part);
    }
  }

  void Read(const ExprNode& node, Lanes lanes, Column& out) {
    const Tensor& tensor = tensors_[node.id];
    absl::InlinedVector<std::optional<Scratch>, 4> columns(node.operands.size());
    absl::InlinedVector<const Column*, 4> indices;
    Axes axes;
    for (const Expr& operand : node.operands) {
      Column& index = *columns[indices.size()].emplace(*this);
      Evaluate(*operand, lanes, index);
      indices.push_back(&index);
      if (index.form == Form::kLinear)
        axes.push_back({index.linear.base, lanes.size > 1 ? index.linear.stride : 0});
    }

    const bool linear = axes.size() == indices.size();
    if (linear && !tensor.stage) return Load(node.id, axes, lanes.size, out);
    if (linear && inlined_sizes_[node.id] > 0) return ComputeColumn(node.id, axes, lanes.size, out);
    if (linear && lanes.size >= kFewestColumnLanes &&
        (tensor.stage->step || (direct_[node.id] && depth_ < kDeepestColumn))) {
      return RememberedColumn(node.id, axes, lanes.size, out);
    }
    out.Reset(Form::kBounded, tensor.type, lanes.size);
    for (int lane = 0; lane < lanes.size; ++lane) out.bounds[lane] = Gather(node.id, indices, lane);
  }

  void ComputeColumn(TensorId id, const Axes& axes, int size, Column& out) {
    const Tensor& tensor = tensors_[id];
    Evaluate(*tensor.stage->body, {axes.data(), 0, size}, out);
    Cast(out, tensor.type);
    const Linear element = ElementAt(tensor, axes);
    for (int lane = 0; out.form == Form::kBounded && lane < size; ++lane) {
      SetOrigin(out.bounds[lane], id, element.At(lane));
    }
  }

  void RememberedColumn(TensorId id, const Axes& axes, int size, Column& out) {
    const Linear element = ElementAt(tensors_[id], axes);
    const std::tuple key(id, element.base, element.stride, size);
    if (const auto found = known_columns_.find(key); found != known_columns_.end()) {
      const auto& [form, values] = found->second;
      out.Reset(form, tensors_[id].type, size);
      for (int lane = 0; lane < size; ++lane) out.Set(lane, values[lane]);
      return;
    }
    if (direct_[id]) {
      ComputeColumn(id, axes, size, out);
      work_ += size;
    } else {
      out.Reset(Form::kBounded, tensors_[id].type, size);
      for (int lane = 0; lane < size; ++lane) out.bounds[lane] = Element(id, element.At(lane));
    }
    if (suspended_) return;
    out.Generalize(Form::kExact);
    if (known_columns_.size() >= kMostColumns) known_columns_.clear();
    auto& [form, values] = known_columns_[key];
    form = out.form;
    for (int lane = 0; lane < size; ++lane) values.push_back(out.At(lane));
  }

  static Linear ElementAt(const Tensor& tensor, const Axes& axes) {
    Linear element;
    for (size_t axis = 0; axis < axes.size(); ++axis) {
      element = {element.base * tensor.shape[axis] + axes[axis].base,
                 element.stride * tensor.shape[axis] + axes[axis].stride};
    }
    return element;
  }

  void Load(TensorId id, const Axes& axes, int size, Column& out) const {
    const Tensor& tensor = tensors_[id];
    const Linear element = ElementAt(tensor, axes);
    out.Reset(Form::kExact, tensor.type, size);
    if (IsFloat(tensor.type)) {
      LoadReals(data_[id], tensor.type, element.base, element.stride,
                std::span(out.reals).first(size));
    } else {
      LoadIntegers(data_[id], tensor.type, element.base, element.stride,
                   std::span(out.integers).first(size));
    }
  }

  ValueBounds Gather(TensorId id, std::span<const Column* const> indices, int lane) {
    const Tensor& tensor = tensors_[id];
    absl::InlinedVector<IntegerRange, 4> ranges;
    int64_t element = 0;
    double alternatives = 1;
    for (const Column* column : indices) {
      const ValueBounds index = column->At(lane);
      element = element * tensor.shape[ranges.size()] + index.integer;
      alternatives *= static_cast<double>(index.range.high - index.range.low + 1);
      ranges.push_back(index.range);
    }
    ValueBounds bounds = Element(id, element);
    if (alternatives == 1) return bounds;
    if (alternatives > kMostAlternatives) return AnyBounds(bounds, tensor.type);
    for (int64_t choice = 0; choice < static_cast<int64_t>(alternatives); ++choice) {
      int64_t rest = choice;
      element = 0;
      for (size_t axis = 0; axis < ranges.size(); ++axis) {
        const int64_t width = ranges[axis].high - ranges[axis].low + 1;
        element = element * tensor.shape[axis] + ranges[axis].low + rest % width;
        rest /= width;
      }
      bounds = EitherBounds(bounds, Element(id, element));
    }
    return bounds;
  }

  const std::vector<Tensor>& tensors_;
  std::vector<const void*> data_;
  bool flushes_;
  std::vector<bool> copies_bf16_;  // This says of each tensor whether IsBf16 holds for its body.
  // This holds each tensor's node count if it is inlined, and otherwise 0.
  std::vector<int64_t> inlined_sizes_;
  std::vector<std::optional<Scatter>> scatters_;
  std::vector<std::optional<DataBounds>> data_bounds_;
  // A row of a tensor is known by one of its elements.
  absl::flat_hash_map<std::pair<TensorId, int64_t>, std::vector<ValueBounds>> sorted_rows_;
  absl::flat_hash_map<std::pair<TensorId, int64_t>, ScatteredTerms> scattered_rows_;
  std::vector<bool> direct_;  // This says whether each tensor depends on no reduction.
  // A column is known by its tensor, its first element, its stride and its size.
  absl::flat_hash_map<std::tuple<TensorId, int64_t, int64_t, int>,
                      std::pair<Form, std::vector<ValueBounds>>>
      known_columns_;
  std::vector<uint64_t> first_origins_ = {1};  // This holds the origin of each tensor's element 0.
  std::vector<absl::flat_hash_map<int64_t, ValueBounds>> remembered_;
  std::vector<std::unique_ptr<Column>> columns_;
  size_t columns_in_use_ = 0;
  int depth_ = 0;
  bool suspended_ = false;
  bool may_forget_ = true;
  // These are the elements that a suspension interrupted, innermost first.
  std::vector<std::pair<TensorId, int64_t>> unfinished_;
  int64_t work_ = 0;
  int64_t work_limit_ = std::numeric_limits<int64_t>::max();
  int64_t slow_work_ = 0;
  int64_t slow_work_limit_ = std::numeric_limits<int64_t>::max();
};

bool Reference::Admits(const Scalar& actual) const {
  if (!IsFloat(actual.type)) return low.integer <= actual.integer && actual.integer <= high.integer;
  return std::isnan(actual.real) ? may_be_nan : low.real <= actual.real && actual.real <= high.real;
}

double Reference::Tolerance() const {
  if (!IsFloat(value.type)) {
    const auto centre = static_cast<uint64_t>(value.integer);
    return static_cast<double>(std::max(centre - low.integer, high.integer - centre));
  }
  if (low.real > high.real || (low.real == high.real && !may_be_nan)) return 0;
  if (may_be_nan || std::isinf(low.real) || std::isinf(high.real)) {
    return std::numeric_limits<double>::infinity();
  }
  return std::max(value.real - low.real, high.real - value.real);
}

std::string Reference::ToString() const {
  if (Tolerance() == 0) return value.ToString();
  return absl::StrCat(value.ToString(), " (from ", low.ToString(), " to ", high.ToString(),
                      may_be_nan ? ", or nan)" : ")");
}

Interpreter::Interpreter(const Workload& workload, std::vector<const void*> data,
                         Subnormals subnormals)
    : engine_(std::make_unique<Engine>(workload, std::move(data), subnormals)) {}

Interpreter::~Interpreter() = default;

Reference Interpreter::At(TensorId tensor, int64_t element) { return engine_->At(tensor, element); }

std::optional<Reference> Interpreter::AtWithin(TensorId tensor, int64_t element, int64_t work) {
  return engine_->AtWithin(tensor, element, work);
}

int64_t Interpreter::work() const { return engine_->work(); }

void Interpreter::LimitWork(int64_t limit) { engine_->LimitWork(limit); }

int64_t Interpreter::slow_work() const { return engine_->slow_work(); }

void Interpreter::LimitSlowWork(int64_t limit) { engine_->LimitSlowWork(limit); }

bool Interpreter::gave_up() const { return engine_->gave_up(); }

}  // namespace hone
