#include "client/onnx/graph.h"

#include <algorithm>
#include <functional>
#include <map>
#include <utility>

#include "absl/cleanup/cleanup.h"
#include "absl/strings/str_cat.h"
#include "client/onnx/dimensions.h"
#include "client/onnx/loops.h"
#include "client/onnx/node.h"
#include "client/onnx/order.h"
#include "client/onnx/stages.h"
#include "client/onnx/states.h"

namespace hone::importer {
namespace {

constexpr int kMaxNesting = 32;

// hone lacks these operators, but knows that their result has the type and shape of their first
// input.
constexpr const char* kShapeKeeping[] = {"Bernoulli"};

// These operators run graphs, and so are not in the table of the others.
constexpr const char* kWithGraphs[] = {"If", "Loop", "Scan"};

std::string FullType(const NodeRecord& node) {
  return node.domain.empty() ? node.op_type : node.domain + "." + node.op_type;
}

// Holds the names that one graph, or one call of a function, defines.
struct Scope {
  // A branch or a loop's body also sees the names of the graph around it.
  const Scope* outer = nullptr;
  int depth = 0;
  std::string prefix;        // The names of this scope's layers start with this.
  AttributeViews arguments;  // These are the attributes that a function was called with.

  struct Entry {
    Operand operand;
    std::string obstacle;  // If no node can read the value, this says why.
    bool left_out = false;
  };
  std::map<std::string, Entry> names;
  std::map<std::string, const Declaration*> declarations;

  const Entry* Find(const std::string& name) const {
    const auto found = names.find(name);
    if (found != names.end()) return &found->second;
    return outer == nullptr ? nullptr : outer->Find(name);
  }

  const Entry& At(const std::string& name) const {
    if (const Entry* entry = Find(name)) return *entry;
    throw BadModel("nothing defines '" + Printable(name) + "'");
  }
};

AttributeViews AttributesOf(const NodeRecord& node, const Scope& scope) {
  AttributeViews views;
  for (const auto& [name, attribute] : node.attributes) {
    if (attribute.reference.empty()) {
      views[name] = &attribute;
    } else if (scope.arguments.contains(attribute.reference)) {
      views[name] = scope.arguments.at(attribute.reference);
    }
  }
  return views;
}

class GraphImporter {
 public:
  GraphImporter(const ModelFile& file, const DimensionValues& dimensions, const States& states,
                Storage& storage)
      : file_(file),
        states_(states),
        dimensions_(file.graph, dimensions, states, sizes_),
        writer_(storage, sizes_) {}

  // Imports only what the first state needs, and returns how many rows a call adds to it.
  Index FindGrowth() && {
    const States::Pair& pair = states_.pairs()[0];
    const Graph part = {.nodes = file_.graph.nodes,
                        .outputs = {*pair.output},
                        .value_info = file_.graph.value_info};
    Scope scope = WithArguments();
    return KeepState(pair, Run(part, scope)[0], scope).index();
  }

  ImportedModel Import(const std::string& last) && {
    Require(file_.graph.outputs.size() > states_.pairs().size(), "the model has no outputs$0",
            states_.pairs().empty() ? "" : " but its states");
    Scope scope = WithArguments();
    std::vector<Operand> results = Run(file_.graph, scope);
    if (!last.empty()) KeepLast(last, results);
    for (size_t i = 0; i < results.size(); ++i) {
      const Declaration& output = file_.graph.outputs[i];
      const States::Pair* pair = states_.OfOutput(output.name);
      if (pair == nullptr) {
        AddOutput(output, results[i]);
        continue;
      }
      const Dim growth = KeepState(*pair, results[i], scope);
      Require(growth.index() == states_.growth,
              "--state joins outputs that grow unequally: '$0' and '$1'",
              Printable(states_.pairs()[0].output->name), Printable(output.name));
    }
    for (const Value* value : exposed_) writer_.Expose(*value);
    writer_.Finish(model_);
    return std::move(model_);
  }

