#pragma once

#include <map>
#include <string>

#include "coordinator/request/resolved_workload.h"

namespace hone {

// Gives records the `name`, `shapes` and `owner` that people know them by. The store keeps a
// workload without its name, so that comes from the job that made the record. It is for one thread.
class RecordLabels {
 public:
  explicit RecordLabels(Store& store) : store_(store) {}

  // `source` is the record's own. A workload that was given as text, or whose record was imported
  // with no name, is called after a built-in workload that it equals, or else after its tensors.
  absl::Status AddTo(v1::Record& record, const ResolvedWorkload& source);

 private:
  struct JobLabels {
    std::string title;
    std::string owner;
    std::map<std::string, std::string> layers;  // A model's are listed by their tasks' keys.
  };
  absl::StatusOr<const JobLabels*> OfJob(const std::string& id);

  Store& store_;
  std::map<std::string, JobLabels> jobs_;
};

// Returns whether a labelled record has all the words of `search`, as ListBestsRequest describes.
bool HasWords(const v1::Record& record, const std::string& search);

}  // namespace hone
