// Child processes, and the line-by-line channel to them.
#pragma once

#include <sys/types.h>

#include <optional>
#include <string>
#include <vector>

namespace pn::tune {

struct SpawnOptions {
  int input = -1;      // A descriptor for its standard input. -1: none.
  std::string output;  // Files for its standard output and error. Empty: ours.
  std::string errors;
  bool own_group = false;  // So that Ctrl-C misses it, and one signal ends it with all that it started.
};

/// Looks the program up on PATH. Throws Error if it cannot be run.
pid_t spawn(const std::vector<std::string>& command, const SpawnOptions& options);
/// The status, as waitpid gives it.
int wait_for(pid_t process);
/// "exited with status 1" or "was killed by signal 11 (Segmentation fault)".
std::string describe_exit(int status);

/// A temporary folder. If this process is killed as a Peer, whoever killed it removes the folder.
class ScratchFolder {
 public:
  ScratchFolder();
  ScratchFolder(const ScratchFolder&) = delete;
  ScratchFolder& operator=(const ScratchFolder&) = delete;
  ~ScratchFolder();

  std::string operator/(const char* name) const { return path_ + "/" + name; }
  static void remove_all_of(pid_t process);

 private:
  std::string path_;
};

/// One end of a socket, which it owns.
class Channel {
 public:
  explicit Channel(int descriptor) : descriptor_(descriptor) {}
  Channel(const Channel&) = delete;
  Channel& operator=(const Channel&) = delete;
  ~Channel();

  [[nodiscard]] int descriptor() const { return descriptor_; }
  /// A closed far end is no error here: receiving reports it.
  void send(const std::string& line) const;
  /// Waits for more bytes. False once the far end has closed.
  bool receive();
  /// The next whole line received.
  std::optional<std::string> take_line();
  /// Waits for a whole line. Nothing once the far end has closed.
  std::optional<std::string> read_line();

 private:
  int descriptor_;
  std::string received_;
};

/// A process in a group of its own, whose standard input is a channel to us. Destroying it ends the group.
class Peer {
 public:
  /// `grace_seconds` is how long it gets to leave by itself once the channel closes.
  explicit Peer(const std::vector<std::string>& command, double grace_seconds = 0);
  Peer(const Peer&) = delete;
  Peer& operator=(const Peer&) = delete;
  ~Peer() { stop(grace_seconds_); }

  Channel& channel() { return channel_; }
  /// Returns the status.
  int stop(double grace_seconds);

 private:
  int start(const std::vector<std::string>& command);

  pid_t process_ = 0;
  double grace_seconds_;
  Channel channel_;
};

}  // namespace pn::tune
