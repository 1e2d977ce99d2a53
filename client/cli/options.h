#pragma once

#include <cstdint>
#include <map>
#include <optional>
#include <string>
#include <vector>

#include "absl/time/time.h"

namespace hone {

// NAME=VALUE arguments.
using Assignments = std::map<std::string, std::string>;

// What a command does if --db or $HONE_DB names a database that does not exist.
enum class MissingDatabase : uint8_t {
  kCreate,  // The command stores results.
  kEmpty,   // It is of use without records. It warns, and goes on with a temporary database.
  kRefuse,  // It only shows what is stored.
};

// Holds the parsed command line. A command reads only the fields that it has flags for. A flag that
// was not given leaves its field empty or zero.
struct Options {
  std::string server;  // Empty for private services.
  std::string db;
  MissingDatabase missing_db = MissingDatabase::kCreate;
  std::vector<std::string> service_flags;  // --server or --db, if it was typed, for hints.
  bool verbose = false;
  bool json = false;

  std::string workload;
  Assignments params;
  Assignments at;                   // These give values to sizes.
  Assignments states;               // These join a model's inputs to its outputs.
  std::string last;                 // A model's outputs keep one position of this dimension.
  std::vector<std::string> shapes;  // Of an einsum's operands.
  std::string type;
  bool formula = false;  // The workload is the formula of a user's kernel, and not that kernel.

  std::vector<std::string> targets;  // Only `tune` takes more than one.
  int threads = 0;
  std::string cache;
  std::string math;
  bool nearest = false;
  bool strict = false;

  // Each is a file or kDefaultSchedule. For a model, GLOB= may come before it.
  std::vector<std::string> schedules;
  std::string record;
  Assignments knobs;

  std::vector<std::string> only;        // Globs.
  std::vector<std::string> placements;  // GLOB=TARGET.
  bool source = false;
  bool time_layers = false;
  bool compare = false;

  int trials = 0;
  absl::Duration time;
  std::optional<uint64_t> seed;
  std::string search;
  int priority = 0;
  bool detach = false;
  bool workers = false;  // Whether `hone serve` starts a builder and runners.
  absl::Duration reconnect = absl::Minutes(5);

  std::string runner;
  int repeats = 0;
  absl::Duration min_time;
  absl::Duration run_timeout;
  absl::Duration compile_timeout;

  std::string folder = ".";
  std::string name;
  Assignments inputs;
  Assignments outputs;
  std::string form;

  std::string job;
  std::string file;
  std::vector<std::string> words;  // `hone bests` searches for these.
  int top = 0;
  int template_number = 0;  // From 1.

  std::string target() const { return targets.empty() ? "" : targets.front(); }
};

inline constexpr const char* kDefaultSchedule = "default";

}  // namespace hone
