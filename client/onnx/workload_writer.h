#pragma once

#include <deque>
#include <map>
#include <optional>
#include <set>
#include <string>
#include <string_view>
#include <tuple>
#include <vector>

#include "absl/functional/function_ref.h"
#include "client/onnx/formulas.h"
#include "client/onnx/import.h"
#include "client/onnx/model_file.h"
#include "client/onnx/shapes.h"
#include "common/workload/scalar.h"

namespace hone::importer {

// A value is a tensor of the workload that is being written. One with no elements counts as a
// constant.
struct Value {
  int id;
  std::string name;  // The source calls it this. The name holds nothing of the model's text.
  Role role;
  Type type;  // A read gives this type, which is never f16 or bf16.
  // Its elements have this type in memory. It differs from `type` only by being f16 or bf16.
  Type stored;
  Shape shape;
  std::string range;  // Tuning draws its data from this range, such as "0..1", if it has one.

  // If a constant's elements are all the same, it is read as this literal.
  std::optional<Scalar> uniform;
  std::string initializer;  // The model gives a constant this name, if any.
  // These are a constant's elements, unless there are several and all equal `uniform`.
  std::string_view bytes;
  // This says that it is, or is folded from, trained data, in which otherwise equal layers differ.
  // Such a tensor is not made a literal merely because its elements are equal.
  bool weights = false;

  // A tiny stage that depends only on sizes, as a shape does, has a formula for each element.
  std::vector<SizeFormula> formulas;
  SizeTable* sizes = nullptr;

  std::string definition;  // This is a stage's right-hand side.
  std::vector<int> sources;
  int layer = 0;

  // A value that differs between the steps of a recurrence has their number. Its tensor has a first
  // axis of that length, which `shape` leaves out and which its reads index by kStep.
  std::optional<Dim> steps;
  bool declares_state = false;  // It stands for a `recur` line, and its one source defines it.

  bool is_state = false;  // It is an input that the library keeps.
  // If this is set, it is written as the `append` of its second source to its first, a state.
  bool appends = false;

  int rank() const { return static_cast<int>(shape.size()); }
  Dim elements() const { return Elements(shape); }
  bool known() const { return role == Role::kConst; }
  Scalar Element(int64_t position) const;  // The value must be known.
  // Returns an element as a whole number, if the value is known or has formulas.
  std::optional<Dim> Extent(int64_t position) const;
  bool IsAll(double number) const;  // Returns whether it is known and each element is `number`.

  // These return the text that reads it at `at`, in a stage of its own shape, or broadcast to a
  // stage's shape. An index that is clamped to an axis which is empty in some call reads 0 there.
  std::string operator()(const Indices& at) const;
  std::string operator()() const { return (*this)(OwnAxes(shape.size())); }
  std::string In(const Shape& stage) const { return (*this)(BroadcastIndices(shape, stage)); }
};

// This names the axis of a recurrence's steps. No other word in a stage's text starts so.
inline constexpr char kStep[] = "step";

// Returns the text as it is at another step.
std::string AtStep(const std::string& text, const std::string& step);

using Sequence = std::vector<const Value*>;

// These return the text of a number. A Number takes the type of what it meets, and a Literal has
// its own.
std::string Number(double number);
std::string Literal(const Scalar& value);

std::string Cast(Type type, const std::string& text);

// Collects the tensors of a model's workload. Each stage is checked as it is defined, by the
// language's own parser, which also gives its type. A small one that reads only constants is folded
// by the reference interpreter, so that an operator is written once for shapes and for data.
//
// All arithmetic on f16 and bf16 runs in f32, and its results stay f32. Only inputs, constants,
// outputs, casts and stages that just move such elements are stored in 16 bits.
//
// Values live as long as the writer.
class WorkloadWriter {
 public:
  WorkloadWriter(Storage& storage, SizeTable& sizes) : storage_(storage), sizes_(sizes) {}

  // The stages from here on belong to this node.
  void BeginLayer(const std::string& name, const std::string& op_type);

  const Value& Input(ElementType type, const Shape& shape);
  const Value& InputLike(const Value& value);
  const Value& Stored(const StoredTensor& tensor);
  const Value& Constant(const Shape& shape, const std::vector<Scalar>& elements, Type type);
  const Value& Integers(const Shape& shape, const std::vector<int64_t>& elements,
                        Type type = Type::kI64);
  const Value& Extents(const Shape& shape, const Shape& elements);
  const Value& Uniform(const Shape& shape, const Scalar& element);

  // Returns the same elements as a constant that is never read as a literal, so that layers which
  // differ only in them are one task. Tuning draws them from `range`, if there is one.
  const Value& AsWeights(const Value& value, const std::string& range = "");

  // These define a stage whose `body` is in terms of OwnAxes. If the stage would change nothing,
  // they return its source.
  const Value& Compute(const Shape& shape, const std::string& body);
  const Value& Reduce(Op reduction, const Shape& shape, const Terms& terms,
                      const std::string& body);

  // Defines a running sum or product of `body` along one of the stage's axes.
  const Value& Accumulate(Op op, const Shape& shape, int axis, const std::string& body);
  // Defines the positions on the one axis of `terms`, in the order of `key`, the least first. They
  // lie along the stage's last axis.
  const Value& Order(const Shape& shape, const Terms& terms, const std::string& key);

