#include "coordinator/tuning/claims.h"

#include <unordered_map>

#include "absl/strings/str_cat.h"

namespace hone {

struct Claims::Board {
  std::mutex mutex;
  std::unordered_map<size_t, const Claimant*> holders;  // By the schedule's hash.
  int64_t departures = 0;
};

Claims::Claimant::Claimant(Claims& claims, const std::string& workload_key,
                           const std::string& target)
    : claims_(claims), key_(absl::StrCat(workload_key, " ", target)) {
  const std::lock_guard lock(claims.mutex_);
  std::weak_ptr<Board>& shared = claims.boards_[key_];
  board_ = shared.lock();
  if (board_ == nullptr) shared = board_ = std::make_shared<Board>();
}

Claims::Claimant::~Claimant() {
  const std::lock_guard claims_lock(claims_.mutex_);
  // The last claimant must let go of the board under the lock, so that nobody joins it meanwhile.
  const std::shared_ptr<Board> board = std::move(board_);
  if (board.use_count() == 1) claims_.boards_.erase(key_);
  const std::lock_guard lock(board->mutex);
  std::erase_if(board->holders, [this](const auto& entry) { return entry.second == this; });
  ++board->departures;
}

void Claims::Claimant::NoteReading() {
  const std::lock_guard lock(board_->mutex);
  departures_seen_ = board_->departures;
}

bool Claims::Claimant::Stale() const {
  const std::lock_guard lock(board_->mutex);
  return departures_seen_ != board_->departures;
}

bool Claims::Claimant::Take(const std::string& schedule) {
  const std::lock_guard lock(board_->mutex);
  return departures_seen_ == board_->departures &&
         board_->holders.emplace(std::hash<std::string>()(schedule), this).first->second == this;
}

bool Claims::Claimant::Holds(const std::string& schedule) const {
  const std::lock_guard lock(board_->mutex);
  const auto found = board_->holders.find(std::hash<std::string>()(schedule));
  return found != board_->holders.end() && found->second == this;
}

}  // namespace hone
