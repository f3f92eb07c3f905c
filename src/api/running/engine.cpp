#include "pacenote/engine.h"

#include <algorithm>

#include "api/running/bridge.h"

namespace pacenote {
namespace {

constexpr size_t kUnbound = SIZE_MAX;  // As a size, since an empty input may be bound to null.

using pn::api::infos_of;

size_t port_named(const std::vector<pn::Port>& ports, std::string_view name) {
  const auto port = std::ranges::find(ports, name, &pn::Port::name);
  if (port == ports.end()) {
    pn::engine::match_names(pn::api::names_of(ports), {std::string(name)});
    pn::fail("The model has no tensor '{}'. Give its name in full.", name);
  }
  return port - ports.begin();
}

pn::Binding checked_binding(const pn::Port& port, const pn::Binding& binding) {
  if (binding.bytes != port.bytes()) {
    pn::fail("'{}' is {} {}, which takes {} bytes, not {}.", port.name, name_of(port.type), pn::shape_text(port.shape),
             port.bytes(), binding.bytes);
  }
  if (binding.bytes > 0 && !binding.data) pn::fail("'{}' cannot be bound to a null pointer.", port.name);
  return binding;
}

}  // namespace

struct Engine::State {
  std::shared_ptr<const pn::engine::Runtime> runtime;
  std::vector<TensorInfo> inputs, outputs;
};

Engine detail::Access::wrap(std::shared_ptr<const pn::engine::Runtime> runtime) {
  const pn::engine::Engine& held = runtime->engine();
  return Engine(std::make_shared<Engine::State>(
      Engine::State{std::move(runtime), infos_of(held.inputs()), infos_of(held.outputs())}));
}

const std::shared_ptr<const pn::engine::Runtime>& detail::Access::runtime(const Engine& engine) {
  return engine.state_->runtime;
}

Engine Engine::load(const std::filesystem::path& path, int device) {
  return detail::Access::wrap(std::make_shared<pn::engine::Runtime>(pn::engine::read_engine(path), device));
}

Engine Engine::from_bytes(std::string_view bytes, int device) {
  return detail::Access::wrap(
      std::make_shared<pn::engine::Runtime>(pn::engine::parse_engine(bytes, "(in memory)"), device));
}

void Engine::save(const std::filesystem::path& path) const { save_engine(state_->runtime->engine(), path); }
std::string Engine::bytes() const { return engine_bytes(state_->runtime->engine()); }
const std::vector<TensorInfo>& Engine::inputs() const { return state_->inputs; }
const std::vector<TensorInfo>& Engine::outputs() const { return state_->outputs; }
const std::string& Engine::backend() const { return state_->runtime->engine().backend; }
const std::string& Engine::build_route() const { return state_->runtime->engine().route; }
const std::map<std::string, std::string>& Engine::metadata() const { return state_->runtime->engine().metadata; }

std::vector<TensorInfo> Engine::optional_inputs() const {
  std::vector<pn::Port> ports;
  for (const auto& [name, kind, fallback] : state_->runtime->engine().optional_inputs()) {
    if (kind != pn::OptionalInput::Kind::Presence) ports.push_back({name, fallback.type(), fallback.shape()});
  }
  return infos_of(ports);
}

std::vector<Profile> Engine::profiles() const {
  std::vector<Profile> named;
  for (const pn::engine::Profile& profile : state_->runtime->engine().profiles()) {
    Profile& range = named.emplace_back();
    for (size_t i = 0; i < inputs().size(); ++i) {
      range.min[inputs()[i].name] = profile.min[i];
      range.opt[inputs()[i].name] = profile.opt[i];
      range.max[inputs()[i].name] = profile.max[i];
    }
  }
  return named;
}

struct Context::State {
  explicit State(const Engine& engine)
      : context(detail::Access::runtime(engine)),
        optional(context.runtime().engine().optional_inputs()),
        input_names(pn::api::names_of(engine.inputs())),
        output_names(pn::api::names_of(engine.outputs())) {
    clear_bindings();
  }

  void clear_bindings() {
    inputs.assign(input_names.size(), {.bytes = kUnbound});
    outputs.assign(output_names.size(), {});
    bound_optional.clear();
    progress = Progress::Idle;
  }

  void set_shapes(const pn::engine::InputShapes& shapes) {
    if (std::ranges::equal(context.inputs(), shapes, {}, &pn::Port::shape)) return;
    context.set_shapes(shapes);
    clear_bindings();
  }

  [[nodiscard]] pn::Memory checked(Memory where) const {
    if (where == Memory::Device && context.runtime().memory() == pn::Memory::Host) {
      pn::fail("A CPU engine cannot use device memory. Bind host memory.");
    }
    return where == Memory::Device ? pn::Memory::Device : pn::Memory::Host;
  }

