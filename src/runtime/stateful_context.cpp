#include "runtime/stateful_context.h"

namespace pn::engine {
namespace {

std::unique_ptr<Transfers> transfers_of(const Runtime& runtime) {
  const Accelerator* accelerator = find_accelerator(runtime.engine().backend);
  return accelerator ? accelerator->open_transfers(runtime.device()) : nullptr;
}

}  // namespace

StatefulContext::StatefulContext(std::shared_ptr<const Runtime> runtime)
    : context_(std::move(runtime), {.rooms = rooms_}),
      memory_(transfers_of(context_.runtime())),
      pairs_(state_pairs(context_.runtime().engine())),
      held_(pairs_.size()) {
  const Engine& engine = context_.runtime().engine();
  if (pairs_.empty()) {
    fail("No output of this engine feeds an input, so it has no state to keep. Build it with --state=INPUT:OUTPUT.");
  }
  if (engine.format1) fail("An engine of format 1 with several shapes has no sessions. Build it again.");
  for (size_t i = 0; i < pairs_.size(); ++i) held_[i].room = &(*rooms_)[pairs_[i].input];
  for (size_t i = 0; i < context_.inputs().size(); ++i) {
    if (std::ranges::count(pairs_, i, &StatePair::input) > 0) continue;
    inputs_.push_back(context_.inputs()[i]);
    input_places_.push_back(i);
  }
  for (size_t i = 0; i < context_.outputs().size(); ++i) {
    if (std::ranges::count(pairs_, i, &StatePair::output) > 0) continue;
    outputs_.push_back(context_.outputs()[i]);
    output_places_.push_back(i);
  }
  results_.resize(outputs_.size());
}

void StatefulContext::reset() {
  has_started_ = false;
  for (const Held& held : held_) held.room->is_current = false;
}

Binding StatefulContext::bind(flow::Buffer& buffer, const Port& port) {
  const flow::Place place = memory_.reserve(buffer, port.bytes());
  return {place.data, place.bytes, place.where};
}

/// Fresh pages would cost a good part of a token's time, so a result that the caller has let go of is written again.
Tensor StatefulContext::unused_output(size_t index, const Port& port) {
  auto& [older, newer] = results_[index];
  std::swap(older, newer);
  if (newer.storage().use_count() != 1 || newer.shape() != port.shape) newer = Tensor(port.type, port.shape);
  return newer;
}

/// Another profile's plan may read a cache as it reads any input.
void StatefulContext::leave_rooms() {
  for (size_t i = 0; i < pairs_.size(); ++i) {
    CacheRoom& room = *held_[i].room;
    if (!room.is_current) continue;
    const Binding dense = bind(held_[i].present, context_.inputs()[pairs_[i].input]);
    const int64_t line = static_cast<int64_t>(dense.bytes) / std::max<int64_t>(room.lines, 1);
    memory_.copy_runs(dense.data, line, room.buffer.data.get(), room.pitch, line, room.lines, nullptr);
    room.is_current = false;
  }
  memory_.wait(nullptr);
}

void StatefulContext::refuse_full_cache() const {
  const std::vector<Profile> profiles = context_.runtime().engine().profiles();
  for (size_t i = 0; i < pairs_.size(); ++i) {
    const size_t input = pairs_[i].input;
    const auto holds_it = [&](const Profile& profile) {
      return std::ranges::equal(held_[i].shape, profile.max[input], std::less_equal());
    };
    if (std::ranges::any_of(profiles, holds_it)) continue;
    fail(
        "The cache is full: '{}' has grown to {}, and the engine takes at most {}. Call reset(), or build with a "
        "larger "
        "--maxShapes.",
        context_.inputs()[input].name, shape_text(held_[i].shape), shape_text(profiles[0].max[input]));
  }
}

void StatefulContext::choose_shapes(const std::vector<Tensor>& inputs) {
  InputShapes& shapes = shapes_;
  shapes.resize(context_.inputs().size());
  for (size_t i = 0; i < inputs.size(); ++i) shapes[input_places_[i]] = inputs[i].shape();
  if (has_started_) {
    for (size_t i = 0; i < pairs_.size(); ++i) shapes[pairs_[i].input] = held_[i].shape;
    try {
      return context_.set_shapes(shapes);
    } catch (const Error&) {
      refuse_full_cache();
      throw;
    }
  }
  for (const StatePair& pair : pairs_) shapes[pair.input].clear();
  std::exception_ptr first_refusal;
  for (const Variant& variant : context_.runtime().engine().variants) {
    try {
      return context_.set_shapes(with_first_state(variant.signature, pairs_, shapes));
    } catch (const Error&) {
      if (!first_refusal) first_refusal = std::current_exception();
    }
  }
  std::rethrow_exception(first_refusal);
}

std::vector<Tensor> StatefulContext::run(const std::vector<Tensor>& inputs, std::span<const Tensor> optional) {
  std::vector<Binding> sources(context_.inputs().size());
  for (size_t i = 0; i < inputs.size(); ++i) {
    if (inputs[i].type() != inputs_[i].type) {
      fail("The input '{}' must be {}, not {}. Convert it.", inputs_[i].name, name_of(inputs_[i].type),
           name_of(inputs[i].type()));
    }
    sources[input_places_[i]] = {const_cast<std::byte*>(inputs[i].data()), inputs[i].bytes().size()};
  }
  choose_shapes(inputs);
  if (std::exchange(profile_, context_.profile()) != context_.profile()) leave_rooms();

  std::vector<Binding> targets(context_.outputs().size());
  for (size_t i = 0; i < pairs_.size(); ++i) {
    const auto [input, output] = pairs_[i];
    Held& held = held_[i];
    const Port& port = context_.inputs()[input];
    if (!has_started_) {
      held.shape = port.shape;
      if (port.bytes() > 0) held.present = {};  // New memory is filled with zeros.
    }
    held.room->was_written = false;
    sources[input] = bind(held.room->is_current ? held.room->buffer : held.present, port);
    if (!held.room->is_current && !is_measured(context_.outputs()[output])) {
      targets[output] = bind(held.next, context_.outputs()[output]);
    }
  }
  std::vector<Tensor> outputs(outputs_.size());
  for (size_t i = 0; i < outputs.size(); ++i) {
    const Port& port = context_.outputs()[output_places_[i]];
    if (is_measured(port)) continue;
    outputs[i] = unused_output(i, port);
    targets[output_places_[i]] = {outputs[i].data(), outputs[i].bytes().size()};
  }
  context_.enqueue_bound(sources, optional, targets, nullptr);
  context_.session().synchronize(nullptr);
  return collect(std::move(outputs));
}

/// Reads what could not be bound, and lets the new state take over.
std::vector<Tensor> StatefulContext::collect(std::vector<Tensor> outputs) {
  Session& session = context_.session();
  const bool measures = std::ranges::any_of(context_.outputs(), is_measured);
  const std::vector<Port> measured = measures ? context_.measured_outputs() : std::vector<Port>{};
  const std::vector<Port>& found = measures ? measured : context_.outputs();
  bool has_read = measures;
  for (size_t i = 0; i < outputs.size(); ++i) {
    const size_t place = output_places_[i];
    if (!is_measured(context_.outputs()[place])) continue;
    outputs[i] = Tensor(found[place].type, found[place].shape);
    session.read_output(place, outputs[i].data(), Memory::Host, nullptr);
  }
  for (size_t i = 0; i < pairs_.size(); ++i) {
    const size_t place = pairs_[i].output;
    const bool was_bound = !held_[i].room->is_current && !is_measured(context_.outputs()[place]);
    if (was_bound || held_[i].room->was_written || found[place].bytes() == 0) continue;
    const Binding next = bind(held_[i].next, found[place]);
    session.read_output(place, next.data, next.where, nullptr);
    has_read = true;
  }
  if (has_read) session.synchronize(nullptr);
  for (size_t i = 0; i < pairs_.size(); ++i) {
    Held& held = held_[i];
    const Port& result = found[pairs_[i].output];
    // Optimum's merged decoders give the encoder's keys once, and empty outputs from then on.
    if (result.bytes() == 0) continue;
    held.shape = result.shape;
    held.room->is_current = held.room->was_written;
    if (!held.room->is_current) std::swap(held.present, held.next);
  }
  has_started_ = true;
  return outputs;
}

}  // namespace pn::engine
