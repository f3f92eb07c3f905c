#include "emulator/threads.h"

#include <sys/mman.h>

#include <csetjmp>
#include <csignal>
#include <cstring>

extern "C" void emulator_switch(void** save, void* resume);
asm(R"(
  .text
  .type emulator_switch, @function
emulator_switch:
  push %rbp; push %rbx; push %r12; push %r13; push %r14; push %r15
  mov %rsp, (%rdi)
  mov %rsi, %rsp
  pop %r15; pop %r14; pop %r13; pop %r12; pop %rbx; pop %rbp
  pop %rax
  jmp *%rax
)");

namespace emulator {

Place place;

namespace {

constexpr size_t kStackBytes = 128 * 1024 + 832;  // The odd part spreads the stacks over the cache's sets.
constexpr size_t kSharedSpan = 512 * 1024;
constexpr size_t kMostBlocks = 16;
constexpr size_t kPageBytes = 4096;

std::byte* reserve(size_t bytes, int protection) {
  return static_cast<std::byte*>(mmap(nullptr, bytes, protection, MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE, -1, 0));
}

struct Machine {
  std::byte* stacks = reserve(kMostBlocks * 1024 * kStackBytes, PROT_READ | PROT_WRITE);
  std::byte* shared = reserve((kMostBlocks + 1) * kSharedSpan, PROT_NONE);
  const Grid* grid = nullptr;
  void** arguments = nullptr;
  std::vector<Thread> threads;
  std::vector<Warp> warps;
  std::vector<Block> blocks;
  Meeting cluster;
  int live = 0;
  Thread* running = nullptr;
  void* scheduler = nullptr;
  bool locked = false;  // Whether grid->unready is unreadable.
  sigjmp_buf escape{};
  const char* failure = nullptr;
} machine;

void lock_unready(bool locked) {
  if (machine.locked == locked) return;
  machine.locked = locked;
  for (const auto& span : machine.grid->unready)
    mprotect(span.data(), span.size(), locked ? PROT_NONE : PROT_READ | PROT_WRITE);
}

bool release_if_full(Meeting& meeting, int needed) {
  if (meeting.arrived == 0 || meeting.arrived < needed) return false;
  meeting.arrived = 0;
  ++meeting.generation;
  return true;
}

[[noreturn]] void thread_main() {
  machine.grid->entry(machine.arguments);
  Thread& self = *machine.running;
  if (!self.products.work.empty()) trap("an exit with products in flight");
  self.done = true;
  // Barriers do not wait for threads that have left.
  release_if_full(self.block->barriers[0], --self.block->live);
  release_if_full(machine.cluster, --machine.live);
  Warp& warp = *self.warp;
  warp.operands[place.thread.x % 32] = nullptr;
  if (--warp.live > 0 && warp.meeting.arrived == warp.live) trap("an exit while the rest of its warp waits for it");
  if (self.block->live == 0 && !self.block->waited_for_producers && machine.locked) {
    trap("a dependent launch that never waits for its producers");
  }
  emulator_switch(&self.stack_pointer, machine.scheduler);
  __builtin_unreachable();
}

/// Shared memory starts on a 1024-byte boundary, as close below a guard page as that allows.
unsigned char* shared_of(size_t rank) {
  const size_t bytes = (machine.grid->shared_bytes + 1023) / 1024 * 1024;
  return reinterpret_cast<unsigned char*>(machine.shared + (rank + 1) * kSharedSpan - bytes);
}

void prepare_cluster(Index3 first) {
  const Grid& grid = *machine.grid;
  const Index3 extent = grid.cluster;
  const size_t count = machine.blocks.size();
  const size_t warps = machine.warps.size() / count;
  machine.cluster = {};
  machine.live = static_cast<int>(machine.threads.size());
  for (Warp& warp : machine.warps) warp = {};
  for (unsigned rank = 0; rank < count; ++rank) {
    Block& block = machine.blocks[rank] = {.shared = shared_of(rank), .live = static_cast<int>(grid.threads)};
    std::memset(block.shared, 0xff, grid.shared_bytes);
    const Index3 position{first.x + rank % extent.x, first.y + rank / extent.x % extent.y,
                          first.z + rank / (extent.x * extent.y)};
    for (unsigned i = 0; i < grid.threads; ++i) {
      const size_t number = rank * grid.threads + i;
      Thread& thread = machine.threads[number];
      auto* top = reinterpret_cast<void**>(machine.stacks + (number + 1) * kStackBytes);
      top[-2] = reinterpret_cast<void*>(thread_main);  // Above it lies its return address; below, six registers.
      thread.stack_pointer = top - 8;
      thread.watched = nullptr;
      thread.done = false;
      thread.copies.work.clear();
      thread.copies.group_ends.clear();
      thread.products.group_ends.clear();
      thread.place = {{i, 0, 0}, position, {grid.threads, 1, 1}, grid.blocks, block.shared, static_cast<int>(rank)};
      thread.block = &block;
      thread.warp = &machine.warps[rank * warps + i / 32];
      ++thread.warp->live;
    }
  }
}

bool run_warp(size_t number) {
  const size_t threads = machine.grid->threads;
  const size_t warps = (threads + 31) / 32;
  const size_t first = number % warps * 32;
  const std::span lanes(&machine.threads[number / warps * threads + first], std::min<size_t>(32, threads - first));
  bool ever = false;
  for (bool ran = true; ran; ever |= ran) {
    ran = false;
    for (Thread& thread : lanes) {
      if (thread.done || (thread.watched != nullptr && *thread.watched == thread.seen)) continue;
      machine.running = &thread;
      place = thread.place;
      emulator_switch(&machine.scheduler, thread.stack_pointer);
      ran = true;
    }
  }
  return ever;
}

void run_cluster(bool backwards) {
  const size_t warps = machine.warps.size();
  while (machine.live > 0) {
    bool ran = false;
    for (size_t i = 0; i < warps; ++i) ran |= run_warp(backwards ? warps - 1 - i : i);
    if (ran) continue;
    for (const Thread& thread : machine.threads) place = thread.done ? place : thread.place;
    trap("a deadlock");
  }
  if (!clear_barriers()) trap("an exit with bulk copies in flight");
}

void run_clusters() {
  const Grid& grid = *machine.grid;
  bool backwards = false;
  lock_unready(!grid.unready.empty());
  for (unsigned z = 0; z < grid.blocks.z; z += grid.cluster.z) {
    for (unsigned y = 0; y < grid.blocks.y; y += grid.cluster.y) {
      for (unsigned x = 0; x < grid.blocks.x; x += grid.cluster.x) {
        prepare_cluster({x, y, z});
        run_cluster(backwards);
        backwards = !backwards;
      }
    }
  }
}

void on_signal(int number) {
  trap(number == SIGILL   ? "a misaligned access or an index beyond an array"
       : number == SIGFPE ? "a division by zero"
       : machine.locked   ? "a stray access, or one to activations before the wait for its producers"
                          : "a stray access");
}

}  // namespace

std::string run_grid(const Grid& grid, void** arguments) {
  const size_t count = size_t{grid.cluster.x} * grid.cluster.y * grid.cluster.z;
  machine.grid = &grid;
  machine.arguments = arguments;
  machine.failure = nullptr;
  machine.blocks.assign(count, {});
  machine.warps.assign(count * ((grid.threads + 31) / 32), {});
  machine.threads.assign(count * grid.threads, {});
  const size_t mapped = (grid.shared_bytes + kPageBytes - 1) / kPageBytes * kPageBytes;
  mprotect(machine.shared, (kMostBlocks + 1) * kSharedSpan, PROT_NONE);
  for (size_t rank = 0; rank < count; ++rank) {
    mprotect(machine.shared + (rank + 1) * kSharedSpan - mapped, mapped, PROT_READ | PROT_WRITE);
  }

  constexpr std::array kSignals{SIGSEGV, SIGBUS, SIGILL, SIGFPE};
  std::array<struct sigaction, kSignals.size()> previous{};
  struct sigaction action {};
  action.sa_handler = on_signal;
  for (size_t i = 0; i < kSignals.size(); ++i) sigaction(kSignals[i], &action, &previous[i]);
  if (sigsetjmp(machine.escape, 1) == 0) run_clusters();
  for (size_t i = 0; i < kSignals.size(); ++i) sigaction(kSignals[i], &previous[i], nullptr);
  lock_unready(false);
  clear_barriers();
  if (machine.failure == nullptr) return "";
  return std::string(machine.failure) + " in thread " + std::to_string(place.thread.x) + " of block (" +
         std::to_string(place.block.x) + ", " + std::to_string(place.block.y) + ", " + std::to_string(place.block.z) +
         ")";
}

void trap(const char* reason) {
  machine.failure = reason;
  siglongjmp(machine.escape, 1);
}

Thread& this_thread() { return *machine.running; }

void sleep_on(const uint32_t& word) {
  Thread& self = *machine.running;
  self.watched = &word;
  self.seen = word;
  emulator_switch(&self.stack_pointer, machine.scheduler);
}

void meet_in_warp(void* operands, void (*finish)(Warp&)) {
  Warp& warp = *machine.running->warp;
  warp.operands[place.thread.x % 32] = operands;
  if (warp.meeting.arrived++ > 0 && warp.finish != finish) trap("lanes of one warp at different instructions");
  warp.finish = finish;
  if (warp.meeting.arrived < warp.live) return sleep_on(warp.meeting.generation);
  finish(warp);
  release_if_full(warp.meeting, 0);
}

void require_shared(const void* start, size_t bytes, size_t alignment) {
  const size_t rank = (static_cast<const std::byte*>(start) - machine.shared) / kSharedSpan;
  if (rank >= machine.blocks.size()) trap("an address outside shared memory");
  const size_t offset = static_cast<const unsigned char*>(start) - machine.blocks[rank].shared;
  if (offset > kSharedSpan || offset + bytes > machine.grid->shared_bytes) trap("an address outside shared memory");
  if ((offset & (alignment - 1)) != 0) trap("a misaligned address in shared memory");
  if (machine.blocks[rank].live == 0) trap("an access to a block that has left");
}

void unlock_activations() { lock_unready(false); }

void note_wait_for_producers() {
  machine.running->block->waited_for_producers = true;
  lock_unready(false);
}

void sync_threads(int name, int count) {
  Block& block = *machine.running->block;
  Meeting& meeting = block.barriers.at(name);
  ++meeting.arrived;
  if (!release_if_full(meeting, count == 0 ? block.live : count)) sleep_on(meeting.generation);
}

void arrive_in_cluster() {
  machine.running->cluster_generation = machine.cluster.generation;
  ++machine.cluster.arrived;
  release_if_full(machine.cluster, machine.live);
}

void wait_for_cluster() {
  if (machine.running->cluster_generation == machine.cluster.generation) sleep_on(machine.cluster.generation);
}

void* in_block(const void* shared, int rank) {
  if (static_cast<size_t>(rank) >= machine.blocks.size()) trap("a rank outside the cluster");
  if (machine.blocks[rank].live == 0) trap("an access to a block that has left");
  return machine.blocks[rank].shared + (static_cast<const unsigned char*>(shared) - place.shared);
}

const unsigned* exchange(unsigned value) {
  Warp& warp = *machine.running->warp;
  auto& values = warp.exchanged[warp.meeting.generation % 2];
  values[place.thread.x % 32] = value;
  meet_in_warp(nullptr, [](Warp&) {});
  return values.data();
}

}  // namespace emulator
