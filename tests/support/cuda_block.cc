#include "tests/support/cuda_block.h"

#include <sys/mman.h>

#include <algorithm>
#include <array>
#include <cstring>
#include <deque>
#include <optional>
#include <string>
#include <utility>
#include <vector>

#include "absl/strings/str_cat.h"
#include "common/base/check.h"
#include "common/base/status.h"
#include "tests/support/cuda_warp.h"

// Saves the registers that a callee must keep and the stack, and takes up another stack. The C
// library's swapcontext makes a system call each time, and a kernel switches millions of times.
extern "C" void HoneSwitchFiber(void** from, void* to);
asm(R"(
  .pushsection .text
  .globl HoneSwitchFiber
  .hidden HoneSwitchFiber
  .type HoneSwitchFiber, @function
HoneSwitchFiber:
  push %rbp; push %rbx; push %r12; push %r13; push %r14; push %r15
  mov %rsp, (%rdi)
  mov %rsi, %rsp
  pop %r15; pop %r14; pop %r13; pop %r12; pop %rbx; pop %rbp
  ret
  .popsection
)");

namespace hone::emulation {
namespace {

constexpr int kSavedRegisters = 6;
constexpr size_t kStackBytes = 1 << 20;
constexpr int kMostThreads = 1024;
constexpr int64_t kMostSharedBytes = 227 << 10;
constexpr int kSeveral = -1;  // Threads.

// Who last used a byte of shared memory, and between which two barriers.
struct Use {
  int64_t phase = -1;
  int thread = 0;
};

struct Byte {
  Use write;
  Use read;
  bool awaited = false;  // Whether an asynchronous copy to it is under way.
};

struct Copy {
  unsigned char* to;
  int bytes;
  std::array<unsigned char, 16> data;
  int group;
};

struct Thread {
  void* stack = nullptr;  // Where it waits.
  std::deque<Copy> copies;
  int groups = 0;
};

struct Warp {
  std::array<void*, kLanes> operands{};
  const char* instruction = nullptr;
  int arrived = 0;
};

// A thread runs until it must wait for others. Since every use of shared memory is recorded, a race
// is found whatever order they happen to run in.
class Block {
 public:
  explicit Block(const Start& start, AccessCounts* counts = nullptr);

  absl::Status Run(Size index);

 private:
  static void Enter();
  void Wait() { HoneSwitchFiber(&threads_[current_].stack, scheduler_); }
  void Fail(const std::string& why);

  bool IsShared(const void* address) const;
  void Count(const void* site, const void* address, int bytes, bool write);
  void Check(const void* address, int bytes, bool write, int thread);
  void CheckShared(int64_t offset, int bytes, bool write, int thread);
  void Barrier();
  void StartCopy(void* to, const void* from, int bytes, bool present);
  void Await(int pending);

  // The last lane to arrive carries out the instruction for all.
  template <typename Operands>
  void Together(const char* instruction, Operands* own,
                void (*carry_out)(const std::array<Operands*, kLanes>&));

