#include "builder_worker/cuda/tiles.h"

#include <algorithm>
#include <array>
#include <bit>
#include <utility>

#include "absl/strings/str_cat.h"
#include "absl/strings/str_format.h"
#include "builder_worker/cuda/instructions.h"
#include "builder_worker/cuda/operations.h"
#include "common/base/arithmetic.h"

namespace hone::cuda {
namespace {

// More subtotals than this are declared volatile, which keeps them out of the registers.
constexpr size_t kMostSubtotalsInRegisters = 8;

// Returns where the thread's part of the tile starts. A thread outside the team gets the origin of
// one inside it, so that its loads stay in bounds.
Origin OriginOf(const Team& team, const Body& body) {
  Origin origin;
  for (const Digit& digit : team.digits) {
    const bool of_lane = team.lanes < kWarpSize && digit.weight < kWarpSize;
    origin[digit.var] = digit.Of(of_lane ? body.lane() : body.thread());
  }
  return origin;
}

std::vector<Condition> InTeam(const Team& team, const Body& body) {
  return {Condition::Below(body.thread(), team.threads), Condition::Below(body.lane(), team.lanes)};
}

// Returns the conditions that a thread is in the team and that its number has none of `bits` set.
// `bits` must cover whole digits of the team.
std::vector<Condition> FirstInTeam(const Team& team, uint32_t bits, const Body& body) {
  std::vector<Condition> conditions = InTeam(team, body);
  while (bits != 0) {
    const int low = std::countr_zero(bits);
    const int count = std::countr_one(bits >> low);
    const Digit digit{0, int64_t{1} << low, int64_t{1} << count};
    conditions.push_back(Condition::AtMost(digit.Of(body.thread()), 0));
    bits -= digit.weight * (digit.extent - 1);
  }
  return conditions;
}

// Returns a thread's points of the tile. Reduced dimensions change slowest, so that consecutive
// points update different accumulators.
std::vector<Point> OwnPoints(const tile::Shape& shape, const Body& body, Origin& origin) {
  if (shape.instruction) return ResultPoints(shape, body.lane(), origin);
  std::vector<tile::Dimension> dimensions = shape.dimensions;
  std::ranges::stable_partition(dimensions, &tile::Dimension::reduces);
  std::vector<Point> points(1);
  for (const tile::Dimension& dimension : dimensions) {
    std::vector<Point> longer;
    for (const Point& point : points) {
      for (int64_t at = 0; at < dimension.extent; ++at) {
        longer.emplace_back(point).emplace(dimension.var, at);
      }
    }
    points = std::move(longer);
  }
  return points;
}

std::string Guarded(const std::string& test, const std::string& statement) {
  return test == "true" ? statement : absl::StrCat("if (", test, ") ", statement);
}

// One aligned vector of a store: the access to its first element, and the point of each element.
struct StoredVector {
  Access first;
  std::vector<Point> points;
};

std::vector<StoredVector> CutIntoVectors(const Address& address, std::span<const Condition> mask,
                                         std::span<const Point> points, const Elements& elements) {
  std::vector<Access> accesses;
  std::map<Access::Row, std::set<int64_t>> present;
  std::map<std::pair<Access::Row, int64_t>, const Point*> owners;
  for (const Point& point : points) {
    Access access = elements.Locate(address, mask, point);
    if (access.never) continue;
    present[access.row].insert(access.constant);
    owners[{access.row, access.constant}] = &point;
    accesses.push_back(std::move(access));
  }
  std::vector<StoredVector> vectors;
  for (const Access& access : accesses) {
    const int width = elements.Width(access, present[access.row]);
    if (FloorMod(access.constant, width) != 0) continue;
    StoredVector& vector = vectors.emplace_back(StoredVector{access});
    for (int i = 0; i < width; ++i) {
      vector.points.push_back(*owners.at({access.row, access.constant + i}));
    }
  }
  return vectors;
}

// Emits the store as a cp.async and returns true, if the value is a plain vector load of at least 4
// bytes from global memory. Where the load's guard fails, the copy writes zeros.
bool CopyAsynchronously(const ValueNode& value, const StoredVector& vector, Elements& elements,
                        Body& body) {
  const Access* whole = elements.WholeLoad(value, vector.points);
  const int64_t bytes = std::ssize(vector.points) * SizeOf(value.type);
  if (!whole || body.IsShared(value.id) || bytes < kLeastAsynchronousBytes) return false;
  Access source = *whole;
  std::erase_if(source.row.slacks, [&](const Index& slack) {
    return std::ranges::count(vector.first.row.slacks, slack) > 0;
  });
  const std::array arguments = {elements.Pointer(vector.first), elements.Pointer(source),
                                elements.Test(vector.first), elements.Test(source)};
  body.Line(absl::StrFormat("copy_async<%d>(%s, %s, %s, %s);", bytes, arguments[0], arguments[1],
                            arguments[2], arguments[3]));
  return true;
}

// Writes out the values of a Write, and passes each line that stores one to `emit`. With
// `by_copies`, whatever cp.async can copy is written directly instead.
void Store(const tile::Write& write, std::span<const Condition> mask, bool by_copies,
           const std::function<std::string(const Point&)>& accumulator, Body& body,
           absl::FunctionRef<void(std::string)> emit) {
  Origin origin = OriginOf(write.shape.team, body);
  const std::vector<Point> points = OwnPoints(write.shape, body, origin);
  std::vector<Value> values;
  for (const Assignment& store : write.stores) values.push_back(store.value);
  Elements elements(body, origin, values, points, accumulator);
  for (const auto& [address, value] : write.stores) {
    if (body.InRegisters(address.buffer)) {
      // Each point has a register to itself, so one that the mask leaves out does no harm.
      for (const Point& point : points) {
        const int64_t slot = elements.Locate(address, {}, point).constant;
        emit(absl::StrCat(body.Slot(address.buffer, slot), " = ", elements.Scalar(*value, point),
                          ";"));
      }
      body.NoteWrite(address.buffer);
      continue;
    }
    for (const StoredVector& vector : CutIntoVectors(address, mask, points, elements)) {
      if (by_copies && CopyAsynchronously(*value, vector, elements, body)) continue;
      const std::string stored = elements.Vector(*value, vector.points);
      const std::string pointer = elements.Pointer(vector.first);
      const std::string wanted = elements.Test(vector.first);
      emit(absl::StrCat("store(", pointer, ", ", stored, wanted == "true" ? "" : ", " + wanted,
                        ");"));
    }
    body.NoteWrite(address.buffer);
  }
}

}  // namespace

// All loads come before the first store, so that they wait for memory together. An asynchronous
// write that has to go through registers defers its stores for as long as it may.
void EmitWrite(const tile::Write& write, const Gpu& gpu, Body& body) {
  std::vector<Condition> busy = InTeam(write.shape.team, body);
  if (write.asynchronous) {
    busy.insert(busy.end(), write.mask.begin(), write.mask.end());
    return Store(write, busy, gpu.CopiesAsynchronously(), nullptr, body,
                 [&](std::string line) { body.Defer(std::move(line)); });
  }
  body.Where(busy, [&] {
    std::vector<std::string> lines;
    Store(write, write.mask, /*by_copies=*/false, nullptr, body,
          [&](std::string line) { lines.push_back(std::move(line)); });
    for (const std::string& line : lines) body.Line(line);
  });
}

void EmitSort(const tile::SortRows& rows, Body& body) {
  const Sort& sort = rows.sort;
  const Point point;
  const Origin origin = OriginOf(rows.shape.team, body);
  Elements row(body, origin, {}, {&point, 1});
  std::vector<Condition> busy = InTeam(rows.shape.team, body);
  for (const Condition& condition : rows.mask) busy.push_back({row.At(condition.slack, point)});
  body.Where(busy, [&] {
    const std::string order = row.Pointer(row.Locate(sort.order, {}, point));
    const std::string count = body.IndexText(sort.count);
    const std::string length = body.IndexText(sort.length);
    body.Scope(absl::StrFormat("sort_row(%s, %s, %s, [&](i32 %s)", order, count, length,
                               body.VarName(sort.position)),
               [&] {
                 body.facts().SetRange(sort.position,
                                       {0, body.facts().RangeOf(sort.length).high - 1});
                 Elements keys(body, origin, {&sort.key, 1}, {&point, 1});
                 body.Line(absl::StrCat("return ", keys.Scalar(*sort.key, point), ";"));
               });
    body.Line(");");
  });
  body.NoteWrite(sort.order.buffer);
}

Accumulators::Accumulators(const tile::Reduce& reduce, Body& body) : reduce_(reduce), body_(body) {
  tile::Shape results = reduce.shape;
  std::erase_if(results.dimensions, [](const tile::Dimension& d) { return d.reduces; });
  const std::string type = TypeText(reduce.type);
  const std::string identity = body.Named(type, ConstantText(*Identity(reduce.op, reduce.type)));
  Origin unused;
  for (const Point& point : OwnPoints(results, body, unused)) {
    names_[point] = body.NewName();
    body.Line(absl::StrCat(type, " ", names_[point], " = ", identity, ";"));
  }
  for (int64_t i = 0; reduce.fetches && i < tile::FetchedWords(reduce.shape); ++i) {
    body.Line(absl::StrFormat("u32 %s = 0, %s = 0;", fetched_.emplace_back(body.NewName()),
                              fetched_earlier_.emplace_back(body.NewName())));
  }
  if (!reduce.subtotal_type) return;
  subtotals_ = body.NewName();
  body.Line(absl::StrFormat("%s%s %s[%d] = {};",
                            names_.size() > kMostSubtotalsInRegisters ? "volatile " : "",
                            TypeText(*reduce.subtotal_type), subtotals_, names_.size()));
}

void Accumulators::TakeSubtotal(const tile::Subtotal& subtotal) {
  for (int number = 0; const auto& [point, name] : names_) {
    const std::string total = absl::StrCat(subtotals_, "[", number++, "]");
    body_.Line(subtotal.last ? absl::StrFormat("%1$s = %2$s + %1$s;", name, total)
                             : absl::StrFormat("%2$s = %2$s + %1$s; %1$s = 0;", name, total));
  }
}

const std::string& Accumulators::At(const Point& point) const {
  Point result = names_.begin()->first;
  for (auto& [var, at] : result) at = point.at(var);
  return names_.at(result);
}

std::string Accumulators::Combining(const std::string& accumulator, const std::string& term) const {
  const std::array operands = {accumulator, term};
  return absl::StrCat(accumulator, " = ", OperationText(reduce_.op, reduce_.type, operands), ";");
}

// The moves cost nothing, since the compiler renames the registers of a loop that is written out.
void Accumulators::Fetch(const tile::Accumulate& products) {
  earlier_waits_ = true;
  body_.Where(InTeam(products.shape.team, body_), [&] {
    const std::vector<std::string> words =
        LoadFactors(products, 0, OriginOf(products.shape.team, body_), body_);
    for (size_t i = 0; i < words.size(); ++i) {
      body_.Line(
          absl::StrFormat("%1$s = %2$s; %2$s = %3$s;", fetched_earlier_[i], fetched_[i], words[i]));
    }
  });
}

void Accumulators::Add(const tile::Accumulate& accumulate) {
  body_.Where(InTeam(accumulate.shape.team, body_), [&] {
    Origin origin = OriginOf(accumulate.shape.team, body_);
    const auto multiply = [&](std::span<const std::string> words) {
      AddProducts(accumulate, words, [&](const Point& point) { return At(point); }, body_);
    };
    if (accumulate.fetched) {
      return multiply(std::exchange(earlier_waits_, false) ? fetched_earlier_ : fetched_);
    }
    if (accumulate.instruction) {
      for (int64_t depth = 0; depth < accumulate.shape.dimensions[2].extent;
           depth += accumulate.instruction->depth) {
        multiply(LoadFactors(accumulate, depth, origin, body_));
      }
      return;
    }
    const std::vector<Point> points = OwnPoints(accumulate.shape, body_, origin);
    Elements elements(body_, origin, {&accumulate.term, 1}, points);
    for (const Point& point : points) {
      const std::string wanted = elements.Test(accumulate.mask, point);
      if (wanted == "false") continue;
      const ValueNode& term = *accumulate.term;
      if (accumulate.fuses_product && term.Is(Op::kMul)) {
        const std::array factors = {elements.Scalar(*term.operands[0], point),
                                    elements.Scalar(*term.operands[1], point)};
        body_.Line(Guarded(wanted, absl::StrFormat("%1$s = %2$s(%3$s, %4$s, %1$s);", At(point),
                                                   term.type == Type::kF32 ? "fmaf" : "fma",
                                                   factors[0], factors[1])));
      } else {
        body_.Line(Guarded(wanted, Combining(At(point), elements.Scalar(term, point))));
      }
    }
  });
}

void Accumulators::FoldLanes() {
  for (int bit = kWarpSize / 2; bit > 0; bit /= 2) {
    if ((reduce_.shape.team.reduced_bits & bit) == 0) continue;
    for (const auto& [point, name] : names_) {
      body_.Line(Combining(name, absl::StrCat("shuffle(", name, ", ", bit, ")")));
    }
  }
}

// Returns the thread's slot for this accumulator in the buffer through which warps exchange
// results. Lanes that FoldLanes has combined have the same slot.
Index Accumulators::ExchangeSlot(int64_t accumulator) const {
  const Team& team = reduce_.shape.team;
  Index slot;
  int64_t weight = 1;
  for (int64_t bit = 1; bit < team.threads; bit *= 2) {
    if (bit < kWarpSize && (team.reduced_bits & bit) != 0) continue;
    slot = slot + Digit{0, bit, 2}.Of(body_.thread()) * weight;
    weight *= 2;
  }
  return body_.facts().Simplify(slot) + accumulator * weight;
}

void Accumulators::Finish(const tile::Write& write) {
  const Team& team = reduce_.shape.team;
  const uint32_t lane_bits = team.reduced_bits % kWarpSize;
  const uint32_t warp_bits = team.reduced_bits - lane_bits;
  FoldLanes();
  if (reduce_.exchange) {
    body_.Where(FirstInTeam(team, lane_bits, body_), [&] {
      for (int64_t number = 0; const auto& [point, name] : names_) {
        const std::string slot = body_.Pointer(*reduce_.exchange, ExchangeSlot(number++));
        body_.Line(
            absl::StrFormat("store(%s, Vector<%s, 1>{{%s}});", slot, TypeText(reduce_.type), name));
      }
    });
    body_.Line("__syncthreads();");
  }
  const bool to_registers = body_.InRegisters(write.stores[0].address.buffer);
  body_.Where(FirstInTeam(team, to_registers ? 0 : team.reduced_bits, body_), [&] {
    // This loop visits the other warps that share the result: one for each nonzero subset of the
    // bits.
    for (uint32_t other = warp_bits; other != 0; other = (other - 1) & warp_bits) {
      const int64_t further = ExchangeSlot(0).Evaluate([&](Var) { return other; });
      for (int64_t number = 0; const auto& [point, name] : names_) {
        const std::string slot = body_.Pointer(*reduce_.exchange, ExchangeSlot(number++) + further);
        body_.Line(Combining(name, absl::StrCat("load<1>(", slot, ").at[0]")));
      }
    }
    Store(
        write, write.mask, /*by_copies=*/false, [&](const Point& point) { return At(point); },
        body_, [&](const std::string& line) { body_.Line(line); });
  });
}

}  // namespace hone::cuda
