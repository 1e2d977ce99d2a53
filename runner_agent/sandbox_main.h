#pragma once

namespace hone {

// A sandbox executes its own program again. So a program that uses one calls this first in
// main: in that child it serves the sandbox and never returns, and otherwise it does nothing.
void ServeIfSandboxChild(int argc, const char* const* argv);

}  // namespace hone
