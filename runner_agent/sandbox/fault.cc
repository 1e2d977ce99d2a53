#include "runner_agent/sandbox/fault.h"

#include <sched.h>
#include <unistd.h>

#include <algorithm>
#include <cstdio>

namespace hone::sandbox {
namespace {

Control* shared_control = nullptr;
std::span<const Region> named_regions;

[[noreturn]] void End(absl::StatusCode own_error, Failure failure, const char* message) {
  // The first thread to fault ends the process, once it has written why.
  while (shared_control->faulted.exchange(true)) sched_yield();
  shared_control->own_error = own_error;
  shared_control->failure = failure;
  std::snprintf(shared_control->message.data(), shared_control->message.size(), "%s", message);
  _exit(1);
}

}  // namespace

void ReportTo(Control& control) { shared_control = &control; }

void Enter(Phase phase) {
  shared_control->phase = phase;
  ++shared_control->steps;
}

void NameRegions(std::span<const Region> regions) { named_regions = regions; }

void Fail(Failure failure, const char* message) { End(absl::StatusCode::kOk, failure, message); }

void FailSandbox(absl::StatusCode code, const char* message) { End(code, {}, message); }

void FailOnAccess(const char* address, bool write) {
  const auto offset_in = [&](const Region& region) {
    return reinterpret_cast<intptr_t>(address) - reinterpret_cast<intptr_t>(region.data);
  };
  const auto distance = [&](const Region& region) {
    return std::max({int64_t{0}, -offset_in(region), offset_in(region) - region.bytes + 1});
  };
  const auto nearest = std::ranges::min_element(named_regions, {}, distance);
  const char* verb = write ? "wrote to" : "read";
  Message message;
  if (nearest == named_regions.end() || distance(*nearest) > kGuardBytes) {
    std::snprintf(message.data(), message.size(),
                  "the kernel was killed by SIGSEGV: it %s address %p", verb, address);
    Fail(Failure::kCrash, message.data());
  }
  if (distance(*nearest) == 0) {
    std::snprintf(message.data(), message.size(),
                  "the kernel %s byte %ld of %s, which is read-only", verb, offset_in(*nearest),
                  nearest->name);
  } else {
    std::snprintf(message.data(), message.size(),
                  "the kernel %s memory %s %s: byte %ld, and it has %ld", verb,
                  offset_in(*nearest) < 0 ? "before" : "after", nearest->name, offset_in(*nearest),
                  nearest->bytes);
  }
  Fail(Failure::kOutOfBounds, message.data());
}

void VerifyRedZone(std::span<const char> contents, const char* address) {
  if (contents.empty() || (contents.front() == kRedZoneFill &&
                           std::equal(contents.begin() + 1, contents.end(), contents.begin()))) {
    return;
  }
  const auto changed = std::ranges::find_if(contents, [](char c) { return c != kRedZoneFill; });
  FailOnAccess(address + (changed - contents.begin()), /*write=*/true);
}

}  // namespace hone::sandbox
