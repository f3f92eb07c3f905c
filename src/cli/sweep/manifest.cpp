#include "cli/sweep/manifest.h"

#include <fmt/format.h>

#include <algorithm>
#include <nlohmann/json.hpp>
#include <set>

#include "base/error.h"
#include "base/files.h"
#include "cli/file_clashes.h"
#include "cli/sweep/options.h"
#include "cli/verbs.h"
#include "route/nearest.h"

namespace pn::cli {
namespace {

using ManifestJson = nlohmann::ordered_json;
constexpr uintmax_t kLargestManifest = 16 << 20;
constexpr int kDeepestManifest = 8;

ManifestJson parse_manifest(const fs::path& path) {
  if (fs::is_regular_file(path) && fs::file_size(path) > kLargestManifest) fail("It is over 16 MiB. Check the path.");
  // JSON parsers keep the last of two equal keys, which would silently drop a setting.
  std::vector<std::set<std::string>> keys;
  const auto watch = [&](int depth, ManifestJson::parse_event_t event, const ManifestJson& parsed) {
    if (depth > kDeepestManifest) fail("It is nested too deeply.");
    if (event == ManifestJson::parse_event_t::object_start) keys.emplace_back();
    if (event == ManifestJson::parse_event_t::object_end) keys.pop_back();
    if (event == ManifestJson::parse_event_t::key && !keys.back().insert(parsed).second)
      fail("The key {} is given twice.", parsed.dump());
    return true;
  };
  try {
    return ManifestJson::parse(read_file(path), watch, true, true);
  } catch (const nlohmann::json::exception& error) {
    const std::string_view what = error.what();
    fail("It is not JSON: {:.300}.", what.substr(what.find("] ") + 2));
  }
}

ManifestJson object_at(const ManifestJson& parent, const std::string& key) {
  ManifestJson object = parent.value(key, ManifestJson::object());
  if (!object.is_object()) fail("\"{}\" must be an object.", key);
  return object;
}

/// Removes the key, and returns its text or its list of texts. A missing key gives one empty text.
std::vector<std::string> take_texts(ManifestJson& object, const char* key) {
  ManifestJson value = object.value(key, ManifestJson(""));
  object.erase(key);
  if (!value.is_array()) value = ManifestJson::array({value});
  if (value.empty() || !std::ranges::all_of(value, &ManifestJson::is_string))
    fail("\"{}\" must be a text or a list of texts.", key);
  return value.get<std::vector<std::string>>();
}

std::string file_safe(std::string text) {
  std::ranges::replace_if(
      text,
      [](unsigned char letter) { return letter < 128 && !std::isalnum(letter) && letter != '-' && letter != '.'; },
      '_');
  return text;
}

std::vector<std::string> flag_words(const ManifestJson& flags) {
  std::vector<std::string> words;
  for (const auto& flag : flags.items()) {
    const ManifestJson& value = flag.value();
    if (value.is_structured()) fail("\"{}\" must be a text, a number, true or false.", flag.key());
    if (value.is_null() || value == false) continue;
    std::string text = value.is_string() ? value.get<std::string>() : value.dump();
    if (value.is_number() && text.ends_with(".0")) text.resize(text.size() - 2);
    words.push_back(value == true ? "--" + flag.key() : fmt::format("--{}={}", flag.key(), text));
  }
  return words;
}

class ManifestReader {
 public:
  ManifestReader(const Arguments& arguments, const fs::path& path)
      : overrides_(with_absolute_paths(arguments, fs::current_path())),
        base_(fs::absolute(path).parent_path()),
        json_(parse_manifest(path)) {
    std::erase_if(overrides_.given, [](const GivenFlag& flag) {
      return flag.name == "manifest" || flag.name == "check" || flag.name == "maxSlowdown";
    });
  }

