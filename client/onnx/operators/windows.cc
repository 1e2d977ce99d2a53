// These operators are convolutions and poolings.

#include <algorithm>

#include "absl/strings/str_cat.h"
#include "client/onnx/node.h"
#include "client/onnx/stages.h"

namespace hone::importer {
namespace {

// Describes how a window moves along one spatial axis.
struct Window {
  int64_t size;
  int64_t stride;
  int64_t dilation;
  Dim before;  // This and `after` are the padding.
  Dim after;
  Dim input;
  Dim output = 0;

  int64_t span() const { return (size - 1) * dilation + 1; }
};

// Returns a list of sizes or steps. Each is at most 2^22, so that no arithmetic on them and extents
// overflows.
Shape WindowAttribute(Node& node, const char* name, const Shape& otherwise, int64_t least) {
  constexpr int64_t kLargestStep = 1 << 22;
  Shape values = ShapeOf(node.Ints(name).value_or(Numbers(otherwise.begin(), otherwise.end())));
  const auto fits = [&](int64_t value) { return least <= value && value <= kLargestStep; };
  Require(values.size() == otherwise.size() && std::ranges::all_of(values, fits),
          "$0 is $1, and must be $2 numbers from $3 to 2^22", name, Show(values), otherwise.size(),
          least);
  return values;
}

// Returns the windows, with `output` still unset. `sizes` are zeros where kernel_shape must give
// them.
std::vector<Window> ReadWindows(Node& node, const Value& x, const Shape& sizes) {
  const size_t count = sizes.size();
  const Shape kernel = WindowAttribute(node, "kernel_shape", sizes, 1);
  const Shape strides = WindowAttribute(node, "strides", Shape(count, 1), 1);
  const Shape dilations = WindowAttribute(node, "dilations", Shape(count, 1), 1);
  Shape pads = WindowAttribute(node, "pads", Shape(2 * count, 0), 0);
  if (node.Text("auto_pad", "") == "VALID") pads.assign(2 * count, 0);
  std::vector<Window> windows;
  for (size_t i = 0; i < count; ++i) {
    Require(sizes[i] == 0 || sizes[i] == kernel[i], "kernel_shape is not the shape of its weights");
    windows.push_back(
        {kernel[i], strides[i], dilations[i], pads[i], pads[count + i], x.shape[2 + i]});
  }
  return windows;
}

bool PadsItself(Node& node) {
  const std::string mode = node.Text("auto_pad", "");
  const bool same = mode == "SAME_UPPER" || mode == "SAME_LOWER";
  Require(same || mode.empty() || mode == "NOTSET" || mode == "VALID", "auto_pad is '$0'", mode);
  return same;
}

void SharePadding(Node& node, const Dim& total, Window& window) {
  const Dim half = total / 2;
  window.before = node.Text("auto_pad", "") == "SAME_UPPER" ? half : total - half;
  window.after = total - window.before;
}

std::vector<Window> SlidingWindows(Node& node, const Value& x, const Shape& sizes, bool round_up) {
  std::vector<Window> windows = ReadWindows(node, x, sizes);
  for (Window& w : windows) {
    if (PadsItself(node)) {
      const Dim reach = (Ceiling(w.input, w.stride) - 1) * w.stride + w.span();
      SharePadding(node, Greatest(reach - w.input, 0), w);
    }
    const Dim room = w.before + w.input + w.after - w.span();
    w.output = (round_up ? Ceiling(room, w.stride) : room / w.stride) + 1;
    // No window starts in the padding after the input.
    if (round_up)
      w.output = Greatest(w.output - 1, Least(w.output, Ceiling(w.before + w.input, w.stride)));
    Require(NeverAbove(1, w.output), "a window of $0 does not fit an axis of $1$2", w.span(),
            w.input,
            w.input.fixed()
                ? ""
                : Cat(", which is as short as ", w.input.range().low, "; narrow the range"));
  }
  return windows;
}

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

int64_t GroupsOf(Node& node, const Value& x, const Value& filter) {
  const int64_t groups = node.Int("group", 1);
  Require(x.rank() >= 3 && filter.rank() == x.rank() && groups > 0 && x.shape[1] % groups == 0 &&
              filter.shape[0] % groups == 0 && filter.elements() != 0,
          "the weights $0 do not fit the input $1 in $2 groups", Show(filter.shape), Show(x.shape),
          groups);
  return groups;
}

// Returns the first input channel of the group that the stage's own channel is in.
std::string GroupStart(int64_t groups, int64_t inputs, int64_t outputs) {
  return groups == 1 ? "0" : Times(Quotient(OwnAxes(2)[1], outputs), inputs);
}

void SetWithBias(Node& node, const Value& sum) {
  if (!node.Has(2)) return node.Set(sum);
  const Value& bias = node.writer.AsWeights(node.In(2));
  node.Set(node.writer.Compute(sum.shape, sum() + " + " + Along(bias, 1, sum.shape)));
}

void Conv(Node& node) {
  SetWithBias(node, MultiplyInputs(node, std::bind_front(Convolution, std::ref(node))));
}

std::vector<Window> TransposedWindows(Node& node, const Value& x, const Shape& sizes) {
  std::vector<Window> windows = ReadWindows(node, x, sizes);
  const Shape extra = WindowAttribute(node, "output_padding", Shape(sizes.size(), 0), 0);
  Shape wanted = ShapeOf(node.Ints("output_shape").value_or(Numbers()));
  if (wanted.size() == x.shape.size()) wanted = Part(wanted, 2);
  Require(wanted.empty() || wanted.size() == sizes.size(), "output_shape is $0", Show(wanted));
  Elements(wanted);
  for (size_t i = 0; i < windows.size(); ++i) {
    Window& w = windows[i];
    const Dim whole = (w.input - 1) * w.stride + w.span() + extra[i];
    if (PadsItself(node) || !wanted.empty()) {
      w.output = wanted.empty() ? w.input * w.stride : wanted[i];
      SharePadding(node, Greatest(whole - w.output, 0), w);
    } else {
      w.output = whole - w.before - w.after;
    }
    Require(w.output > 0, "its padding leaves no output");
  }
  return windows;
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
  for (const Window& w : TransposedWindows(node, x, Part(filter.shape, 2))) {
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
  return SlidingWindows(node, x, Shape(x.rank() - 2, 0), node.Int("ceil_mode", 0) != 0);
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

void LpPool(Node& node) {
  const Sweep sweep(node.writer, node.In(0), PoolWindows(node), "0");
  const int64_t p = node.Int("p", 2);
  const Value& sum = node.writer.Reduce(
      Op::kAdd, sweep.shape, sweep.terms,
      Format(p == 2 ? "$0 * $0" : "pow(abs($0), $1)", (*sweep.padded)(sweep.at), p));
  node.Set(
      node.writer.Compute(sum.shape, Format(p == 2 ? "sqrt($0)" : "pow($0, 1 / $1)", sum(), p)));
}

}  // namespace

// The channel is the innermost reduced axis, as in workloads/conv2d.hone.
Product Convolution(Node& node, const Value& x, const Value& filter, const std::string& fill) {
  const int64_t groups = GroupsOf(node, x, filter);
  const int64_t inputs = filter.shape[1];
  Require(inputs == x.shape[1] / groups, "the weights $0 do not fit the input $1 in $2 groups",
          Show(filter.shape), Show(x.shape), groups);
  const Sweep sweep(node.writer, x, SlidingWindows(node, x, Part(filter.shape, 2), false), fill);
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
      {"Conv", Conv},
      {"ConvTranspose", ConvTranspose},
      {"LpPool", LpPool},
      {"MaxPool", MaxPool},
  };
}

}  // namespace hone::importer
