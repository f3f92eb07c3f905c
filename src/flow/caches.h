// A cache is an input that a run lengthens into an output, as a decoder's keys. Its block writes only the new part, in
// a room that has space for more after each line. What the caller sees is still dense, and is copied in and out,
// unless the session has CacheRooms.
#pragma once

#include <map>

#include "flow/memory.h"
#include "flow/program.h"

namespace pn {

/// Where a cache lies between runs.
struct CacheRoom {
  flow::Buffer buffer;
  int64_t lines = 0, pitch = 0;  // In bytes, from one line to the next.
  /// Set by its owner: the cache is here, and a run ignores what is bound to that input.
  bool is_current = false;
  /// Set by a run that left its output here, and did not deliver it.
  bool was_written = false;
};

/// By the model's input. A cache without an entry is passed by hand.
struct CacheRooms : std::map<size_t, CacheRoom> {};

}  // namespace pn

namespace pn::flow {

struct Cache {
  uint32_t state = 0;              // The model's input.
  uint32_t input = 0, output = 0;  // The block's.
  Size lines;
  Size kept, length, pitch;  // The bytes of a line: in the input, in the output and in the room.
  PN_FIELDS(state, input, output, lines, kept, length, pitch)
};

struct BlockInPlace {
  Graph graph;  // Each cache's input is its room, and its output is empty.
  std::vector<Cache> caches;
};

/// Nothing if the block lengthens none of the program's state.
std::optional<BlockInPlace> in_place(const Program& program, size_t block);

/// A session of such a graph, as one of the block itself. `transfers` is null on the host.
std::unique_ptr<Session> with_caches(std::unique_ptr<Session> session, std::vector<Cache> caches,
                                     std::shared_ptr<CacheRooms> rooms, std::unique_ptr<Transfers> transfers);

}  // namespace pn::flow
