// These operators choose some of their input's elements by their values, so data decides the size
// of the result.

#include <algorithm>
#include <array>

#include "absl/strings/str_join.h"
#include "client/onnx/node.h"
#include "client/onnx/stages.h"
#include "client/onnx/steps.h"

namespace hone::importer {
namespace {

const Value& Flattened(WorkloadWriter& writer, const Value& x) {
  return Reshaped(writer, x, {x.elements()});
}

// Returns the positions of a vector's elements that are not 0, as i32. There are at most `most`,
// and `what` names their number.
const Value& PlacesOfNonZeros(WorkloadWriter& writer, const Value& flags, const Dim& most,
                              const std::string& what = "count") {
  const Dim& length = flags.shape[0];
  const std::string own = OwnAxes(1)[0];
  if (flags.uniform) {
    return writer.Compute({flags.IsAll(0) ? Dim(0) : length}, Cast(Type::kI32, own));
  }
  if (flags.known()) {
    writer.CountEntries(length);
    Numbers places;
    for (int64_t i = 0; i < length; ++i) {
      if (flags.Element(i).AsDouble() != 0) places.push_back(i);
    }
    return writer.Integers({std::ssize(places)}, places, Type::kI32);
  }
  const Value& so_far =
      writer.Accumulate(Op::kAdd, flags.shape, 0, Format("i32($0 != 0)", flags()));
  const Dim count =
      writer.Decide(what, Format("$0 if $1 > 0 else 0", so_far({Cat(length - 1)}), length), most);
  // The wanted positions go to the front, and the others to the back. As each has a place of its
  // own, the scatter has no branch to mispredict, and no store that must wait for an earlier one.
  Terms terms;
  const std::string place = terms.Add(length);
  const std::string target = Format("$0 - 1 + i32($1 == 0) * i32($2 - $3)", so_far({place}),
                                    flags({place}), length, place);
  const Value& all = writer.Reduce(Op::kAdd, {length}, terms,
                                   Format("i32($0) if $1 == $2 else 0", place, target, own));
  if (NeverAbove(count, length)) return writer.Compute({count}, all());
  return writer.Compute({count}, Format("$0 if $1 < $2 else 0", all(), own, length));
}

// Returns the flat positions of a tensor's elements that are not 0.
const Value& PlacesIn(WorkloadWriter& writer, const Value& x) {
  return writer.Once(x, "search", [&]() -> const Value& {
    return PlacesOfNonZeros(writer, Flattened(writer, x), x.elements());
  });
}

// Returns the coordinates in `shape` of each of a vector's flat positions. The coordinates of one
// position lie along `axis` of the result.
const Value& CoordinatesOf(WorkloadWriter& writer, const Value& places, const Shape& shape,
                           int axis) {
  Sequence coordinates;
  for (const std::string& text : Unflatten(places(), shape)) {
    coordinates.push_back(&writer.Compute(places.shape, Cast(Type::kI64, text)));
  }
  return Stacked(writer, coordinates, axis);
}

// Returns the slices of `x` along `axis` that a vector of positions names.
const Value& Taken(WorkloadWriter& writer, const Value& x, const Value& places, int axis = 0) {
  Shape shape = x.shape;
  shape[axis] = places.shape[0];
  Indices at = OwnAxes(shape.size());
  at[axis] = places({at[axis]});
  return writer.Compute(shape, x(at));
}

// Returns the positions of the `count` least of `length` keys, the least first. `key` gives the
// text of the key at a position. Equal keys keep their order.
const Value& OrderOf(WorkloadWriter& writer, const Dim& count, const Dim& length,
                     absl::FunctionRef<std::string(const std::string&)> key) {
  Terms terms;
  const std::string place = terms.Add(length);
  return writer.Order({count}, terms, key(place));
}

// A scalar counts as a vector of one element, as it does in ONNX Runtime.
void NonZero(Node& node) {
  const Value& x = node.In(0);
  node.Set(
      CoordinatesOf(node.writer, PlacesIn(node.writer, x), x.rank() == 0 ? Shape{1} : x.shape, 0));
}

void Compress(Node& node) {
  WorkloadWriter& writer = node.writer;
  const bool flat = node.Find("axis") == nullptr;
  const Value& x = flat ? Flattened(writer, node.In(0)) : node.In(0);
  const int axis = NormalAxis(node.Int("axis", 0), x.rank());
  const Value& condition = node.In(1);
  Require(condition.rank() == 1, "its condition has rank $0, and needs 1", condition.rank());
  const Dim length = Least(condition.shape[0], x.shape[axis]);
  const Value& flags = writer.Compute({length}, condition());
  node.Set(Taken(writer, x, PlacesIn(writer, flags), axis));
}

// Sorts the slices, by one stable sort for each of a slice's elements from the last to the first.
// Each run of equal slices is then one result.
void Unique(Node& node) {
  constexpr int64_t kMostSorts = 16;
  WorkloadWriter& writer = node.writer;
  const bool flat = node.Find("axis") == nullptr;
  const Value& x = flat ? Flattened(writer, node.In(0)) : node.In(0);
  const int axis = NormalAxis(node.Int("axis", 0), x.rank());
  const Dim length = x.shape[axis];
  const Shape slice = Joined(Part(x.shape, 0, axis), Part(x.shape, axis + 1));
  const int64_t width = Elements(slice);
  Support(width >= 1 && width <= kMostSorts, "a slice along its axis must have 1 to $0 elements",
          kMostSorts);
  const auto element = [&](const std::string& place, int64_t column) {
    Indices at = Unflatten(Cat(column), slice);
    at.insert(at.begin() + axis, place);
    return x(at);
  };
  const std::string own = OwnAxes(1)[0];
  const Value* order = nullptr;
  for (int64_t column = width; column-- > 0;) {
    const Value& moves = OrderOf(writer, length, length, [&](const std::string& place) {
      return element(order ? (*order)({place}) : place, column);
    });
    order = order ? &Taken(writer, *order, moves) : &moves;
  }
  std::vector<std::string> differences;
  for (int64_t column = 0; column < width; ++column) {
    differences.push_back(element((*order)(), column) +
                          " != " + element((*order)({Plus(own, Dim(-1))}), column));
  }
  const Value& is_first = writer.Compute(
      {length}, Format("u8($0) if $1 > 0 else 1", absl::StrJoin(differences, " or "), own));
  const Value& starts = PlacesOfNonZeros(writer, is_first, length);
  const Dim count = starts.shape[0];
  const Value* firsts = &Taken(writer, *order, starts);
  const Value* counts =
      &writer.Compute({count}, Format("i64(($0 if $1 + 1 < $2 else $3) - $4)",
                                      starts({Plus(own, Dim(1))}), own, count, length, starts()));
  // This has the number of the result for each slice, in their sorted order.
  const Value* runs =
      &writer.Accumulate(Op::kAdd, {length}, 0, Format("i32($0) - i32($1 == 0)", is_first(), own));
  const auto inverse = [&](const Value& permutation) -> const Value& {
    Terms terms;
    const std::string place = terms.Add(permutation.shape[0]);
    return writer.Reduce(Op::kAdd, permutation.shape, terms,
                         Format("i32($0) if $1 == $2 else 0", place, permutation({place}), own));
  };
  if (node.Int("sorted", 1) == 0) {
    const Value& moves =
        OrderOf(writer, count, count, [&](const std::string& place) { return (*firsts)({place}); });
    firsts = &Taken(writer, *firsts, moves);
    counts = &Taken(writer, *counts, moves);
    runs = &Taken(writer, inverse(moves), *runs);
  }
  node.Set(Taken(writer, x, *firsts, axis));
  node.Set(Converted(writer, *firsts, Type::kI64), 1);
  node.Set(Converted(writer, Taken(writer, *runs, inverse(*order)), Type::kI64), 2);
  node.Set(*counts, 3);
}

// A box is the texts of its least and greatest coordinate on one axis, and then on the other.
using Edges = std::array<std::string, 4>;

// Returns the text of two boxes' intersection over their union. That is NaN if both are empty.
std::string OverlapOf(const Edges& a, const Edges& b) {
  const auto shared = [&](int low) {
    return Format("max(min($0, $1) - max($2, $3), 0)", a[low + 1], b[low + 1], a[low], b[low]);
  };
  const auto area = [](const Edges& box) {
    return Format("($1 - $0) * ($3 - $2)", box[0], box[1], box[2], box[3]);
  };
  return Format("$0 * $1 / ($2 + $3 - $0 * $1)", shared(0), shared(2), area(a), area(b));
}

constexpr int64_t kScoresInBlock = 64;
constexpr int64_t kMostScoresWithoutBlocks = 1 << 15;

// A row is one class of one image. A candidate is a box of a row whose score passes the threshold.
class Suppression {
 public:
  explicit Suppression(Node& node)
      : node_(node), writer_(node.writer), boxes_(node.In(0)), scores_(node.In(1)) {
    Require(boxes_.rank() == 3 && scores_.rank() == 3 && boxes_.shape[2] == 4 &&
                Agree(boxes_.shape[0], scores_.shape[0]) &&
                Agree(boxes_.shape[1], scores_.shape[2]),
            "the boxes $0 and the scores $1 do not fit each other", Show(boxes_.shape),
            Show(scores_.shape));
    most_in_row_ = Limit(2) ? scores_.shape[2].range().high : 0;
    if (Limit(2) && node.In(2).known()) {
      most_in_row_ = std::clamp<int64_t>(node.Integer(2), 0, most_in_row_);
    }
    if (Limit(3) && node.In(3).known()) {
      const double overlap = node.Reals(3)[0];
      Require(overlap >= 0 && overlap <= 1, "its iou_threshold is $0, and not from 0 to 1",
              overlap);
    }
  }