 private:
  Scope WithArguments() {
    Scope scope;
    AddInitializers(file_.graph, scope);
    for (const Declaration& input : file_.graph.inputs) {
      if (!scope.names.contains(input.name)) AddInput(input, scope);
    }
    return scope;
  }

  // Makes an output the next value of its state, and returns how many rows it adds.
  Dim KeepState(const States::Pair& pair, const Operand& result, const Scope& scope) {
    const Value* past = scope.At(pair.input->name).operand.value;
    if (past != nullptr && result.value != nullptr && writer_.KeepState(*past, *result.value)) {
      return result.value->shape[pair.axis] - past->shape[pair.axis];
    }
    Require(model_.unsupported.empty(), "$0", DescribeUnsupported(model_.unsupported));
    throw BadModel(
        Format("--state joins unlike tensors: the output '$0' is not the input '$1' with new "
               "positions after its '$2'",
               Printable(pair.output->name), Printable(pair.input->name),
               Printable(DimensionName(*pair.input, pair.axis))));
  }

  // Cuts the outputs down to their last position along a dimension.
  void KeepLast(const std::string& dimension, std::vector<Operand>& results) {
    bool any = !model_.unsupported.empty();
    for (size_t i = 0; i < results.size(); ++i) {
      const Declaration& output = file_.graph.outputs[i];
      const Value* const whole = results[i].value;
      if (whole == nullptr || states_.OfOutput(output.name) != nullptr) continue;
      Shape shape = whole->shape;
      Indices at = OwnAxes(shape.size());
      for (size_t axis = 0; axis < shape.size(); ++axis) {
        if (!dimensions_.IsAxisOf(dimension, output, axis, shape[axis])) continue;
        Require(NeverAbove(1, shape[axis]), "--last $0: its range must start at 1 or more",
                Printable(dimension));
        at[axis] = Cat(std::exchange(shape[axis], 1) - 1);
        any = true;
      }
      if (shape == whole->shape) continue;
      writer_.BeginLayer(Printable(output.name), "Last");
      results[i] = {&writer_.Compute(shape, (*whole)(at)), results[i].boolean, results[i].type()};
    }
    Require(any, "--last $0: no output has that dimension", Printable(dimension));
  }

  // The library is given the packed bytes, and widens each element to 8 bits.
  Operand FourBitConstant(const StoredTensor& tensor) {
    constexpr int64_t kUint8 = 2;
    writer_.BeginLayer(Printable(tensor.name), "Unpack");
    const Shape shape = ShapeOf(tensor.shape);
    const Value& bytes =
        writer_.Stored({tensor.name, {kUint8}, {std::ssize(tensor.bytes)}, tensor.bytes});
    std::string text = PackedField(bytes, {Flatten(OwnAxes(shape.size()), shape)}, 4);
    const Type type = *tensor.type.four_bit();
    if (type == Type::kI8) text = Cat("(", text, " ^ 8) - 8");
    return {.value = &writer_.Compute(shape, Cast(type, text)), .four_bit = true};
  }

  void AddInitializers(const Graph& graph, Scope& scope) {
    for (const StoredTensor& tensor : graph.initializers) {
      try {
        scope.names[tensor.name] = {tensor.type.four_bit()
                                        ? FourBitConstant(tensor)
                                        : Operand{&writer_.Stored(tensor), tensor.type.boolean()}};
      } catch (const NotSupported& refusal) {
        scope.names[tensor.name] = {.obstacle = refusal.what()};
      }
    }
  }

  void AddInput(const Declaration& input, Scope& scope) {
    const std::string name = Printable(input.name);
    Scope::Entry& entry = scope.names[input.name];
    try {
      const Shape shape = dimensions_.ShapeOf(input).value_or(Shape());
      if (const States::Pair* pair = states_.OfInput(input.name)) {
        writer_.BeginLayer(name, "Past");
        entry.operand = {&writer_.State(input.type, shape, pair->axis), input.type.boolean()};
        model_.inputs.push_back(
            {name, writer_.StateOf(*entry.operand.value)->id, input.type.boolean()});
        return;
      }
      const Value& value = writer_.Input(input.type, shape);
      entry.operand = {&value, input.type.boolean()};
      if (!value.known()) model_.inputs.push_back({name, value.id, input.type.boolean()});
    } catch (const NotSupported& refusal) {
      model_.unsupported.push_back({name, "input", refusal.what()});
    } catch (const BadModel& refusal) {
      throw BadModel(absl::StrCat("input '", name, "': ", refusal.what()));
    }
  }

