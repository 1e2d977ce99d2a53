// hone's side: the library at `library`, which was built under the name `symbol`. A model's has
// its file of `weights`. One with sizes is called `at` these, which are separated by commas.

#include <dlfcn.h>

#include <sstream>
#include <stdexcept>

#include "bench/harness/side.h"

namespace hone::bench {
namespace {

void Enter(const Problem& problem, Contest& contest) {
  void* library = dlopen(problem.settings.at("library").c_str(), RTLD_NOW);
  if (library == nullptr) throw std::runtime_error(dlerror());
  const auto find = [&](const std::string& suffix) {
    void* function = dlsym(library, (problem.settings.at("symbol") + suffix).c_str());
    if (function == nullptr) throw std::runtime_error(dlerror());
    return function;
  };
  const auto create = reinterpret_cast<void* (*)(void* const*)>(find("_create_from"));
  void* run = find("_run_with");
  const auto error = reinterpret_cast<const char* (*)()>(find("_error"));

  const auto append = [&](const std::string& role, std::vector<void*>& pointers) {
    for (const Tensor& tensor : problem.tensors) {
      if (tensor.role == role) pointers.push_back(tensor.data);
    }
  };
  std::vector<void*> constants;
  std::vector<void*> arguments;
  append("const", constants);
  append("input", arguments);
  append("output", arguments);

  const auto create_model = reinterpret_cast<void* (*)(const char*)>(find("_create"));
  void* kernel = problem.settings.contains("weights")
                     ? create_model(problem.settings.at("weights").c_str())
                     : create(constants.data());
  if (kernel == nullptr) throw std::runtime_error(error());
  std::vector<int64_t> sizes;
  std::istringstream point(problem.settings.contains("at") ? problem.settings.at("at") : "");
  for (std::string size; std::getline(point, size, ',');) sizes.push_back(std::stoll(size));
  using Fixed = int (*)(void*, void* const*);
  using Sized = int (*)(void*, const int64_t*, void* const*);
  contest.Enter({"hone", [=] {
                   const int status =
                       sizes.empty()
                           ? reinterpret_cast<Fixed>(run)(kernel, arguments.data())
                           : reinterpret_cast<Sized>(run)(kernel, sizes.data(), arguments.data());
                   if (status != 0) throw std::runtime_error(error());
                 }});
}

}  // namespace
}  // namespace hone::bench

int main(int argc, char** argv) { return hone::bench::Serve(argc, argv, hone::bench::Enter); }
