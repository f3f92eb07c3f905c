#include "cuda/compiler/background.h"

#include <sys/resource.h>
#include <unistd.h>

namespace pn::cuda {

BackgroundJobs::~BackgroundJobs() {
  {
    const std::scoped_lock lock(mutex_);
    is_closing_ = true;
  }
  changed_.notify_all();
  for (std::thread& thread : threads_) thread.join();
}

void BackgroundJobs::add(const std::string& key, std::function<void()> job, bool can_wait) {
  const std::scoped_lock lock(mutex_);
  const auto is_same = [&](const auto& other) { return other.first == key; };
  if (!unfinished_.insert(key).second && (can_wait || std::erase_if(patient_, is_same) == 0)) return;
  (can_wait ? patient_ : waiting_).emplace_back(key, std::move(job));
  if (std::ssize(threads_) < most_threads_) threads_.emplace_back([this] { work(); });
  changed_.notify_all();
}

bool BackgroundJobs::is_unfinished(const std::string& key) {
  const std::scoped_lock lock(mutex_);
  return unfinished_.contains(key);
}

void BackgroundJobs::settle(const std::string& key) {
  std::unique_lock lock(mutex_);
  if (!unfinished_.contains(key)) return;
  const auto is_same = [&](const auto& job) { return job.first == key; };
  if (std::erase_if(waiting_, is_same) + std::erase_if(patient_, is_same) > 0) unfinished_.erase(key);
  changed_.wait(lock, [&] { return !unfinished_.contains(key); });
}

void BackgroundJobs::work() {
  // On Linux this lowers only this thread and the processes that it starts, so that timing goes on undisturbed.
  setpriority(PRIO_PROCESS, gettid(), getpriority(PRIO_PROCESS, gettid()) + 10);
  std::unique_lock lock(mutex_);
  while (true) {
    changed_.wait(lock, [&] { return is_closing_ || !waiting_.empty() || !patient_.empty(); });
    if (is_closing_) return;
    auto& queue = waiting_.empty() ? patient_ : waiting_;
    const auto [key, job] = std::move(queue.front());
    queue.pop_front();
    lock.unlock();
    job();
    lock.lock();
    unfinished_.erase(key);
    changed_.notify_all();
  }
}

}  // namespace pn::cuda
