#pragma once

#include <map>
#include <string>
#include <vector>

#include "builder_worker/cuda/body.h"
#include "builder_worker/cuda/elements.h"

// This file emits the statements that work on tiles, as one thread of the tile's team runs them.
namespace hone::cuda {

// A thread's accumulators for one Reduce statement. The thread has one for each of its results,
// even if its register tile also spans reduced loops.
class Accumulators {
 public:
  Accumulators(const tile::Reduce& reduce, Body& body);

  void Add(const tile::Accumulate& accumulate);
  void Fetch(const tile::Accumulate& products);
  void TakeSubtotal(const tile::Subtotal& subtotal);

  // Combines the accumulators of the threads that share a result. The first of those threads then
  // makes the stores of `write`, or all of them do if those go to registers.
  void Finish(const tile::Write& write);

 private:
  const std::string& At(const Point& point) const;
  std::string Combining(const std::string& accumulator, const std::string& term) const;
  void FoldLanes();
  Index ExchangeSlot(int64_t accumulator) const;

  const tile::Reduce& reduce_;
  Body& body_;
  // Accumulators are looked up by their point along the dimensions that are not reduced.
  std::map<Point, std::string> names_;
  std::string subtotals_;  // This names the array of subtotals, which is in the order of `names_`.
  // These name the words of the last Fetch, and of the one before it.
  std::vector<std::string> fetched_;
  std::vector<std::string> fetched_earlier_;
  bool earlier_waits_ = false;  // This is set while the earlier words have not been multiplied.
};

// Emits a Write that reads no accumulators.
void EmitSort(const tile::SortRows& rows, Body& body);

void EmitWrite(const tile::Write& write, const Gpu& gpu, Body& body);

}  // namespace hone::cuda