  // These are the parts of a recurrence, which the class Steps puts together.
  void BeginSteps(const Dim& count);
  const Value& DeclareState(const Value& like);
  void DefineState(const Value& state, const Value& next);
  void EndSteps(const Value* active);
  void AbandonSteps();

  // A state is stored with its growing axis first, and the model sees a view of it with its own
  // order of axes. State declares one, and returns that view. StateOf returns the state behind such
  // a view, and null for any other value.
  const Value& State(ElementType type, const Shape& shape, int axis);
  const Value* StateOf(const Value& view) const;
  // Returns whether a value is such a view, and can be extended along this axis.
  bool Grows(const Value& view, int axis) const;
  // Returns the view with `rows` after it along that axis.
  const Value& Extend(const Value& view, const Value& rows);
  // Has the library keep `extended` as the state's next value. Returns false unless Extend made it
  // from this view.
  bool KeepState(const Value& view, const Value& extended);

  // Returns a size that data decides, from 0 to `most`. `count` is the text of its value. The user
  // knows the size by the node's name, a dot and `what`.
  Dim Decide(const std::string& what, const std::string& count, const Dim& most);
  // Returns whether a value is computed from constants and sizes alone, and data decides one of
  // those sizes.
  bool FollowsFromDecidedSizes(const Value& value) const;

  // Returns what `make` gives, and calls it only the first time that it is asked for `what` of
  // `source`. Exporters, for one, repeat a search of one mask for each tensor that they index by
  // it.
  const Value& Once(const Value& source, const std::string& what,
                    absl::FunctionRef<const Value&()> make);

  // Returns a workload whose last tensor is this stage. SourceOf tells which value each of its
  // other tensors stands for.
  Workload DefinitionOf(const Value& stage) const;
  const Value& SourceOf(const Value& stage, TensorId id) const {
    return values_[stage.sources[id]];
  }

  // Counts the entries of a list or a table that an operator goes through, and refuses a model that
  // has far too many in all.
  void CountEntries(int64_t entries);

  // Makes sure that each element of `indices` is at least `lowest` and below `extent`. Constants
  // are checked now, and others in each run. If the last axis of `indices` holds the coordinates of
  // points, `coordinate` chooses the one to check.
  void CheckIndices(const Value& indices, const Dim& lowest, const Dim& extent,
                    std::optional<int64_t> coordinate = std::nullopt);

  // Makes a run fail unless each element of `values` is `wanted`. `need` says so in the message.
  void CheckEqual(const Value& values, const Dim& wanted, const std::string& need);

  // Returns `value` as the next output, with elements of this type. The workload's outputs are in
  // the order of its stages, so a value that was defined too early is copied.
  const Value& AddOutput(const Value& value, Type type, const std::string& label);
  // Keeps a stage in the workload, as a further output.
  void Expose(const Value& value);

  // Fills in the source, the workload, the constants and the layers. The `tensor` of each of the
  // model's arguments turns from the id of a value into that of a tensor.
  void Finish(ImportedModel& model) const;

 private:
  Value& Add(const char* prefix, Role role, Type type, const Shape& shape);
  Value& AddConstant(Type type, const Shape& shape, std::string_view bytes);
  Value& AddStage(Type type, const Shape& shape, const std::string& definition);
  const Value& Define(const Shape& shape, const std::string& definition, const Dim& terms);
  const Value* FoldSizes(const Workload& workload, const Shape& shape,
                         const std::vector<int>& sources, const std::string& definition);
  std::optional<Dim> StepsOf(const std::string& definition) const;
  std::vector<bool> LiveValues() const;
  std::string DeclareSizes() const;
  std::string DeclareAlone(const Shape& shape, const std::string& definition,
                           const std::vector<int>& sources) const;
  bool ShouldFold(const std::vector<int>& sources, double points, size_t text_bytes);
  const Value& Fold(const Workload& workload, const std::vector<int>& sources);

  Storage& storage_;
  SizeTable& sizes_;
  std::deque<Value> values_;
  std::vector<ModelLayer> layers_;
  int layer_ = 0;                   // New stages belong to this one of `layers_`.
  std::vector<IndexCheck> checks_;  // Until Finish, a check's stage is the id of a value.
  std::set<std::tuple<int, Index, Index, std::optional<int64_t>>> checked_;
  // The indices of all the steps of a recurrence are checked together, after it.
  struct LaterCheck {
    const Value* indices;
    Dim lowest;
    Dim extent;
    std::optional<int64_t> coordinate;
    int layer;
  };
  std::vector<LaterCheck> later_checks_;
  std::optional<Dim> steps_;  // The recurrence that is being written has this many steps.
  // Once keeps its results here, by the source's id and what was asked for.
  std::map<std::pair<int, std::string>, const Value*> made_once_;
  struct View {
    int stored;  // This is the id of a state, or of its extension.
    int axis;
  };
  std::map<int, View> views_;  // The key is the id of the view.
  int last_output_ = -1;
  int stages_ = 0;
  size_t text_bytes_ = 0;
  int64_t entries_ = 0;
  double folded_work_ = 0;
};

}  // namespace hone::importer
