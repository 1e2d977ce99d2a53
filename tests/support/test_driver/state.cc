#include "tests/support/test_driver/state.h"

#include <algorithm>
#include <csignal>
#include <filesystem>
#include <fstream>
#include <iterator>
#include <set>
#include <utility>

#include "absl/strings/str_cat.h"
#include "tests/support/test_driver/machine.h"

namespace hone::cu {

GraphExecState GraphState::InOrder() const {
  GraphExecState ordered = {work};
  std::set<GraphNode> done;
  const auto is_ready = [&](const std::shared_ptr<GraphNodeState>& node) {
    return !done.contains(node.get()) &&
           std::ranges::all_of(node->dependencies,
                               [&](GraphNode before) { return done.contains(before); });
  };
  while (done.size() < nodes.size()) {
    const auto next = std::find_if(nodes.rbegin(), nodes.rend(), is_ready);
    ordered.work.push_back((*next)->work);
    done.insert(next->get());
  }
  return ordered;
}

ContextState::ContextState(int device)
    : device(device),
      gpu(ChildProcess::Start({.program = HONE_TEST_GPU, .arguments = {"test_gpu"}}).value()) {}

int64_t ContextState::Ask(const test_driver::Command& command, std::string_view data,
                          std::string* answer) {
  if (sticky != Result::kSuccess) return -1;
  Channel& channel = gpu->channel();
  if (channel.Send({reinterpret_cast<const char*>(&command), sizeof(command)}).ok() &&
      channel.Send(data).ok()) {
    const absl::StatusOr<std::string> number = channel.Receive();
    absl::StatusOr<std::string> back = channel.Receive();
    if (number.ok() && back.ok()) {
      if (answer != nullptr) *answer = *std::move(back);
      return std::stoll(*number);
    }
  }
  sticky = gpu->Wait()->signal == SIGSEGV
               ? Result{test_driver::Setting("HONE_TEST_BAD_ACCESS", 700)}
               : Result::kLaunchFailed;
  return -1;
}

bool ContextState::Allows(const char* address, size_t bytes, int protection) const {
  const auto after = blocks.upper_bound(address);
  if (after == blocks.begin()) return false;
  const auto& [start, block] = *std::prev(after);
  return address + bytes <= start + block.bytes && (block.protection & protection) == protection;
}

size_t ContextState::UsedBytes() const {
  size_t bytes = 0;
  for (const auto& [start, block] : blocks) bytes += block.bytes;
  return bytes;
}

bool ContextState::HasRoom(size_t bytes) const {
  return bytes <= test_driver::MemoryBytes() - UsedBytes();
}

Stream ContextState::Find(Stream stream) {
  if (stream == nullptr) return &default_stream;
  return streams.Has(stream) ? stream : nullptr;
}

Result ContextState::Queue(Stream stream, Work work) {
  stream = Find(stream);
  if (stream == nullptr) return kInvalidHandle;
  if (stream->capture_spoiled) return kCaptureInvalidated;
  if (stream->capture) {
    stream->capture->work.push_back(std::move(work));
  } else {
    (stream->blocking ? default_stream : *stream).pending.push_back(std::move(work));
  }
  return Result::kSuccess;
}

Result ContextState::Finish(Stream stream) {
  stream = Find(stream);
  if (stream == nullptr) return kInvalidHandle;
  if (stream->capture) return OutsideCapture();
  for (const Work& work :
       std::exchange((stream->blocking ? default_stream : *stream).pending, {})) {
    if (sticky != Result::kSuccess) break;
    const Result result = work();
    if (sticky == Result::kSuccess) sticky = result;
  }
  return sticky;
}

Result ContextState::FinishAll() {
  if (const Result result = OutsideCapture(); result != Result::kSuccess) return result;
  for (const auto& [stream, owner] : streams.all()) Finish(stream);
  return Finish(nullptr);
}

Result ContextState::OutsideCapture() {
  Result result = Result::kSuccess;
  for (const auto& [stream, owner] : streams.all()) {
    if (!stream->capture) continue;
    stream->capture_spoiled = true;
    result = kCaptureUnsupported;
  }
  return result;
}

size_t ContextState::LiveObjects() const {
  return blocks.size() + reservations.size() + unmapped.size() + streams.all().size() +
         events.all().size() + modules.all().size() + graphs.all().size() +
         executables.all().size();
}

std::string PlantedFault(int device, const std::string& source) {
  const char* folder = std::getenv("HONE_TEST_FAULTS");
  if (folder == nullptr) return "";
  const std::string list = absl::StrCat(folder, "/", device);
  const std::string memo = absl::StrCat(list, "-", std::hash<std::string>()(source));
  std::string word;
  if (std::filesystem::exists(memo)) {
    std::ifstream(memo) >> word;
    return word;
  }
  std::ifstream words(list);
  std::string rest;
  std::getline(words >> word, rest);
  std::ofstream(list) << rest;
  std::ofstream(memo) << word;
  return word;
}

}  // namespace hone::cu
