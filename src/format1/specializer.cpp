#include "format1/specializer.h"

#include "base/log.h"

namespace pn::engine::format1 {
namespace {

constexpr const char* kModelSection = "model";
constexpr const char* kCalibrationSection = "calibration";
constexpr const char* kGeneralCodeSection = "general code";

template <class T>
T read_section(const Engine& engine, const char* name) {
  Reader reader(engine.sections.at(name), ArchiveFormat::Format1);
  return T::read(reader);
}

}  // namespace

bool Specializer::is_embedded(const Engine& engine) { return engine.sections.contains(kModelSection); }

bool Specializer::has_general_code(const Engine& engine) { return engine.sections.contains(kGeneralCodeSection); }

Specializer::Specializer(const Engine& engine, int device)
    : engine_(engine),
      target_{.device = device, .allow_tf32 = engine.allow_tf32},
      model_(read_section<importer::Model>(engine, kModelSection)) {
  if (has_general_code(engine)) {
    general_ = find_backend(engine.backend).create(target_);
    general_->use_general_code(engine.sections.at(kGeneralCodeSection));
  }
  if (engine.sections.contains(kCalibrationSection)) {
    calibration_.emplace(read_section<precision::Calibration>(engine, kCalibrationSection));
  }
}

Specializer::Result Specializer::compile(const InputShapes& shapes) {
  const Graph graph = model_.lower(shapes);
  const auto with = [&](Backend& backend) {
    Pipeline pipeline(graph, backend, precision::parse_mode(engine_.precision),
                      calibration_ ? &*calibration_ : nullptr);
    return Result{pipeline.compile(shape_independent(Route::parse(engine_.route))).variant, engine_.backend};
  };
  // What the first release unrolled, or ran on the host, is now primitives that its general kernels lack.
  try {
    if (general_) return with(*general_);
  } catch (const std::exception& error) {
    log::info("The general kernels cannot run it, so others are compiled. {}", error.what());
  }
  try {
    if (!compiling_) compiling_ = find_backend(engine_.backend).create(target_);
    return with(*compiling_);
  } catch (const Error& error) {
    if (!general_) throw;
    log::warning("It runs on the CPU at these shapes. Build the engine again to keep it on the GPU. {}", error.what());
  }
  const std::unique_ptr<Backend> cpu = find_backend("cpu").create({});
  return {Pipeline(graph, *cpu, precision::Mode::Fp32, nullptr).compile({}).variant, "cpu"};
}

}  // namespace pn::engine::format1
