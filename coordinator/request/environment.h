#pragma once

#include <functional>
#include <memory>
#include <optional>
#include <string>
#include <vector>

#include "absl/time/time.h"
#include "common/schedule/template.h"
#include "coordinator/dispatch/dispatcher.h"
#include "coordinator/search/search.h"
#include "coordinator/store/store.h"
#include "coordinator/tuning/claims.h"

namespace hone {

using Clock = std::function<absl::Time()>;

// Where schedules come from: DefaultSchedule, Search::Create and GenerateSpace.
struct Planner {
  std::function<absl::StatusOr<std::string>(const Workload&, const Target&,
                                            const std::optional<std::string>& user_template)>
      default_schedule;
  std::function<absl::StatusOr<std::unique_ptr<Search>>(const Workload&, const Target&,
                                                        const SearchOptions&)>
      create_search;
  std::function<std::vector<Template>(const Workload&, const Target&, const Template* given)>
      generate_space;
};

// What jobs and requests work with.
struct Environment {
  Store& store;
  Dispatcher& dispatcher;
  Claims& claims;
  Planner planner;
  Clock clock;
  // A private coordinator's machine, which all of its workers share. A cluster has none.
  std::optional<Target> host;
  std::optional<Target> host_gpu;  // That machine's, if the command may use it.

  // The machines that "cpu" and "cuda" may mean. `runner` is as for Dispatcher::RunnerTargets.
  std::vector<Target> Machines(const std::string& runner = "") const {
    if (!host) return dispatcher.RunnerTargets(runner);
    return host_gpu ? std::vector{*host, *host_gpu} : std::vector{*host};
  }
};

// Whoever waits for a stream of messages.
template <typename Message>
struct Caller {
  // How long a wait may go without asking `gone`. What is waited for ends it at once.
  static constexpr absl::Duration kPatience = absl::Milliseconds(200);

  std::function<void(const Message&)> send;
  std::function<bool()> gone;
};

}  // namespace hone
