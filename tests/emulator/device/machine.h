// What the emulator offers to the kernels that it runs. Includes nothing: every kernel's compile reads it.
#pragma once

namespace emulator {

struct Index3 {
  unsigned x, y, z;
};

/// The running thread.
struct Place {
  Index3 thread, block, block_extent, grid_extent;
  unsigned char* shared;
  int rank;  // In its cluster.
};
extern Place place;

enum class Element { F16, Bf16, Tf32, E4m3, I8, U8 };

[[noreturn]] void trap(const char* reason);
void note_wait_for_producers();
void unlock_activations();

/// Name 0 is the whole block's barrier.
void sync_threads(int name, int count);
void arrive_in_cluster();
void wait_for_cluster();
void* in_block(const void* shared, int rank);

/// Every lane gives a value, and gets those of all 32.
const unsigned* exchange(unsigned value);
void load_matrices(unsigned* words, int count, bool transposed, const void* row);
void mma(Element type, void* sums, const unsigned* a, unsigned b0, unsigned b1);

void copy_async(void* shared, const void* global, int size, int bytes_read);
void commit_copies();
void wait_for_copies(int pending);

void init_barrier(void* barrier, int arrivals);
void arrive(void* barrier, int expected_bytes);
void wait_for_phase(void* barrier, int parity);
void copy_bulk(void* shared, const void* from, int bytes, void* barrier, int alignment = 16);
/// `taps` is null unless the map is an im2col one.
void copy_tensor(void* shared, const void* map, int rank, const int* corner, const int* taps, void* barrier);

void multiply_async(Element type, void* sums, int columns, unsigned long long a, unsigned long long b, bool accumulate);
void multiply_held(Element type, void* sums, int columns, const unsigned* a, unsigned long long b, bool accumulate,
                   bool is_transposed);
void commit_products();
void wait_for_products(int pending);

float half_to_float(unsigned short half);
unsigned short float_to_half(float value);

}  // namespace emulator
