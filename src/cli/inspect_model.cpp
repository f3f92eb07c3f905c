#include "cli/inspect_model.h"

#include <fmt/ranges.h>
#include <strings.h>

#include <algorithm>
#include <fstream>

#include "onnx/file/model_file.h"
#include "onnx/outline.h"

namespace pn::cli {
namespace {

/// As one word of a shell command.
std::string shell_word(const std::string& text) {
  const auto is_plain = [](unsigned char letter) {
    return std::isalnum(letter) || std::string_view("/._-+=").find(static_cast<char>(letter)) != std::string::npos;
  };
  if (std::ranges::all_of(text, is_plain)) return text;
  std::string word = "'";
  for (const char letter : text) word += letter == '\'' ? std::string("'\\''") : std::string(1, letter);
  return word + "'";
}

/// The label stands before the first line only.
void print_lines(std::string_view label, const std::vector<std::string>& lines) {
  for (const std::string& line : lines) print_field(std::exchange(label, ""), line);
}

std::vector<std::string> open_dimensions(const importer::Outline& outline) {
  std::vector<std::pair<std::string, std::vector<std::string>>> places;
  std::vector<std::string> lines;
  for (const importer::OutlinedValue& input : outline.inputs) {
    const importer::Declaration& declared = input.declaration;
    if (!declared.has_rank) lines.push_back(fmt::format("Every axis of {}", declared.name));
    for (size_t axis = 0; axis < declared.dimensions.size(); ++axis) {
      const importer::Dimension& dimension = declared.dimensions[axis];
      if (dimension.extent >= 0) continue;
      auto same = std::ranges::find_if(places, [&](const auto& one) { return one.first == dimension.symbol; });
      if (same == places.end()) same = places.insert(same, {dimension.symbol, {}});
      same->second.push_back(fmt::format("axis {} of {}", axis, declared.name));
    }
  }
  for (const auto& [symbol, axes] : places) {
    lines.push_back(fmt::format("{}: {}", symbol.empty() ? "?" : symbol, fmt::join(axes, ", ")));
  }
  return lines;
}

std::vector<std::string> lacking(const importer::Outline& outline) {
  std::vector<std::string> lines;
  for (const auto& [what, found] : outline.unsupported) {
    lines.push_back(found.count == 1 ? fmt::format("{} (node '{}')", what, found.first_node)
                                     : fmt::format("{} ({} nodes, first '{}')", what, found.count, found.first_node));
  }
  for (const auto* values : {&outline.inputs, &outline.outputs}) {
    for (const importer::OutlinedValue& value : *values) {
      if (!value.is_supported) lines.push_back(fmt::format("The type {} ('{}')", value.type, value.declaration.name));
    }
  }
  return lines;
}

/// Such as a missing file of weights. Empty if there is none.
std::string reading_problem(const std::filesystem::path& path) {
  try {
    importer::read_model_file(path);
    return "";
  } catch (const Error& error) {
    return error.what();
  }
}

}  // namespace

std::string printable(std::string text) {
  std::ranges::replace_if(
      text, [](unsigned char letter) { return letter < ' ' || letter == 127; }, ' ');
  return text;
}

void print_field(std::string_view label, const std::string& text) { fmt::print("{:<12}{}\n", label, printable(text)); }

bool looks_like_model(const std::filesystem::path& path) {
  constexpr int kTagOfIrVersion = 8;
  std::error_code ignored;
  return strcasecmp(path.extension().c_str(), ".onnx") == 0 ||
         (std::filesystem::is_regular_file(path, ignored) && std::ifstream(path).get() == kTagOfIrVersion);
}

void inspect_model(const std::filesystem::path& path) {
  const importer::Outline outline = importer::outline_model(path);
  std::string opsets;
  for (const auto& [domain, version] : outline.opsets) opsets += fmt::format(", {} {}", domain, version);
  print_field("Model", fmt::format("{} node{}{}", outline.node_count, outline.node_count == 1 ? "" : "s", opsets));
  for (const auto& [label, values] : {std::pair("Input", &outline.inputs), std::pair("Output", &outline.outputs)}) {
    for (const importer::OutlinedValue& value : *values) {
      print_field(label, fmt::format("{}: {} {}", value.declaration.name, value.type, value.declaration.text()));
    }
  }
  const std::vector<std::string> open = open_dimensions(outline);
  print_lines("Open", open.empty() ? std::vector<std::string>{"No dimension"} : open);

  const std::string model = shell_word(path.string().starts_with('-') ? "./" + path.string() : path.string());
  if (const std::vector<std::string> missing = lacking(outline); !missing.empty()) {
    print_lines("Lacking", missing);
    print_field("Try", "python -c 'import sys, pacenote.onnxruntime as p; p.session(sys.argv[1])' " + model);
    print_field("", "That leaves what is lacking to ONNX Runtime. For one engine, export the model without it.");
    return;
  }
  print_field("Lacking", "No operator");
  if (const std::string problem = reading_problem(path); !problem.empty()) print_field("Problem", problem);
  const std::string engine = shell_word(path.stem().string() + ".plan");
  print_field("Try", fmt::format("pacenote tune {} --saveEngine={}", model, engine));
  print_field("", "Add --data=FOLDER of real samples, so that lower precisions can be calibrated and judged.");
}

}  // namespace pn::cli
