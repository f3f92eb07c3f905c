#include "tune/certifier.h"

#include "base/log.h"

namespace pn::tune {

Measurement measurement_in(Reply reply) {
  if (auto* failure = std::get_if<Failure>(&reply))
    return {.message = failure->message.empty() ? "It failed." : failure->message};
  return std::get<Measurement>(std::move(reply));
}

bool Certifier::is_certified(const Trial& trial) {
  return trial.result.check == Check::Full && (!shelf_.in_use() || shelf_.holds(trial));
}

const Trial* Certifier::fastest() {
  const Trial* best = nullptr;
  for (const Trial& trial : ledger_.trials()) {
    if (trial.result.passed() && (!best || trial.result.ms < best->result.ms) && is_certified(trial)) best = &trial;
  }
  return best;
}

TrialJob Certifier::job_for(const Trial& trial) {
  return {.route = trial.route,
          .objective = options_.objective,
          .max_device_bytes = options_.max_device_bytes,
          .timed = false,
          .engine = shelf_.place_for(trial.index)};
}

bool Certifier::settle(int64_t index, Reply reply) {
  Trial trial = *ledger_.find(index);
  const Measurement quick = std::exchange(trial.result, measurement_in(std::move(reply)));
  Measurement& result = trial.result;
  result.ms = quick.ms;
  result.anchor_ms = quick.anchor_ms;
  result.error = quick.error;
  result.repeated = quick.repeated;
  trial.engine_hash = shelf_.accept(index);
  if (result.passed() && shelf_.in_use() && trial.engine_hash.empty()) {
    result.status = Status::Crashed;
    result.message = "Its engine was not written.";
  }
  ledger_.amend(trial);
  if (result.passed()) {
    safe_strain_ = quick.strain;
  } else {
    has_withdrawn_ = true;
    log::warning("Trial {} is withdrawn after its full check: {}", index, result.message);
  }
  return result.passed();
}

}  // namespace pn::tune
