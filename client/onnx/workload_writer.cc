#include "client/onnx/workload_writer.h"

#include <algorithm>
#include <cmath>
#include <limits>
#include <map>
#include <utility>

#include "absl/strings/ascii.h"
#include "absl/strings/match.h"
#include "absl/strings/numbers.h"
#include "absl/strings/str_cat.h"
#include "absl/strings/str_join.h"
#include "client/onnx/refusal.h"
#include "common/reference/interpreter.h"
#include "common/workload/decided_sizes.h"
#include "common/workload/parse.h"
#include "common/workload/print.h"
#include "common/workload/reductions.h"
#include "common/workload/sizes.h"

namespace hone::importer {
namespace {

// Larger constant stages are left to the library's `create`. Once a model has used up its share of
// folding, only those as small as a shape are still folded.
constexpr double kMostFoldedPoints = 1 << 14;
constexpr double kAlwaysFoldedPoints = kMaxRank * 2;
constexpr double kMostFoldedWork = 1 << 22;

// These limits count all that is written, folded and unused stages included.
constexpr size_t kMaxValues = 4 * kMaxNodes;
constexpr size_t kMaxTextBytes = size_t{4} * kMaxModelSourceMib << 20;

std::string TypeText(Type type) { return std::string(TypeName(type)); }

std::string DeclareArgument(const char* keyword, const Value& value) {
  const Shape shape = value.steps ? Joined({*value.steps}, value.shape) : value.shape;
  return absl::StrCat(keyword, " ", value.name, ": ", TypeText(value.stored), Show(shape),
                      value.range.empty() ? "" : " in ", value.range, "\n");
}

std::string DeclareAhead(const Value& state) {
  std::string text =
      Cat("recur ", state.name, ": ", TypeText(state.stored), "[", kStep, ":", *state.steps);
  for (const Dim& extent : state.shape) text += Cat(", ", extent);
  return text + "]\n";
}

std::string DeclareStage(const std::string& name, const std::optional<Dim>& steps,
                         const Shape& shape, const std::string& definition) {
  Indices axes = OwnAxes(shape.size());
  for (size_t i = 0; i < shape.size(); ++i) axes[i] += Cat(":", shape[i]);
  if (steps) axes.insert(axes.begin(), Cat(kStep, ":", *steps));
  return absl::StrCat(name, "[", absl::StrJoin(axes, ", "), "] = ", definition, "\n");
}

// Returns the ids of the values that a text reads, each once. A name ends in '_' and its id, and
// nothing else in the text has a '_'.
std::vector<int> SourcesIn(const std::string& text) {
  std::vector<int> ids;
  for (size_t at = text.find('_'); at != std::string::npos; at = text.find('_', at + 1)) {
    ids.push_back(std::stoi(text.substr(at + 1, std::numeric_limits<int>::digits10)));
  }
  std::ranges::sort(ids);
  ids.erase(std::ranges::unique(ids).begin(), ids.end());
  return ids;
}

// Returns where the text next names the step. A size's name may have the same letters within it.
size_t FindStep(const std::string& text, size_t from) {
  size_t at = text.find(kStep, from);
  while (at != std::string::npos && at > 0 && absl::ascii_isalnum(text[at - 1])) {
    at = text.find(kStep, at + 1);
  }
  return at;
}

// Returns the parser's message without its line and column, which are in a source that the user
// never sees.
std::string ReasonOf(const absl::Status& status) {
  std::string reason(status.message());
  reason.erase(0, reason.find(": ") + 2);
  return reason.substr(0, reason.find_first_of(";\n"));
}

// Returns the last stage's right-hand side, in which the parser has folded what is constant.
std::string PrintDefinition(const Workload& workload) {
  const std::string source = PrintWorkload(workload);
  const size_t equals = source.find("] = ", source.find("output "));
  return std::string(absl::StripTrailingAsciiWhitespace(source.substr(equals + 4)));
}

// Returns whether every value of an f32 expression is an element of a tensor of the type `narrow`,
// or a number that this type holds exactly.
bool OnlyMoves(const ExprNode& node, Type narrow) {
  if (node.Is(Op::kSelect)) {
    return OnlyMoves(*node.operands[1], narrow) && OnlyMoves(*node.operands[2], narrow);
  }
  if (node.kind == ExprNode::Kind::kConstant) return RoundFloat(node.real, narrow) == node.real;
  return node.Is(Op::kCast) && node.operands[0]->type == narrow;
}

}  // namespace

Scalar Value::Element(int64_t position) const {
  return uniform ? *uniform : LoadScalar(bytes.data(), stored, position);
}

std::optional<Dim> Value::Extent(int64_t position) const {
  if (known()) return CastScalar(Element(position), Type::kI64).integer;
  if (formulas.empty() || formulas[position].divisor != 1) return std::nullopt;
  return Dim(formulas[position].dividend, sizes);
}

bool Value::IsAll(double number) const {
  if (!known()) return false;
  const int64_t distinct = uniform ? 1 : int64_t{elements()};
  for (int64_t i = 0; i < distinct; ++i) {
    if (Element(i).AsDouble() != number) return false;
  }
  return true;
}

std::string Value::operator()(const Indices& at) const {
  if (uniform) return Literal(CastScalar(*uniform, type));
  if (formulas.size() == 1 && type == stored && IsInteger(type))
    return Cast(type, Extent(0)->text());
  // A short formula of the step is written in place, so that it can be seen to be an index.
  constexpr size_t kLongestFormula = 100;
  if (steps && shape.empty() && sources.empty() && IsInteger(type) && !declares_state &&
      definition.size() <= kLongestFormula && !absl::StrContains(definition, '[')) {
    return Cast(type, definition);
  }
  std::string read =
      absl::StrCat(name, "[", absl::StrJoin(steps ? Joined({kStep}, at) : at, ", "), "]");
  for (size_t axis = 0; axis < std::min(at.size(), shape.size()); ++axis) {
    const bool clamped = absl::StrContains(at[axis], '[') || at[axis].starts_with("min(");
    if (clamped && !NeverAbove(1, shape[axis]))
      read = Format("($0 if $1 > 0 else 0)", read, shape[axis]);
  }
  return stored == type ? read : Cast(type, read);
}

std::string AtStep(const std::string& text, const std::string& step) {
  std::string moved = text;
  for (size_t at = FindStep(moved, 0); at != std::string::npos;
       at = FindStep(moved, at + step.size() + 2)) {
    moved.replace(at, std::size(kStep) - 1, "(" + step + ")");
  }
  return moved;
}

std::string Number(double number) {
  if (std::isnan(number)) return "(inf - inf)";
  return Scalar{Type::kF64, 0, number}.ToString();
}

std::string Literal(const Scalar& value) {
  return Cast(value.type, IsFloat(value.type) ? Number(value.real) : value.ToString());
}

std::string Cast(Type type, const std::string& text) {
  return absl::StrCat(TypeText(type), "(", text, ")");
}

void WorkloadWriter::BeginLayer(const std::string& name, const std::string& op_type) {
  layer_ = static_cast<int>(layers_.size());
  layers_.push_back({name, op_type});
}

Value& WorkloadWriter::Add(const char* prefix, Role role, Type type, const Shape& shape) {
  Require(values_.size() < kMaxValues, "the model is past the limit of $0 tensors", kMaxValues);
  Support(shape.size() <= kMaxRank, "rank $0 is past the limit of $1", shape.size(), kMaxRank);
  Elements(shape);
  const int id = static_cast<int>(values_.size());
  values_.push_back({.id = id,
                     .name = absl::StrCat(prefix, "_", id),
                     .role = role,
                     .type = ComputeType(type),
                     .stored = type,
                     .shape = shape,
                     .sizes = &sizes_});
  return values_.back();
}

Value& WorkloadWriter::AddConstant(Type type, const Shape& shape, std::string_view bytes) {
  Value& value = Add("Const", Role::kConst, type, shape);
  value.bytes = bytes;
  if (value.elements() == 0) value.uniform = FromInteger(0, type);
  if (value.elements() == 1) value.uniform = LoadScalar(bytes.data(), type, 0);
  return value;
}

Value& WorkloadWriter::AddStage(Type type, const Shape& shape, const std::string& definition) {
  Require(++stages_ <= kMaxModelStages, "the model is past the limit of $0 stages",
          kMaxModelStages);
  Value& value = Add(layers_[layer_].op_type.c_str(), Role::kIntermediate, type, shape);
  value.definition = definition;
  value.sources = SourcesIn(definition);
  value.layer = layer_;
  value.steps = StepsOf(definition);
  return value;
}

std::optional<Dim> WorkloadWriter::StepsOf(const std::string& definition) const {
  return FindStep(definition, 0) != std::string::npos ? steps_ : std::nullopt;
}

const Value& WorkloadWriter::Input(ElementType type, const Shape& shape) {
  if (Elements(shape) == 0) return AddConstant(type.Supported(), shape, "");
  Value& value = Add("Input", Role::kInput, type.Supported(), shape);
  if (type.boolean()) value.range = "0..1";
  return value;
}

const Value& WorkloadWriter::InputLike(const Value& value) {
  return value.elements() == 0 ? value : Add("Input", Role::kInput, value.stored, value.shape);
}

const Value& WorkloadWriter::Stored(const StoredTensor& tensor) {
  Value& value = AddConstant(tensor.type.Supported(), ShapeOf(tensor.shape), tensor.bytes);
  value.initializer = Printable(tensor.name);
  if (tensor.type.boolean()) value.range = "0..1";
  value.weights = value.type != Type::kI64 && !tensor.type.boolean();
  return value;
}

const Value& WorkloadWriter::Constant(const Shape& shape, const std::vector<Scalar>& elements,
                                      Type type) {
  std::string& bytes = storage_.buffers.emplace_back(elements.size() * SizeOf(type), '\0');
  for (int64_t i = 0; i < std::ssize(elements); ++i) {
    StoreScalar(bytes.data(), i, CastScalar(elements[i], type));
  }
  return AddConstant(type, shape, bytes);
}

const Value& WorkloadWriter::Integers(const Shape& shape, const std::vector<int64_t>& elements,
                                      Type type) {
  std::vector<Scalar> scalars;
  scalars.reserve(elements.size());
  for (const int64_t element : elements) scalars.push_back({Type::kI64, element});
  return Constant(shape, scalars, type);
}

const Value& WorkloadWriter::Extents(const Shape& shape, const Shape& elements) {
  if (std::ranges::all_of(elements, &Dim::fixed))
    return Integers(shape, {elements.begin(), elements.end()});
  std::string text;
  for (size_t i = 0; i + 1 < elements.size(); ++i) {
    text += Format("$0 if $1 == $2 else ", elements[i], OwnAxes(1)[0], i);
  }
  return Compute(shape, Cast(Type::kI64, text + elements.back().text()));
}

const Value& WorkloadWriter::Uniform(const Shape& shape, const Scalar& element) {
  if (Elements(shape) == 1) return Constant(shape, {element}, element.type);
  Value& value = AddConstant(element.type, shape, "");
  value.uniform = element;
  return value;
}

const Value& WorkloadWriter::AsWeights(const Value& value, const std::string& range) {
  if (value.bytes.empty()) return value;
  Value& copy = AddConstant(value.stored, value.shape, value.bytes);
  copy.uniform.reset();
  copy.initializer = value.initializer;
  copy.range = range;
  copy.weights = true;
  return copy;
}

const Value& WorkloadWriter::Compute(const Shape& shape, const std::string& body) {
  return Define(shape, body, 1);
}

const Value& WorkloadWriter::Reduce(Op reduction, const Shape& shape, const Terms& terms,
                                    const std::string& body) {
  if (terms.count() == 1) return Compute(shape, body);
  if (terms.count() == 0) {
    // The body reads only empty tensors, which are literals.
    return Uniform(shape, IdentityOf(reduction, Compute(Shape(shape.size(), 1), body).type));
  }
  const std::string name(ReductionName(reduction));
  return Define(shape, absl::StrCat(name, "[", terms.Declaration(), "](", body, ")"),
                terms.count());
}

const Value& WorkloadWriter::Accumulate(Op op, const Shape& shape, int axis,
                                        const std::string& body) {
  Support(!steps_, "a running reduction cannot stand within a recurrence");
  return Define(
      shape,
      Format("cum$0[$1]($2)", std::string(ReductionName(op)), OwnAxes(shape.size())[axis], body),
      1);
}

const Value& WorkloadWriter::Order(const Shape& shape, const Terms& terms, const std::string& key) {
  if (terms.count() == 1 || Elements(shape) == 0) return Uniform(shape, {Type::kI32, 0});
  Support(!StepsOf(key), "a sort cannot stand within a recurrence");
  return Reduce(Op::kLess, shape, terms, key);
}

void WorkloadWriter::BeginSteps(const Dim& count) {
  Support(!steps_, "a recurrence cannot stand within another");
  steps_ = count;
}

const Value& WorkloadWriter::DeclareState(const Value& like) {
  Value& state = Add("State", Role::kIntermediate, like.type, like.shape);
  state.steps = steps_;
  state.declares_state = true;
  return state;
}

void WorkloadWriter::DefineState(const Value& state, const Value& next) {
  Value& stage = AddStage(state.type, state.shape, next());
  stage.name = state.name;
  stage.steps = steps_;
  values_[state.id].sources = {stage.id};
}

void WorkloadWriter::EndSteps(const Value* active) {
  const Dim count = *std::exchange(steps_, std::nullopt);
  const int own_layer = layer_;
  for (const auto& [indices, lowest, extent, coordinate, layer] :
       std::exchange(later_checks_, {})) {
    layer_ = layer;
    const Indices own = OwnAxes(indices->rank() + 1);
    std::string text = (*indices)(Part(own, 1));
    if (active != nullptr) text = Format("$0 if $1 != 0 else $2", text, (*active)(), lowest);
    CheckIndices(Compute(Joined({count}, indices->shape), AtStep(text, own[0])), lowest, extent,
                 coordinate);
  }
  layer_ = own_layer;
}

void WorkloadWriter::AbandonSteps() {
  steps_.reset();
  later_checks_.clear();
}

Dim WorkloadWriter::Decide(const std::string& what, const std::string& count, const Dim& most) {
  Support(!steps_, "data cannot decide a size within a recurrence");
  const Value& value = Compute({}, Cast(Type::kI64, count));
  if (const std::optional<Dim> known = value.Extent(0)) return *known;
  const int64_t high = most.range().high;
  if (high == 0) return 0;
  Support(high <= kLargestSize, "its result may have $0 rows, and the limit is 2^31 - 1", high);
  Support(sizes_.sizes.size() < kMaxSizes, "the model is past the limit of $0 sizes", kMaxSizes);
  const auto number = static_cast<int>(sizes_.sizes.size());
  // The names of the model's dimensions all start with another letter.
  sizes_.sizes.push_back({.name = absl::StrCat("decided", number),
                          .high = high,
                          .decided_by = AddStage(Type::kI64, {}, value()).id});
  sizes_.names.push_back(absl::StrCat(layers_[layer_].name, ".", what));
  return {Index::OfSize(number, 0, high), &sizes_};
}

bool WorkloadWriter::FollowsFromDecidedSizes(const Value& value) const {
  bool any = false;
  std::set<int> seen;
  for (std::vector<int> open = {value.id}; !open.empty();) {
    const Value& next = values_[open.back()];
    open.pop_back();
    if (next.known() || !seen.insert(next.id).second) continue;
    if (next.definition.empty() || next.steps) return false;
    for (const int size : UsedSizes(DefinitionOf(next)))
      any |= sizes_.sizes[size].decided_by.has_value();
    open.insert(open.end(), next.sources.begin(), next.sources.end());
  }
  return any;
}

const Value& WorkloadWriter::Once(const Value& source, const std::string& what,
                                  absl::FunctionRef<const Value&()> make) {
  const Value*& result = made_once_[{source.id, what}];
  if (result == nullptr) result = &make();
  return *result;
}

const Value& WorkloadWriter::Define(const Shape& shape, const std::string& definition,
                                    const Dim& terms) {
  const std::vector<int> sources = SourcesIn(definition);
  const Dim elements = Elements(shape);
  Shape checked = shape;
  std::ranges::replace(checked, Dim(0), Dim(1));
  const std::string source = DeclareAlone(checked, definition, sources);
  text_bytes_ += source.size();
  Require(text_bytes_ <= kMaxTextBytes,
          "the model's operations are past the limit of $0 MiB of text", kMaxTextBytes >> 20);
  absl::StatusOr<Workload> workload = ParseWorkload(source);
  if (!workload.ok()) {
    Dim involved = elements + terms;
    for (const int id : sources) involved += values_[id].elements();
    throw NotSupported(ReasonOf(workload.status()) +
                       (involved.fixed() ? "" : ", so " + involved.Advice()));
  }

  Tensor& result = workload->tensors.back();
  if (elements == 0) return AddConstant(result.type, shape, "");
  const ExprNode& body = *result.stage->body;
  if (terms == 1 && body.kind == ExprNode::Kind::kConstant) {
    return Uniform(shape, CastScalar({body.type, body.integer, body.real}, result.type));
  }
  // A running reduction would be printed as a stage that reads itself.
  std::string printed = result.stage->step ? definition : PrintDefinition(*workload);
  for (const int id : sources) {
    const Value& same = values_[id];
    if (same.shape == shape && same.type == result.type && printed == same()) return same;
  }
  for (const Type narrow : {Type::kF16, Type::kBF16}) {
    if (terms != 1 || result.type != Type::kF32 || !OnlyMoves(body, narrow)) continue;
    result.type = narrow;
    printed = PrintDefinition(*workload);
  }
  if (StepsOf(definition)) return AddStage(result.type, shape, printed);
  if (const Value* folded = FoldSizes(*workload, shape, sources, printed)) return *folded;
  if (!UsesSizes(*result.stage) &&
      ShouldFold(sources,
                 static_cast<double>(int64_t{elements}) * static_cast<double>(int64_t{terms}),
                 printed.size())) {
    return Fold(*workload, sources);
  }
  return AddStage(result.type, shape, printed);
}

// Returns the source of a workload that has just this stage, with all that it reads as inputs.
std::string WorkloadWriter::DeclareAlone(const Shape& shape, const std::string& definition,
                                         const std::vector<int>& sources) const {
  std::string source = DeclareSizes();
  for (const int id : sources) source += DeclareArgument("input", values_[id]);
  return source + "output " + DeclareStage("Result", StepsOf(definition), shape, definition);
}

Workload WorkloadWriter::DefinitionOf(const Value& stage) const {
  absl::StatusOr<Workload> workload =
      ParseWorkload(DeclareAlone(stage.shape, stage.definition, stage.sources));
  if (!workload.ok()) throw NotSupported(ReasonOf(workload.status()));
  return *std::move(workload);
}

// A stage that stands alone takes all sizes from its caller.
std::string WorkloadWriter::DeclareSizes() const {
  std::string text;
  for (const Size& size : sizes_.sizes) text += DeclareSize(size);
  return text;
}

// Returns a tiny stage that depends on sizes with its formulas, or as a constant if they turn out
// to be numbers. Returns null for any other stage.
const Value* WorkloadWriter::FoldSizes(const Workload& workload, const Shape& shape,
                                       const std::vector<int>& sources,
                                       const std::string& definition) {
  const Tensor& result = workload.tensors.back();
  const auto has_formulas = [&](int id) { return !values_[id].formulas.empty(); };
  if (result.stage->step || !result.lengths.empty() || result.elements() > kAlwaysFoldedPoints ||
      (!UsesSizes(*result.stage) && std::ranges::none_of(sources, has_formulas))) {
    return nullptr;
  }
  const auto source = [&](TensorId id, int64_t element) -> std::optional<SizeFormula> {
    const Value& value = values_[sources[id]];
    if (value.known()) return FormulaOf(value.Element(element));
    return value.formulas.empty() ? std::nullopt : std::optional(value.formulas[element]);
  };
  std::optional<std::vector<SizeFormula>> formulas = FoldToFormulas(workload, source);
  if (!formulas) return nullptr;
  std::vector<Scalar> numbers;
  for (const auto& [dividend, divisor] : *formulas) {
    if (dividend.HasSizes()) {
      Value& value = AddStage(result.type, shape, definition);
      value.formulas = *std::move(formulas);
      return &value;
    }
    const double real = static_cast<double>(dividend.constant()) / static_cast<double>(divisor);
    numbers.push_back(divisor == 1 ? Scalar{Type::kI64, dividend.constant()}
                                   : Scalar{Type::kF64, 0, real});
  }
  return &Constant(shape, numbers, result.type);
}

bool WorkloadWriter::ShouldFold(const std::vector<int>& sources, double points, size_t text_bytes) {
  if (!std::ranges::all_of(sources, [&](int id) { return values_[id].known(); })) return false;
  if (points <= kAlwaysFoldedPoints) return true;
  constexpr double kPlainTextBytes = 64;
  const double work = points * std::ceil(static_cast<double>(text_bytes) / kPlainTextBytes);
  if (points > kMostFoldedPoints || folded_work_ + work > kMostFoldedWork) return false;
  folded_work_ += work;
  return true;
}

const Value& WorkloadWriter::Fold(const Workload& workload, const std::vector<int>& sources) {
  std::vector<const void*> data;
  bool weights = false;
  for (const int id : sources) {
    data.push_back(values_[id].bytes.data());
    weights |= values_[id].weights;
  }
  const Tensor& result = workload.tensors.back();
  Interpreter interpreter(workload, data);
  std::string bytes(result.bytes(), '\0');
  for (int64_t i = 0; i < result.elements(); ++i) {
    const Scalar element = interpreter.At(static_cast<TensorId>(sources.size()), i).value;
    StoreScalar(bytes.data(), i, CastScalar(element, result.type));
  }
  const size_t size = SizeOf(result.type);
  if (!weights && bytes.compare(size, std::string::npos, bytes, 0, bytes.size() - size) == 0) {
    return Uniform(ShapeOf(result.shape), LoadScalar(bytes.data(), result.type, 0));
  }
  Value& value = AddConstant(result.type, ShapeOf(result.shape),
                             storage_.buffers.emplace_back(std::move(bytes)));
  value.weights = weights;
  return value;
}

void WorkloadWriter::CountEntries(int64_t entries) {
  entries_ += entries;
  Require(entries_ <= 1 << 23, "the model's lists and tables are past the limit of 2^23 entries");
}

void WorkloadWriter::CheckIndices(const Value& indices, const Dim& lowest, const Dim& extent,
                                  std::optional<int64_t> coordinate) {
  Require(IsInteger(indices.type), "its indices are not integers");
  if (indices.elements() == 0) return;
  Require(extent != 0, "it indexes an axis that has no elements");
  if (indices.steps) return later_checks_.push_back({&indices, lowest, extent, coordinate, layer_});
  if (!checked_.emplace(indices.id, lowest.index(), extent.index(), coordinate).second) return;
  if (indices.known()) {
    const int64_t step = coordinate ? int64_t{indices.shape.back()} : 1;
    const int64_t end = indices.uniform ? step : int64_t{indices.elements()};
    bool always = true;
    for (int64_t i = coordinate.value_or(0); i < end; i += step) {
      const int64_t index = indices.Element(i).integer;
      Require(lowest.range().low <= index && index < extent.range().high,
              "the index $0 is out of range for an axis of $1", index, extent);
      always = always && lowest.range().high <= index && index < extent.range().low;
    }
    if (always) return;
  }
  // The check is a layer of its own, so that a schedule for the node does not apply to it.
  const int node = layer_;
  const ModelLayer layer = layers_[node];
  BeginLayer(layer.name + "/index_check", layer.op_type);
  Reduction all(indices.shape, AxisRun(0, indices.rank() - (coordinate ? 1 : 0)));
  if (coordinate) all.source_at.back() = absl::StrCat(*coordinate);
  // Adding this takes `lowest` to the least i64, and wraps any lower index round to the greatest
  // ones. So one maximum finds an index that is out of range on either side.
  const std::string shift = lowest.fixed()
                                ? Cat(LowestInteger(Type::kI64) - lowest)
                                : Format("(i64($0) - $1)", LowestInteger(Type::kI64), lowest);
  const Value& shifted =
      Reduce(Op::kMax, {}, all.terms,
             absl::StrCat(Cast(Type::kI64, indices(all.source_at)), " + ", shift));
  const Value& worst = Compute({}, absl::StrCat(shifted(), " - ", shift));
  checks_.push_back({worst.id, lowest.index(), extent.index(),
                     absl::StrCat("node '", layer.name, "' (", layer.op_type, ")")});
  layer_ = node;
}

void WorkloadWriter::CheckEqual(const Value& values, const Dim& wanted, const std::string& need) {
  const size_t earlier = checks_.size();
  CheckIndices(values, wanted, wanted + 1);
  if (checks_.size() > earlier) checks_.back().need = need;
}

const Value& WorkloadWriter::AddOutput(const Value& value, Type type, const std::string& label) {
  Support(value.elements() != 0, "its shape $0 has no elements", Show(value.shape));
  const bool is_stage = value.role == Role::kIntermediate;
  if (is_stage && value.stored == type && value.id > last_output_ && !views_.contains(value.id)) {
    last_output_ = value.id;
  } else {
    if (is_stage && value.stored != type) {
      layer_ = value.layer;
    } else {
      BeginLayer(label, "Identity");
    }
    last_output_ = AddStage(type, value.shape, Cast(type, value())).id;
  }
  Expose(values_[last_output_]);
  return values_[last_output_];
}

void WorkloadWriter::Expose(const Value& value) {
  if (value.role == Role::kIntermediate) values_[value.id].role = Role::kOutput;
}

// Returns, by id, whether an output, a state, a check or a size needs each value.
std::vector<bool> WorkloadWriter::LiveValues() const {
  std::vector<int> wanted;
  for (const IndexCheck& check : checks_) wanted.push_back(check.stage);
  for (const Size& size : sizes_.sizes) {
    if (size.decided_by) wanted.push_back(*size.decided_by);
  }
  for (const Value& value : values_) {
    if (value.role == Role::kOutput || value.appends) wanted.push_back(value.id);
  }
  std::vector<bool> live(values_.size());
  while (!wanted.empty()) {
    const Value& value = values_[wanted.back()];
    wanted.pop_back();
    if (!live[value.id]) wanted.insert(wanted.end(), value.sources.begin(), value.sources.end());
    live[value.id] = true;
  }
  return live;
}

void WorkloadWriter::Finish(ImportedModel& model) const {
  if (std::ranges::count(values_, Role::kOutput, &Value::role) == 0) return model.inputs.clear();
  std::vector<bool> live = LiveValues();
  for (const ModelArgument& input : model.inputs) live[input.tensor] = true;

  for (const Size& size : GivenSizes(sizes_.sizes)) model.source += DeclareSize(size);
  model.size_names = sizes_.names;
  model.size_checks = sizes_.checks;
  std::vector<TensorId> tensors(values_.size());
  TensorId next = 0;
  for (const Value& value : values_) {
    if (!live[value.id] || value.role != Role::kInput) continue;
    tensors[value.id] = next++;
    model.source += DeclareArgument(value.is_state ? "state" : "input", value);
  }
  for (const Value& value : values_) {
    if (!live[value.id] || value.role != Role::kConst) continue;
    model.constants.push_back(
        {value.initializer.empty() ? value.name : value.initializer, next++, value.bytes});
    model.source += DeclareArgument("const", value);
  }
  for (const Value& value : values_) {
    if (live[value.id] && value.declares_state) model.source += DeclareAhead(value);
    if (!live[value.id] || value.definition.empty()) continue;
    if (value.appends) {
      model.source += Format("$0 = append($1, $2)\n", value.name, values_[value.sources[0]].name,
                             values_[value.sources[1]].name);
      continue;
    }
    absl::StrAppend(&model.source, value.role == Role::kOutput ? "output " : "",
                    DeclareStage(value.name, value.steps, value.shape, value.definition));
    for (const Size& size : sizes_.sizes) {
      if (size.decided_by == value.id) model.source += DeclareDecidedSize(size, value.name);
    }
  }
  absl::StatusOr<Workload> workload = ParseModelWorkload(model.source);
  if (!workload.ok()) throw BadModel("as a workload, " + ReasonOf(workload.status()));
  model.workload = *std::move(workload);

  // The parser moves what does not depend on a recurrence ahead of it, so stages go by their names.
  std::map<std::string_view, TensorId> ids;
  for (const Tensor& tensor : model.workload.tensors) ids.emplace(tensor.name, ids.size());
  std::map<int, size_t> positions;  // This is where each layer is in the model's list.
  for (const Value& value : values_) {
    if (!live[value.id] || value.definition.empty()) continue;
    const auto [position, is_new] = positions.try_emplace(value.layer, model.layers.size());
    if (is_new) model.layers.push_back(layers_[value.layer]);
    model.layers[position->second].stages.push_back(tensors[value.id] = ids.at(value.name));
  }
  for (ModelArgument& input : model.inputs) input.tensor = tensors[input.tensor];
  for (ModelArgument& output : model.outputs) output.tensor = tensors[output.tensor];
  model.index_checks = checks_;
  for (IndexCheck& check : model.index_checks) check.stage = tensors[check.stage];
}

}  // namespace hone::importer
