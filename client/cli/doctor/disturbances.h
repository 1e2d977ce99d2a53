#pragma once

#include <filesystem>
#include <functional>
#include <vector>

#include "common/host/cores.h"
#include "hone/v1/types.pb.h"

namespace hone {

struct HostView {
  std::filesystem::path root = "/";  // Where /proc and /sys are.
  Cores cores;                       // The cores that a runner would time on.
  int usable_cores = 0;              // Fewer, if a cgroup's CPU quota allows no more.
  std::function<void()> wait;        // Lets time pass between two readings of the load.
};

// Returns one finding for each thing that could make timings on this host noisy or untypical.
std::vector<v1::Finding> FindDisturbances(const HostView& host);

}  // namespace hone
