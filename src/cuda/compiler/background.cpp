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

void BackgroundJobs::add(const std::string& key, std::function<void()> job) {
  const std::scoped_lock lock(mutex_);
  if (!unfinished_.insert(key).second) return;
  waiting_.emplace_back(key, std::move(job));
  if (std::ssize(threads_) < most_threads_) threads_.emplace_back([this] { work(); });
  changed_.notify_all();
}

void BackgroundJobs::settle(const std::string& key) {
  std::unique_lock lock(mutex_);
  if (!unfinished_.contains(key)) return;
  if (std::erase_if(waiting_, [&](const auto& job) { return job.first == key; }) > 0) unfinished_.erase(key);
  changed_.wait(lock, [&] { return !unfinished_.contains(key); });
}

void BackgroundJobs::work() {
  // On Linux this lowers only this thread and the processes that it starts, so that timing goes on undisturbed.
  setpriority(PRIO_PROCESS, gettid(), getpriority(PRIO_PROCESS, gettid()) + 10);
  std::unique_lock lock(mutex_);
  while (true) {
    changed_.wait(lock, [&] { return is_closing_ || !waiting_.empty(); });
    if (is_closing_) return;
    const auto [key, job] = std::move(waiting_.front());
    waiting_.pop_front();
    lock.unlock();
    job();
    lock.lock();
    unfinished_.erase(key);
    changed_.notify_all();
  }
}

}  // namespace pn::cuda
