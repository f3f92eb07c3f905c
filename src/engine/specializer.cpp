#include "engine/specializer.h"

namespace pn::engine {
namespace {

constexpr const char* kModelSection = "model";
constexpr const char* kCalibrationSection = "calibration";
constexpr const char* kGeneralCodeSection = "general code";

template <class T>
std::string section_bytes(const T& value) {
  Writer writer;
  writer(value);
  return writer.take();
}

template <class T>
T read_section(const Engine& engine, const char* name) {
  Reader reader(engine.sections.at(name));
  return T::read(reader);
}

}  // namespace

void Specializer::embed(Engine& engine, const importer::Model& model, const precision::Calibration* calibration,
                        std::string general_code) {
  if (!general_code.empty()) engine.sections[kGeneralCodeSection] = std::move(general_code);
  engine.sections[kModelSection] = section_bytes(model);
  if (calibration) engine.sections[kCalibrationSection] = section_bytes(*calibration);
}

bool Specializer::is_embedded(const Engine& engine) { return engine.sections.contains(kModelSection); }

bool Specializer::has_general_code(const Engine& engine) { return engine.sections.contains(kGeneralCodeSection); }

Specializer::Specializer(const Engine& engine, int device)
    : model_(read_section<importer::Model>(engine, kModelSection)),
      backend_(find_backend(engine.backend).create({.device = device, .allow_tf32 = engine.allow_tf32})),
      mode_(precision::parse_mode(engine.precision)),
      route_(shape_independent(Route::parse(engine.route))) {
  if (has_general_code(engine)) backend_->use_general_code(engine.sections.at(kGeneralCodeSection));
  if (engine.sections.contains(kCalibrationSection)) {
    calibration_.emplace(read_section<precision::Calibration>(engine, kCalibrationSection));
  }
}

Variant Specializer::compile(const InputShapes& shapes) {
  return Pipeline(model_.lower(shapes), *backend_, mode_, calibration_ ? &*calibration_ : nullptr)
      .compile(route_)
      .variant;
}

Route shape_independent(const Route& route) {
  Route kept;
  for (const auto& [option, value] : route.settings()) {
    const size_t at = option.find('@');
    if (at == std::string::npos || option.find(':') > at) kept.set(option, value);
  }
  return kept;
}

}  // namespace pn::engine
