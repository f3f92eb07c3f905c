#include "cuda/compiler/kernel_store.h"

#include "base/hash.h"
#include "support/scratch.h"

namespace pn::cuda {
namespace {

TEST(KernelStore, ADamagedEntryIsAbsent) {
  const test::ScratchFolder scratch;
  KernelStore store(scratch.path / "kernels", 1 << 20);
  EXPECT_EQ(store.read(sha256("a")), std::nullopt);
  store.write(sha256("a"), "code");
  EXPECT_EQ(store.read(sha256("a")), "code");
  const fs::path entry = scratch.path / "kernels" / sha256("a");
  write_file(entry, read_file(entry) + "!");
  EXPECT_EQ(store.read(sha256("a")), std::nullopt);
}

TEST(KernelStore, KeepsWhatWasUsedLastWithinItsLimit) {
  constexpr int64_t kLimit = 20'000;
  const test::ScratchFolder scratch;
  const std::string code(1000, 'c');
  KernelStore store(scratch.path, kLimit);
  write_file(scratch / "notes", "");
  store.write(sha256("often"), code);
  for (int i = 0; i < 100; ++i) {
    // The file system's clock is too coarse to order these writes.
    for (const auto& file : fs::directory_iterator(scratch.path)) {
      fs::last_write_time(file, file.last_write_time() - std::chrono::hours(1));
    }
    ASSERT_EQ(store.read(sha256("often")), code);
    store.write(sha256(std::to_string(i)), code);
    int64_t total = 0;
    for (const auto& file : fs::directory_iterator(scratch.path)) total += static_cast<int64_t>(file.file_size());
    ASSERT_LE(total, kLimit);
  }
  EXPECT_EQ(store.read(sha256("0")), std::nullopt);
  EXPECT_EQ(store.read(sha256("90")), code);
  EXPECT_TRUE(fs::exists(scratch / "notes"));
}

}  // namespace
}  // namespace pn::cuda
