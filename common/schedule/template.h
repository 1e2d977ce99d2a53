#pragma once

#include <cstdint>
#include <map>
#include <memory>
#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "absl/status/statusor.h"
#include "common/schedule/schedule.h"
#include "common/target/target.h"
#include "common/workload/workload.h"

namespace hone {

// A named integer of a template, whose value a search chooses.
struct Knob {
  std::string name;
  std::vector<int64_t> values;  // The values are distinct and ascending, and there is at least one.
  int64_t initial;              // A search starts at this value, and a fixed schedule has it.
};

struct TemplateRules;

// A schedule with knobs and constraints:
//
//   version 1
//   knob MR = 6 in 1..14, KC = 256 in [128, 256, 384], NV = 1..4, PX = 0
//   require MR*NV + NV + 1 <= vector_registers
//   Pad: inline
//   Z: split i by MR; split j by NV*lanes; split k by KC
//      order b j.0 k.0 i.0 k.1 i.1 j.1; registers i.1 j.1; vector j.1
//      pack Y at k.0; pack X at i.0 if PX == 1
//
// A knob starts at the value before `in`, else at its first. Numbers are integer expressions, as in
// Python, of knobs, the workload's integer parameters, min, max, ceil_div, and the target's `lanes`
// (of 32 bits), `vector_registers` and `threads`. A step that ends in `if` counts only when its
// condition holds. A template is immutable and cheap to copy.
class Template {
 public:
  // Parses a template for `workload`. Returns InvalidArgument, naming the line and the cause, if
  // the text is malformed, uses an unknown name, or has a rewrite that the workload or the target
  // does not allow.
  //
  // A user's own kernel has its template in its source. For such a workload, `text` can only give
  // knobs other values and add constraints, and may be empty.
  static absl::StatusOr<Template> Parse(std::string_view text, const Workload& workload,
                                        const Target& target,
                                        std::string_view file_name = "<schedule>");

  // Returns a template with this one's stages, and those of `rest` that this one does not mention.
  // Knobs of `rest` that nothing uses any more are dropped, and those whose names clash are
  // renamed. The two must have the same rewrites. The buckets are this one's.
  Template CompletedBy(const Template& rest) const;

  const Rewrites& rewrites() const;
  std::vector<Bucket> Cuts() const;  // Returns the buckets without their steps.
  std::span<const Knob> knobs() const;
  std::vector<int64_t> InitialValues() const;
  // Returns whether the template lists `stage`, even if conditions turn all its steps off.
  bool Mentions(TensorId stage) const;

  // Returns the number of combinations of knob values, whether or not they meet the constraints.
  double Size() const;

  // Returns the schedule for one value of each knob. Returns InvalidArgument if a `require` fails
  // or a step gets a number outside 1..2^40. The values need not be among the knobs' own.
  absl::StatusOr<Schedule> Instantiate(std::span<const int64_t> values) const;

  // Returns the template with each knob held at one value, which is the form that a record keeps.
  Template Fixed(std::span<const int64_t> values) const;

  // Returns the template fixed at its initial values, except that the knobs named in `changes` take
  // the given values, which need not be among their own. Returns InvalidArgument for an unknown
  // knob, and wherever Instantiate would.
  absl::StatusOr<Template> WithKnobs(const std::map<std::string, int64_t>& changes) const;

  // Does the same, but leaves the other knobs free and checks no constraint.
  absl::StatusOr<Template> Holding(const std::map<std::string, int64_t>& changes) const;

  // Returns text that Parse reads back, in the names of `workload`, which may be any workload with
  // the same key. Parameters and the target's sizes appear as numbers.
  std::string Text(Workload workload) const;

 private:
  friend class TemplateBuilder;

  Template(std::vector<Knob> knobs, std::shared_ptr<const TemplateRules> rules);

  std::shared_ptr<const std::vector<Knob>> knobs_;
  std::shared_ptr<const TemplateRules> rules_;
};

}  // namespace hone