  const Value& Picks() {
    const Value& candidates = Candidates();
    const std::array<const Value*, 4> edges = EdgesOf(candidates);
    const Dim most = scores_.shape[0] * scores_.shape[1] * most_in_row_;
    if (most == 0 || candidates.elements() == 0) {
      return writer_.Integers({0, 3}, {});
    }
    const Value& picked =
        PlacesOfNonZeros(writer_, IsPicked(candidates, edges), Least(most, candidates.shape[0]));
    return CoordinatesOf(writer_, Taken(writer_, candidates, picked), scores_.shape, 1);
  }

 private:
  // Returns the text of an optional input that is a single number.
  std::optional<std::string> Limit(int input) {
    if (!node_.Has(input) || node_.In(input).elements() == 0) return std::nullopt;
    Require(node_.In(input).elements() == 1, "input $0 must be a single number", input);
    return Along(node_.In(input), -1, {});
  }

  std::string RowOf(const std::string& place) const { return Quotient(place, scores_.shape[2]); }

  // Returns the flat positions of the scores that pass the threshold, the best first. A sort for
  // just the best few passes quickly over the others, so it also picks them out.
  const Value& BestFirst(const Value& scores, const std::string& threshold) {
    const Dim& length = scores.shape[0];
    Terms terms;
    const std::string place = terms.Add(length);
    const Value& passed =
        writer_.Reduce(Op::kAdd, {}, terms, Format("i32($0 > $1)", scores({place}), threshold));
    const Dim count = Least(writer_.Decide("candidates", passed(), length), length);
    return OrderOf(writer_, count, length, [&](const std::string& at) {
      return Format("-$0 if $0 > $1 else inf", scores({at}), threshold);
    });
  }

