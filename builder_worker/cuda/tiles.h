#pragma once

#include <map>
#include <string>
#include <vector>

#include "builder_worker/cuda/body.h"
#include "builder_worker/cuda/grid.h"

namespace hone::cuda {

// Writes out the statements on tiles, element by element. A thread holds a whole tile, unless the
// nest has an instruction; then each lane holds the cells that the instruction gives it.
class TileEmitter {
 public:
  TileEmitter(Body& body, const Grid& grid) : body_(body), grid_(grid) {}

  // Defines the accumulators that the next two use.
  void Start(const tile::Reduce& reduce);
  void Add(const tile::Accumulate& accumulate);
  void Store(const tile::Write& write);

 private:
  std::vector<Point> OwnPoints(const tile::Shape& shape) const;
  std::string& Accumulator(const tile::Shape& shape, Point point);
  void AddProducts(const tile::Accumulate& accumulate);
  void Where(const std::string& test, const std::string& statement);

  Body& body_;
  const Grid& grid_;
  const tile::Reduce* reduce_ = nullptr;
  std::map<Point, std::string> accumulators_;  // By the dimensions that are not reduced.
};

}  // namespace hone::cuda
