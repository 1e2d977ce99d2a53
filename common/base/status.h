#pragma once

#include <utility>

#include "absl/status/status.h"
#include "absl/status/statusor.h"

#define HONE_RETURN_IF_ERROR(expression)                              \
  do {                                                                \
    if (absl::Status hone_status = (expression); !hone_status.ok()) { \
      return hone_status;                                             \
    }                                                                 \
  } while (false)

#define HONE_CONCAT_INNER(a, b) a##b
#define HONE_CONCAT(a, b) HONE_CONCAT_INNER(a, b)

// Evaluates a StatusOr, and either returns its error or assigns its value to `declaration`:
//   HONE_ASSIGN_OR_RETURN(const Plan plan, MakePlan(...));
#define HONE_ASSIGN_OR_RETURN(declaration, ...)             \
  auto HONE_CONCAT(hone_result_, __LINE__) = (__VA_ARGS__); \
  if (!HONE_CONCAT(hone_result_, __LINE__).ok()) {          \
    return HONE_CONCAT(hone_result_, __LINE__).status();    \
  }                                                         \
  declaration = *std::move(HONE_CONCAT(hone_result_, __LINE__))
