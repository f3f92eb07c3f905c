#include "tune/workers/wire.h"

#include <cmath>
#include <nlohmann/json.hpp>

#include "base/error.h"

namespace pn::tune {
namespace {

using WireJson = nlohmann::json;

// Each message lists its members once, for both directions.
#define PN_MEMBER(name) visit(#name, message.name);
#define PN_MESSAGE(Type, ...)                                         \
  template <class Visit>                                              \
  void visit_members(Type& message, const Visit& visit) {             \
    NLOHMANN_JSON_EXPAND(NLOHMANN_JSON_PASTE(PN_MEMBER, __VA_ARGS__)) \
  }

template <class Visit>
void visit_members(DescribeJob&, const Visit&) {}
PN_MESSAGE(Timing, warm_up_ms, seconds, iterations)
PN_MESSAGE(TrialJob, route, check, objective, max_device_bytes, fixed_timing, timing, paired, anchor, ratio_to_beat,
           timed, engine, upcoming)
PN_MESSAGE(CompareJob, routes, objective, round, seconds_a_turn)
PN_MESSAGE(AdviseJob, route, seconds, openings)
PN_MESSAGE(ProfileJob, route)
PN_MESSAGE(KnobEntry, option, values, default_value, help, type, per_site)
PN_MESSAGE(KnobDatabase, version, knobs)
PN_MESSAGE(Description, knobs, identity, keeps_engines)
PN_MESSAGE(Measurement, status, message, check, losses, strain, accuracy, ms, anchor_ms, error, device_bytes,
           fingerprint, repeated, unready)
PN_MESSAGE(Comparison, ms)
PN_MESSAGE(Site, option, chosen, values)
PN_MESSAGE(Advice, routes, sites, moves)
PN_MESSAGE(LayerTime, name, tactic, ms)
PN_MESSAGE(Profile, layers)
PN_MESSAGE(Failure, message, worker_lost, started)
PN_MESSAGE(LogLine, level, text)
#undef PN_MESSAGE
#undef PN_MEMBER

constexpr std::array kJobKinds = {"describe", "trial", "compare", "advise", "profile"};
constexpr std::array kReplyKinds = {"description", "measurement", "comparison", "advice", "profile", "failure"};

template <class T>
constexpr bool kIsPlain = std::is_scalar_v<T> || std::is_same_v<T, std::string>;

template <class T>
WireJson pack(const T& value) {
  if constexpr (std::is_same_v<T, double>) {
    return std::isfinite(value) ? WireJson(value) : WireJson(std::to_string(value));
  } else if constexpr (kIsPlain<T>) {
    return value;
  } else if constexpr (std::is_same_v<T, Route> || std::is_same_v<T, CompactRoute>) {
    return value.text();
  } else if constexpr (requires { typename T::mapped_type; }) {
    WireJson object = WireJson::object();
    for (const auto& [key, item] : value) object[key] = pack(item);
    return object;
  } else if constexpr (requires { typename T::value_type; }) {
    WireJson array = WireJson::array();
    for (const auto& item : value) array.push_back(pack(item));
    return array;
  } else {
    WireJson object = WireJson::object();
    visit_members(const_cast<T&>(value), [&](const char* name, const auto& member) { object[name] = pack(member); });
    return object;
  }
}

template <class T>
void unpack(const WireJson& json, T& value) {
  if constexpr (std::is_same_v<T, double>) {
    value = json.is_string() ? std::strtod(json.get<std::string>().c_str(), nullptr) : json.get<double>();
  } else if constexpr (kIsPlain<T>) {
    json.get_to(value);
  } else if constexpr (std::is_same_v<T, Route>) {
    value = Route::parse(json.get<std::string>());
  } else if constexpr (std::is_same_v<T, CompactRoute>) {
    value = CompactRoute::as_written(json.get<std::string>());
  } else if constexpr (requires { typename T::mapped_type; }) {
    for (auto item = json.begin(); item != json.end(); ++item) unpack(item.value(), value[item.key()]);
  } else if constexpr (requires { typename T::value_type; }) {
    for (const WireJson& item : json) unpack(item, value.emplace_back());
  } else {
    visit_members(value, [&](const char* name, auto& member) {
      if (json.contains(name)) unpack(json[name], member);
    });
  }
}

template <class Variant, class Kinds>
WireJson pack_variant(const Variant& value, const Kinds& kinds) {
  WireJson object = std::visit([](const auto& one) { return pack(one); }, value);
  object["kind"] = kinds[value.index()];
  return object;
}

template <class... Ts, class Kinds>
void unpack_variant(const WireJson& json, std::variant<Ts...>& value, const Kinds& kinds) {
  const std::string kind = json.at("kind");
  size_t index = 0;
  if (!((kind == kinds[index++] && (unpack(json, value.template emplace<Ts>()), true)) || ...)) {
    fail("A worker's message has the unknown kind '{}'. Install the same Pacenote on every machine.", kind);
  }
}

std::string wire_line(const WireJson& json) { return json.dump(-1, ' ', false, WireJson::error_handler_t::replace); }

[[noreturn]] void refuse_line(const nlohmann::json::exception& error) {
  fail("A worker's message is malformed ({}). Install the same Pacenote on every machine.", error.what());
}

}  // namespace

std::string encode(const Order& order) {
  WireJson json{{"worker", order.worker}, {"seconds", order.seconds}};
  if (order.job) json["job"] = pack_variant(*order.job, kJobKinds);
  return wire_line(json);
}

std::string encode(const Answer& answer) {
  WireJson json{{"worker", answer.worker}, {"leaving", answer.leaving}};
  if (answer.reply) json["reply"] = pack_variant(*answer.reply, kReplyKinds);
  if (answer.log) json["log"] = pack(*answer.log);
  return wire_line(json);
}

Order decode_order(const std::string& line) try {
  const WireJson json = WireJson::parse(line);
  Order order{json.value("worker", 0), json.value("seconds", 0.0)};
  if (json.contains("job")) unpack_variant(json["job"], order.job.emplace(), kJobKinds);
  return order;
} catch (const nlohmann::json::exception& error) {
  refuse_line(error);
}

Answer decode_answer(const std::string& line) try {
  const WireJson json = WireJson::parse(line);
  Answer answer{.worker = json.value("worker", 0), .leaving = json.value("leaving", false)};
  if (json.contains("reply")) unpack_variant(json["reply"], answer.reply.emplace(), kReplyKinds);
  if (json.contains("log")) unpack(json["log"], answer.log.emplace());
  return answer;
} catch (const nlohmann::json::exception& error) {
  refuse_line(error);
}

}  // namespace pn::tune
