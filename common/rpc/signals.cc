#include "common/rpc/signals.h"

#include <semaphore.h>

#include <atomic>
#include <csignal>
#include <utility>

namespace hone {
namespace {

sem_t wake;
std::atomic<bool> signalled;

void Handle(void (*handler)(int)) {
  struct sigaction action = {};
  action.sa_handler = handler;
  action.sa_flags = static_cast<int>(SA_RESTART | SA_RESETHAND);
  sigaction(SIGTERM, &action, nullptr);
  sigaction(SIGINT, &action, nullptr);
}

}  // namespace

StopSignals::StopSignals(std::function<void()> on_signal) {
  sem_init(&wake, 0, 0);
  signalled = false;
  waiter_ = std::thread([on_signal = std::move(on_signal)] {
    while (sem_wait(&wake) != 0) {
    }
    if (signalled) on_signal();
  });
  Handle([](int) {
    signalled = true;
    sem_post(&wake);
  });
}

StopSignals::~StopSignals() {
  Handle(SIG_DFL);
  sem_post(&wake);
  waiter_.join();
}

}  // namespace hone
