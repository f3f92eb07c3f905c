// Compiles the requests that arrive on standard input, a socket, until it closes. The argument names NVRTC's library.
// Threads of one process queue on locks inside NVRTC; processes do not.
#include <unistd.h>

#include <csignal>

#include "cuda/compiler/worker/nvrtc.h"

int main(int argc, char** argv) {
  using namespace pn::cuda;
  std::signal(SIGINT, SIG_IGN);  // What Ctrl-C means is the parent's decision.
  closefrom(3);
  const auto nvrtc = Nvrtc::open(argc == 2 ? argv[1] : "");
  if (!nvrtc) return 1;
  while (const auto request = receive_message(STDIN_FILENO)) {
    if (!send_message(STDIN_FILENO, nvrtc->compile(*request))) break;
  }
  return 0;
}
