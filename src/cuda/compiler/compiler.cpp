#include "cuda/compiler/compiler.h"

#include <algorithm>
#include <map>
#include <mutex>
#include <set>
#include <unordered_map>

#include "base/files.h"
#include "base/fork.h"
#include "base/hash.h"
#include "base/log.h"
#include "base/parallel.h"
#include "base/progress.h"
#include "cuda/compiler/compile_workers.h"
#include "cuda/compiler/embedded.h"
#include "cuda/compiler/kernel_store.h"

namespace pn::cuda {
namespace {

constexpr int64_t kMostStoredBytes = int64_t{1} << 30;
constexpr int kCoresForTiming = 2;

using Cubin = std::shared_ptr<const std::string>;

struct KernelHeader {
  std::string_view text;
  std::string digest;
};

const std::map<std::string_view, KernelHeader>& kernel_headers() {
  static const auto headers = [] {
    std::map<std::string_view, KernelHeader> all;
    for (const auto& [name, text] : embedded_kernel_headers()) all[name] = {text, sha256(text)};
    return all;
  }();
  return headers;
}

/// Adds the headers that `text` includes, directly or not.
void collect_includes(std::string_view text, std::set<std::string_view>& names) {
  constexpr std::string_view kDirective = "#include \"";
  for (size_t at = text.find(kDirective); at != std::string_view::npos; at = text.find(kDirective, at)) {
    at += kDirective.size();
    const auto header = kernel_headers().find(text.substr(at, text.find('"', at) - at));
    if (header != kernel_headers().end() && names.insert(header->first).second) {
      collect_includes(header->second.text, names);
    }
  }
}

std::set<std::string_view> includes_of(std::string_view source) {
  std::set<std::string_view> names;
  collect_includes(source, names);
  return names;
}

class CubinCache {
 public:
  Cubin find(const std::string& key) {
    const std::scoped_lock lock(mutex_);
    const auto found = cubins_.find(key);
    return found == cubins_.end() ? nullptr : found->second;
  }
  void insert(const std::string& key, const Cubin& cubin) {
    const std::scoped_lock lock(mutex_);
    cubins_.emplace(key, cubin);
  }

 private:
  ForkSafeMutex mutex_;
  std::unordered_map<std::string, Cubin> cubins_;
};

std::string nvrtc_name(std::string_view architecture) {
  if (architecture == "ampere+") return "compute_80";
  return architecture == "sm_90" ? "sm_90a" : std::string(architecture);
}

std::string compile_kernel(const Kernel& kernel, const std::vector<std::string>& options) {
  std::vector<std::string> request{kernel.source, ""};
  for (const std::string& option : options) request[1].append(option).push_back('\0');
  for (const std::string_view name : includes_of(kernel.source)) {
    request.emplace_back(name);
    request.emplace_back(kernel_headers().at(name).text);
  }
  std::vector<std::string> reply = run_nvrtc(request);
  if (reply[0].empty() && reply[1].find("--gpu-architecture") != std::string::npos) {
    fail("NVRTC {}.{} is too old for {}. Install a newer one, or build with --arch=ampere+.", nvrtc_version().first,
         nvrtc_version().second, options[0]);
  }
  if (reply[0].empty()) PN_BUG("kernel {} does not compile:\n{}\n{}", kernel.entry, reply[1].c_str(), kernel.source);
  if (reply[1].size() > 1) log::verbose("Compiling {}: {}", kernel.entry, reply[1].c_str());
  return std::move(reply[0]);
}

CubinCache& cubin_cache() {
  static CubinCache cache;
  return cache;
}

/// From the disk, or else from NVRTC.
void bring_into_cache(const Kernel& kernel, const std::vector<std::string>& options) {
  static KernelStore store(cache_folder() / "kernels-1", kMostStoredBytes);
  if (cubin_cache().find(kernel.key)) return;
  std::optional<std::string> code = store.read(kernel.key);
  if (!code) {
    code = compile_kernel(kernel, options);
    store.write(kernel.key, *code);
  }
  cubin_cache().insert(kernel.key, std::make_shared<const std::string>(std::move(*code)));
}

}  // namespace

KernelCompiler::KernelCompiler(std::string_view architecture)
    : options_{"--gpu-architecture=" + nvrtc_name(architecture), "--std=c++20", "--device-as-default-execution-space",
               "--diag-suppress=128,177,550,186"},
      background_(std::make_unique<BackgroundJobs>(std::max(usable_cores() - kCoresForTiming, 1))) {
  const auto version = nvrtc_version();
  if (version >= std::pair(12, 4)) options_.emplace_back("--minimal");
  // NVRTC's own cache would start the driver in every worker.
  if (version >= std::pair(12, 9)) options_.emplace_back("--no-cache");
  identity_ = fmt::format("NVRTC {}.{}", version.first, version.second);
  for (const std::string& option : options_) identity_ += " " + option;
}

std::string KernelCompiler::key_of(std::string_view source) const {
  Hasher hasher;
  hasher.add(identity_);
  for (const std::string_view name : includes_of(source)) hasher.add(kernel_headers().at(name).digest);
  return hasher.add(source).finish();
}

std::function<bool()> KernelCompiler::compile_later(std::span<const Kernel> kernels, bool can_wait) const {
  std::vector<std::string> misses;
  for (const Kernel& kernel : kernels) {
    const std::string key = key_of(kernel.source);
    if (kernel.call || cubin_cache().find(key)) continue;
    background_->add(
        misses.emplace_back(key),
        [copy = Kernel{kernel.entry, kernel.source, key}, options = options_] {
          try {
            bring_into_cache(copy, options);
          } catch (const std::exception&) {
            log::verbose("{} did not compile ahead.", copy.entry);
          }
        },
        can_wait);
  }
  return [jobs = background_.get(), misses = std::move(misses)] {
    return std::ranges::none_of(misses, [&](const std::string& key) { return jobs->is_unfinished(key); });
  };
}

void KernelCompiler::compile(std::span<Kernel> kernels) const {
  CubinCache& cache = cubin_cache();
  std::vector<const Kernel*> misses;
  std::set<std::string_view> missing_keys;
  for (Kernel& kernel : kernels) {
    kernel.key = key_of(kernel.source);
    if (kernel.call) cache.insert(kernel.key, std::make_shared<const std::string>());
    if (!cache.find(kernel.key) && missing_keys.insert(kernel.key).second) misses.push_back(&kernel);
  }
  // Long sources tend to take longest, and should not start last.
  std::ranges::stable_sort(misses, std::greater(), [](const Kernel* kernel) { return kernel->source.size(); });
  Activity activity("Compiling kernels", std::ssize(misses));
  parallel_for(std::ssize(misses), [&](int64_t i) {
    background_->settle(misses[i]->key);
    bring_into_cache(*misses[i], options_);
    activity.step();
  });
  for (Kernel& kernel : kernels) kernel.cubin = cache.find(kernel.key);
}

}  // namespace pn::cuda
