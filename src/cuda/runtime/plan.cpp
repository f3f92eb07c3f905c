#include "cuda/runtime/plan.h"

#include <map>
#include <mutex>

#include "base/hash.h"
#include "cuda/runtime/residents.h"
#include "cuda/runtime/session.h"
#include "graph/symbols.h"

namespace pn::cuda {
namespace {

constexpr uint32_t kPlanVersion = 2;

/// Successive plans share most of their constants, so each is hashed once.
std::string digest_of(const Tensor& constant) {
  struct Known {
    std::weak_ptr<std::byte> storage;
    std::string digest;
  };
  static std::mutex mutex;
  static std::map<std::pair<const std::byte*, int64_t>, Known> known;
  static size_t next_sweep = 1024;
  const std::scoped_lock lock(mutex);
  if (known.size() >= next_sweep) {
    std::erase_if(known, [](const auto& entry) { return entry.second.storage.expired(); });
    next_sweep = 2 * known.size() + 1024;
  }
  Known& entry = known[{constant.data(), constant.byte_size()}];
  if (entry.storage.expired()) entry = {constant.storage(), sha256(constant.bytes())};
  return entry.digest;
}

bool points_inside(const Pointer& pointer, const Program& program, const Schedule& schedule) {
  const auto index = static_cast<size_t>(pointer.index);
  const int64_t offset = pointer.offset.low();
  switch (pointer.space) {
    case Pointer::Space::Arena:
      return index < schedule.buffers.size() && offset <= schedule.buffers[index].bytes.high();
    case Pointer::Space::Constant:
      return index < program.constants.size() && offset <= program.constant_bytes(index);
    case Pointer::Space::Input:
      return index < program.inputs.size() && offset <= program.inputs[index].bytes().high();
    case Pointer::Space::Output:
      return index < program.outputs.size() && offset <= program.outputs[index].bytes().high();
    case Pointer::Space::Words:
      return offset < std::ssize(schedule.words) * 4;
    case Pointer::Space::Number:
      return pointer.offset.is_number() && offset >= 0 && offset <= UINT32_MAX;
    default:
      return pointer.space == Pointer::Space::Report;
  }
}

bool is_well_formed(const LibraryCall& call, const Launch& launch) {
  const op::Window& window = call.window;
  return call.input.size() == 4 && call.weights.size() == 4 && call.result.size() == 4 &&
         call.row_strides.size() == 3 && window.strides.size() == 2 && window.dilations.size() == 2 &&
         window.pad_before.size() == 2 && call.choice >= 0 && launch.arguments.size() == 6;
}

bool is_consistent(const Program& program, const Schedule& schedule) {
  const auto are_before = [](const std::vector<int32_t>& others, int32_t own) {
    return std::ranges::all_of(others, [&](int32_t other) { return other >= 0 && other < own; });
  };
  for (int32_t i = 0; i < std::ssize(schedule.buffers); ++i) {
    if (schedule.buffers[i].bytes.high() < 0 || !are_before(schedule.buffers[i].below, i)) return false;
  }
  for (int32_t i = 0; i < std::ssize(schedule.launches); ++i) {
    const Launch& launch = schedule.launches[i];
    if (static_cast<size_t>(launch.kernel) >= program.kernels.size() || !are_before(launch.after, i)) return false;
    if (const auto& call = program.kernels[launch.kernel].call; call && !is_well_formed(*call, launch)) return false;
    for (const Argument& argument : launch.arguments) {
      const auto* map = std::get_if<TensorMap>(&argument);
      if (map != nullptr && (map->byte_strides.size() + 1 != map->extents.size() || map->extents.size() > 5))
        return false;
      if (!points_inside(pointer_in(argument), program, schedule)) return false;
    }
  }
  const auto is_given = [&](const Symbol& symbol) {
    const Shape& values = schedule.rehearsal;
    return size_t(symbol.index) < values.size() && values[symbol.index] >= symbol.low &&
           values[symbol.index] <= symbol.high;
  };
  if (!schedule.rehearsal.empty() && !std::ranges::all_of(program.symbols, is_given)) return false;
  return schedule.steps.size() == schedule.launches.size();
}

bool is_consistent(const Program& program) {
  constexpr int32_t kMostSymbols = 1 << 16;
  const auto is_symbol = [&](int32_t index) { return std::ranges::count(program.symbols, index, &Symbol::index) == 1; };
  const auto has_a_place = [&](const auto& recipe) {
    return static_cast<size_t>(recipe.first) < program.constants.size();
  };
  return std::ranges::all_of(program.recipes, has_a_place) && !program.schedules.empty() &&
         program.schedules.back().most_work == INT64_MAX &&
         program.port_bytes.size() == program.inputs.size() + program.outputs.size() &&
         std::ranges::all_of(program.symbols,
                             [](const Symbol& one) { return one.index >= 0 && one.index < kMostSymbols; }) &&
         std::ranges::is_sorted(program.measured) && std::ranges::all_of(program.measured, is_symbol) &&
         std::ranges::all_of(program.schedules, [&](const Schedule& one) { return is_consistent(program, one); });
}

/// Version 1 had fixed sizes, and so one schedule.
Program read_first_version(Reader& reader) {
  Program program{.schedules = {{.buffers = {{}}}}};
  Schedule& only = program.schedules[0];
  reader(program.architecture, program.inputs, program.outputs, program.kernels, program.constants,
         only.buffers[0].bytes, only.launches, only.steps, program.graph_replay, program.most_shared_memory);
  for (const auto* ports : {&program.inputs, &program.outputs}) {
    for (const SizedPort& port : *ports) program.port_bytes.emplace_back(port.bytes().number());
  }
  return program;
}

class CudaPlan final : public Plan {
 public:
  explicit CudaPlan(Program program)
      : program_(new Program(std::move(program)), [](const Program* dying) {
          delete dying;
          drop_unused_constants();
        }) {}

