// Lowers a tune's next routes on threads of its own, while the GPU times the present one.
#pragma once

#include <condition_variable>
#include <deque>
#include <mutex>
#include <thread>

#include "engine/pipeline.h"

namespace pn::engine {

class Prefetcher {
 public:
  /// From now on, others may use the pipeline's calibration only through it, or during a Pause.
  Prefetcher(Pipeline& pipeline, int threads) : pipeline_(pipeline), most_threads_(threads) {}
  Prefetcher(const Prefetcher&) = delete;
  Prefetcher& operator=(const Prefetcher&) = delete;
  ~Prefetcher();

  void add(const std::vector<Route>& routes);
  /// False while a route that was added is still to be lowered or compiled.
  [[nodiscard]] bool is_ready(const Route& route);
  /// Compiles any route, and lowers it only if that has not been done.
  Compiled take(const Route& route);

  /// While one lives, the caller has the pipeline and its calibration to itself. They may nest.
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
  int most_threads_;
  std::mutex mutex_;
  std::condition_variable changed_;
  std::deque<Route> waiting_;
  std::list<Route> in_work_;
  std::list<Entry> begun_;  // The oldest first.
  int pauses_ = 0;
  bool is_closing_ = false;
  std::vector<std::thread> threads_;
};

}  // namespace pn::engine
