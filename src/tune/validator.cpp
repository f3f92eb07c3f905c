#include "tune/validator.h"

#include "base/log.h"

namespace pn::tune {

Measurement measurement_in(Reply reply) {
  if (auto* failure = std::get_if<Failure>(&reply))
    return {.message = failure->message.empty() ? "It failed." : failure->message};
  return std::get<Measurement>(std::move(reply));
}

bool Validator::is_validated(const Trial& trial) {
  return trial.result.check == Check::Full && (!store_.in_use() || store_.holds(trial));
}

const Trial* Validator::fastest() {
  const Trial* best = nullptr;
  for (const Trial& trial : trial_log_.trials()) {
    if (trial.result.passed() && (!best || trial.result.ms < best->result.ms) && is_validated(trial)) best = &trial;
  }
  return best;
}

TrialJob Validator::job_for(const Trial& trial) {
  return {.route = trial.route,
          .objective = options_.objective,
          .max_device_bytes = options_.max_device_bytes,
          .timed = false,
          .engine = store_.place_for(trial.index)};
}

bool Validator::settle(int64_t index, Reply reply) {
  Trial trial = *trial_log_.find(index);
  const Measurement quick = std::exchange(trial.result, measurement_in(std::move(reply)));
  Measurement& result = trial.result;
  result.ms = quick.ms;
  result.anchor_ms = quick.anchor_ms;
  result.error = quick.error;
  result.repeated = quick.repeated;
  trial.engine_hash = store_.accept(index);
  if (result.passed() && store_.in_use() && trial.engine_hash.empty()) {
    result.status = Status::Crashed;
    result.message = "Its engine was not written.";
  }
  trial_log_.amend(trial);
  if (result.passed()) {
    safe_strain_ = quick.strain;
  } else {
    has_withdrawn_ = true;
    log::warning("Trial {} is withdrawn after its full check: {}", index, result.message);
  }
  return result.passed();
}

}  // namespace pn::tune
