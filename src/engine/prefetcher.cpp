#include "engine/prefetcher.h"

#include <algorithm>

#include "base/log.h"
#include "base/progress.h"

namespace pn::engine {

constexpr size_t kMostBegun = 96;

Prefetcher::~Prefetcher() {
  {
    const std::scoped_lock lock(mutex_);
    is_closing_ = true;
  }
  changed_.notify_all();
  for (std::thread& thread : threads_) thread.join();
}

void Prefetcher::add(const std::vector<Route>& routes) {
  const std::scoped_lock lock(mutex_);
  for (const Route& route : routes) {
    if (!is_to_be_lowered(route) && std::ranges::count(begun_, route, &Entry::first) == 0) waiting_.push_back(route);
  }
  while (std::ssize(threads_) < most_threads_) threads_.emplace_back([this] { work(); });
  changed_.notify_all();
}

bool Prefetcher::is_to_be_lowered(const Route& route) const {
  return std::ranges::count(in_work_, route) + std::ranges::count(waiting_, route) > 0;
}

bool Prefetcher::is_ready(const Route& route) {
  const std::scoped_lock lock(mutex_);
  if (is_to_be_lowered(route)) return false;
  const auto found = std::ranges::find(begun_, route, &Entry::first);
  return found == begun_.end() || found->second.plan.is_ready();
}

Compiled Prefetcher::take(const Route& route) {
  const Activity activity("Compiling");
  return begin(route).finish();
}

Begun Prefetcher::begin(const Route& route) {
  std::unique_lock lock(mutex_);
  std::erase(waiting_, route);
  changed_.wait(lock, [&] { return !is_to_be_lowered(route); });
  if (const auto found = std::ranges::find(begun_, route, &Entry::first); found != begun_.end()) {
    Begun begun = std::move(found->second);
    begun_.erase(found);
    return begun;
  }
  lock.unlock();
  return pipeline_.begin(route);
}

void Prefetcher::work() {
  std::unique_lock lock(mutex_);
  while (true) {
    changed_.wait(lock, [&] { return is_closing_ || (pauses_ == 0 && !waiting_.empty()); });
    if (is_closing_) return;
    const auto route = in_work_.insert(in_work_.end(), std::move(waiting_.front()));
    waiting_.pop_front();
    lock.unlock();
    std::list<Entry> made;
    try {
      made.emplace_back(*route, pipeline_.begin(*route));
    } catch (const std::exception& error) {
      log::verbose("A route could not be begun, which its own trial will report: {}", error.what());
    }
    lock.lock();
    begun_.splice(begun_.end(), made);
    // Each stage may hold its own copy of the weights.
    begun_.remove_if([&](const Entry& entry) { return !pipeline_.remembers(entry.second.stage); });
    if (begun_.size() > kMostBegun) begun_.pop_front();
    in_work_.erase(route);
    changed_.notify_all();
  }
}

Prefetcher::Pause::Pause(Prefetcher& prefetcher) : owner_(prefetcher) {
  std::unique_lock lock(owner_.mutex_);
  ++owner_.pauses_;
  owner_.changed_.wait(lock, [&] { return owner_.in_work_.empty(); });
}

Prefetcher::Pause::~Pause() {
  const std::scoped_lock lock(owner_.mutex_);
  --owner_.pauses_;
  owner_.changed_.notify_all();
}

}  // namespace pn::engine
