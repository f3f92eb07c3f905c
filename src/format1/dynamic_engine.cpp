// Runs the engines of format 1 that have several shapes or a host tail. Each shape has a plan of its own: a stored one,
// that of a larger batch, or one that is made on first use from the stored model.
#include <list>
#include <mutex>

#include "base/fork.h"
#include "base/log.h"
#include "format1/difference.h"
#include "format1/sessions.h"
#include "format1/specializer.h"
#include "runtime/runtime.h"

namespace pn::engine::format1 {
namespace {

/// How many shapes are kept on the device, and how many a context keeps buffers for.
constexpr size_t kCachedShapes = 16;

struct StoredVariant {
  Variant variant;
  std::optional<importer::HostTail> tail;
};

StoredVariant parse_variant(std::string_view bytes, std::string_view backend) {
  Reader reader(bytes, ArchiveFormat::Format1);
  std::vector<Port> inputs;
  std::vector<Port> outputs;
  std::optional<importer::HostTail> tail;
  reader(inputs, outputs, tail);
  return {read_format1_variant(inputs, outputs, reader, backend), std::move(tail)};
}

std::vector<Port> outputs_of(const importer::HostTail& tail) {
  std::vector<Port> ports;
  for (const importer::Declaration& output : tail.outputs()) {
    ports.push_back({output.name, output.type, output.has_rank ? output.shape(kMeasured) : Shape{kMeasured}});
  }
  return ports;
}

struct LoadedShapes {
  InputShapes shapes;
  std::shared_ptr<const Runtime> runtime;
  std::optional<importer::HostTail> tail;
};

/// The plans on a device. Thread-safe.
class Plans {
 public:
  Plans(const Engine& engine, const Format1Parts& parts, const StoredVariant& main, int device)
      : engine_(engine), parts_(parts), main_(main), device_(device) {
    at(parts.profiles[0].opt);
  }

  [[nodiscard]] const Engine& engine() const { return engine_; }
  [[nodiscard]] const std::vector<PaddedShapes>& padded() const { return parts_.padded; }

  LoadedShapes at(const InputShapes& shapes) {
    if (auto loaded = find_loaded(shapes)) return *loaded;
    check_in_range(engine_.inputs(), parts_.profiles, shapes);
    const std::lock_guard planning(planning_mutex_);
    if (auto loaded = find_loaded(shapes)) return *loaded;
    LoadedShapes loaded = load(shapes);
    const std::lock_guard lock(cache_mutex_);
    if (loaded_.size() == kCachedShapes) loaded_.pop_back();
    return loaded_.emplace_front(std::move(loaded));
  }

 private:
  std::optional<LoadedShapes> find_loaded(const InputShapes& shapes) {
    const std::lock_guard lock(cache_mutex_);
    const auto found = std::ranges::find(loaded_, shapes, &LoadedShapes::shapes);
    if (found == loaded_.end()) return std::nullopt;
    loaded_.splice(loaded_.begin(), loaded_, found);
    return loaded_.front();
  }

  LoadedShapes load(const InputShapes& shapes) {
    if (shapes == parts_.profiles[0].opt)
      return {shapes, load_variant(engine_.backend, main_.variant, device_), main_.tail};
    for (const auto& [held, difference] : parts_.differences) {
      if (held != shapes) continue;
      const auto [variant, tail] = parse_variant(apply_difference(parts_.main_variant, difference), engine_.backend);
      Reader::require(variant.signature.range().opt == shapes);
      return {shapes, load_variant(engine_.backend, variant, device_), tail};
    }
    const std::string text = shapes_text(engine_.inputs(), shapes);
    if (!Specializer::is_embedded(engine_)) {
      fail("The shapes ({}) do not fit the model: make the dimensions that its inputs share equal.", text);
    }
    log::info("The engine holds no plan for ({}), so one is made now{}. One that is built again needs none.", text,
              Specializer::has_general_code(engine_) ? ", from its general kernels" : "");
    if (!specializer_) specializer_.emplace(engine_, device_);
    const auto [variant, backend] = specializer_->compile(shapes);
    return {shapes, load_variant(backend, variant, backend == engine_.backend ? device_ : 0)};
  }

  const Engine& engine_;
  const Format1Parts& parts_;
  const StoredVariant& main_;
  int device_;
  ForkSafeMutex cache_mutex_, planning_mutex_;
  std::list<LoadedShapes> loaded_;  // The most recently used first.
  std::optional<Specializer> specializer_;
};

class DynamicContext final : public Format1Context {
 public:
  DynamicContext(std::shared_ptr<Plans> plans, const SessionOptions& options)
      : plans_(std::move(plans)), options_(options) {}

