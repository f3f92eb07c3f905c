#include "engine/prefetcher.h"

#include "base/log.h"

namespace pn::engine {

Prefetcher::~Prefetcher() {
  {
    const std::scoped_lock lock(mutex_);
    is_closing_ = true;
  }
  changed_.notify_all();
  if (thread_.joinable()) thread_.join();
}

void Prefetcher::add(const std::vector<Route>& routes) {
  const std::scoped_lock lock(mutex_);
  waiting_.insert(waiting_.end(), routes.begin(), routes.end());
  if (!thread_.joinable()) thread_ = std::thread([this] { work(); });
  changed_.notify_all();
}

void Prefetcher::work() {
  std::unique_lock lock(mutex_);
  while (true) {
    changed_.wait(lock, [&] { return is_closing_ || (pauses_ == 0 && !waiting_.empty()); });
    if (is_closing_) return;
    const Route route = std::move(waiting_.front());
    waiting_.pop_front();
    is_busy_ = true;
    lock.unlock();
    try {
      begin_(route);
    } catch (const std::exception& error) {
      log::verbose("A route could not be begun, which its own trial will report: {}", error.what());
    }
    lock.lock();
    is_busy_ = false;
    changed_.notify_all();
  }
}

Prefetcher::Pause::Pause(Prefetcher& prefetcher, const Route* taken) : owner_(prefetcher) {
  std::unique_lock lock(owner_.mutex_);
  ++owner_.pauses_;
  if (taken != nullptr) std::erase(owner_.waiting_, *taken);
  owner_.changed_.wait(lock, [&] { return !owner_.is_busy_; });
}

Prefetcher::Pause::~Pause() {
  const std::scoped_lock lock(owner_.mutex_);
  --owner_.pauses_;
  owner_.changed_.notify_all();
}

}  // namespace pn::engine
