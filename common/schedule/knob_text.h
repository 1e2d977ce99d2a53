#pragma once

#include <cstdint>
#include <map>
#include <span>
#include <string>
#include <string_view>

#include "common/schedule/template.h"

namespace hone {

// Returns a template's `knob` statements.
std::string KnobLines(std::span<const Knob> knobs);

// Returns a whole schedule that only holds each knob at one value.
std::string FixedKnobsText(std::span<const Knob> knobs, std::span<const int64_t> values);

using KnobValues = std::map<std::string, int64_t, std::less<>>;

// Returns the knobs' values in a stored schedule, whose text Template::Text wrote. This needs no
// workload, and is far quicker than parsing the template.
KnobValues ReadKnobValues(std::string_view stored_schedule);

}  // namespace hone
