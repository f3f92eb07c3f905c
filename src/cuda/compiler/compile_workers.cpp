#include "cuda/compiler/compile_workers.h"

#include <spawn.h>
#include <sys/mman.h>
#include <sys/wait.h>
#include <unistd.h>

#include <array>
#include <cstdlib>
#include <memory>
#include <mutex>

#include "base/error.h"
#include "base/fork.h"
#include "base/log.h"
#include "cuda/compiler/embedded.h"
#include "cuda/compiler/nvrtc_search.h"
#include "cuda/compiler/worker/nvrtc.h"
#include "cuda/runtime/driver.h"

namespace pn::cuda {
namespace {

struct FoundNvrtc {
  std::string path;
  Nvrtc library;
};

/// A driver loads machine code only from its own major version of CUDA or an older one.
int newest_usable_major() { return driver_problem().empty() && driver().version.first == 12 ? 12 : 13; }

std::optional<FoundNvrtc> find_nvrtc() {
  const char* chosen = std::getenv("PACENOTE_NVRTC");
  for (const std::string& path : chosen ? std::vector<std::string>{chosen} : nvrtc_candidates(newest_usable_major())) {
    if (const auto library = Nvrtc::open(path)) return FoundNvrtc{path, *library};
  }
  return std::nullopt;
}

const std::optional<FoundNvrtc>& installed_nvrtc() {
  static const std::optional<FoundNvrtc> found = find_nvrtc();
  return found;
}

const FoundNvrtc& found_nvrtc() {
  if (const std::optional<FoundNvrtc>& found = installed_nvrtc()) return *found;
  const int major = newest_usable_major();
  if (const char* chosen = std::getenv("PACENOTE_NVRTC")) {
    fail("PACENOTE_NVRTC is '{}', which is not NVRTC. Name libnvrtc.so.{} or unset it.", chosen, major);
  }
  fail(
      "Building for a GPU needs NVRTC, and libnvrtc.so.{}{} was not found. Run `pip install 'pacenote[{}]'`, install "
      "the CUDA toolkit, or set PACENOTE_NVRTC to the library's path.",
      major, major == 12 ? ", the newest that this driver takes," : "", major == 12 ? "cuda12" : "cuda");
}

/// A path that runs the embedded worker, or an empty one.
const std::string& worker_program() {
  static const std::string path = [] {
    const std::string_view image = embedded_nvrtc_worker();
    const int file = memfd_create("pacenote-nvrtc", MFD_CLOEXEC);
    const bool written = file >= 0 && write(file, image.data(), image.size()) == static_cast<ssize_t>(image.size());
    return written ? fmt::format("/proc/self/fd/{}", file) : "";
  }();
  return path;
}

class CompileWorker {
 public:
  CompileWorker() {
    std::string name = "pacenote-nvrtc";
    std::string library = found_nvrtc().path;
    std::array<int, 2> ends{};
    if (socketpair(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC, 0, ends.data()) != 0) return;
    socket_ = ends[0];
    posix_spawn_file_actions_t actions;
    posix_spawn_file_actions_init(&actions);
    posix_spawn_file_actions_adddup2(&actions, ends[1], STDIN_FILENO);
    // Whoever reads our output to its end must not have to wait for the worker.
    posix_spawn_file_actions_adddup2(&actions, STDERR_FILENO, STDOUT_FILENO);
    const std::array<char*, 3> arguments{name.data(), library.data(), nullptr};
    if (posix_spawn(&process_, worker_program().c_str(), &actions, nullptr, arguments.data(), environ) != 0) {
      process_ = 0;
    }
    posix_spawn_file_actions_destroy(&actions);
    close(ends[1]);
  }
  CompileWorker(const CompileWorker&) = delete;
  CompileWorker& operator=(const CompileWorker&) = delete;
  ~CompileWorker() {
    if (socket_ < 0) return;
    if (is_ours()) shutdown(socket_, SHUT_RDWR);
    close(socket_);
    if (process_ != 0 && is_ours()) waitpid(process_, nullptr, 0);
  }

  /// False in the child of a fork, which must not talk to its parent's workers.
  [[nodiscard]] bool is_ours() const { return parent_ == getpid(); }

  [[nodiscard]] std::optional<Message> ask(const Message& request) const {
    return process_ != 0 && send_message(socket_, request) ? receive_message(socket_) : std::nullopt;
  }

 private:
  pid_t parent_ = getpid();
  pid_t process_ = 0;
  int socket_ = -1;
};

struct IdleWorkers {
  ForkSafeMutex mutex;
  std::vector<std::unique_ptr<CompileWorker>> workers;

  std::unique_ptr<CompileWorker> take() {
    std::unique_lock lock(mutex);
    while (!workers.empty()) {
      auto worker = std::move(workers.back());
      workers.pop_back();
      if (worker->is_ours()) return worker;
    }
    lock.unlock();
    return std::make_unique<CompileWorker>();
  }
};

}  // namespace

bool has_nvrtc() { return installed_nvrtc().has_value(); }

std::pair<int, int> nvrtc_version() { return found_nvrtc().library.version(); }

Message run_nvrtc(const Message& request) {
  static auto* const idle = new IdleWorkers;  // Never destroyed: the workers leave when this process does.
  auto worker = idle->take();
  auto reply = worker->ask(request);
  if (!reply) {
    log::verbose("A compiler process gave no answer; compiling in this process.");
    return found_nvrtc().library.compile(request);
  }
  const std::scoped_lock lock(idle->mutex);
  idle->workers.push_back(std::move(worker));
  return std::move(*reply);
}

}  // namespace pn::cuda
