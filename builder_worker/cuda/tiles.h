#pragma once

#include <map>
#include <string>
#include <vector>

#include "builder_worker/cuda/body.h"
#include "builder_worker/cuda/elements.h"

// The statements on tiles, as one thread of the tile's team carries them out.
namespace hone::cuda {

// A thread's accumulators. It has one for each result, whatever reduced loops its registers span.
class Accumulators {
 public:
  Accumulators(const tile::Reduce& reduce, Body& body);

  void Add(const tile::Accumulate& accumulate);
  void TakeSubtotal(const tile::Subtotal& subtotal);

  // Combines those of the threads that share a result. The first of them then makes the stores.
  void Finish(const tile::Write& write);

 private:
  const std::string& At(const Point& point) const;
  std::string Combining(const std::string& accumulator, const std::string& term) const;
  void FoldLanes();
  Index ExchangeSlot(int64_t accumulator) const;

  const tile::Reduce& reduce_;
  Body& body_;
  std::map<Point, std::string> names_;  // By the dimensions that are not reduced.
  std::string subtotals_;               // The name of an array, in the order of `names_`.
};

// A write that reads no accumulators.
void EmitWrite(const tile::Write& write, const Gpu& gpu, Body& body);

}  // namespace hone::cuda
