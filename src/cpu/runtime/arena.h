// The memory plan. Which buffers lie above which is decided once; each then starts where those below it end.
#pragma once

#include <vector>

#include "cpu/runtime/array.h"

namespace pn::cpu {

struct Arena {
  struct Place {
    int32_t buffer;
    int32_t bytes;               // In the program's SizeTable.
    std::vector<int32_t> above;  // Buffers that must start after its end.
  };
  std::vector<Place> places;  // From the bottom.

  /// What a buffer takes up: whole cache lines, and never nothing.
  static int64_t room_for(int64_t bytes) { return round_up(bytes + 1, 128); }

  /// Sets each buffer's offset, and returns the bytes that all of them need. That saturates as the table does.
  int64_t lay_out(std::span<const int64_t> table, std::span<int64_t> offsets) const;
};

}  // namespace pn::cpu
