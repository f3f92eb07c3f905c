// Lowers a tune's next routes on a thread of its own, while the GPU times the present one.
#pragma once

#include <condition_variable>
#include <deque>
#include <mutex>
#include <thread>

#include "engine/pipeline.h"

namespace pn::engine {

class Prefetcher {
 public:
  /// From now on, others may use `pipeline` only during a Pause.
  explicit Prefetcher(Pipeline& pipeline) : pipeline_(pipeline) {}
  Prefetcher(const Prefetcher&) = delete;
  Prefetcher& operator=(const Prefetcher&) = delete;
  ~Prefetcher();

  void add(const std::vector<Route>& routes);
  /// False while a route that was added is still to be lowered or compiled.
  [[nodiscard]] bool is_ready(const Route& route);
  /// Compiles any route. One that has been lowered already does not wait for the pipeline.
  Compiled take(const Route& route);

  /// While one lives, the caller has the pipeline to itself. They may nest.
  class Pause {
   public:
    explicit Pause(Prefetcher& prefetcher);
    Pause(const Pause&) = delete;
    Pause& operator=(const Pause&) = delete;
    ~Pause();

   private:
    Prefetcher& owner_;
  };

 private:
  using Entry = std::pair<Route, Begun>;

  /// Under the mutex.
  [[nodiscard]] bool is_to_be_lowered(const Route& route) const;
  Begun begin(const Route& route);
  void work();

  Pipeline& pipeline_;
  std::mutex mutex_;
  std::condition_variable changed_;
  std::deque<Route> waiting_;
  std::optional<Route> in_work_;
  std::list<Entry> begun_;  // The oldest first.
  int pauses_ = 0;
  bool is_closing_ = false;
  std::thread thread_;
};

}  // namespace pn::engine
