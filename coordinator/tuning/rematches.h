#pragma once

#include <map>
#include <optional>
#include <string>

#include "coordinator/store/store.h"

namespace hone {

// Which of two kernels is faster can change with the state of a shared machine, and then a chain of
// true wins can end at a slower kernel than it began with. So a former best that was once timed
// faster than the present one has ever been meets it again: the more often, the larger that lead.
class Rematches {
 public:
  // `best` has its kernel. One that becomes the best again is noted again.
  void NoteBest(const Trial& best);
  void Forget(const std::string& id) { bests_.erase(id); }

  // The former best that is most owed a rematch with this one, if any is.
  std::optional<Trial> Take(const std::string& best_id);

 private:
  struct Entry {
    Trial trial;
    double least_seconds = 0;
    double handicap = 1;

    double claim() const { return least_seconds * handicap; }
  };

  std::map<std::string, Entry> bests_;
};

}  // namespace hone
