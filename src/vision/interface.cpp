#include "vision/interface.h"

#include "base/log.h"
#include "vision/dataset.h"
#include "vision/head.h"
#include "vision/text.h"

namespace pn::vision {
namespace {

constexpr std::string_view kClassNamesKey = "pacenote.classes";  // One a line.
constexpr double kMaxClasses = 100'000;

/// Reads "{0: 'person', 1: \"men's shoe\"}" or a list of strings, as Python or JSON writes them.
std::vector<std::string> parse_name_table(std::string_view text) {
  std::vector<std::string> names;
  std::string item;
  size_t label = 0;
  char quote = 0;
  for (size_t i = 0; i < text.size(); ++i) {
    const char letter = text[i];
    if (quote != 0 && letter != quote) {
      item += letter == '\\' && i + 1 < text.size() ? text[++i] : letter;
    } else if (letter == '\'' || letter == '"') {
      quote = quote == 0 ? letter : '\0';
    } else if (letter == ':') {
      const double key = to_number(std::exchange(item, {})).value_or(-1);
      if (key < 0 || key > kMaxClasses) return {};
      label = static_cast<size_t>(key);
    } else if (std::string_view(",}]").find(letter) != std::string_view::npos) {
      if (item.empty()) continue;
      names.resize(std::max(names.size(), label + 1));
      names[label++] = std::exchange(item, {});
    } else if (std::string_view("{[ \n").find(letter) == std::string_view::npos) {
      item += letter;
    }
  }
  return names;
}

std::string class_lines(const std::string& given) {
  std::error_code error;
  const bool is_file = fs::exists(given, error) && !fs::is_directory(given, error);
  if (!is_file && given.find(',') == std::string::npos && fs::path(given).has_extension()) {
    fail("There is no file of class names '{}'. Give a file with one name a line, or names separated by commas.",
         given);
  }
  std::string lines;
  if (is_file) {
    for (const std::string& name : read_class_names(given)) (lines += name) += '\n';
  } else {
    for (const std::string_view name : pieces(given, ",")) (lines += name) += '\n';
  }
  if (lines.empty()) fail("There are no class names in '{}'.", given);
  return lines;
}

}  // namespace

std::string_view Interface::find(std::string_view key) const {
  for (const auto& [name, value] : metadata) {
    if (name == key) return value;
  }
  return {};
}

void Interface::set(std::string_view key, std::string value) {
  std::erase_if(metadata, [&](const auto& entry) { return entry.first == key; });
  metadata.emplace_back(key, std::move(value));
}

void record_image_settings(Interface& model, const ImageOptions& options) {
  if (!image_layout_of(model)) {
    if (options.preprocess.empty() && options.class_names.empty() && (options.head.empty() || options.head == "none")) {
      return;
    }
    fail("Image settings were given, but the model's first input is no image of Nx3xHxW, Nx1xHxW or NxHxWx3.");
  }
  if (!options.class_names.empty()) model.set(kClassNamesKey, class_lines(options.class_names));
  if (!options.head.empty()) model.set(kHeadKey, options.head);
  if (const std::optional<Head> head = head_of(model)) {
    model.set(kHeadKey, std::string(name_of(head->kind)));
    const int64_t named = std::ssize(class_names_of(model));
    if (!options.class_names.empty() && head->classes > 0 && head->classes != named) {
      log::warning("The model has {} classes, but '{}' gives {} names, so boxes may get the wrong ones.", head->classes,
                   options.class_names, named);
    }
  }
  if (std::optional<Preprocessing> preprocessing = preprocessing_of(model)) {
    preprocessing->apply(options.preprocess);
    model.set(kPreprocessingKey, preprocessing->text());
  }
}

std::vector<std::string> class_names_of(const Interface& model) {
  const auto recorded = pieces(model.find(kClassNamesKey), "\n");
  if (recorded.empty()) return parse_name_table(model.find("names"));
  return {recorded.begin(), recorded.end()};
}

}  // namespace pn::vision