  [[nodiscard]] const Program& program() const { return *program_; }
  [[nodiscard]] const std::vector<StepInfo>& steps() const override { return program_->typical_schedule().steps; }
  [[nodiscard]] int size_class(SymbolValues values) const override {
    return static_cast<int>(program_->schedule_at(values));
  }

  [[nodiscard]] int64_t activation_bytes() const override {
    const std::vector<ArenaBuffer>& buffers = program_->typical_schedule().buffers;
    Shape bytes;
    for (const ArenaBuffer& buffer : buffers) bytes.push_back(buffer.bytes.typical());
    return arena_offsets(buffers, bytes).back();
  }

  [[nodiscard]] int64_t weight_bytes() const override {
    int64_t bytes = 0;
    for (size_t i = 0; i < program_->constants.size(); ++i) bytes += program_->constant_bytes(i);
    return bytes;
  }

  [[nodiscard]] std::string fingerprint() const override {
    Writer writer;
    writer(program_->graph_replay, program_->most_shared_memory);
    for (const Schedule& one : program_->schedules) writer(one.most_work, one.buffers, one.launches, one.words);
    for (const Kernel& kernel : program_->kernels) writer(kernel.key);
    for (const Tensor& constant : program_->constants) writer(constant.count() > 0 ? digest_of(constant) : "");
    for (const auto& [index, recipe] : program_->recipes) {
      writer(index, recipe.packing);
      for (const Tensor& source : recipe.sources) writer(digest_of(source));
    }
    return sha256(writer.bytes());
  }

  void write(Writer& writer) const override { writer(kPlanVersion, *program_); }

  [[nodiscard]] std::shared_ptr<Executable> load(int device) const override { return load_program(program_, device); }

 private:
  std::shared_ptr<const Program> program_;
};

}  // namespace

std::shared_ptr<const Plan> make_plan(Program program) {
  PN_CHECK(is_consistent(program));
  for (const Kernel& kernel : program.kernels) PN_CHECK(kernel.cubin != nullptr);
  return std::make_shared<const CudaPlan>(std::move(program));
}

std::shared_ptr<const Plan> read_plan(Reader& reader) {
  const auto version = reader.read<uint32_t>();
  if (version == 0 || version > kPlanVersion) {
    fail("The engine's CUDA plan has version {}, and this Pacenote reads up to version {}. Upgrade, or build it again.",
         version, kPlanVersion);
  }
  Program program = version == 1 ? read_first_version(reader) : reader.read<Program>();
  Reader::require(is_consistent(program));
  return std::make_shared<const CudaPlan>(std::move(program));
}

const Program& program_of(const Plan& plan) { return dynamic_cast<const CudaPlan&>(plan).program(); }

}  // namespace pn::cuda
