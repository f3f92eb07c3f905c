// A worker process whose builder fails in the way that the knob -fault names.
#include <unistd.h>

#include <csignal>

#include "tune/scripted.h"

namespace {

using namespace pn::tune;

class FaultyBuilder final : public Builder {
 public:
  FaultyBuilder() {
    script_.knobs = {
        "faulty",
        {{"-a", {"0", "1"}, "0"}, {"-fault", {"none", "abort", "hang", "memory", "poison", "error"}, "none"}}};
    script_.time = [](const pn::Route& route) { return *route.find("-a") == "1" ? 0.5 : 1; };
  }

  pn::KnobDatabase knobs() override { return script_.knobs; }
  Identity identity() override { return script_.identity; }
  bool healthy() override { return !poisoned_; }
  void prefetch(const std::vector<pn::Route>& /*routes*/) override { std::raise(SIGKILL); }

  std::unique_ptr<Candidate> build(const pn::Route& route) override {
    const std::string& fault = *route.find("-fault");
    if (fault == "abort") std::abort();
    if (fault == "hang") ::pause();
    if (fault == "memory") throw std::bad_alloc();
    if (fault == "error") pn::fail("This route cannot be built.");
    poisoned_ = poisoned_ || fault == "poison";
    if (poisoned_) pn::fail("The context is poisoned.");
    return std::make_unique<scripted::ScriptedEngine>(script_, route);
  }

 private:
  scripted::Script script_;
  bool poisoned_ = false;
};

}  // namespace

int main() try {
  return serve([] { return builder_worker(std::make_unique<FaultyBuilder>()); });
} catch (const std::exception&) {
  return 1;
}