  // This does the same for many scores. It goes over them just once, to find the blocks of a row in
  // which any passes, and then looks only at those blocks.
  const Value& BestFirstByBlocks(const std::string& threshold) {
    const Dim& boxes = scores_.shape[2];
    // A row has a fixed number of blocks, so that finding a block's row divides by no size.
    const Shape grid = {scores_.shape[0], scores_.shape[1],
                        Ceiling(boxes.range().high, kScoresInBlock)};
    const auto position = [](Indices block, const std::string& within) {
      block[2] = Plus(Times(block[2], kScoresInBlock), within);
      return block;
    };
    const auto score = [&](const Indices& at) {
      return Format("($0 if $1 < $2 else -inf)", scores_(at), at[2], boxes);
    };
    Terms terms;
    const std::string within = terms.Add(kScoresInBlock);
    const Value& passed =
        writer_.Reduce(Op::kAdd, grid, terms,
                       Format("i32($0 > $1)", score(position(OwnAxes(3), within)), threshold));
    const Value& blocks =
        PlacesOfNonZeros(writer_, Flattened(writer_, passed), passed.elements(), "blocks");
    const Indices own = OwnAxes(2);
    const Value& near = writer_.Compute({blocks.shape[0], kScoresInBlock},
                                        score(position(Unflatten(blocks({own[0]}), grid), own[1])));
    const Value& order = BestFirst(Flattened(writer_, near), threshold);
    const Value& block = writer_.Compute(order.shape, blocks({Quotient(order(), kScoresInBlock)}));
    const Indices at = position(Unflatten(block(), grid), Remainder(order(), kScoresInBlock));
    return writer_.Compute(order.shape, Flatten(at, scores_.shape));
  }

