// Runs hone's search on a recorded space, for ./dev bench spaces. A trial is a look-up in a table.
//
// The standard input is a list of words:
//
//   input:  table search...
//   table:  KNOBS (NAME COUNT VALUE...)... ROWS (VALUE... TIME)...
//   search: SEED TRIALS RELATED table...
//
// The first table is the space: the knobs start at its first row, a row that is absent is illegal,
// and a time of 0 is a failure. A search's own tables are its related records. For each search, a
// line of output gives its seconds of CPU time, and then the rows that it tried.

#include <algorithm>
#include <cmath>
#include <ctime>
#include <iostream>
#include <optional>
#include <string>
#include <vector>

#include "absl/container/flat_hash_map.h"
#include "absl/strings/str_join.h"
#include "common/base/status.h"
#include "common/schedule/knob_text.h"
#include "coordinator/search/search.h"
#include "coordinator/space/knob_space.h"

namespace hone {
namespace {

// On one machine, the coordinator proposes this many trials of a user's kernel at a time.
constexpr int kBatch = 4;

struct Table {
  std::vector<Knob> knobs;
  std::vector<RelatedTrial> rows;
  absl::flat_hash_map<std::vector<int64_t>, size_t> row_with_values;
};

template <typename T>
T Read() {
  T value{};
  std::cin >> value;
  return value;
}

Knob ReadKnob() {
  Knob knob{Read<std::string>(), std::vector<int64_t>(std::max(1, Read<int>()))};
  std::ranges::generate(knob.values, Read<int64_t>);
  std::ranges::sort(knob.values);
  return knob;
}

absl::StatusOr<Table> ReadTable() {
  Table table;
  table.knobs.resize(Read<size_t>());
  std::ranges::generate(table.knobs, ReadKnob);
  for (auto rows = Read<size_t>(); rows > 0 && std::cin; --rows) {
    std::vector<int64_t> values(table.knobs.size());
    std::ranges::generate(values, Read<int64_t>);
    const auto time = Read<double>();
    for (size_t i = 0; i < values.size() && table.rows.empty(); ++i)
      table.knobs[i].initial = values[i];
    table.row_with_values[values] = table.rows.size();
    table.rows.push_back(
        {FixedKnobsText(table.knobs, values), time > 0 ? std::optional(time) : std::nullopt});
  }
  if (!std::cin) return absl::InvalidArgumentError("this program is for ./dev bench spaces to run");
  return table;
}

// Gives the search each table as the coordinator would: as a related list, with its best as a hint.
absl::Status ReadRelated(SearchOptions& options) {
  for (auto lists = Read<size_t>(); lists > 0; --lists) {
    HONE_ASSIGN_OR_RETURN(Table table, ReadTable());
    const auto best = std::ranges::min_element(
        table.rows, {}, [](const RelatedTrial& trial) { return trial.time.value_or(INFINITY); });
    if (best != table.rows.end() && best->time) options.hints.push_back(best->schedule);
    options.related.push_back(std::move(table.rows));
  }
  return absl::OkStatus();
}

// Returns the rows that the search tries, in order.
absl::StatusOr<std::vector<size_t>> Replay(const Table& space, const SearchOptions& options,
                                           int trials) {
  const auto check = [&](std::span<const int64_t> values) {
    return space.row_with_values.contains(std::vector(values.begin(), values.end()))
               ? absl::OkStatus()
               : absl::InvalidArgumentError("the configuration was not recorded");
  };
  HONE_ASSIGN_OR_RETURN(const auto search,
                        Search::Over(MakeKnobSpace(space.knobs, check), options));
  std::vector<size_t> tried;
  while (std::ssize(tried) < trials) {
    const std::vector<std::string> batch =
        search->Propose(std::min(kBatch, trials - static_cast<int>(tried.size())));
    if (batch.empty()) break;
    for (const std::string& schedule : batch) {
      const KnobValues named = ReadKnobValues(schedule);
      std::vector<int64_t> values;
      values.reserve(space.knobs.size());
      for (const Knob& knob : space.knobs) values.push_back(named.at(knob.name));
      tried.push_back(space.row_with_values.at(values));
      search->Observe(schedule, space.rows[tried.back()].time);
    }
  }
  return tried;
}

absl::Status ReplayAll() {
  HONE_ASSIGN_OR_RETURN(const Table space, ReadTable());
  for (uint64_t seed = 0; std::cin >> seed;) {
    SearchOptions options{.seed = seed};
    const int trials = Read<int>();
    HONE_RETURN_IF_ERROR(ReadRelated(options));
    const std::clock_t start = std::clock();
    HONE_ASSIGN_OR_RETURN(const std::vector<size_t> tried, Replay(space, options, trials));
    const double seconds = static_cast<double>(std::clock() - start) / CLOCKS_PER_SEC;
    std::cout << seconds << ' ' << absl::StrJoin(tried, " ") << '\n';
  }
  return absl::OkStatus();
}

}  // namespace
}  // namespace hone

int main() {
  std::ios::sync_with_stdio(false);
  const absl::Status status = hone::ReplayAll();
  if (!status.ok()) std::cerr << "replay: " << status.message() << '\n';
  return status.ok() ? 0 : 1;
}
