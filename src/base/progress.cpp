#include "base/progress.h"

#include <chrono>
#include <condition_variable>
#include <mutex>
#include <thread>
#include <utility>

#include "base/log.h"

namespace pn {
namespace {

constexpr std::chrono::seconds kFirstTick(2);
constexpr std::chrono::seconds kLaterTicks(5);

thread_local std::stop_token stop_token_here;
thread_local Activity* innermost_here = nullptr;

}  // namespace

StopScope::StopScope(std::stop_token token) : outer_(std::exchange(stop_token_here, std::move(token))) {}

StopScope::~StopScope() { stop_token_here = std::move(outer_); }

std::stop_token StopScope::current() { return stop_token_here; }

void check_stop() {
  if (stop_token_here.stop_requested()) throw Interrupted();
}

/// A thread of its own, since one step may take minutes.
struct Activity::Ticker {
  using Clock = std::chrono::steady_clock;

  void tick(const std::stop_token& finished) {
    const Clock::time_point start = Clock::now();
    std::unique_lock lock(mutex);
    for (auto pause = kFirstTick; !alarm.wait_for(lock, finished, pause, [&] { return finished.stop_requested(); });) {
      if (!shown) continue;
      const std::string count = shown->total_ > 0 ? fmt::format(": {} of {}", shown->done_.load(), shown->total_) : "";
      log::info("{}{} ({:.0f} s so far)", shown->name_, count,
                std::chrono::duration<double>(Clock::now() - start).count());
      pause = kLaterTicks;
    }
  }
  void show(const Activity* activity) {
    const std::lock_guard lock(mutex);
    shown = activity;
  }

  std::mutex mutex;
  std::condition_variable_any alarm;
  const Activity* shown = nullptr;
  std::jthread thread{[this](const std::stop_token& finished) { tick(finished); }};
};

Activity::Activity(std::string_view name, int64_t total) : name_(name), total_(total), outer_(innermost_here) {
  check_stop();
  ticker_ = outer_ ? outer_->ticker_ : std::make_shared<Ticker>();
  ticker_->show(this);
  innermost_here = this;
}

Activity::~Activity() {
  ticker_->show(outer_);
  innermost_here = outer_;
}

void Activity::step() {
  ++done_;
  check_stop();
}

}  // namespace pn