  void AddOutput(const Declaration& output, const Operand& result) {
    const std::string name = Printable(output.name);
    try {
      Support(result.sequence == nullptr, "it is a sequence");
      Support(result.value != nullptr || !model_.unsupported.empty(), "hone lacks its type");
      if (result.value == nullptr || stand_ins_.contains(result.value)) return;
      const Value& value = writer_.AddOutput(*result.value, result.type(), name);
      model_.outputs.push_back({name, value.id, result.boolean});
    } catch (const NotSupported& refusal) {
      model_.unsupported.push_back({name, "output", refusal.what()});
    }
  }

  std::vector<Operand> Run(const Graph& graph, Scope& scope) {
    Require(scope.depth <= kMaxNesting, "functions, branches and loops nest more than $0 deep",
            kMaxNesting);
    Spend(graph.nodes.size() + graph.value_info.size() + graph.outputs.size());
    for (const auto* declarations : {&graph.value_info, &graph.outputs}) {
      for (const Declaration& known : *declarations) scope.declarations[known.name] = &known;
    }
    const NeededNodes needed = FindNeededNodes(graph);
    for (const NodeRecord* node : needed.nodes) Visit(*node, needed, scope);
    std::vector<Operand> results;
    for (const Declaration& output : graph.outputs) {
      const Scope::Entry& entry = scope.At(output.name);
      Support(scope.depth == 0 || entry.obstacle.empty(), "$0", entry.obstacle);
      results.push_back(entry.operand);
    }
    return results;
  }

  // Counts work against a limit. Functions that each call the next several times are short to
  // write, but vast once they are inlined.
  void Spend(size_t items) {
    inlined_ += items;
    Require(inlined_ <= 8 * kMaxNodes,
            "the model is too large once its functions and loops are written out");
  }

  void Visit(const NodeRecord& node, const NeededNodes& needed, Scope& scope) {
    Spend(CountNames(node));
    const std::string name =
        Printable(scope.prefix + (node.name.empty() ? node.outputs[0] : node.name));
    const std::string op_type = Printable(FullType(node));
    sizes_.node = absl::StrCat("node '", name, "' (", op_type, ")");
    std::vector<Operand> results;
    try {
      results = Evaluate(node, name, needed, scope);
    } catch (const NotSupported& refusal) {
      if (strict_) throw NotSupported(Cat("for '", name, "' (", op_type, "), ", refusal.what()));
      model_.unsupported.push_back({name, op_type, refusal.what()});
    } catch (const BadModel& refusal) {
      if (scope.depth > 0) throw;
      throw BadModel(absl::StrCat("node '", name, "' (", op_type, "): ", refusal.what()));
    }
    if (results.empty()) results = StandIn(node, scope);
    for (size_t i = 0; i < node.outputs.size(); ++i) {
      if (!node.outputs[i].empty()) scope.names[node.outputs[i]] = {results[i]};
    }
  }

