#include "flow/interpreter.h"

#include <algorithm>

#include "flow/flow.h"
#include "reference/loop_watch.h"

namespace pn::flow {
namespace {

thread_local int loop_limits = 0;

}  // namespace

LoopLimit::LoopLimit() { ++loop_limits; }
LoopLimit::~LoopLimit() { --loop_limits; }
bool LoopLimit::applies() { return loop_limits > 0; }

Interpreter::Interpreter(const Script& script, std::vector<std::unique_ptr<Session>> blocks, BlockMemory& memory,
                         Destination destination)
    : script_(script),
      memory_(memory),
      destination_(std::move(destination)),
      symbols_(script.typical),
      slots_(script.slots.size()) {
  for (std::unique_ptr<Session>& session : blocks) blocks_.push_back({std::move(session)});
  for (size_t id = 0; id < slots_.size(); ++id) {
    const std::optional<Tensor>& constant = script.slots[id].constant;
    if (!constant) continue;
    const Place original{constant->storage().get(), constant->bytes().size(), Memory::Host, constant->data()};
    Place& place = slots_[id].place = original;
    if (memory.kind() == Memory::Host) continue;
    place = memory.reserve(slots_[id].buffer, original.bytes);
    place.on_host = original.on_host;
    memory.copy(place.data, place.where, original, nullptr);
  }
  memory.wait(nullptr);
}

void Interpreter::set_sizes(SymbolValues values) {
  for (const int32_t index : script_.given) {
    if (index < std::ssize(values)) symbols_[index] = values[index];
  }
}

void Interpreter::run(Stream stream, bool profiling) {
  stream_ = memory_.chosen(stream);
  profiling_ = profiling;
  for (BlockState& block : blocks_) block.times.clear();
  follow(0);
}

void Interpreter::settle(Stream stream) {
  std::exception_ptr failure;
  bool waited = false;
  for (BlockState& block : blocks_) {
    if (!std::exchange(block.is_running, false)) continue;
    waited = true;
    try {
      block.session->synchronize(memory_.chosen(stream));
    } catch (const Error&) {
      if (!failure) failure = std::current_exception();  // The others must not keep their faults for the next run.
    }
  }
  if (failure) std::rethrow_exception(failure);
  if (!waited) memory_.wait(stream);
}

std::vector<StepInfo> Interpreter::steps() const {
  std::vector<StepInfo> all;
  for (const BlockState& block : blocks_) std::ranges::move(block.session->steps(), std::back_inserter(all));
  return all;
}

std::vector<double> Interpreter::step_times() const {
  std::vector<double> all;
  for (const BlockState& block : blocks_) {
    const size_t end = all.size() + block.session->steps().size();
    all.insert(all.end(), block.times.begin(), block.times.end());
    all.resize(end);
  }
  return all;
}

void Interpreter::follow(RoutineId routine) {
  for (const Step& step : script_.routines[routine]) std::visit([this](const auto& kind) { take(kind); }, step);
}

void Interpreter::resize(const step::Run& run, BlockState& block) {
  const auto present = [&](int32_t index) { return symbols_[index]; };
  if (block.is_sized && std::ranges::equal(run.symbols, block.sizes, {}, present)) return;
  block.is_sized = false;
  block.session->set_sizes(symbols_);
  block.sizes.resize(run.symbols.size());
  std::ranges::transform(run.symbols, block.sizes.begin(), present);
  block.inputs.resize(run.inputs.size());
  block.outputs.resize(run.outputs.size());
  for (size_t i = 0; i < run.inputs.size(); ++i) block.inputs[i].bytes = run.input_bytes[i].at(symbols_);
  for (size_t i = 0; i < run.outputs.size(); ++i) block.outputs[i].bytes = run.output_bytes[i].at(symbols_);
  block.is_sized = true;
}

void Interpreter::take(const step::Run& run) {
  BlockState& block = blocks_[run.block];
  resize(run, block);
  for (size_t i = 0; i < run.inputs.size(); ++i) {
    const Place& input = place(run.inputs[i]);
    PN_CHECK(input.bytes == block.inputs[i].bytes);
    block.inputs[i] = {input.data, input.bytes, input.where};
  }
  for (size_t i = 0; i < run.outputs.size(); ++i) {
    const int32_t output = script_.slots[run.outputs[i]].output;
    Binding& binding = block.outputs[i];
    binding = {output == kNone || profiling_ ? nullptr : destination_(output, binding.bytes).data, binding.bytes,
               memory_.kind()};
  }
  if (profiling_) {
    profile(block);
  } else {
    block.session->enqueue_bound(block.inputs, block.outputs, stream_);
  }
  // On the host a block is done by now, and a fault had better stop the run at once.
  block.is_running = memory_.kind() == Memory::Device;
  if (!block.is_running) block.session->synchronize(stream_);
  if (!run.measured.empty()) settle(stream_);
  for (const int32_t index : run.measured) symbols_[index] = block.session->sizes()[index];
  for (size_t i = 0; i < run.outputs.size(); ++i) {
    const Binding& binding = block.outputs[i];
    place(run.outputs[i]) = memory_.place(binding.data ? binding.data : block.session->output_buffer(i),
                                          run.measured.empty() ? binding.bytes : run.output_bytes[i].at(symbols_));
  }
}

void Interpreter::profile(BlockState& block) {
  for (size_t i = 0; i < block.inputs.size(); ++i) {
    block.session->write_input(i, block.inputs[i].data, block.inputs[i].bytes, block.inputs[i].where, stream_);
  }
  settle(stream_);
  const std::vector<double> times = block.session->profiled_run();
  block.times.resize(times.size());
  std::ranges::transform(times, block.times, block.times.begin(), std::plus());
}

Scalar Interpreter::read(SlotId slot, int64_t element) {
  const Place& from = place(slot);
  const size_t size = size_of(script_.slots[slot].type);
  PN_CHECK(size <= sizeof(Scalar) && (element + 1) * size <= from.bytes);
  Scalar scalar;
  if (from.on_host) {
    std::memcpy(static_cast<void*>(&scalar), from.on_host + element * size, size);
  } else {
    memory_.copy(&scalar, Memory::Host, {from.data + element * size, size, from.where}, stream_);
    settle(stream_);
  }
  return scalar;
}

void Interpreter::hold(SlotId slot, Scalar scalar) {
  auto* data = reinterpret_cast<std::byte*>(&(slots_[slot].scalar = scalar));
  place(slot) = {data, std::min<size_t>(size_of(script_.slots[slot].type), sizeof scalar), Memory::Host, data};
}

void Interpreter::set(const Defined& symbol, int64_t value, const std::string& node, int64_t limit) {
  limit = std::min(limit, symbol.high);
  if (value < symbol.low || value > limit) {
    fail("The size that '{}' gives is {}, but must be from {} to {}. Check the inputs.", node, value, symbol.low,
         limit);
  }
  if (symbol.index != kNone) symbols_[symbol.index] = value;
}

void Interpreter::take(const step::Compute& compute) {
  const auto& [expr, operands] = compute.formula;
  scalars_.clear();
  for (const Instruction& step : expr.code) {
    if (step.function != Fn::Input) {
      scalars_.push_back(flow::compute(expr, step, scalars_));
    } else if (const Formula::Operand& operand = operands[step.integer]; operand.source == kNone) {
      scalars_.push_back({.int64 = operand.size.at(symbols_)});
    } else {
      scalars_.push_back(read(operand.source, operand.element));
    }
  }
  hold(compute.result, scalars_.back());
}

void Interpreter::take(const step::Measure& measure) {
  set(measure.symbol, read_integer(measure.value), measure.node, measure.limit.at(symbols_));
}

void Interpreter::take(const step::Check& check) {
  const Condition& condition = check.condition;
  if (condition.holds_at(symbols_)) return;
  const bool is_open = !condition.left.is_number() || !condition.right.is_number();
  fail("These inputs lead to {}, which cannot run at their sizes: {}{}.", check.place.empty() ? "a layer" : check.place,
       condition.reason,
       is_open ? fmt::format(" ({} is not {}{})", condition.left.at(symbols_),
                             condition.relation == Condition::Relation::AtMost ? "at most " : "",
                             condition.right.at(symbols_))
               : "");
}

void Interpreter::take(const step::Define& define) {
  numbers_.clear();
  for (const Size& value : define.values) numbers_.push_back(value.at(symbols_));
  for (size_t i = 0; i < numbers_.size(); ++i) set(define.symbols[i], numbers_[i], define.node);
  // A symbol that stands for several extents needs them to be equal.
  for (size_t i = 0; i < numbers_.size(); ++i) {
    if (const int32_t index = define.symbols[i].index; index != kNone && symbols_[index] != numbers_[i]) {
      fail("'{}' gives the extents {} and {} where they must be equal.", define.node, numbers_[i], symbols_[index]);
    }
  }
}

void Interpreter::take(const step::Pass& pass) {
  for (size_t i = 0; i < pass.from.size(); ++i) place(pass.to[i]) = place(pass.from[i]);
}

void Interpreter::take(const step::Branch& branch) {
  follow(read_integer(branch.condition) != 0 ? branch.then : branch.otherwise);
}

void Interpreter::take(const step::Repeat& loop) {
  const int64_t trips = read_integer(loop.trips);
  const reference::LoopWatch watch;
  for (const SlotId whole : loop.wholes) place(whole) = memory_.reserve(slots_[whole].buffer, 0);
  for (const Defined& symbol : loop.part_sizes.symbols) set(symbol, symbol.low, loop.node);
  int64_t trip = 0;
  for (bool goes_on = read_integer(loop.starts) != 0; goes_on && trip < trips; ++trip) {
    if (LoopLimit::applies()) watch.check(loop.node, trip, trips);
    hold(loop.trip, {.int64 = trip});
    follow(loop.body);
    goes_on = read_integer(loop.goes_on) != 0;
    collect(loop, trip);
    carry(loop);
  }
  for (const Defined& count : loop.counts) set(count, trip, loop.node);
  for (const Size& count : loop.expected_counts) set({kNone, count.at(symbols_), count.at(symbols_)}, trip, loop.node);
}

void Interpreter::collect(const step::Repeat& loop, int64_t trip) {
  const step::Define& sizes = loop.part_sizes;
  if (trip == 0) take(sizes);
  for (size_t i = 0; i < sizes.symbols.size(); ++i) {
    if (const int32_t index = sizes.symbols[i].index;
        index == kNone || symbols_[index] == sizes.values[i].at(symbols_)) {
      continue;
    }
    fail("The loop '{}' collects values whose shape changes in trip {}, so they cannot be stacked.", loop.node, trip);
  }
  for (size_t i = 0; i < loop.parts.size(); ++i) {
    const Place& part = place(loop.parts[i]);
    Place& whole = place(loop.wholes[i]);
    const size_t filled = whole.bytes;
    whole = memory_.reserve(slots_[loop.wholes[i]].buffer, filled + part.bytes, filled, stream_);
    memory_.copy(whole.data + filled, whole.where, part, stream_);
  }
}

/// Copies, since the next trip's blocks will write over what this one's gave.
void Interpreter::carry(const step::Repeat& loop) {
  take(loop.carried_sizes);
  places_.clear();
  scalars_.assign(loop.next.size(), {});
  const auto is_scalar = [&](size_t i) {
    return places_[i].where != memory_.kind() && places_[i].bytes == size_of(script_.slots[loop.carried[i]].type);
  };
  // One value may take another's place, so those are set aside first.
  for (size_t i = 0; i < loop.next.size(); ++i) {
    Place& next = places_.emplace_back(place(loop.next[i]));
    const auto is_its_source = [&](SlotId other) {
      return other != loop.carried[i] && slots_[other].buffer.data.get() == next.data;
    };
    if (is_scalar(i)) {
      scalars_[i] = read(loop.next[i]);
    } else if (std::ranges::any_of(loop.carried, is_its_source)) {
      const Place aside = memory_.reserve(slots_[loop.carried[i]].spare, next.bytes);
      memory_.copy(aside.data, aside.where, std::exchange(next, aside), stream_);
    }
  }
  for (size_t i = 0; i < loop.next.size(); ++i) {
    SlotState& slot = slots_[loop.carried[i]];
    if (is_scalar(i)) {
      hold(loop.carried[i], scalars_[i]);
    } else if (loop.next[i] != loop.carried[i]) {
      slot.place = memory_.reserve(slot.buffer, places_[i].bytes);
      memory_.copy(slot.place.data, slot.place.where, places_[i], stream_);
    }
  }
}

}  // namespace pn::flow
