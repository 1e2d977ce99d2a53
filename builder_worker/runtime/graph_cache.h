#pragma once

#include <cstdint>
#include <span>
#include <utility>

#include "builder_worker/runtime/library.h"
#include "common/cuda/driver.h"

namespace hone {

// Remembers a handle's latest sequences of launches, and keeps a CUDA graph of each one that comes
// often. The handle's context must be current in every call.
class GraphCache {
 public:
  // Identifies the launches, with all their parameters. The lengths of the two spans must be the
  // same for all keys.
  struct Key {
    std::pair<const TableCall*, const TableCall*> calls;  // These are the first and the last.
    std::span<void* const> arguments;
    std::span<const int64_t> sizes;
  };

  // The driver must last until Clear.
  explicit GraphCache(const cu::Driver& driver) : driver_(driver) {}

  // Counts one more run of these launches, and returns their graph. It returns null if they are
  // still rare, or if the driver cannot make a graph; the caller then launches them one by one.
  // `add_nodes` takes an empty cu::Graph, fills it, and returns whether it could.
  cu::GraphExec Find(const Key& key, const auto& add_nodes) {
    Entry* entry = EntryOf(key);
    if (entry == nullptr) return nullptr;
    cu::Graph graph = nullptr;
    if (++entry->runs == kRunsForGraph && driver_.GraphCreate(&graph, 0) == cu::Result::kSuccess) {
      if (add_nodes(graph)) entry->graph = Instantiate(graph);
      driver_.GraphDestroy(graph);
    }
    return entry->graph;
  }

  // Frees all that it holds. A graph that is queued or running still finishes.
  void Clear();

 private:
  // Making a graph costs as much as several runs, so launches that come only twice get none.
  static constexpr int64_t kRunsForGraph = 3;
  static constexpr int kEntries = 16;

  struct Entry {
    std::pair<const TableCall*, const TableCall*> calls;
    void**
        arguments;  // This is from malloc, and the sizes follow it. It is null in an unused entry.
    int64_t runs;
    cu::GraphExec graph;
  };

  // Returns the key's entry, which may take the place of the one that has been unused for longest.
  // Returns null if there is no memory for it.
  Entry* EntryOf(const Key& key);
  cu::GraphExec Instantiate(cu::Graph graph) const;
  void Forget(Entry& entry) const;

  const cu::Driver& driver_;
  Entry entries_[kEntries] = {};  // The last to be used comes first.
};

}  // namespace hone
