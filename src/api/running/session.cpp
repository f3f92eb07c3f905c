#include "api/running/bridge.h"
#include "pacenote/engine.h"
#include "runtime/stateful_context.h"

namespace pacenote {

struct Session::State {
  explicit State(const std::shared_ptr<const pn::engine::Runtime>& runtime)
      : context(runtime),
        optional(runtime->engine().optional_inputs()),
        model_inputs(pn::api::names_of(runtime->engine().inputs())),
        input_names(pn::api::names_of(context.inputs())),
        output_names(pn::api::names_of(context.outputs())) {}

  pn::engine::StatefulContext context;
  pn::engine::OptionalValues optional;
  std::vector<std::string> model_inputs, input_names, output_names;
};

Session::Session(const Engine& engine) : state_(std::make_unique<State>(detail::Access::runtime(engine))) {}
Session::Session(Session&&) noexcept = default;
Session& Session::operator=(Session&&) noexcept = default;
Session::~Session() = default;

std::vector<TensorInfo> Session::inputs() const { return pn::api::infos_of(state_->context.inputs()); }
std::vector<TensorInfo> Session::outputs() const { return pn::api::infos_of(state_->context.outputs()); }
void Session::reset() { state_->context.reset(); }

Tensors Session::run(const Tensors& inputs) {
  for (const auto& [name, tensor] : inputs) {
    if (std::ranges::count(state_->model_inputs, name) > std::ranges::count(state_->input_names, name)) {
      pn::fail("The session keeps '{}' itself. Leave it out, or run the engine without a session.", name);
    }
  }
  const std::vector<pn::Tensor> all = pn::api::in_order(state_->input_names, state_->optional, inputs);
  const auto optional = all.begin() + std::ssize(state_->input_names);
  return pn::api::by_name(state_->output_names, state_->context.run({all.begin(), optional}, {optional, all.end()}));
}

}  // namespace pacenote