  void bind_optional(const pn::OptionalInput& input, const void* data, size_t bytes, Memory where) {
    if (data == nullptr) {
      bound_optional.erase(input.name);
      return;
    }
    if (where != Memory::Host) pn::fail("The optional input '{}' is on a GPU. Move it to host memory.", input.name);
    const pn::Port port{input.name, input.fallback.type(), input.fallback.shape()};
    auto* elements = static_cast<std::byte*>(checked_binding(port, {const_cast<void*>(data), bytes}).data);
    bound_optional[port.name] = pn::Tensor(port.type, port.shape, {std::shared_ptr<void>(), elements});
  }

  void refuse_host_tail() const {
    if (!context.has_host_tail()) return;
    pn::fail("This engine has format 1 and ends on the host, so its outputs cannot be bound. Use Context::run.");
  }

  [[nodiscard]] std::vector<pn::Port> measured_outputs() const {
    refuse_host_tail();
    if (progress != Progress::Done)
      pn::fail("No finished run holds these outputs. Call enqueue, and then synchronize.");
    return context.measured_outputs();
  }

  enum class Progress : uint8_t { Idle, Enqueued, Done };

  pn::engine::Context context;
  pn::engine::OptionalValues optional;
  pn::engine::NamedTensors bound_optional;  // Over the caller's memory.
  Progress progress = Progress::Idle;
  std::vector<std::string> input_names, output_names;
  std::vector<pn::Binding> inputs, outputs;
};

Context::Context(const Engine& engine) : state_(std::make_unique<State>(engine)) {}
Context::Context(Context&&) noexcept = default;
Context& Context::operator=(Context&&) noexcept = default;
Context::~Context() = default;

Tensors Context::run(const Tensors& inputs) {
  const std::vector<pn::Tensor> ordered = pn::api::in_order(state_->input_names, state_->optional, inputs);
  pn::engine::InputShapes shapes = pn::engine::shapes_of(ordered);
  shapes.resize(state_->input_names.size());
  state_->set_shapes(shapes);
  state_->progress = State::Progress::Idle;
  return pn::api::by_name(state_->output_names, state_->context.run(ordered));
}

void Context::set_shapes(const Shapes& shapes) {
  const std::vector<pn::Port>& ports = state_->context.inputs();
  state_->set_shapes(pn::engine::with_shapes(ports, pn::engine::shapes_of(ports), {shapes.begin(), shapes.end()}));
}

std::vector<TensorInfo> Context::inputs() const { return infos_of(state_->context.inputs()); }
std::vector<TensorInfo> Context::outputs() const { return infos_of(state_->context.outputs()); }

void Context::bind_input(std::string_view name, const void* data, size_t bytes, Memory where) {
  if (const pn::OptionalInput* input = state_->optional.find(name))
    return state_->bind_optional(*input, data, bytes, where);
  const std::vector<pn::Port>& ports = state_->context.inputs();
  const size_t index = port_named(ports, name);
  state_->inputs[index] = checked_binding(ports[index], {const_cast<void*>(data), bytes, state_->checked(where)});
}

void Context::bind_output(std::string_view name, void* data, size_t bytes, Memory where) {
  state_->refuse_host_tail();
  const std::vector<pn::Port>& ports = state_->context.outputs();
  const size_t index = port_named(ports, name);
  if (pn::engine::is_measured(ports[index])) {
    pn::fail("The shape of '{}' depends on the data, so it cannot be bound. Use Context::run, or read_output.", name);
  }
  state_->outputs[index] = checked_binding(ports[index], {data, bytes, state_->checked(where)});
}

void Context::enqueue(Stream stream) {
  const std::vector<pn::Port>& ports = state_->context.inputs();
  const auto unbound = std::ranges::find(state_->inputs, kUnbound, &pn::Binding::bytes);
  if (unbound != state_->inputs.end()) {
    pn::fail("The input '{}' is not bound. Call bind_input.", ports[unbound - state_->inputs.begin()].name);
  }
  state_->context.enqueue_bound(state_->inputs, state_->optional.for_run(state_->bound_optional), state_->outputs,
                                stream);
  state_->progress = State::Progress::Enqueued;
}

void Context::synchronize(Stream stream) {
  const bool has_run = std::exchange(state_->progress, State::Progress::Idle) != State::Progress::Idle;
  state_->context.session().synchronize(stream);
  if (has_run) state_->progress = State::Progress::Done;
}

std::vector<TensorInfo> Context::measured_outputs() const { return infos_of(state_->measured_outputs()); }

void Context::read_output(std::string_view name, void* data, size_t bytes, Memory where, Stream stream) {
  const std::vector<pn::Port> ports = state_->measured_outputs();
  const size_t index = port_named(ports, name);
  if (!pn::engine::is_measured(state_->context.outputs()[index])) {
    pn::fail("The shape of '{}' is known before the run. Call bind_output for it.", name);
  }
  const pn::Binding binding = checked_binding(ports[index], {data, bytes, state_->checked(where)});
  state_->context.session().read_output(index, binding.data, binding.where, stream);
}

}  // namespace pacenote
