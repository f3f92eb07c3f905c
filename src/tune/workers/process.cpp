#include "tune/workers/process.h"

#include <fcntl.h>
#include <spawn.h>
#include <sys/socket.h>
#include <sys/wait.h>
#include <unistd.h>

#include <array>
#include <cerrno>
#include <csignal>
#include <cstring>
#include <utility>

#include "base/error.h"
#include "base/files.h"
#include "tune/workers/stopwatch.h"

namespace pn::tune {

namespace {

std::string scratch_prefix(pid_t process) { return fmt::format("pacenote-trial-{}-", process); }

}  // namespace

pid_t spawn(const std::vector<std::string>& command, const SpawnOptions& options) {
  posix_spawn_file_actions_t actions;
  posix_spawn_file_actions_init(&actions);
  if (options.input >= 0) {
    posix_spawn_file_actions_adddup2(&actions, options.input, STDIN_FILENO);
  } else {
    posix_spawn_file_actions_addopen(&actions, STDIN_FILENO, "/dev/null", O_RDONLY, 0);
  }
  const auto redirect = [&](int stream, const std::string& path) {
    if (path.empty()) return;
    posix_spawn_file_actions_addopen(&actions, stream, path.c_str(), O_WRONLY | O_CREAT | O_TRUNC, 0600);
  };
  redirect(STDOUT_FILENO, options.output);
  redirect(STDERR_FILENO, options.errors);
  posix_spawnattr_t attributes;
  posix_spawnattr_init(&attributes);
  if (options.own_group) posix_spawnattr_setflags(&attributes, POSIX_SPAWN_SETPGROUP);

  std::vector<char*> argv(command.size() + 1);
  for (size_t i = 0; i < command.size(); ++i) argv[i] = const_cast<char*>(command[i].c_str());
  std::fflush(nullptr);
  pid_t process = 0;
  const int code = posix_spawnp(&process, argv[0], &actions, &attributes, argv.data(), environ);
  posix_spawnattr_destroy(&attributes);
  posix_spawn_file_actions_destroy(&actions);
  if (code != 0) fail("Cannot run '{}': {}. Check its path, and that it is executable.", command[0], strerror(code));
  return process;
}

int wait_for(pid_t process) {
  int status = 0;
  while (::waitpid(process, &status, 0) < 0 && errno == EINTR) {
  }
  return status;
}

std::string describe_exit(int status) {
  if (!WIFSIGNALED(status)) return fmt::format("exited with status {}", WEXITSTATUS(status));
  return fmt::format("was killed by signal {} ({})", WTERMSIG(status), strsignal(WTERMSIG(status)));
}

ScratchFolder::ScratchFolder() : path_(fs::temp_directory_path() / (scratch_prefix(::getpid()) + "XXXXXX")) {
  if (!::mkdtemp(path_.data()))
    fail("Cannot create '{}': {}. Set TMPDIR to a writable folder.", path_, strerror(errno));
}

ScratchFolder::~ScratchFolder() {
  std::error_code ignored;
  fs::remove_all(path_, ignored);
}

void ScratchFolder::remove_all_of(pid_t process) {
  std::error_code error;
  for (fs::directory_iterator entry(fs::temp_directory_path(error), error), end; entry != end; entry.increment(error)) {
    if (entry->path().filename().string().starts_with(scratch_prefix(process))) fs::remove_all(entry->path(), error);
  }
}

Channel::~Channel() { ::close(descriptor_); }

void Channel::send(const std::string& line) const {
  const std::string bytes = line + "\n";
  for (std::string_view rest = bytes; !rest.empty();) {
    const ssize_t sent = ::send(descriptor_, rest.data(), rest.size(), MSG_NOSIGNAL);
    if (sent < 0 && errno != EINTR) return;
    if (sent > 0) rest.remove_prefix(sent);
  }
}

bool Channel::receive() {
  std::array<char, 1 << 16> block;
  const ssize_t count = ::read(descriptor_, block.data(), block.size());
  if (count > 0) received_.append(block.data(), count);
  return count > 0 || (count < 0 && errno == EINTR);
}

std::optional<std::string> Channel::take_line() {
  const size_t end = received_.find('\n');
  if (end == std::string::npos) return std::nullopt;
  std::string line = received_.substr(0, end);
  received_.erase(0, end + 1);
  return line;
}

std::optional<std::string> Channel::read_line() {
  do {
    if (auto line = take_line()) return line;
  } while (receive());
  return std::nullopt;
}

Peer::Peer(const std::vector<std::string>& command, double grace_seconds)
    : grace_seconds_(grace_seconds), channel_(start(command)) {}

int Peer::start(const std::vector<std::string>& command) {
  std::array<int, 2> ends{};
  if (::socketpair(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC, 0, ends.data()) != 0) {
    fail("Cannot open a channel to a worker: {}. Raise the limit on open files.", strerror(errno));
  }
  const Channel far_end(ends[1]);
  try {
    process_ = spawn(command, {.input = far_end.descriptor(), .own_group = true});
  } catch (const Error&) {
    ::close(ends[0]);
    throw;
  }
  return ends[0];
}

int Peer::stop(double grace_seconds) {
  if (process_ == 0) return 0;
  ::shutdown(channel_.descriptor(), SHUT_RDWR);
  // It is left unreaped until its group has been signalled, so that the number cannot have passed to another.
  for (const double end = steady_seconds() + grace_seconds; steady_seconds() < end; ::usleep(2000)) {
    siginfo_t info{};
    if (::waitid(P_PID, process_, &info, WEXITED | WNOHANG | WNOWAIT) != 0 || info.si_pid != 0) break;
  }
  ::kill(-process_, SIGKILL);
  const int status = wait_for(process_);
  ScratchFolder::remove_all_of(std::exchange(process_, 0));
  return status;
}

}  // namespace pn::tune