  // Returns a node's outputs, or nothing if it reads something whose shape is unknown.
  std::vector<Operand> Evaluate(const NodeRecord& node, const std::string& name,
                                const NeededNodes& needed, const Scope& scope) {
    const auto function = file_.functions.find({node.domain, node.op_type, node.overload});
    const std::string op_type = FullType(node);
    const bool standard =
        std::ranges::count(kWithGraphs, op_type) > 0 || Operators().contains(op_type);
    if (!standard && function != file_.functions.end()) {
      return Call(function->second, node, name, scope);
    }
    Support(node.domain != "com.microsoft.nchwc",
            "ONNX Runtime laid it out for one CPU; save the model at ORT_ENABLE_EXTENDED or below");
    Support(standard, "hone lacks this operator");
    std::vector<Operand> inputs;
    bool blocked = false;
    for (const std::string& input : node.inputs) {
      const Scope::Entry entry = input.empty() ? Scope::Entry{.left_out = true} : scope.At(input);
      Support(entry.obstacle.empty(), "$0", entry.obstacle);
      blocked |= !entry.operand.present() && !entry.left_out;
      inputs.push_back(entry.operand);
    }
    Support(!blocked || !strict_, "an input has no known shape");
    if (blocked) return {};

    Require(file_.opset > 0, "the model names no version of ONNX's operators");
    Node view(writer_, file_.opset, inputs, AttributesOf(node, scope), node.outputs.size());
    if (op_type == "If") return Branch(view, name, scope);
    if (op_type == "Loop") return ImportLoop(view, ContextOf(node, name, scope));
    if (op_type == "Scan") return ImportScan(view, ContextOf(node, name, scope));
    writer_.BeginLayer(name, op_type.substr(op_type.rfind('.') + 1));
    Operators().at(op_type)(view);
    std::vector<Operand> results = std::move(view).Finish();
    for (size_t i = 0; i < results.size(); ++i) {
      Support(results[i].present() || !needed.names.contains(node.outputs[i]),
              "hone lacks its output $0", i);
    }
    return results;
  }

  // A condition on a size that data decides is not known on import, so then both sides run.
  std::vector<Operand> Branch(Node& node, const std::string& name, const Scope& scope) {
    const Value& condition = node.In(0);
    if (!writer_.FollowsFromDecidedSizes(condition)) {
      return RunSide(node, node.Integer(0) != 0, scope);
    }
    Require(condition.elements() == 1, "its condition must be a single value");
    std::vector<Operand> results = RunSide(node, /*holds=*/true, scope);
    const std::vector<Operand> others = RunSide(node, /*holds=*/false, scope);
    writer_.BeginLayer(name, "If");
    for (size_t i = 0; i < results.size(); ++i) {
      if (!results[i].present() || !others[i].present()) return {};
      Support(results[i].value && others[i].value, "data decides which sequence it gives");
      results[i] = {&OneOf(writer_, condition, *results[i].value, *others[i].value),
                    results[i].boolean, results[i].type()};
    }
    return results;
  }

  std::vector<Operand> RunSide(Node& node, bool holds, const Scope& scope) {
    const Attribute* branch = node.Find(holds ? "then_branch" : "else_branch");
    Require(branch != nullptr && branch->graph &&
                std::ssize(branch->graph->outputs) == node.output_count(),
            "it lacks a branch with $0 outputs", node.output_count());
    Scope inner = {&scope, scope.depth + 1, scope.prefix, scope.arguments};
    AddInitializers(*branch->graph, inner);
    return Run(*branch->graph, inner);
  }

  LoopContext ContextOf(const NodeRecord& loop, const std::string& name, const Scope& scope) {
    const auto is_known = [&](const std::string& read) {
      const Scope::Entry* entry = scope.Find(read);
      const Value* value = entry == nullptr ? nullptr : entry->operand.value;
      return entry == nullptr || (value != nullptr && (value->known() || !value->formulas.empty()));
    };
    return {name, std::ranges::all_of(NamesReadBy(loop), is_known),
            std::bind_front(&GraphImporter::RunBody, this, name, std::cref(scope))};
  }

  // Does the work of LoopContext::run.
  std::optional<std::vector<Operand>> RunBody(const std::string& name, const Scope& scope,
                                              const Graph& body, const std::vector<Operand>& inputs,
                                              std::optional<int64_t> iteration) {
    Scope inner = {&scope, scope.depth + 1,
                   iteration ? absl::StrCat(name, "/", *iteration, "/") : name + "/",
                   scope.arguments};
    AddInitializers(body, inner);
    for (size_t i = 0; i < inputs.size(); ++i) inner.names[body.inputs[i].name] = {inputs[i]};
    const size_t unsupported = model_.unsupported.size();
    const bool strict = std::exchange(strict_, strict_ || !iteration);
    const absl::Cleanup restore = [&] { strict_ = strict; };
    std::vector<Operand> outputs = Run(body, inner);
    if (model_.unsupported.size() > unsupported) return std::nullopt;
    return outputs;
  }

