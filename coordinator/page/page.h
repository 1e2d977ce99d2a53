#pragma once

#include <string>

// One HTML page that holds its style, its scripts and its chart library. Its security policy lets
// nothing else load or run.

namespace hone {

// It has no data, and asks the address that it came from for views.
std::string DashboardPage();

// It shows `job_view`, which is JSON, and may make no request at all.
std::string ReportPage(const std::string& job_view);

}  // namespace hone
