#include "client/onnx/window.h"

#include <algorithm>

#include "client/onnx/stages.h"

namespace hone::importer {
namespace {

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
std::vector<Window> ReadWindows(Node& node, const Shape& image, const Shape& sizes) {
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
        {kernel[i], strides[i], dilations[i], pads[i], pads[count + i], image[2 + i]});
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

}  // namespace

std::vector<Window> SlidingWindows(Node& node, const Shape& image, const Shape& sizes,
                                   bool round_up) {
  std::vector<Window> windows = ReadWindows(node, image, sizes);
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

int64_t GroupsOf(Node& node, const Value& x, const Value& filter) {
  const int64_t groups = node.Int("group", 1);
  Require(x.rank() >= 3 && filter.rank() == x.rank() && groups > 0 && x.shape[1] % groups == 0 &&
              filter.shape[0] % groups == 0 && filter.elements() != 0,
          "the weights $0 do not fit the input $1 in $2 groups", Show(filter.shape), Show(x.shape),
          groups);
  return groups;
}

std::string GroupStart(int64_t groups, int64_t inputs, int64_t outputs) {
  return groups == 1 ? "0" : Times(Quotient(OwnAxes(2)[1], outputs), inputs);
}

void SetWithBias(Node& node, const Value& sum, int input) {
  if (!node.Has(input)) return node.Set(sum);
  const Value& bias = node.writer.AsWeights(node.In(input));
  node.Set(node.writer.Compute(sum.shape, sum() + " + " + Along(bias, 1, sum.shape)));
}

std::vector<Window> TransposedWindows(Node& node, const Shape& image, const Shape& sizes) {
  std::vector<Window> windows = ReadWindows(node, image, sizes);
  const Shape extra = WindowAttribute(node, "output_padding", Shape(sizes.size(), 0), 0);
  Shape wanted = ShapeOf(node.Ints("output_shape").value_or(Numbers()));
  if (wanted.size() == image.size()) wanted = Part(wanted, 2);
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

}  // namespace hone::importer
