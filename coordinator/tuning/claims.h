#pragma once

#include <cstdint>
#include <map>
#include <memory>
#include <mutex>
#include <string>

namespace hone {

// Keeps searches that run at once, in one job or several, from trying the same schedule. Calls may
// overlap.
class Claims {
 private:
  struct Board;

 public:
  // One search's claims on one workload and target, which last as long as it does. It is for
  // one thread.
  class Claimant {
   public:
    Claimant(Claims& claims, const std::string& workload_key, const std::string& target);
    Claimant(const Claimant&) = delete;
    Claimant& operator=(const Claimant&) = delete;
    ~Claimant();

    // Call it just before reading the store's trials.
    void NoteReading();
    // Returns whether a search has ended since then, and so may have left trials that were not
    // read.
    bool Stale() const;
    // Claims `schedule`. Returns false if another search has claimed it, or if this one is stale.
    bool Take(const std::string& schedule);
    bool Holds(const std::string& schedule) const;

   private:
    Claims& claims_;
    const std::string key_;
    std::shared_ptr<Board> board_;
    int64_t departures_seen_ = 0;
  };

 private:
  std::mutex mutex_;
  std::map<std::string, std::weak_ptr<Board>> boards_;
};

}  // namespace hone
