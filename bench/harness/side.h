#pragma once

// A side is a process that computes one row of the benchmark in one way, and times itself on
// request. Each has its own process so that the driver can stop it, spinning threads and all, while
// another is timed.
//
// Its arguments are NAME=VALUE. `input`, `const` and `output` name a raw file for each tensor, in
// the workload's order; the others are `operator`, `threads` and the workload's parameters. It
// computes once, overwrites the output files, and prints a line that names its implementation; or
// it exits with 0 if it has none. Then, for each line of input that gives a number of seconds, it
// runs for about that long and prints its median seconds per call.

#include <cstddef>
#include <cstdint>
#include <functional>
#include <map>
#include <optional>
#include <string>
#include <vector>

namespace hone::bench {

// Memory that is aligned for any vector and lasts as long as the process.
void* Allocate(size_t bytes);

struct Tensor {
  std::string role;
  std::string path;
  void* data;
  size_t bytes;
};

struct Problem {
  std::map<std::string, std::string> settings;
  std::vector<Tensor> tensors;

  int64_t operator[](const std::string& name) const { return std::stoll(settings.at(name)); }
  int64_t Get(const std::string& name, int64_t otherwise) const {
    return settings.contains(name) ? (*this)[name] : otherwise;
  }
  float* Floats(size_t index) const { return static_cast<float*>(tensors.at(index).data); }
};

struct Implementation {
  std::string name;
  std::function<void()> run;
};

// Finds the fastest of several implementations of one computation.
class Contest {
 public:
  // Times it briefly, and keeps it if it might be the fastest.
  void Enter(Implementation implementation);

  // Times those kept in alternation. Returns nothing if none was entered.
  std::optional<Implementation> Winner() const;

  bool empty() const { return entries_.empty(); }

 private:
  std::vector<Implementation> entries_;  // The leader first.
};

// The whole of a side's main function. `enter` offers its implementations, and may throw.
int Serve(int argc, char** argv, const std::function<void(const Problem&, Contest&)>& enter);

}  // namespace hone::bench
