#include "engine/runtime.h"

#include <algorithm>

#include "base/log.h"
#include "engine/padding.h"
#include "engine/specializer.h"

namespace pn::engine {
namespace {

template <class WithInputs>
bool has_shapes(const WithInputs& variant, const InputShapes& shapes) {
  return std::ranges::equal(variant.inputs, shapes, {}, &Port::shape);
}

void check_in_range(const Engine& engine, const InputShapes& shapes) {
  const std::vector<Port>& inputs = engine.main().inputs;
  if (shapes.size() != inputs.size()) fail("The engine takes {} inputs, not {}.", inputs.size(), shapes.size());
  std::string ranges;
  for (const Profile& profile : engine.profiles) {
    if (profile.contains(shapes)) return;
    ranges += fmt::format("{}{}", ranges.empty() ? "" : "; or ", range_text(inputs, profile));
  }
  fail("The shapes ({}) are outside the engine's range ({}). Build it with wider --minShapes and --maxShapes.",
       shapes_text(inputs, shapes), ranges);
}

}  // namespace

Runtime::Runtime(Engine engine, int device) : engine_(std::move(engine)), device_(device) {
  loaded_.push_back(std::make_shared<LoadedVariant>(LoadedVariant{engine_.main(), engine_.main().plan->load(device)}));
}

Runtime::~Runtime() = default;

std::shared_ptr<const LoadedVariant> Runtime::find_loaded(const InputShapes& shapes) const {
  const std::lock_guard lock(cache_mutex_);
  const auto found = std::ranges::find_if(loaded_, [&](const auto& one) { return has_shapes(one->variant, shapes); });
  if (found == loaded_.end()) return nullptr;
  loaded_.splice(loaded_.begin(), loaded_, found);
  return loaded_.front();
}

std::shared_ptr<const LoadedVariant> Runtime::variant_for(const InputShapes& shapes) const {
  if (auto loaded = find_loaded(shapes)) return loaded;
  check_in_range(engine_, shapes);
  const std::lock_guard compiling(compile_mutex_);
  if (auto loaded = find_loaded(shapes)) return loaded;

  std::optional<Variant> variant = engine_.find_variant(shapes);
  if (!variant) {
    const std::string text = shapes_text(engine_.main().inputs, shapes);
    if (!Specializer::is_embedded(engine_)) {
      fail("The shapes ({}) do not fit the model: make the dimensions that its inputs share equal.", text);
    }
    log::info("The engine holds no plan for ({}), so one is made now{}. --prebuildShapes stores one.", text,
              Specializer::has_general_code(engine_) ? ", from its general kernels" : "");
    if (!specializer_) specializer_ = std::make_unique<Specializer>(engine_, device_);
    variant = specializer_->compile(shapes);
  }
  auto loaded = std::make_shared<const LoadedVariant>(LoadedVariant{*variant, variant->plan->load(device_)});
  const std::lock_guard lock(cache_mutex_);
  if (loaded_.size() == kCachedShapes) loaded_.pop_back();
  loaded_.push_front(loaded);
  return loaded;
}

Context::Context(std::shared_ptr<const Runtime> runtime, SessionOptions options)
    : runtime_(std::move(runtime)), options_(options) {
  set_shapes(runtime_->engine().profiles.front().opt);
}

void Context::set_shapes(const InputShapes& shapes) {
  if (!slots_.empty() && has_shapes(variant(), shapes)) return;
  const std::vector<PaddedShapes>& listed = runtime_->engine().padded;
  const auto found = std::ranges::find_if(listed, [&](const PaddedShapes& one) { return has_shapes(one, shapes); });
  select_slot(found == listed.end() ? shapes : found->planned);
  padded_.reset();
  if (found == listed.end()) return;
  const Variant& planned = slots_.front().loaded->variant;
  padded_variant_ = {found->inputs, found->outputs, planned.plan};
  padded_ = padded_session(*slots_.front().session, planned, *found);
}

void Context::select_slot(const InputShapes& shapes) {
  const auto found =
      std::ranges::find_if(slots_, [&](const Slot& slot) { return has_shapes(slot.loaded->variant, shapes); });
  if (found != slots_.end()) return slots_.splice(slots_.begin(), slots_, found);
  std::shared_ptr<const LoadedVariant> loaded = runtime_->variant_for(shapes);
  if (slots_.size() == kCachedShapes) slots_.pop_back();
  std::unique_ptr<Session> session = loaded->executable->create_session(options_);
  if (!runtime_->engine().padded.empty()) {
    // Padding is computed on too, so it must not hold rubbish.
    for (size_t i = 0; const Port& port : loaded->variant.inputs) {
      const Tensor zeros(port.type, port.shape);
      session->write_input(i++, zeros.data(), zeros.byte_size(), Memory::Host, nullptr);
      session->synchronize(nullptr);
    }
  }
  slots_.push_front({std::move(loaded), std::move(session)});
}

void Context::send_inputs(const std::vector<Tensor>& inputs) {
  set_shapes(shapes_of(inputs));
  for (size_t i = 0; i < inputs.size(); ++i) {
    const Port& port = variant().inputs[i];
    if (inputs[i].type() != port.type) {
      fail("The input '{}' must be {}, not {}. Convert it.", port.name, name_of(port.type), name_of(inputs[i].type()));
    }
  }
  for (size_t i = 0; i < inputs.size(); ++i) {
    session().write_input(i, inputs[i].data(), inputs[i].byte_size(), Memory::Host, nullptr);
  }
}

void Context::write_inputs(const std::vector<Tensor>& inputs) {
  send_inputs(inputs);
  session().synchronize(nullptr);
}

std::vector<Tensor> Context::read_outputs(Stream stream) {
  const Variant& present = variant();
  std::vector<Tensor> outputs;
  outputs.reserve(present.outputs.size());
  for (const Port& port : present.outputs) outputs.emplace_back(port.type, port.shape);
  for (size_t i = 0; i < outputs.size(); ++i) session().read_output(i, outputs[i].data(), Memory::Host, stream);
  session().synchronize(stream);
  return present.tail ? present.tail->run(outputs) : outputs;
}

std::vector<Tensor> Context::run(const std::vector<Tensor>& inputs) {
  send_inputs(inputs);
  session().enqueue(nullptr);
  return read_outputs();
}

}  // namespace pn::engine
