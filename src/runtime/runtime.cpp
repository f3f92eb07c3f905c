#include "runtime/runtime.h"

namespace pn::engine {

Runtime::Runtime(Engine engine, int device) : engine_(std::move(engine)), device_(device) {
  if (engine_.format1) {
    format1_ = engine_.format1->load(engine_, device);
  } else {
    for (const Variant& variant : engine_.variants) {
      solvers_.emplace_back(variant.signature);
      executables_.push_back(variant.plan->load(device));
    }
  }
  if (engine_.file) engine_.file->release_pages();  // Most weights have now been packed or uploaded.
}

std::shared_ptr<const Runtime> load_variant(std::string_view backend, Variant variant, int device) {
  return std::make_shared<Runtime>(Engine{.backend = std::string(backend), .variants = {std::move(variant)}}, device);
}

size_t choose_profile(std::span<const Solver> solvers, const InputShapes& shapes, Solver::Solution& solution) {
  for (size_t i = 1; i < solvers.size(); ++i) {
    if (solvers[0].solve(shapes, solution) && solution.point == solvers[0].typical()) return 0;
    if (solvers[i].solve(shapes, solution) && solution.point == solvers[i].typical()) return i;
  }
  for (size_t i = 0; i < solvers.size(); ++i) {
    if (solvers[i].solve(shapes, solution)) return i;
  }
  const std::vector<Port> inputs = typical_ports(solvers[0].signature().inputs);
  std::vector<Profile> ranges;
  for (const Solver& solver : solvers) ranges.push_back(solver.signature().range());
  check_in_range(inputs, ranges, shapes);
  const auto within = std::ranges::find_if(ranges, [&](const Profile& range) { return range.contains(shapes); });
  fail("The shapes ({}) do not fit the model. {}", shapes_text(inputs, shapes),
       solvers[within - ranges.begin()].objection(shapes));
}

Context::Context(std::shared_ptr<const Runtime> runtime, SessionOptions options)
    : runtime_(std::move(runtime)),
      options_(std::move(options)),
      inputs_(runtime_->engine().inputs()),
      outputs_(runtime_->engine().outputs()),
      sessions_(runtime_->executables_.size()) {
  if (runtime_->format1_) {
    format1_ = runtime_->format1_(options_);
    has_host_tail_ = !runtime_->engine().format1->host_nodes().empty();
  }
  select(shapes_of(inputs_));
}

void Context::set_shapes(const InputShapes& shapes) {
  if (!std::ranges::equal(inputs_, shapes, {}, &Port::shape)) select(shapes);
}

void Context::select(const InputShapes& shapes) {
  if (format1_) {
    format1_->set_shapes(shapes);
    session_ = &format1_->session();
    outputs_ = format1_->outputs();
  } else {
    const size_t profile = choose_profile(runtime_->solvers_, shapes, solution_);
    std::unique_ptr<Session>& session = sessions_[profile];
    if (!session) session = runtime_->executables_[profile]->create_session(options_);
    try {
      session->set_sizes(solution_.point);
    } catch (const std::exception&) {
      // Memory ran out, perhaps after some buffers had changed.
      if (session.get() == session_) session->set_sizes(*runtime_->solvers_[profile].solve(shapes_of(inputs_)));
      throw;
    }
    profile_ = profile;
    session_ = session.get();
    runtime_->solvers_[profile].shape_outputs(solution_, outputs_);
  }
  for (size_t i = 0; i < shapes.size(); ++i) inputs_[i].shape = shapes[i];
  holds_fallbacks_ = false;
  if (runtime_->engine().optional_inputs().empty()) return;
  send_optional_inputs({}, nullptr);
  session().synchronize(nullptr);  // The next run may be on another stream.
}

void Context::send_optional_inputs(std::span<const Tensor> values, Stream stream) {
  if (std::exchange(holds_fallbacks_, values.empty()) && values.empty()) return;
  const std::vector<OptionalInput>& optional = runtime_->engine().optional_inputs();
  for (size_t i = 0; i < optional.size(); ++i) {
    const Tensor& value = values.empty() ? optional[i].fallback : values[i];
    session().write_input(inputs_.size() + i, value.data(), value.byte_size(), Memory::Host, stream);
  }
}

void Context::enqueue_bound(std::span<const Binding> inputs, std::span<const Tensor> optional,
                            std::span<const Binding> outputs, Stream stream) {
  if (runtime_->engine().optional_inputs().empty()) return session().enqueue_bound(inputs, outputs, stream);
  send_optional_inputs(optional, stream);
  std::vector<Binding> all(inputs.begin(), inputs.end());
  for (const OptionalInput& input : runtime_->engine().optional_inputs()) {
    all.push_back({session().input_buffer(all.size()), input.fallback.bytes().size(), runtime_->memory()});
  }
  session().enqueue_bound(all, outputs, stream);
}

std::vector<Port> Context::measured_outputs() const {
  std::vector<Port> ports = outputs_;
  for (size_t i = 0; i < ports.size(); ++i) {
    if (!is_measured(ports[i])) continue;
    if (format1_) fail("An engine of format 1 works out '{}' on the host. Run it on host memory.", ports[i].name);
    ports[i].shape = runtime_->solvers_[profile_].signature().outputs[i].shape.at(session_->sizes());
  }
  return ports;
}

void Context::send_inputs(const std::vector<Tensor>& all) {
  const size_t optional = runtime_->engine().optional_inputs().size();
  const std::span inputs = std::span(all).first(all.size() == inputs_.size() + optional ? inputs_.size() : all.size());
  if (!std::ranges::equal(inputs_, inputs, {}, &Port::shape, &Tensor::shape)) {
    select(shapes_of(std::vector(inputs.begin(), inputs.end())));
  }
  for (size_t i = 0; i < inputs.size(); ++i) {
    const Port& port = inputs_[i];
    if (inputs[i].type() != port.type) {
      fail("The input '{}' must be {}, not {}. Convert it.", port.name, name_of(port.type), name_of(inputs[i].type()));
    }
  }
  for (size_t i = 0; i < inputs.size(); ++i) {
    session().write_input(i, inputs[i].data(), inputs[i].byte_size(), Memory::Host, nullptr);
  }
  send_optional_inputs(std::span(all).subspan(inputs.size()), nullptr);
}

void Context::write_inputs(const std::vector<Tensor>& inputs) {
  send_inputs(inputs);
  session().synchronize(nullptr);
}

std::vector<Tensor> Context::read_outputs(Stream stream) {
  if (format1_) return format1_->read_outputs(stream);
  std::vector<Port> measured;
  if (std::ranges::any_of(outputs_, is_measured)) {
    session().synchronize(stream);
    measured = measured_outputs();
  }
  std::vector<Tensor> outputs;
  outputs.reserve(outputs_.size());
  for (const Port& port : measured.empty() ? outputs_ : measured) outputs.emplace_back(port.type, port.shape);
  for (size_t i = 0; i < outputs.size(); ++i) session().read_output(i, outputs[i].data(), Memory::Host, stream);
  session().synchronize(stream);
  return outputs;
}

std::vector<Tensor> Context::run(const std::vector<Tensor>& inputs) {
  send_inputs(inputs);
  session().enqueue(nullptr);
  return read_outputs();
}

}  // namespace pn::engine
