// A child of fork() has its parent's memory and only one of its threads. These keep the library usable there.
#pragma once

#include <atomic>

namespace pn {

/// Starts at 1, and grows in the child of each fork: the other threads, and what they borrowed, are then gone.
int fork_generation();

/// A fork waits until no other thread holds one of these, so the child finds it free and what it guards whole. If that
/// takes more than a few seconds the fork goes ahead, and locking in the child throws Error where it would hang.
class ForkSafeMutex {
 public:
  void lock();
  void unlock();

 private:
  std::atomic<int> holder_ = 0;  // The generation of the process that locked it.
};

}  // namespace pn
