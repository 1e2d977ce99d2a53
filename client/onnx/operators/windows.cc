// These operators are convolutions and poolings.

#include <algorithm>

#include "absl/strings/str_cat.h"
#include "client/onnx/node.h"
#include "client/onnx/stages.h"
#include "client/onnx/window.h"

namespace hone::importer {
namespace {

// Pads a tensor, and works out where a stage with an element for each window reads it.
struct Sweep {
  Sweep(WorkloadWriter& writer, const Value& x, const std::vector<Window>& windows,
        const std::string& fill)
      : shape(Part(x.shape, 0, 2)), at(OwnAxes(x.rank())) {
    std::vector<Placement> places;
    for (const Window& w : windows) {
      const Dim reach = (w.output - 1) * w.stride + w.span();
      places.push_back({Greatest(w.before + w.input + w.after, reach), w.before});
      taps.push_back(terms.Add(w.size));
      std::string& index = at[shape.size()];
      index = Plus(Times(index, w.stride), Times(taps.back(), w.dilation));
      shape.push_back(w.output);
    }
    padded = &Padded(writer, x, places, fill);
  }

  Shape shape;
  Indices at;
  Terms terms;
  Indices taps;
  const Value* padded;
};

void Conv(Node& node) {
  SetWithBias(node, MultiplyInputs(node, std::bind_front(Convolution, std::ref(node))));
}

// This convolves the input, spread out by the stride, with the mirrored filter, as
// workloads/conv2d_transpose.hone does.
void ConvTranspose(Node& node) {
  const Value& x = node.In(0);
  const Value& filter = node.In(1);
  const int64_t groups = GroupsOf(node, x, filter);
  Require(filter.shape[0] == x.shape[1], "the weights $0 do not fit the input $1",
          Show(filter.shape), Show(x.shape));
  const int64_t inputs = x.shape[1] / groups;
  const int64_t outputs = filter.shape[1];
  const Indices own = OwnAxes(x.rank());
  Product product = {nullptr, &filter, {x.shape[0], outputs * groups}, {}, own, own};
  std::vector<Placement> places;
  for (const Window& w : TransposedWindows(node, x.shape, Part(filter.shape, 2))) {
    const size_t axis = product.shape.size();
    const std::string tap = product.terms.Add(w.size);
    places.push_back({w.output + w.span() - 1, w.span() - 1 - w.before, w.stride});
    product.left_at[axis] = Plus(own[axis], Times(tap, w.dilation));
    product.right_at[axis] = Cat(w.size - 1, " - ", tap);
    product.shape.push_back(w.output);
  }
  product.left = &Padded(node.writer, x, places, "0");
  product.left_at[1] = Plus(GroupStart(groups, inputs, outputs), product.terms.Add(inputs));
  product.right_at[0] = product.left_at[1];
  if (groups > 1) product.right_at[1] = Remainder(own[1], outputs);
  SetWithBias(node, product.Sum(node.writer));
}

std::vector<Window> PoolWindows(Node& node) {
  const Value& x = node.In(0, 3);
  return SlidingWindows(node, x.shape, Shape(x.rank() - 2, 0), node.Int("ceil_mode", 0) != 0);
}

// Returns the row-major position in the input of each window's first largest element, or of its
// first NaN. A window that covers only padding gets the last position.
const Value& PlacesOfPeaks(Node& node, const std::vector<Window>& windows, const Sweep& sweep,
                           const Value& peak) {
  const Value& x = node.In(0);
  Indices at = sweep.at;
  std::string inside;
  for (size_t i = 0; i < windows.size(); ++i) {
    at[2 + i] = Plus(at[2 + i], -windows[i].before);
    inside += Cat(" and 0 <= ", at[2 + i], " < ", windows[i].input);
  }
  const Value& first =
      node.writer.Reduce(Op::kMin, sweep.shape, sweep.terms,
                         Format("i64($0) if ($1 == $2 or $1 != $1)$3 else $4", Flatten(at, x.shape),
                                (*sweep.padded)(sweep.at), peak(), inside, x.elements() - 1));
  if (node.Int("storage_order", 0) == 0) return first;
  Indices place = Unflatten(first(), x.shape);
  Shape mirrored = x.shape;
  std::reverse(place.begin() + 2, place.end());
  std::reverse(mirrored.begin() + 2, mirrored.end());
  return node.writer.Compute(sweep.shape, Cast(Type::kI64, Flatten(place, mirrored)));
}

void MaxPool(Node& node) {
  node.Ignore({"storage_order"});
  const Value& x = node.In(0);
  const std::vector<Window> windows = PoolWindows(node);
  const Sweep sweep(node.writer, x, windows, Literal(IdentityOf(Op::kMax, x.type)));
  const Value& peak =
      node.writer.Reduce(Op::kMax, sweep.shape, sweep.terms, (*sweep.padded)(sweep.at));
  node.Set(peak);
  if (node.output_count() > 1) node.Set(PlacesOfPeaks(node, windows, sweep, peak), 1);
}

// Returns how many elements each window averages.
const Value& WindowCounts(Node& node, const std::vector<Window>& windows, bool whole_windows) {
  const bool with_padding = node.Int("count_include_pad", 0) != 0;
  const Indices own = OwnAxes(windows.size());
  Shape shape;
  std::string text = "1";
  for (const Window& w : windows) {
    const Dim begin = with_padding ? Dim(0) : w.before;
    const Dim end = w.before + w.input + (with_padding ? w.after : Dim(0));
    const std::string start = "(" + Times(own[shape.size()], w.stride) + ")";
    shape.push_back(w.output);
    const bool inside = begin == 0 && NeverAbove((w.output - 1) * w.stride + w.span(), end);
    if (inside || (with_padding && whole_windows)) {
      absl::StrAppend(&text, " * ", w.size);
    } else {  // The last tap that is inside, less the first, plus 1.
      text += Format(" * (min(($0 - $1) // $2, $3) + min(($1 - $4) // $2, 0) + 1)", end - 1, start,
                     w.dilation, w.size - 1, begin);
    }
  }
  return node.writer.Compute(shape, Cast(node.In(0).type, text));
}

void SetNorm(Node& node, const Shape& shape, const Terms& terms, const std::string& element) {
  const int64_t p = node.Int("p", 2);
  const Value& sum = node.writer.Reduce(
      Op::kAdd, shape, terms, Format(p == 2 ? "$0 * $0" : "pow(abs($0), $1)", element, p));
  node.Set(
      node.writer.Compute(sum.shape, Format(p == 2 ? "sqrt($0)" : "pow($0, 1 / $1)", sum(), p)));
}

void LpPool(Node& node) {
  const Sweep sweep(node.writer, node.In(0), PoolWindows(node), "0");
  SetNorm(node, sweep.shape, sweep.terms, (*sweep.padded)(sweep.at));
}

void GlobalLpPool(Node& node) {
  const Value& x = node.In(0, 2);
  const Reduction image(x.shape, AxisRun(2, x.rank()), true);
  SetNorm(node, image.shape, image.terms, x(image.source_at));
}

// This is a depthwise Conv of the past samples and the new ones. The last samples are the next
// state.
void CausalConvWithState(Node& node) {
  WorkloadWriter& writer = node.writer;
  const Value& x = node.In(0, 3);
  const int64_t dilation = node.Int("dilation", 1);
  const Dim history = (node.In(1, 3).shape[2] - 1) * dilation;
  const Value& all = node.Has(3) ? Concatenated(writer, {&node.In(3, 3), &x}, 2)
                                 : Padded(writer, x, {{history + x.shape[2], history}}, "0");
  node.Set(*SplitAlong(writer, all, 2, {x.shape[2], history})[1], 1);
  const Attribute groups = {.integers = {x.shape[1]}};
  const Attribute dilations = {.integers = {dilation}};
  const Operand sum = node.Delegate("Conv", {{&all}, node.OperandOf(1), node.Optional(2)},
                                    {{"group", &groups}, {"dilations", &dilations}});
  const std::string activation = node.Text("activation", "none");
  Require(activation == "none" || activation == "silu" || activation == "swish",
          "activation is '$0', and not none, silu or swish", activation);
  node.Set(*(activation == "none" ? sum : node.Delegate("Swish", {sum}, {})).value);
}

}  // namespace

// The channel is the innermost reduced axis, as in workloads/conv2d.hone.
Product Convolution(Node& node, const Value& x, const Value& filter, const std::string& fill) {
  const int64_t groups = GroupsOf(node, x, filter);
  const int64_t inputs = filter.shape[1];
  Require(inputs == x.shape[1] / groups, "the weights $0 do not fit the input $1 in $2 groups",
          Show(filter.shape), Show(x.shape), groups);
  const Sweep sweep(node.writer, x, SlidingWindows(node, x.shape, Part(filter.shape, 2), false),
                    fill);
  Product product = {sweep.padded, &filter, sweep.shape, sweep.terms, sweep.at};
  const std::string channel = product.terms.Add(inputs);
  product.shape[1] = filter.shape[0];
  product.left_at[1] = Plus(GroupStart(groups, inputs, filter.shape[0] / groups), channel);
  product.right_at = Joined({OwnAxes(2)[1], channel}, sweep.taps);
  return product;
}

void AveragePool(Node& node, bool whole_windows) {
  const Value& x = node.In(0);
  const std::vector<Window> windows = PoolWindows(node);
  const Sweep sweep(node.writer, x, windows, "0");
  const Value& sum =
      node.writer.Reduce(Op::kAdd, sweep.shape, sweep.terms, (*sweep.padded)(sweep.at));
  node.Set(node.writer.Compute(
      sum.shape, sum() + " / " + WindowCounts(node, windows, whole_windows).In(sum.shape)));
}

OperatorTable WindowOperators() {
  return {
      {"AveragePool", [](Node& node) { AveragePool(node, /*whole_windows=*/false); }},
      {"CausalConvWithState", CausalConvWithState},
      {"Conv", Conv},
      {"ConvTranspose", ConvTranspose},
      {"GlobalLpPool", GlobalLpPool},
      {"LpPool", LpPool},
      {"MaxPool", MaxPool},
  };
}

}  // namespace hone::importer