  std::vector<Operand> Call(const Function& function, const NodeRecord& node,
                            const std::string& name, const Scope& scope) {
    const Graph& body = function.body;
    Require(node.inputs.size() <= body.inputs.size() && node.outputs.size() <= body.outputs.size(),
            "it has more inputs or outputs than its function");
    Spend(body.inputs.size() + function.defaults.size());
    Scope inner = {nullptr, scope.depth + 1, name + "/", AttributesOf(node, scope)};
    for (const auto& [key, attribute] : function.defaults) inner.arguments.emplace(key, &attribute);
    for (size_t i = 0; i < body.inputs.size(); ++i) {
      const bool given = i < node.inputs.size() && !node.inputs[i].empty();
      inner.names[body.inputs[i].name] =
          given ? scope.At(node.inputs[i]) : Scope::Entry{.left_out = true};
    }
    return Run(body, inner);
  }

  // Cuts an unsupported node out. Its inputs become outputs of the workload, and its outputs become
  // inputs.
  std::vector<Operand> StandIn(const NodeRecord& node, const Scope& scope) {
    for (const std::string& name : NamesReadBy(node)) {
      const Scope::Entry* entry = scope.Find(name);
      if (entry != nullptr && entry->operand.value != nullptr) {
        exposed_.push_back(entry->operand.value);
      }
    }
    std::vector<Operand> results;
    for (const std::string& name : node.outputs) {
      results.push_back({StandInFor(name, node, scope)});
      stand_ins_.insert(results.back().value);
    }
    return results;
  }

  const Value* StandInFor(const std::string& name, const NodeRecord& node, const Scope& scope) {
    if (const auto declared = scope.declarations.find(name); declared != scope.declarations.end()) {
      const std::optional<Shape> shape = dimensions_.ShapeOf(*declared->second);
      if (shape && shape->size() <= kMaxRank && declared->second->type.held_as()) {
        return &writer_.Input(declared->second->type, *shape);
      }
    }
    if (!node.domain.empty() || node.attributes.contains("dtype") ||
        std::ranges::count(kShapeKeeping, node.op_type) == 0)
      return nullptr;
    const Scope::Entry* first = node.inputs.empty() ? nullptr : scope.Find(node.inputs[0]);
    if (first == nullptr || first->operand.value == nullptr) return nullptr;
    return &writer_.InputLike(*first->operand.value);
  }

  const ModelFile& file_;
  const States& states_;
  SizeTable sizes_;
  const Dimensions dimensions_;
  WorkloadWriter writer_;
  ImportedModel model_;
  std::vector<const Value*> exposed_;
  std::set<const Value*> stand_ins_;
  size_t inlined_ = 0;
  bool strict_ = false;  // Within a recurrence, an unsupported node is thrown to its loop.
};

}  // namespace

ImportedModel ImportGraph(const ModelFile& file, const DimensionValues& dimensions,
                          const ArgumentChanges& changes, Storage& storage) {
  States states(file.graph, changes.states, dimensions);
  // The shapes of inputs such as masks follow from the growth, so that is found first.
  if (!states.pairs().empty())
    states.growth = GraphImporter(file, dimensions, states, storage).FindGrowth();
  return GraphImporter(file, dimensions, states, storage).Import(changes.last);
}

std::vector<std::string> OperatorNames() {
  std::vector<std::string> names = {std::begin(kWithGraphs), std::end(kWithGraphs)};
  for (const auto& [name, lowering] : Operators()) names.push_back(name);
  std::ranges::sort(names);
  return names;
}

}  // namespace hone::importer