  // Returns the candidates' flat positions among the scores, row by row, and the best first in each
  // row.
  const Value& Candidates() {
    const Value& scores = Flattened(writer_, scores_);
    const Dim& length = scores.shape[0];
    const std::optional<std::string> threshold = Limit(4);
    const auto key = [&](const std::string& place) { return "-" + scores({place}); };
    const Value& by_score = !threshold || length == 0 ? OrderOf(writer_, length, length, key)
                            : length.range().high > kMostScoresWithoutBlocks
                                ? BestFirstByBlocks(*threshold)
                                : BestFirst(scores, *threshold);
    const Dim& count = by_score.shape[0];
    if (scores_.shape[0] * scores_.shape[1] == 1) return by_score;
    const auto row = [&](const std::string& place) { return RowOf(by_score({place})); };
    return Taken(writer_, by_score, OrderOf(writer_, count, count, row));
  }

  std::array<const Value*, 4> EdgesOf(const Value& candidates) {
    const bool centred = node_.Int("center_point_box", 0) != 0;
    const Indices at = Unflatten(candidates(), scores_.shape);
    std::array<const Value*, 4> edges = {};
    for (int i = 0; i < 4; ++i) {
      static constexpr const char* kForms[2][2] = {{"min($0, $1)", "max($0, $1)"},
                                                   {"$0 - $1 / 2", "$0 + $1 / 2"}};
      edges[i] = &writer_.Compute(candidates.shape,
                                  Format(kForms[centred][i % 2], boxes_({at[0], at[2], Cat(i / 2)}),
                                         boxes_({at[0], at[2], Cat((i / 2) + 2)})));
    }
    return edges;
  }

  // Goes through the candidates in order, and picks each that overlaps none of its row's picks.
  //
  // Each step writes one box to a trail: the candidate if it is picked, and otherwise the oldest of
  // the row's picks once more. So if a row has n picks so far, they are the last n boxes of the
  // trail. A step compares its candidate with just those, a vector at a time, and with none once
  // the row is full.
  const Value& IsPicked(const Value& candidates, const std::array<const Value*, 4>& edges) {
    Steps steps(writer_, candidates.shape[0]);
    const auto define = [&](const std::string& body) { return writer_.Compute({}, body)(); };
    const std::string row = RowOf(candidates({kStep}));
    const std::string carried = steps.Carry(writer_.Integers({}, {0}, Type::kI32))();
    const std::string picks = define(Format("($0 if $1 == $2 else 0) if $3 > 0 else 0", carried,
                                            row, AtStep(row, Cat(kStep, " - 1")), kStep));
    const std::string has_room = Format("i64($0) < $1", picks, *Limit(2));

    // The window is the last `most_in_row_` boxes of the trail, of which those from `first` count.
    Terms terms;
    const std::string within = terms.Add(most_in_row_);
    const std::string place = Format("$0 - $1 + $2", kStep, most_in_row_, within);
    const std::string first =
        define(Format("$0 - ($1 if $2 else 0)", most_in_row_, picks, has_room));
    std::array<const Value*, 4> trail = {};
    Edges own;
    Edges earlier;
    for (int i = 0; i < 4; ++i) {
      own[i] = (*edges[i])({kStep});
      trail[i] = &writer_.DeclareState(writer_.Compute({}, own[i]));
      earlier[i] = AtStep((*trail[i])(), place);
    }
    const Value& overlaps = writer_.Reduce(
        Op::kAdd, {}, terms,
        Format("(i32($0 > $1) if $2 >= 0 else 0) if $3 <= $4 else 0", OverlapOf(own, earlier),
               Limit(3).value_or("0"), place, first, within));
    const Value& is_picked =
        writer_.Compute({}, Format("u8($0 == 0 and $1)", overlaps(), has_room));

    const std::string oldest = Format("min($0 - $1, $0 - 1)", kStep, picks);
    for (int i = 0; i < 4; ++i) {
      writer_.DefineState(
          *trail[i],
          writer_.Compute({}, Format("($0 if $1 != 0 else $2) if $3 > 0 else $0", own[i],
                                     is_picked(), AtStep((*trail[i])(), oldest), kStep)));
    }
    steps.Finish({&writer_.Compute({}, Format("$0 + i32($1)", picks, is_picked()))});
    return steps.Stack(is_picked, 0);
  }

  Node& node_;
  WorkloadWriter& writer_;
  const Value& boxes_;
  const Value& scores_;
  int64_t most_in_row_ = 0;  // No row has more picks than this, at any sizes and on any data.
};

void NonMaxSuppression(Node& node) { node.Set(Suppression(node).Picks()); }

}  // namespace

OperatorTable SelectionOperators() {
  return {
      {"Compress", Compress},
      {"NonMaxSuppression", NonMaxSuppression},
      {"NonZero", NonZero},
      {"Unique", Unique},
  };
}

}  // namespace hone::importer
