#include "common/host/syscall_filter.h"

#include <seccomp.h>
#include <sys/socket.h>
#include <sys/syscall.h>

#include <cerrno>
#include <vector>

#include "common/base/check.h"

namespace hone {

void DenyReachingOut(std::initializer_list<int> more, FilterScope scope) {
  scmp_filter_ctx filter = seccomp_init(SCMP_ACT_ALLOW);
  HONE_CHECK(filter != nullptr);
  HONE_CHECK(seccomp_attr_set(filter, SCMP_FLTATR_CTL_TSYNC, scope == FilterScope::kProcess) == 0);
  // Without this, Linux before 5.16 would slow the work down to prevent speculative store bypass.
  seccomp_attr_set(filter, SCMP_FLTATR_CTL_SSB, 1);
  const scmp_arg_cmp not_local = {.op = SCMP_CMP_NE, .datum_a = AF_UNIX};
  HONE_CHECK(seccomp_rule_add_array(filter, SCMP_ACT_ERRNO(EPERM), SYS_socket, 1, &not_local) == 0);
  std::vector<int> calls = {SYS_ptrace, SYS_process_vm_readv, SYS_process_vm_writev,
                            SYS_io_uring_setup};
  calls.insert(calls.end(), more);
  for (const int call : calls) {
    HONE_CHECK(seccomp_rule_add(filter, SCMP_ACT_ERRNO(EPERM), call, 0) == 0);
  }
  HONE_CHECK(seccomp_load(filter) == 0);
  seccomp_release(filter);
}

}  // namespace hone
