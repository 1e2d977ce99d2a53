#include "runner_agent/cpu/confinement.h"

#include <dlfcn.h>
#include <fcntl.h>
#include <sched.h>
#include <seccomp.h>
#include <sys/mman.h>
#include <sys/syscall.h>
#include <ucontext.h>
#include <unistd.h>

#include <array>
#include <bit>
#include <cerrno>
#include <csignal>
#include <cstdio>
#include <cstring>
#include <string>
#include <utility>

#include "common/base/check.h"
#include "runner_agent/sandbox/fault.h"

namespace hone::sandbox {
namespace {

int code_file = -1;  // During OpenSharedObject, the next openat returns this descriptor.

bool confines_user = false;

void OnHang(int /*signal*/) { Fail(Failure::kTimeout, "the kernel was stopped"); }

// Answers a system call that the C library makes on behalf of ordinary code, and returns whether
// there was one to answer.
bool EmulateForUser(int call, greg_t* registers) {
  const auto* text = std::bit_cast<const char*>(registers[REG_RSI]);
  if (call == SYS_write &&
      (registers[REG_RDI] == STDOUT_FILENO || registers[REG_RDI] == STDERR_FILENO)) {
    NotePrinted({text, static_cast<size_t>(registers[REG_RDX])});
    registers[REG_RAX] = registers[REG_RDX];
    return true;
  }
  // The C library counts cores in another way if these are missing.
  const bool asks_about_machine =
      call == SYS_openat &&
      (std::string_view(text).starts_with("/sys/") || std::string_view(text).starts_with("/proc/"));
  if (asks_about_machine) registers[REG_RAX] = -ENOENT;
  return asks_about_machine;
}

void OnCrash(int signal, siginfo_t* info, void* context) {
  constexpr greg_t kPageFault = 14;
  constexpr greg_t kByWrite = 2;
  const greg_t* registers = static_cast<ucontext_t*>(context)->uc_mcontext.gregs;
  if (signal == SIGSEGV && registers[REG_TRAPNO] == kPageFault) {
    FailOnAccess(static_cast<const char*>(info->si_addr), (registers[REG_ERR] & kByWrite) != 0);
  }
  Message message;
  std::snprintf(message.data(), message.size(), "the kernel was killed by SIG%s%s",
                sigabbrev_np(signal),
                signal == SIGSEGV ? " (a misaligned access, or a wild pointer)" : "");
  Fail(Failure::kCrash, message.data());
}

// Handles a system call that the filter has trapped, and which is therefore never made. The dynamic
// loader's openat and newfstatat are emulated, and any other is a fault.
void OnSyscall(int /*signal*/, siginfo_t* info, void* context) {
  greg_t* registers = static_cast<ucontext_t*>(context)->uc_mcontext.gregs;
  const auto first = static_cast<int>(registers[REG_RDI]);
  if (info->si_syscall == SYS_openat && code_file >= 0) {
    registers[REG_RAX] = std::exchange(code_file, -1);
  } else if (info->si_syscall == SYS_newfstatat && first >= 0) {
    registers[REG_RAX] = syscall(SYS_fstat, first, registers[REG_RDX]);
  } else if (!confines_user || !EmulateForUser(info->si_syscall, registers)) {
    const char* name = seccomp_syscall_resolve_num_arch(SCMP_ARCH_NATIVE, info->si_syscall);
    Message message;
    std::snprintf(message.data(), message.size(), "the kernel tried the system call %s (%d)",
                  name != nullptr ? name : "unknown", info->si_syscall);
    Fail(Failure::kForbiddenSyscall, message.data());
  }
}

void InstallHandlers() {
  static std::array<char, 1 << 17> spare_stack;  // The handlers run here after a stack overflow.
  const stack_t stack = {.ss_sp = spare_stack.data(), .ss_size = spare_stack.size()};
  sigaltstack(&stack, nullptr);
  struct sigaction action = {};
  action.sa_flags = SA_SIGINFO | SA_ONSTACK;
  action.sa_sigaction = OnCrash;
  for (const int fatal : {SIGSEGV, SIGBUS, SIGILL, SIGFPE, SIGTRAP, SIGABRT}) {
    sigaction(fatal, &action, nullptr);
  }
  std::signal(SIGXCPU, OnHang);
  action.sa_sigaction = OnSyscall;
  sigaction(SIGSYS, &action, nullptr);
}

void InstallFilter() {
  scmp_filter_ctx filter = seccomp_init(SCMP_ACT_TRAP);
  HONE_CHECK(filter != nullptr);
  HONE_CHECK(seccomp_attr_set(filter, SCMP_FLTATR_CTL_TSYNC, 1) == 0);
  HONE_CHECK(seccomp_attr_set(filter, SCMP_FLTATR_ACT_BADARCH, SCMP_ACT_KILL_PROCESS) == 0);
  // Without this, Linux before 5.16 would turn speculative store bypass off, and kernels would be
  // slower here than in a user's program.
  seccomp_attr_set(filter, SCMP_FLTATR_CTL_SSB, 1);

  const auto allow = [&](std::initializer_list<int> calls) {
    for (const int call : calls) HONE_CHECK(seccomp_rule_add(filter, SCMP_ACT_ALLOW, call, 0) == 0);
  };
  const auto allow_on = [&](int first, std::initializer_list<int> calls) {
    const scmp_arg_cmp is = {.op = SCMP_CMP_EQ, .datum_a = static_cast<scmp_datum_t>(first)};
    for (const int call : calls) {
      HONE_CHECK(seccomp_rule_add_array(filter, SCMP_ACT_ALLOW, call, 1, &is) == 0);
    }
  };
  allow({SYS_mmap, SYS_munmap, SYS_mremap, SYS_mprotect, SYS_madvise, SYS_brk});
  allow({SYS_futex, SYS_sched_yield, SYS_sched_getaffinity, SYS_getcpu, SYS_clock_gettime,
         SYS_gettimeofday, SYS_clock_nanosleep, SYS_restart_syscall, SYS_ppoll, SYS_getrusage});
  allow({SYS_getpid, SYS_gettid, SYS_rt_sigprocmask, SYS_rt_sigreturn, SYS_sigaltstack,
         SYS_exit_group});
  // Loading needs these. The process can open no files but those that it makes in memory.
  allow({SYS_memfd_create, SYS_pwrite64, SYS_read, SYS_pread64, SYS_fstat, SYS_close});
  if (confines_user) {
    allow({SYS_rseq, SYS_set_robust_list, SYS_exit, SYS_rt_sigaction, SYS_getrandom, SYS_nanosleep,
           SYS_sysinfo, SYS_times, SYS_time, SYS_clock_getres});
    // A filter cannot read the flags of clone3. Without that call, the C library uses clone.
    HONE_CHECK(seccomp_rule_add(filter, SCMP_ACT_ERRNO(ENOSYS), SYS_clone3, 0) == 0);
    const scmp_arg_cmp is_thread = {
        .op = SCMP_CMP_MASKED_EQ, .datum_a = CLONE_THREAD, .datum_b = CLONE_THREAD};
    HONE_CHECK(seccomp_rule_add_array(filter, SCMP_ACT_ALLOW, SYS_clone, 1, &is_thread) == 0);
  }
  allow_on(0, {SYS_sched_setaffinity});
  allow_on(getpid(), {SYS_tgkill});
  allow_on(kChannelDescriptor, {SYS_sendto, SYS_recvfrom});

  for (const int fd : {STDIN_FILENO, STDOUT_FILENO, kMemoryDescriptor}) close(fd);
  HONE_CHECK(seccomp_load(filter) == 0);
  close(STDERR_FILENO);
  seccomp_release(filter);
}

}  // namespace

void Confine(bool for_user) {
  confines_user = for_user;
  InstallHandlers();
  InstallFilter();
}

void* OpenSharedObject(std::string_view code) {
  code_file = memfd_create("kernel", 0);
  if (pwrite(code_file, code.data(), code.size(), 0) != std::ssize(code)) {
    Fail(Failure::kOutOfMemory, "there is no memory for the kernel's code");
  }
  // The path is never opened, but must be new: for a known path the loader returns the old library.
  static int64_t opened = 0;
  return dlopen(("/kernel-" + std::to_string(++opened)).c_str(), RTLD_NOW | RTLD_LOCAL);
}

}  // namespace hone::sandbox
