#include "pacenote/engine.h"

#include <algorithm>

#include "api/bridge.h"

namespace pacenote {
namespace {

constexpr size_t kUnbound = SIZE_MAX;  // As a size, since an empty input may be bound to null.

std::vector<TensorInfo> infos_of(const std::vector<pn::Port>& ports) {
  std::vector<TensorInfo> infos;
  infos.reserve(ports.size());
  for (const pn::Port& port : ports) infos.push_back({port.name, static_cast<DataType>(port.type), port.shape});
  return infos;
}

std::vector<TensorInfo> output_infos(const pn::engine::Variant& variant) {
  if (!variant.tail) return infos_of(variant.outputs);
  std::vector<TensorInfo> infos;
  for (const auto& output : variant.tail->outputs()) {
    infos.push_back({output.name, static_cast<DataType>(output.type), output.has_rank ? output.shape() : Shape{-1}});
  }
  return infos;
}

void bind_port(std::vector<pn::Binding>& bindings, const std::vector<pn::Port>& ports, std::string_view name,
               const pn::Binding& binding) {
  const size_t bytes = binding.bytes;
  const auto port = std::ranges::find(ports, name, &pn::Port::name);
  if (port == ports.end()) {
    pn::engine::match_names(pn::api::names_of(ports), {std::string(name)});
    pn::fail("The model has no tensor '{}'. Give its name in full.", name);
  }
  if (bytes != port->bytes()) {
    pn::fail("'{}' is {} {}, which takes {} bytes, not {}.", name, name_of(port->type), pn::shape_text(port->shape),
             port->bytes(), bytes);
  }
  if (bytes > 0 && !binding.data) pn::fail("'{}' cannot be bound to a null pointer.", name);
  bindings[port - ports.begin()] = binding;
}

}  // namespace

struct Engine::State {
  std::shared_ptr<const pn::engine::Runtime> runtime;
  std::vector<TensorInfo> inputs, outputs;
};

Engine detail::Access::wrap(std::shared_ptr<const pn::engine::Runtime> runtime) {
  const pn::engine::Variant& main = runtime->engine().main();
  return Engine(
      std::make_shared<Engine::State>(Engine::State{std::move(runtime), infos_of(main.inputs), output_infos(main)}));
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

std::vector<Profile> Engine::profiles() const {
  std::vector<Profile> named;
  for (const pn::engine::Profile& profile : state_->runtime->engine().profiles) {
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
        input_names(pn::api::names_of(engine.inputs())),
        output_names(pn::api::names_of(engine.outputs())) {
    clear_bindings();
  }

  void clear_bindings() {
    inputs.assign(input_names.size(), {.bytes = kUnbound});
    outputs.assign(output_names.size(), {});
  }

  void set_shapes(const pn::engine::InputShapes& shapes) {
    if (std::ranges::equal(context.variant().inputs, shapes, {}, &pn::Port::shape)) return;
    context.set_shapes(shapes);
    clear_bindings();
  }

  [[nodiscard]] pn::Memory checked(Memory where) const {
    if (where == Memory::Device && context.runtime().memory() == pn::Memory::Host) {
      pn::fail("A CPU engine cannot use device memory. Bind host memory.");
    }
    return where == Memory::Device ? pn::Memory::Device : pn::Memory::Host;
  }

  pn::engine::Context context;
  std::vector<std::string> input_names, output_names;
  std::vector<pn::Binding> inputs, outputs;
};

Context::Context(const Engine& engine) : state_(std::make_unique<State>(engine)) {}
Context::Context(Context&&) noexcept = default;
Context& Context::operator=(Context&&) noexcept = default;
Context::~Context() = default;

Tensors Context::run(const Tensors& inputs) {
  const std::vector<pn::Tensor> ordered = pn::api::in_order(state_->input_names, inputs);
  state_->set_shapes(pn::engine::shapes_of(ordered));
  return pn::api::by_name(state_->output_names, state_->context.run(ordered));
}

void Context::set_shapes(const Shapes& shapes) {
  const std::vector<pn::Port>& ports = state_->context.variant().inputs;
  state_->set_shapes(pn::engine::with_shapes(ports, pn::engine::shapes_of(ports), {shapes.begin(), shapes.end()}));
}

std::vector<TensorInfo> Context::inputs() const { return infos_of(state_->context.variant().inputs); }
std::vector<TensorInfo> Context::outputs() const { return output_infos(state_->context.variant()); }

void Context::bind_input(std::string_view name, const void* data, size_t bytes, Memory where) {
  bind_port(state_->inputs, state_->context.variant().inputs, name,
            {const_cast<void*>(data), bytes, state_->checked(where)});
}

void Context::bind_output(std::string_view name, void* data, size_t bytes, Memory where) {
  const pn::engine::Variant& variant = state_->context.variant();
  if (variant.tail) pn::fail("This model's outputs cannot be bound. {} Use Context::run.", variant.tail->reason());
  bind_port(state_->outputs, variant.outputs, name, {data, bytes, state_->checked(where)});
}

void Context::enqueue(Stream stream) {
  const std::vector<pn::Port>& ports = state_->context.variant().inputs;
  const auto unbound = std::ranges::find(state_->inputs, kUnbound, &pn::Binding::bytes);
  if (unbound != state_->inputs.end()) {
    pn::fail("The input '{}' is not bound. Call bind_input.", ports[unbound - state_->inputs.begin()].name);
  }
  state_->context.session().enqueue_bound(state_->inputs, state_->outputs, stream);
}

void Context::synchronize(Stream stream) { state_->context.session().synchronize(stream); }

}  // namespace pacenote
