#include "cli/reports.h"

#include <fmt/format.h>

#include <algorithm>
#include <cmath>
#include <nlohmann/json.hpp>

#include "base/log.h"

namespace pn::cli {
namespace {

using ReportJson = nlohmann::ordered_json;
using engine::Distribution;
using engine::TimedRun;

const RegisterFlags kEverydayReportFlags(
    "Reports",
    {
        {.name = "percentile", .value = "P,...", .fallback = "90,95,99", .help = "The percentiles to print."},
        {.name = "avgRuns", .value = "N", .fallback = "10", .help = "With --verbose, print the mean of each N runs."},
        {.name = "exportTimes", .value = "FILE", .help = "Write each run's times as JSON."},
        {.name = "exportProfile", .value = "FILE", .help = "Write each layer's time as JSON."},
        {.name = "exportOutput", .value = "FILE", .help = "Write the outputs as JSON."},
        {.name = "exportLayerInfo", .value = "FILE", .help = "Write each layer's type and tactic as JSON."},
        {.name = "dumpProfile", .help = "Log each layer's time."},
        {.name = "dumpOutput", .help = "Log the outputs."},
        {.name = "dumpRawBindingsToFile", .help = "Write the bytes of each input and output to a .raw file here."},
        {.name = "dumpLayerInfo", .help = "Log each layer's type and tactic."},
        {.name = "profilingVerbosity",
         .value = "LEVEL",
         .fallback = "layer_names_only",
         .help = "How much --exportLayerInfo says: none, layer_names_only or detailed."},
        {.name = "tuningResultFile", .value = "FILE"},
    });

/// Names from a model may be any bytes.
std::string json_text(const ReportJson& json, int indent = 1) {
  return json.dump(indent, ' ', false, ReportJson::error_handler_t::replace);
}

std::vector<double> percentiles(const Arguments& arguments) {
  std::vector<double> list;
  for (const std::string& item : split_list(arguments.text("percentile"))) {
    list.push_back(parse_number("percentile", item, 0, 100));
  }
  return list;
}

std::string layer_verbosity(const Arguments& arguments) {
  if (const std::string older = arguments.text("profilingVerbosity"); older == "default" || older == "verbose") {
    return older == "default" ? "layer_names_only" : "detailed";
  }
  return arguments.choice("profilingVerbosity", {"none", "layer_names_only", "detailed"});
}

template <class Field>
Distribution distribution_of(const std::vector<TimedRun>& runs, const Field& field) {
  std::vector<double> samples(runs.size());
  std::ranges::transform(runs, samples.begin(), field);
  return Distribution(std::move(samples));
}

void log_distribution(std::string_view label, const Distribution& times, const std::vector<double>& percents) {
  std::string line = fmt::format("{}: min = {:g} ms, max = {:g} ms, mean = {:g} ms, median = {:g} ms", label,
                                 times.min(), times.max(), times.mean(), times.median());
  for (const double percent : percents) {
    line += fmt::format(", percentile({:g}%) = {:g} ms", percent, times.percentile(percent));
  }
  log::info("{}", line);
}

std::string times_json(const std::vector<TimedRun>& runs) {
  std::string text = "[";
  for (const TimedRun& timed : runs) {
    const double computing = timed.start + timed.to_device;
    const double computed = computing + timed.run.compute;
    text += fmt::format(R"({}{{"startEnqMs": {}, "endEnqMs": {}, "startH2dMs": {}, "endH2dMs": {}, )"
                        R"("startComputeMs": {}, "endComputeMs": {}, "startD2hMs": {}, "endD2hMs": {}, )"
                        R"("h2dMs": {}, "computeMs": {}, "d2hMs": {}, "latencyMs": {}}})",
                        text.size() > 1 ? ",\n" : "\n", computing, computing + timed.run.enqueue, timed.start,
                        computing, computing, computed, computed, computed + timed.to_host, timed.to_device,
                        timed.run.compute, timed.to_host, timed.latency());
  }
  return text + "\n]\n";
}

/// JSON has no NaN or infinity, so those are the strings "nan", "inf" and "-inf" where `quote` is set.
std::string values_text(const Tensor& tensor, std::string_view separator, bool quote) {
  std::string text;
  const auto out = std::back_inserter(text);
  for (int64_t i = 0; i < tensor.count(); ++i) {
    if (i > 0) text += separator;
    const double value = tensor.real(i);
    if (tensor.type() == DType::U64) {
      fmt::format_to(out, "{}", tensor.as<uint64_t>()[i]);
    } else if (!is_float(tensor.type())) {
      fmt::format_to(out, "{}", tensor.integer(i));
    } else if (!std::isfinite(value)) {
      fmt::format_to(out, "{0}{1}{0}", quote ? "\"" : "", std::isnan(value) ? std::abs(value) : value);
    } else if (tensor.type() == DType::F64) {
      fmt::format_to(out, "{}", value);
    } else {
      fmt::format_to(out, "{}", static_cast<float>(value));
    }
  }
  return text;
}

/// Named as trtexec names it, such as "images.input.1.3.640.640.fp32.raw".
void dump_raw_binding(const std::string& name, std::string_view role, const Tensor& tensor) {
  std::string file = fmt::format("{}.{}.{}.{}.raw", name, role, fmt::join(tensor.shape(), "."), name_of(tensor.type()));
  std::ranges::replace_if(
      file, [](unsigned char letter) { return !std::isalnum(letter) && letter != '.' && letter != '-'; }, '_');
  write_file(file, tensor.bytes());
  log::info("Wrote the {} '{}' to {}", role, name, file);
}

}  // namespace

void check_report_flags(const Arguments& arguments) {
  percentiles(arguments);
  layer_verbosity(arguments);
  (void)arguments.integer("avgRuns", 1);
  for (const char* flag : {"exportTimes", "exportProfile", "exportOutput", "exportLayerInfo", "tuningResultFile"}) {
    if (arguments.has(flag)) check_writable(arguments.text(flag));
  }
}

std::string precision_reason(const engine::Engine& engine, const StepInfo& step) {
  std::vector<std::string> reasons;
  const bool has_several_layers = step.name.find(" .. ") != std::string::npos;
  for (const std::string& node : step.nodes) {
    const auto note = std::ranges::find(engine.precision_notes, node, &engine::PrecisionNote::node);
    if (note == engine.precision_notes.end()) continue;
    if (!has_several_layers) return note->reason;
    reasons.push_back(fmt::format("{}: {}", node, note->reason));
  }
  return fmt::format("{}", fmt::join(reasons, "; "));
}

void report_layers(const Arguments& arguments, const engine::Engine& engine) {
  const std::vector<StepInfo>& steps = engine.plan().steps();
  if (arguments.has("dumpLayerInfo")) {
    log::info("Layer Information:");
    for (const StepInfo& step : steps) log::info("{}: {}, {}", step.name, name_of(step.type), step.tactic);
  }
  if (!arguments.has("exportLayerInfo")) return;
  const std::string verbosity = layer_verbosity(arguments);
  ReportJson layers = ReportJson::array();
  for (const StepInfo& step : steps) {
    if (verbosity == "layer_names_only") layers.push_back(step.name);
    if (verbosity != "detailed") continue;
    ReportJson& layer = layers.emplace_back();
    layer["Name"] = step.name;
    layer["Precision"] = name_of(step.type);
    layer["PrecisionReason"] = precision_reason(engine, step);
    layer["TacticName"] = step.tactic;
    layer["Nodes"] = step.nodes;
    layer["MultiplyAdds"] = step.multiply_adds;
    layer["Bytes"] = step.bytes;
  }
  std::vector<std::string> bindings;
  for (const auto& ports : {engine.inputs(), engine.outputs()}) {
    std::ranges::transform(ports, std::back_inserter(bindings), &Port::name);
  }
  ReportJson info;
  info["Layers"] = std::move(layers);
  info["Bindings"] = bindings;
  info["HostLayers"] = engine.format1 ? engine.format1->host_nodes() : std::vector<std::string>{};
  info["BuildRoute"] = engine.route;
  write_file(arguments.text("exportLayerInfo"), json_text(info) + "\n");
}

void report_times(const Arguments& arguments, const std::vector<TimedRun>& runs) {
  const auto compute = [](const TimedRun& timed) { return timed.run.compute; };
  const auto group = static_cast<size_t>(arguments.integer("avgRuns", 1));
  for (size_t end = group; end <= runs.size() && log::level() == log::Level::Verbose; end += group) {
    const std::vector<TimedRun> some(runs.begin() + (end - group), runs.begin() + end);
    log::verbose("Average on {} runs - GPU latency: {:g} ms - Host latency: {:g} ms", group,
                 distribution_of(some, compute).mean(), distribution_of(some, &TimedRun::latency).mean());
  }
  const double seconds = (distribution_of(runs, &TimedRun::end).max() - runs.front().start) / 1000;
  const std::vector<double> percents = percentiles(arguments);
  const Distribution computing = distribution_of(runs, compute);
  log::info("=== Performance summary ===");
  log::info("Throughput: {:g} qps", static_cast<double>(runs.size()) / seconds);
  log_distribution("Latency", distribution_of(runs, &TimedRun::latency), percents);
  log_distribution("Enqueue Time", distribution_of(runs, [](const TimedRun& one) { return one.run.enqueue; }),
                   percents);
  log_distribution("H2D Latency", distribution_of(runs, &TimedRun::to_device), percents);
  log_distribution("GPU Compute Time", computing, percents);
  log_distribution("D2H Latency", distribution_of(runs, &TimedRun::to_host), percents);
  log::info("Total Host Walltime: {:g} s", seconds);
  log::info("Total GPU Compute Time: {:g} s", computing.sum() / 1000);
  log_distribution("Call and Wait", distribution_of(runs, [](const TimedRun& one) { return one.run.call; }), percents);
  if (arguments.has("exportTimes")) write_file(arguments.text("exportTimes"), times_json(runs));
}

void report_profile(const Arguments& arguments, engine::Context& context, size_t timed_runs) {
  if (!arguments.has("dumpProfile") && !arguments.has("exportProfile")) return;
  constexpr size_t kMostProfiledRuns = 100;
  auto by_step = engine::profile_steps(context, static_cast<int>(std::min(timed_runs, kMostProfiledRuns)));
  const std::vector<StepInfo> steps = context.session().steps();
  const size_t runs = by_step.empty() ? 1 : by_step.front().size();
  std::vector<Distribution> times;
  double total = 0;
  for (auto& samples : by_step) total += times.emplace_back(std::move(samples)).sum();

  const bool dump = arguments.has("dumpProfile");
  if (dump) log::info("=== Profile ({} iterations ) ===", runs);
  if (dump) log::info("   Time(ms)     Avg.(ms)   Median(ms)   Time(%)   Layer");
  ReportJson profile = ReportJson::array();
  profile.emplace_back()["count"] = runs;
  for (size_t i = 0; i < times.size(); ++i) {
    const std::string& name = steps[i].name;
    const double percent = total > 0 ? 100 * times[i].sum() / total : 0;
    if (dump) {
      log::info("{:11.2f} {:12.4f} {:12.4f} {:9.1f}   {}", times[i].sum(), times[i].mean(), times[i].median(), percent,
                name);
    }
    ReportJson& layer = profile.emplace_back();
    layer["name"] = name;
    layer["timeMs"] = times[i].sum();
    layer["averageMs"] = times[i].mean();
    layer["medianMs"] = times[i].median();
    layer["percentage"] = percent;
  }
  if (dump) log::info("{:11.2f} {:12.4f} {:12} {:9.1f}   Total", total, total / runs, "", 100.0);
  if (arguments.has("exportProfile")) write_file(arguments.text("exportProfile"), json_text(profile) + "\n");
}

void report_outputs(const Arguments& arguments, engine::Context& context, const std::vector<Tensor>& inputs) {
  if (!arguments.has("dumpOutput") && !arguments.has("exportOutput") && !arguments.has("dumpRawBindingsToFile")) return;
  const std::vector<Tensor> outputs = context.run(inputs);
  const std::vector<std::string> names = context.runtime().engine().output_names();
  if (arguments.has("dumpRawBindingsToFile")) {
    for (size_t i = 0; i < inputs.size(); ++i) dump_raw_binding(context.inputs()[i].name, "input", inputs[i]);
    for (size_t i = 0; i < outputs.size(); ++i) dump_raw_binding(names[i], "output", outputs[i]);
  }
  if (arguments.has("dumpOutput")) {
    log::info("Output Tensors:");
    for (size_t i = 0; i < outputs.size(); ++i) {
      log::info("{}: ({})", names[i], shape_text(outputs[i].shape()));
      log::info("{}", values_text(outputs[i], " ", false));
    }
  }
  if (!arguments.has("exportOutput")) return;
  std::string text = "[";
  for (size_t i = 0; i < outputs.size(); ++i) {
    text += fmt::format(R"({}{{"name": {}, "dimensions": "{}", "values": [{}]}})", i > 0 ? ",\n" : "\n",
                        json_text(names[i], -1), shape_text(outputs[i].shape()), values_text(outputs[i], ", ", true));
  }
  write_file(arguments.text("exportOutput"), text + "\n]\n");
}

void write_tuning_result(const Arguments& arguments, const accuracy::Verdict& verdict, double ms) {
  if (!arguments.has("tuningResultFile")) return;
  ReportJson result;
  result["accuracy_failed"] = !verdict.passed();
  ReportJson& losses = result["accuracy_loss"] = ReportJson::object();
  for (const accuracy::Measure& measure : verdict.measures) losses[measure.name] = measure.value;
  result["gpu_time_ms"] = ms;
  write_file(arguments.text("tuningResultFile"), json_text(result) + "\n");
}

}  // namespace pn::cli
