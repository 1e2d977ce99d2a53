#include "runner_agent/cuda/guarded_memory.h"

#include <algorithm>
#include <array>
#include <span>
#include <vector>

#include "common/base/arithmetic.h"
#include "runner_agent/sandbox/fault.h"

namespace hone::sandbox {
namespace {

int64_t WholePages(int64_t bytes, int64_t page) {
  return RoundUp(std::max<int64_t>(bytes, 1), page);
}

std::array<std::span<char>, 2> RedZoneOf(const GpuBuffer& buffer) {
  return {
      {{buffer.memory->begin(), buffer.data}, {buffer.data + buffer.bytes, buffer.memory->end()}}};
}

void FillOnGpu(const CudaSession& session, std::span<char> memory, uint8_t value) {
  if (memory.empty()) return;
  session.Check(
      session.driver().MemsetD8Async(memory.data(), value, memory.size(), session.stream()),
      "fill the GPU's memory");
}

}  // namespace

std::unique_ptr<GuardedMemory> GuardedMemory::Map(const CudaSession& session, int64_t bytes) {
  const cu::Driver& driver = session.driver();
  const auto check = [&](cu::Result result) { session.Check(result, "map the GPU's memory"); };
  const cu::AllocationProperties properties = {.location = {.device = session.gpu().device}};
  size_t granularity = 0;
  check(driver.MemGetAllocationGranularity(&granularity, &properties, cu::kMinimumGranularity));
  const auto page = static_cast<int64_t>(granularity);
  const int64_t size = WholePages(bytes, page);
  const int64_t guard = WholePages(kGuardBytes, page);

  uint64_t pages = 0;
  const cu::Result created = driver.MemCreate(&pages, size, &properties, 0);
  if (created == cu::Result::kOutOfMemory) return nullptr;
  check(created);
  char* reserved = nullptr;
  check(driver.MemAddressReserve(&reserved, guard + size + guard, page, nullptr, 0));
  check(driver.MemMap(reserved + guard, size, 0, pages, 0));
  check(driver.MemRelease(pages));  // The pages now last as long as the mapping.
  std::unique_ptr<GuardedMemory> memory(new GuardedMemory(session, page, reserved + guard, size));
  memory->Allow(cu::Access::kReadWrite);
  return memory;
}

GuardedMemory::~GuardedMemory() {
  const int64_t guard = WholePages(kGuardBytes, page_);
  session_.Wait();
  session_.Check(session_.driver().MemUnmap(begin_, size_), "unmap the GPU's memory");
  session_.Check(session_.driver().MemAddressFree(begin_ - guard, guard + size_ + guard),
                 "unmap the GPU's memory");
}

bool GuardedMemory::Suits(int64_t bytes) const { return WholePages(bytes, page_) == size_; }

void GuardedMemory::Allow(cu::Access access) const {
  const cu::AccessDescription description = {{.device = session_.gpu().device}, access};
  session_.Wait();
  session_.Check(session_.driver().MemSetAccess(begin_, size_, &description, 1),
                 "protect the GPU's memory");
}

void GpuBuffer::Fill(const CudaSession& session, uint8_t value) const {
  FillOnGpu(session, {data, data + bytes}, value);
}

void GpuBuffer::FillRedZone(const CudaSession& session, uint8_t value) const {
  for (const std::span<char> side : RedZoneOf(*this)) FillOnGpu(session, side, value);
}

void GpuBuffer::VerifyRedZone(const CudaSession& session) const {
  static std::vector<char> copy;  // It is kept, since fresh pages cost more than the copying.
  for (const std::span<char> side : RedZoneOf(*this)) {
    if (side.empty()) continue;
    copy.resize(std::max(copy.size(), side.size()));
    session.Check(
        session.driver().MemcpyDtoHAsync(copy.data(), side.data(), side.size(), session.stream()),
        "copy from the GPU");
    session.Wait();
    sandbox::VerifyRedZone({copy.data(), side.size()}, side.data());
  }
}

}  // namespace hone::sandbox