  Manifest read() {
    if (!json_.is_object()) fail("It must be an object with a list of \"models\".");
    const std::vector<std::string> known = {"version", "output", "defaults", "targets", "models"};
    for (const auto& item : json_.items()) {
      if (std::ranges::count(known, item.key()) == 0)
        fail("It has the unknown key \"{}\".{}", item.key(), did_you_mean(item.key(), known));
    }
    if (json_.value("version", ManifestJson(1)) != 1) fail("Its \"version\" must be 1. A newer Pacenote may read it.");
    const ManifestJson output = json_.value("output", ManifestJson("engines"));
    if (!output.is_string()) fail("\"output\" must name a folder.");
    manifest_.output = base_ / output.get<std::string>();
    const ManifestJson models = json_.value("models", ManifestJson());
    if (!models.is_array() || models.empty()) fail("It needs a list of \"models\".");
    for (size_t i = 0; i < models.size(); ++i) {
      try {
        add_model(models[i]);
      } catch (const Error& error) {
        fail("Model {}: {}", i + 1, error.what());
      }
    }
    return std::move(manifest_);
  }

 private:
  void add_model(const ManifestJson& model) {
    if (!model.is_object()) fail("It must be an object, such as {{\"onnx\": \"model.onnx\"}}.");
    ManifestJson flags = object_at(json_, "defaults");
    flags.update(model);
    std::string name = take_texts(flags, "name").front();
    if (!flags.value("onnx", ManifestJson()).is_string()) fail("It needs \"onnx\", the model's file.");
    if (name.empty()) name = fs::path(flags["onnx"].get<std::string>()).stem();
    const std::vector<std::string> shape_list = take_texts(flags, "shapes");
    const ManifestJson targets = object_at(json_, "targets");
    std::vector<std::string> target_list = take_texts(flags, "targets");
    if (target_list == std::vector<std::string>{""} && !targets.empty()) {
      target_list.clear();
      for (const auto& target : targets.items()) target_list.push_back(target.key());
    }
    for (const std::string& target : target_list) {
      if (!target.empty() && !targets.contains(target)) fail("The target \"{}\" is not among \"targets\".", target);
      for (const std::string& shapes : shape_list) {
        ManifestJson entry = flags;
        entry.update(object_at(targets, target));
        if (!shapes.empty()) entry["shapes"] = shapes;
        std::string whole_name = name;
        if (!shapes.empty()) whole_name.append("-").append(shapes);
        if (!target.empty()) whole_name.append("-").append(target);
        add_entry(file_safe(std::move(whole_name)), entry);
      }
    }
  }

  void add_entry(const std::string& name, const ManifestJson& flags) {
    std::vector<std::string> words = flag_words(flags);
    words.insert(words.begin(), {overrides_.argv.front(), "tune"});
    Arguments arguments = with_absolute_paths(parse_command(std::move(words)).arguments, base_);
    for (const char* flag : {"manifest", "continue", "dryRun", "tuningWorker", "tuningCacheFile"}) {
      if (arguments.has(flag)) fail("\"{}\" has no place in a manifest. Remove it.", flag);
    }
    std::erase_if(arguments.given, [&](const GivenFlag& flag) {
      return std::ranges::count(overrides_.given, flag.name, &GivenFlag::name) > 0;
    });
    arguments.given.insert(arguments.given.end(), overrides_.given.begin(), overrides_.given.end());
    if (arguments.text("saveEngine").empty())
      arguments.set("saveEngine", (manifest_.output / (name + ".plan")).string());
    if (!engines_.insert(fs::weakly_canonical(arguments.text("saveEngine"))).second) {
      fail("Two entries would both write '{}'. Give each model its own \"name\".", arguments.text("saveEngine"));
    }
    check_file_clashes(arguments);
    sweep_options(arguments);
    manifest_.entries.push_back({name, std::move(arguments)});
  }

  Arguments overrides_;
  fs::path base_;
  ManifestJson json_;
  Manifest manifest_;
  std::set<fs::path> engines_;
};

}  // namespace

Manifest read_manifest(const Arguments& arguments) {
  for (const char* flag : {"onnx", "saveEngine", "tuningCacheFile", "report", "dryRun"}) {
    if (arguments.has(flag)) fail("--{} and --manifest exclude each other: the manifest lists the sweeps.", flag);
  }
  const fs::path path = arguments.text("manifest");
  try {
    return ManifestReader(arguments, path).read();
  } catch (const Error& error) {
    fail("The manifest '{}' cannot be used. {}", path.string(), error.what());
  }
}

}  // namespace pn::cli