  void set_shapes(const InputShapes& shapes) override {
    const std::vector<PaddedShapes>& listed = plans_->padded();
    const auto found = std::ranges::find(listed, shapes, [](const PaddedShapes& one) { return shapes_of(one.inputs); });
    select(found == listed.end() ? shapes : found->planned);
    Context& context = slots_.front().context;
    padded_ = found == listed.end() ? nullptr : &*found;
    front_.reset();
    if (padded_ != nullptr) {
      front_ = padded_session(context.session(), context.inputs(), context.outputs(), *padded_);
    } else if (context.runtime().engine().backend != plans_->engine().backend) {
      front_ = host_only_session(context.session());
    }
  }

  Session& session() override { return front_ ? *front_ : slots_.front().context.session(); }

  [[nodiscard]] std::vector<Port> outputs() const override {
    const Slot& slot = slots_.front();
    if (padded_ != nullptr) return padded_->outputs;
    return slot.loaded.tail ? outputs_of(*slot.loaded.tail) : slot.context.outputs();
  }

  std::vector<Tensor> read_outputs(Stream stream) override {
    Slot& slot = slots_.front();
    if (slot.loaded.tail) return slot.loaded.tail->run(slot.context.read_outputs(stream));
    if (padded_ == nullptr) return slot.context.read_outputs(stream);
    std::vector<Tensor> tensors;
    for (const Port& port : padded_->outputs) tensors.emplace_back(port.type, port.shape);
    for (size_t i = 0; i < tensors.size(); ++i) front_->read_output(i, tensors[i].data(), Memory::Host, stream);
    front_->synchronize(stream);
    return tensors;
  }

 private:
  struct Slot {
    LoadedShapes loaded;
    Context context;
  };

  void select(const InputShapes& shapes) {
    const auto found = std::ranges::find_if(slots_, [&](const Slot& slot) { return slot.loaded.shapes == shapes; });
    if (found != slots_.end()) return slots_.splice(slots_.begin(), slots_, found);
    LoadedShapes loaded = plans_->at(shapes);
    if (slots_.size() == kCachedShapes) slots_.pop_back();
    Context context(loaded.runtime, options_);
    if (!plans_->padded().empty()) {
      // Padding is computed on too, so it must not hold rubbish.
      std::vector<Tensor> zeros;
      for (const Port& port : context.inputs()) zeros.emplace_back(port.type, port.shape);
      context.write_inputs(zeros);
    }
    slots_.push_front({std::move(loaded), std::move(context)});
  }

  std::shared_ptr<Plans> plans_;
  SessionOptions options_;
  std::list<Slot> slots_;  // The present one first.
  const PaddedShapes* padded_ = nullptr;
  std::unique_ptr<Session> front_;  // Stands before the present slot's session, if anything does.
};

class DynamicEngine final : public Format1Engine {
 public:
  DynamicEngine(const Engine& engine, Format1Parts parts)
      : parts_(std::move(parts)),
        main_(parse_variant(parts_.main_variant, engine.backend)),
        holds_model_(Specializer::is_embedded(engine)) {}

  [[nodiscard]] const Variant& main() const { return main_.variant; }
  [[nodiscard]] std::vector<Profile> profiles() const override { return parts_.profiles; }
  [[nodiscard]] std::vector<Port> outputs() const override {
    return main_.tail ? outputs_of(*main_.tail) : main().signature.typical_outputs();
  }
  [[nodiscard]] std::vector<std::string> host_nodes() const override {
    return main_.tail ? main_.tail->node_names() : std::vector<std::string>();
  }

  [[nodiscard]] std::vector<std::string> notes() const override {
    const std::vector<Port> inputs = typical_ports(main().signature.inputs);
    std::vector<std::string> lines;
    if (main_.tail)
      lines.push_back(fmt::format("{} On the host: {}", main_.tail->reason(), fmt::join(host_nodes(), ", ")));
    for (const auto& other : parts_.differences) lines.push_back("Prebuilt: " + shapes_text(inputs, other.first));
    if (!parts_.padded.empty()) lines.emplace_back("Other batches run with the plan of the next larger one.");
    if (holds_model_) lines.emplace_back("Other shapes in range are planned on first use.");
    return lines;
  }

  [[nodiscard]] Format1ContextMaker load(const Engine& engine, int device) const override {
    return [plans = std::make_shared<Plans>(engine, parts_, main_, device)](const SessionOptions& options) {
      return std::make_unique<DynamicContext>(plans, options);
    };
  }

 private:
  Format1Parts parts_;
  StoredVariant main_;
  bool holds_model_;
};

const RegisterFormat1 kDynamicEngines([](Engine& engine, Format1Parts parts) {
  const auto dynamic = std::make_shared<DynamicEngine>(engine, std::move(parts));
  engine.variants = {dynamic->main()};
  engine.format1 = dynamic;
});

}  // namespace
}  // namespace pn::engine::format1
