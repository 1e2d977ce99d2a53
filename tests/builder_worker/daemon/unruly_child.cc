// Stands in for the compiler: misbehaves as each request says, or answers with its process id.

#include <sys/mman.h>
#include <sys/prctl.h>
#include <unistd.h>

#include <cstdio>
#include <cstdlib>
#include <string>

#include "common/host/child_process.h"

namespace {

void Leak(size_t mebibytes) {
  if (mmap(nullptr, mebibytes << 20, PROT_READ | PROT_WRITE,
           MAP_PRIVATE | MAP_ANONYMOUS | MAP_POPULATE, -1, 0) == MAP_FAILED) {
    std::abort();
  }
}

}  // namespace

int main() {
  prctl(PR_SET_DUMPABLE, 0);
  hone::Channel parent = hone::ChannelToParent();
  for (auto request = parent.Receive(); request.ok(); request = parent.Receive()) {
    std::fprintf(stderr, "about to %s\n", request->c_str());
    if (*request == "crash") std::abort();
    if (*request == "leak") Leak(60);
    if (*request == "swell") Leak(220);
    if (*request == "hang" || *request == "swell") pause();
    if (!parent.Send(std::to_string(getpid())).ok()) break;
  }
}
