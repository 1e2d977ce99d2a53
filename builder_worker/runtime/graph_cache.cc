#include "builder_worker/runtime/graph_cache.h"

#include <algorithm>
#include <cstdlib>

namespace hone {
namespace {

// While a stream is being captured, the driver may refuse any thread's call that allocates or frees
// memory, and spoil the capture. A thread in the relaxed mode is exempt.
void BesideCaptures(const cu::Driver& driver, const auto& call) {
  int mode = cu::kRelaxedCapture;
  driver.ThreadExchangeStreamCaptureMode(&mode);
  call();
  driver.ThreadExchangeStreamCaptureMode(&mode);
}

}  // namespace

void GraphCache::Clear() {
  for (Entry& entry : entries_) Forget(entry);
}

GraphCache::Entry* GraphCache::EntryOf(const Key& key) {
  const auto sizes_of = [&](const Entry& entry) {
    return reinterpret_cast<int64_t*>(entry.arguments + key.arguments.size());
  };
  Entry* entry = std::ranges::find_if(entries_, [&](const Entry& known) {
    return known.arguments != nullptr && known.calls == key.calls &&
           std::equal(key.arguments.begin(), key.arguments.end(), known.arguments) &&
           std::equal(key.sizes.begin(), key.sizes.end(), sizes_of(known));
  });
  if (entry == std::end(entries_)) {
    Forget(*--entry);
    entry->arguments =
        static_cast<void**>(std::malloc(key.arguments.size_bytes() + key.sizes.size_bytes()));
    if (entry->arguments == nullptr) return nullptr;
    entry->calls = key.calls;
    std::ranges::copy(key.arguments, entry->arguments);
    std::ranges::copy(key.sizes, sizes_of(*entry));
  }
  std::rotate(entries_, entry, entry + 1);
  return entries_;
}

cu::GraphExec GraphCache::Instantiate(cu::Graph graph) const {
  cu::GraphExec executable = nullptr;
  BesideCaptures(driver_, [&] {
    if (driver_.GraphInstantiateWithFlags(&executable, graph, 0) != cu::Result::kSuccess) {
      executable = nullptr;
    }
  });
  return executable;
}

void GraphCache::Forget(Entry& entry) const {
  if (entry.graph != nullptr) {
    BesideCaptures(driver_, [&] { driver_.GraphExecDestroy(entry.graph); });
  }
  std::free(static_cast<void*>(entry.arguments));
  entry = {};
}

}  // namespace hone
