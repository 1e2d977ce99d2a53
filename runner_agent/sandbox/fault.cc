#include "runner_agent/sandbox/fault.h"

#include <sched.h>
#include <unistd.h>
#include <unwind.h>

#include <algorithm>
#include <cstdio>

namespace hone::sandbox {
namespace {

Control* shared_control = nullptr;
std::span<const Region> named_regions;

std::span<const char> named_code;

_Unwind_Reason_Code NoteFrame(_Unwind_Context* frame, void* noted) {
  int is_exact = 0;
  const uintptr_t address = _Unwind_GetIPInfo(frame, &is_exact);
  // Any but the faulting frame has the address after its call, which may be the next line's.
  const uintptr_t offset =
      address - (is_exact != 0 ? 0 : 1) - reinterpret_cast<uintptr_t>(named_code.data());
  size_t& count = *static_cast<size_t*>(noted);
  if (offset < named_code.size()) shared_control->code_addresses[count++] = offset;
  return count < shared_control->code_addresses.size() ? _URC_NO_REASON : _URC_END_OF_STACK;
}

[[noreturn]] void End(absl::StatusCode own_error, Failure failure, const char* message) {
  // The first thread to fault ends the process, once it has written why.
  while (shared_control->faulted.exchange(true)) sched_yield();
  shared_control->own_error = own_error;
  shared_control->failure = failure;
  std::snprintf(shared_control->message.data(), shared_control->message.size(), "%s", message);
  // This comes last, since walking a damaged stack may end the process.
  if (size_t noted = 0; !named_code.empty()) _Unwind_Backtrace(NoteFrame, &noted);
  _exit(1);
}

}  // namespace

void ReportTo(Control& control) { shared_control = &control; }

void Enter(Phase phase) {
  shared_control->phase = phase;
  ++shared_control->steps;
}

void NameRegions(std::span<const Region> regions) { named_regions = regions; }

void NameCode(Slot slot, std::span<const char> code) {
  shared_control->slot = slot;
  named_code = code;
}

void NotePrinted(std::string_view text) {
  Message& printed = shared_control->printed;
  text = text.substr(text.size() - std::min(text.size(), printed.size() - 1));
  printed[text.copy(printed.data(), text.size())] = '\0';
}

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
