// Lowers a tune's next routes on a thread of its own, while the GPU times the present one.
#pragma once

#include <condition_variable>
#include <deque>
#include <functional>
#include <mutex>
#include <thread>

#include "route/route.h"

namespace pn::engine {

class Prefetcher {
 public:
  /// `begin` is called for one route at a time, and never during a Pause.
  explicit Prefetcher(std::function<void(const Route&)> begin) : begin_(std::move(begin)) {}
  Prefetcher(const Prefetcher&) = delete;
  Prefetcher& operator=(const Prefetcher&) = delete;
  ~Prefetcher();

  void add(const std::vector<Route>& routes);

  /// While one lives, the caller has to itself whatever `begin` uses. They may nest.
  class Pause {
   public:
    /// A route that is still waiting is dropped if the caller has `taken` it.
    explicit Pause(Prefetcher& prefetcher, const Route* taken = nullptr);
    Pause(const Pause&) = delete;
    Pause& operator=(const Pause&) = delete;
    ~Pause();

   private:
    Prefetcher& owner_;
  };

 private:
  void work();

  std::function<void(const Route&)> begin_;
  std::mutex mutex_;
  std::condition_variable changed_;
  std::deque<Route> waiting_;
  int pauses_ = 0;
  bool is_busy_ = false, is_closing_ = false;
  std::thread thread_;
};

}  // namespace pn::engine
