#include "cuda/runtime/plan.h"

#include <map>
#include <mutex>

#include "base/hash.h"
#include "cuda/runtime/residents.h"
#include "cuda/runtime/session.h"

namespace pn::cuda {
namespace {

constexpr uint32_t kPlanVersion = 1;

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

bool points_inside(const Pointer& pointer, const Program& program) {
  const auto index = static_cast<size_t>(pointer.index);
  switch (pointer.space) {
    case Pointer::Space::Arena:
      return pointer.offset <= program.arena_bytes;
    case Pointer::Space::Constant:
      return index < program.constants.size() && pointer.offset <= program.constants[index].byte_size();
    case Pointer::Space::Input:
      return index < program.inputs.size() && pointer.offset <= program.inputs[index].bytes();
    case Pointer::Space::Output:
      return index < program.outputs.size() && pointer.offset <= program.outputs[index].bytes();
    default:
      return pointer.space == Pointer::Space::Fault;
  }
}

bool is_well_formed(const LibraryCall& call, const Launch& launch) {
  const op::Window& window = call.window;
  return call.input.size() == 4 && call.weights.size() == 4 && call.result.size() == 4 &&
         call.row_strides.size() == 3 && window.strides.size() == 2 && window.dilations.size() == 2 &&
         window.pad_before.size() == 2 && call.choice >= 0 && launch.arguments.size() == 6;
}

bool is_consistent(const Program& program) {
  if (program.steps.size() != program.launches.size() || program.arena_bytes < 0) return false;
  for (int32_t i = 0; i < std::ssize(program.launches); ++i) {
    const Launch& launch = program.launches[i];
    if (static_cast<size_t>(launch.kernel) >= program.kernels.size()) return false;
    if (const auto& call = program.kernels[launch.kernel].call; call && !is_well_formed(*call, launch)) return false;
    for (const int32_t earlier : launch.after) {
      if (earlier < 0 || earlier >= i) return false;
    }
    for (const Argument& argument : launch.arguments) {
      const auto* map = std::get_if<TensorMap>(&argument);
      if (map != nullptr && map->byte_strides.size() + 1 != map->extents.size()) return false;
      if (!points_inside(pointer_in(argument), program)) return false;
    }
  }
  return true;
}

class CudaPlan final : public Plan {
 public:
  explicit CudaPlan(Program program)
      : program_(new Program(std::move(program)), [](const Program* dying) {
          delete dying;
          drop_unused_constants();
        }) {}

  [[nodiscard]] const Program& program() const { return *program_; }
  [[nodiscard]] const std::vector<StepInfo>& steps() const override { return program_->steps; }
  [[nodiscard]] int64_t activation_bytes() const override { return program_->arena_bytes; }

  [[nodiscard]] int64_t weight_bytes() const override {
    int64_t bytes = 0;
    for (const Tensor& constant : program_->constants) bytes += constant.byte_size();
    return bytes;
  }

  [[nodiscard]] std::string fingerprint() const override {
    Writer writer;
    writer(program_->arena_bytes, program_->launches, program_->graph_replay, program_->most_shared_memory);
    for (const Kernel& kernel : program_->kernels) writer(kernel.key);
    for (const Tensor& constant : program_->constants) writer(digest_of(constant));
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
  if (const auto version = reader.read<uint32_t>(); version != kPlanVersion) {
    fail("The engine's CUDA plan has version {}, and this Pacenote reads version {}. Upgrade, or build it again.",
         version, kPlanVersion);
  }
  auto program = reader.read<Program>();
  Reader::require(is_consistent(program));
  return std::make_shared<const CudaPlan>(std::move(program));
}

const Program& program_of(const Plan& plan) { return dynamic_cast<const CudaPlan&>(plan).program(); }

}  // namespace pn::cuda
