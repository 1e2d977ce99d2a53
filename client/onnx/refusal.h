#pragma once

#include <stdexcept>
#include <string>

#include "client/onnx/dim.h"

// Nearly every step of an operator can refuse its node, so within this folder a refusal is thrown.
// The functions of import.h catch it, and return a status or list the node.

namespace hone::importer {

// The model breaks ONNX's rules or one of our limits. Import ends.
struct BadModel : std::runtime_error {
  using std::runtime_error::runtime_error;
};

// The node may be valid, but hone cannot compute it. Import goes on with the others.
struct NotSupported : std::runtime_error {
  using std::runtime_error::runtime_error;
};

// Unless `holds`, Require throws BadModel and Support throws NotSupported. `format` is as for
// absl::Substitute.
template <typename... Args>
void Require(bool holds, const char* format, const Args&... args) {
  if (!holds) throw BadModel(Format(format, args...));
}

template <typename... Args>
void Support(bool holds, const char* format, const Args&... args) {
  if (!holds) throw NotSupported(Format(format, args...));
}

}  // namespace hone::importer
