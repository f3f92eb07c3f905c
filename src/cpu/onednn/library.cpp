#include "cpu/onednn/library.h"

#include <dlfcn.h>
#include <unistd.h>

#include <cstdlib>

#include "base/error.h"

namespace pn::cpu::onednn {
namespace {

const char* library_path() {
  const char* chosen = std::getenv("PACENOTE_ONEDNN");
  return chosen ? chosen : PACENOTE_ONEDNN_LIBRARY;
}

Library load_library() {
  void* handle = dlopen(library_path(), RTLD_NOW | RTLD_LOCAL);
  if (!handle)
    fail("oneDNN does not load: {}. Run scripts/install-onednn, or set PACENOTE_ONEDNN to nothing.", dlerror());
  const auto find = [&]<class Function>(Function*& function, const char* name) {
    function = reinterpret_cast<Function*>(dlsym(handle, name));
    return function != nullptr;
  };
  Library loaded;
  bool usable = true;
#define PN_FIND(name) usable = find(loaded.name, "dnnl_" #name) && usable;
  PN_ONEDNN_FUNCTIONS(PN_FIND)
#undef PN_FIND
  usable = usable && loaded.version()->major == 3 &&
           (loaded.version()->cpu_runtime == DNNL_RUNTIME_SEQ ||
            (loaded.version()->cpu_runtime == DNNL_RUNTIME_OMP && find(loaded.get_threads, "omp_get_max_threads") &&
             find(loaded.set_threads, "omp_set_num_threads")));
  if (!usable) fail("{} is not an OpenMP or sequential build of oneDNN 3. Run scripts/install-onednn.", library_path());
  check(loaded.engine_create(&loaded.engine, dnnl_cpu, 0));
  return loaded;
}

}  // namespace

bool is_installed() {
  static const bool installed = access(library_path(), R_OK) == 0;
  return installed;
}

const Library& library() {
  static const Library loaded = load_library();
  return loaded;
}

void check(dnnl_status_t status) {
  if (status != dnnl_success)
    fail("oneDNN failed with status {}. Choose another -cpu:tactic.", static_cast<int>(status));
}

SingleThread::SingleThread() : library_(library()) {
  if (!library_.set_threads) return;
  before_ = library_.get_threads();
  library_.set_threads(1);
}

SingleThread::~SingleThread() {
  if (library_.set_threads) library_.set_threads(before_);
}

}  // namespace pn::cpu::onednn
