// oneDNN, loaded when a route first chooses it: it is larger than all of Pacenote, and most engines never need it.
#pragma once

#include <oneapi/dnnl/dnnl.h>

#include <memory>

#define PN_ONEDNN_FUNCTIONS(X)                 \
  X(version)                                   \
  X(engine_create)                             \
  X(stream_create)                             \
  X(stream_destroy)                            \
  X(memory_desc_create_with_tag)               \
  X(memory_desc_get_size)                      \
  X(memory_desc_destroy)                       \
  X(memory_create)                             \
  X(memory_destroy)                            \
  X(primitive_attr_create)                     \
  X(primitive_attr_set_scratchpad_mode)        \
  X(primitive_attr_destroy)                    \
  X(convolution_forward_primitive_desc_create) \
  X(reorder_primitive_desc_create)             \
  X(primitive_desc_query_md)                   \
  X(primitive_desc_destroy)                    \
  X(primitive_create)                          \
  X(primitive_execute)                         \
  X(primitive_destroy)

namespace pn::cpu::onednn {

struct Library {
#define PN_DECLARE(name) decltype(&dnnl_##name) name = nullptr;  // NOLINT(bugprone-macro-parentheses)
  PN_ONEDNN_FUNCTIONS(PN_DECLARE)
#undef PN_DECLARE
  int (*get_threads)() = nullptr;  // Of OpenMP; null in a sequential build.
  void (*set_threads)(int) = nullptr;
  dnnl_engine_t engine = nullptr;
};

/// Whether the library's file is there: $PACENOTE_ONEDNN, else the one that the build found. Does not load it.
bool is_installed();
/// Throws Error if it cannot be loaded.
const Library& library();
/// Throws Error unless it is a success.
void check(dnnl_status_t status);

template <class Object>
using Owned = std::unique_ptr<Object, dnnl_status_t (*)(Object*)>;

template <class Object, class Create, class... Arguments>
Owned<Object> create(Create make, dnnl_status_t (*destroy)(Object*), Arguments... arguments) {
  Object* object = nullptr;
  check(make(&object, arguments...));
  return {object, destroy};
}

/// While this lives, oneDNN works on the calling thread alone. Our own team shares out the work, so that two pools
/// never spin against each other.
class SingleThread {
 public:
  SingleThread();
  ~SingleThread();
  SingleThread(const SingleThread&) = delete;
  SingleThread& operator=(const SingleThread&) = delete;

 private:
  const Library& library_;
  int before_ = 1;
};

}  // namespace pn::cpu::onednn