  const Start& start_;
  Machine machine_{};
  std::vector<Thread> threads_;
  std::vector<Warp> warps_;
  std::vector<Byte> bytes_;
  std::deque<int> ready_;
  void* scheduler_ = nullptr;
  int current_ = 0;
  int finished_ = 0;
  int at_barrier_ = 0;
  int64_t phase_ = 0;
  std::optional<AccessCounter> counter_;
  absl::Status fault_;
};

Block* running = nullptr;
// With room on both sides, so that a stray access is known for one.
alignas(128) unsigned char shared_window[3 * kMostSharedBytes];

struct Shuffle {
  unsigned long long* bits;
  int lanes;
};

void Exchange(const std::array<Shuffle*, kLanes>& lanes) {
  std::array<unsigned long long, kLanes> before{};
  for (int lane = 0; lane < kLanes; ++lane) before[lane] = *lanes[lane]->bits;
  for (int lane = 0; lane < kLanes; ++lane) *lanes[lane]->bits = before[lane ^ lanes[lane]->lanes];
}

Block::Block(const Start& start, AccessCounts* counts)
    : start_(start),
      threads_(size_t{start.block.x} * start.block.y * start.block.z),
      warps_((threads_.size() + kLanes - 1) / kLanes) {
  if (counts != nullptr) counter_.emplace(threads_.size(), *counts);
  machine_ = {
      .block_size = start.block,
      .grid_size = start.grid,
      .shared = shared_window + kMostSharedBytes,
      .check = [](const void* address, int bytes,
                  bool write) { running->Check(address, bytes, write, running->current_); },
      .count = [](const void* site, const void* address, int bytes,
                  bool write) { running->Count(site, address, bytes, write); },
      .barrier = [] { running->Barrier(); },
      .trap = [] { running->Fail("a trap"); },
      .copy = [](void* to, const void* from, int bytes,
                 bool present) { running->StartCopy(to, from, bytes, present); },
      .commit = [] { ++running->threads_[running->current_].groups; },
      .await = [](int pending) { running->Await(pending); },
      .shuffle =
          [](unsigned long long* bits, int lanes) {
            Shuffle shuffle{bits, lanes};
            running->Together("shfl.sync", &shuffle, Exchange);
          },
      .load_matrices =
          [](unsigned* words, int count, bool transposed, const void* row) {
            running->Check(row, 16, /*write=*/false, kSeveral);
            MatrixLoad load{words, count, transposed, row};
            running->Together("ldmatrix", &load, LoadMatrices);
          },
      .multiply = [](Product* product) { running->Together("mma.sync", product, Multiply); }};
}

absl::Status Block::Run(Size index) {
  static auto* const stacks =
      static_cast<char*>(mmap(nullptr, kMostThreads * kStackBytes, PROT_READ | PROT_WRITE,
                              MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE, -1, 0));
  HONE_CHECK(stacks != MAP_FAILED);
  running = this;
  machine_.block = index;
  finished_ = 0;
  bytes_.assign(start_.shared_bytes, {});
  std::memset(machine_.shared, 0xff, start_.shared_bytes);
  for (int id = 0; id < std::ssize(threads_); ++id) {
    // As if it had called HoneSwitchFiber just before Enter. Stacks start in different cache sets.
    auto* top =
        reinterpret_cast<void**>(stacks + (id + 1) * kStackBytes - size_t{64} * (id % 64)) - 2;
    *top = reinterpret_cast<void*>(Enter);
    threads_[id].stack = top - kSavedRegisters;
    threads_[id].copies.clear();
    ready_.push_back(id);
  }
  const Size size = start_.block;
  while (!ready_.empty() && fault_.ok()) {
    current_ = ready_.front();
    ready_.pop_front();
    machine_.thread = {current_ % size.x, current_ / size.x % size.y, current_ / size.x / size.y};
    HoneSwitchFiber(&scheduler_, threads_[current_].stack);
  }
  if (counter_) counter_->Flush();
  if (!fault_.ok() || finished_ == std::ssize(threads_)) return fault_;
  return absl::InternalError("some threads miss a barrier or an instruction of their warp");
}

void Block::Enter() {
  running->start_.entry(&running->machine_, running->start_.pointers.data());
  ++running->finished_;
  running->Wait();
}

// The thread never goes on.
void Block::Fail(const std::string& why) {
  fault_ = absl::InternalError(
      absl::StrCat(why, ", in thread ", current_, " of block ", machine_.block.x));
  Wait();
}

bool Block::IsShared(const void* address) const {
  return reinterpret_cast<uintptr_t>(address) - reinterpret_cast<uintptr_t>(shared_window) <
         sizeof shared_window;
}

void Block::Count(const void* site, const void* address, int bytes, bool write) {
  if (!counter_) return;
  counter_->Note(current_, site,
                 {reinterpret_cast<uintptr_t>(address), bytes, IsShared(address), write});
}

void Block::Check(const void* address, int bytes, bool write, int thread) {
  const auto number = reinterpret_cast<intptr_t>(address);
  if (number % bytes != 0) Fail(absl::StrCat("a misaligned access of ", bytes, " bytes"));
  if (IsShared(address)) {
    return CheckShared(number - reinterpret_cast<intptr_t>(machine_.shared), bytes, write, thread);
  }
  for (size_t i = 0; i < start_.sizes.size(); ++i) {
    const int64_t within = number - reinterpret_cast<intptr_t>(start_.pointers[i]);
    if (within >= 0 && within + bytes <= start_.sizes[i]) return;
  }
  if (!start_.sizes.empty()) Fail("an access outside every buffer");
}

void Block::CheckShared(int64_t offset, int bytes, bool write, int thread) {
  if (offset < 0 || offset + bytes > start_.shared_bytes) Fail("an access outside shared memory");
  const auto by_another = [&](const Use& use) {
    return use.phase == phase_ && (use.thread != thread || thread == kSeveral);
  };
  for (Byte& byte : std::span(bytes_).subspan(offset, bytes)) {
    if (byte.awaited) Fail("a race: shared memory is used while a copy to it is under way");
    if (by_another(byte.write) || (write && by_another(byte.read))) {
      Fail("a race: two threads use shared memory with no barrier between them");
    }
    if (write) {
      byte.write = {phase_, thread};
    } else {
      byte.read = {phase_, by_another(byte.read) ? kSeveral : thread};
    }
  }
}

void Block::Barrier() {
  if (++at_barrier_ == std::ssize(threads_)) {
    at_barrier_ = 0;
    ++phase_;
    if (counter_) counter_->Flush();
    for (int id = 0; id < std::ssize(threads_); ++id) ready_.push_back(id);
  }
  Wait();
}

// The bytes land as late as they may, and count as written both now and then.
void Block::StartCopy(void* to, const void* from, int bytes, bool present) {
  Copy copy{static_cast<unsigned char*>(to), bytes, {}, threads_[current_].groups};
  if (present) {
    Check(from, bytes, /*write=*/false, current_);
    std::memcpy(copy.data.data(), from, bytes);
  }
  Check(to, bytes, /*write=*/true, current_);
  for (Byte& byte : std::span(bytes_).subspan(copy.to - machine_.shared, bytes))
    byte.awaited = true;
  threads_[current_].copies.push_back(copy);
}

void Block::Await(int pending) {
  Thread& thread = threads_[current_];
  for (; !thread.copies.empty() && thread.copies[0].group < thread.groups - pending;
       thread.copies.pop_front()) {
    const Copy& copy = thread.copies[0];
    std::memcpy(copy.to, copy.data.data(), copy.bytes);
    for (Byte& byte : std::span(bytes_).subspan(copy.to - machine_.shared, copy.bytes)) {
      byte.awaited = false;
      byte.write = {phase_, current_};
    }
  }
}

template <typename Operands>
void Block::Together(const char* instruction, Operands* own,
                     void (*carry_out)(const std::array<Operands*, kLanes>&)) {
  Warp& warp = warps_[current_ / kLanes];
  if (warp.arrived > 0 && warp.instruction != instruction) {
    Fail(absl::StrCat("some lanes of a warp are at ", instruction, " and some at ",
                      warp.instruction));
  }
  warp.instruction = instruction;
  warp.operands[current_ % kLanes] = own;
  if (++warp.arrived == kLanes) {
    warp.arrived = 0;
    std::array<Operands*, kLanes> lanes{};
    for (int lane = kLanes; lane-- > 0;) {
      lanes[lane] = static_cast<Operands*>(warp.operands[lane]);
      ready_.push_front(current_ / kLanes * kLanes + lane);
    }
    carry_out(lanes);
  }
  Wait();
}

absl::Status CheckStart(const Start& start) {
  const int64_t threads = int64_t{start.block.x} * start.block.y * start.block.z;
  if (threads < 1 || threads > kMostThreads || start.shared_bytes > kMostSharedBytes) {
    return absl::InvalidArgumentError("no GPU can start such a block");
  }
  return absl::OkStatus();
}

}  // namespace

absl::Status RunBlocks(const Start& start) {
  HONE_RETURN_IF_ERROR(CheckStart(start));
  Block block(start);
  for (unsigned z = start.grid.z; z-- > 0;) {
    for (unsigned y = start.grid.y; y-- > 0;) {
      for (unsigned x = start.grid.x; x-- > 0;) {
        if (absl::Status status = block.Run({x, y, z}); !status.ok()) return status;
      }
    }
  }
  return absl::OkStatus();
}

// The sample starts at the last block, which has the tails. Its steps are a large prime, so that it
// visits no block twice and keeps to no row or column of a tiling.
absl::StatusOr<AccessCounts> CountBlocks(const Start& start, int64_t sample) {
  constexpr int64_t kStep = 2'654'435'761;
  HONE_RETURN_IF_ERROR(CheckStart(start));
  AccessCounts counts;
  Block block(start, &counts);
  for (int64_t i = 0; i < sample; ++i) {
    const auto number = static_cast<unsigned>((start.grid.x - 1 + i * kStep) % start.grid.x);
    HONE_RETURN_IF_ERROR(block.Run({number, 0, 0}));
  }
  return counts;
}

}  // namespace hone::emulation
