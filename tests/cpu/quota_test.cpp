#include <gtest/gtest.h>
#include <sched.h>
#include <unistd.h>

#include <map>

#include "base/files.h"
#include "base/parallel.h"

namespace pn::test {
namespace {

int quota_of_files(const std::map<std::string, std::string>& files) {
  const fs::path root = fs::temp_directory_path() / ("pacenote-quota-" + std::to_string(getpid()));
  for (const auto& [name, text] : files) {
    const fs::path path = root / (name == "self" ? "proc/self/cgroup" : "sys/fs/cgroup/" + name);
    fs::create_directories(path.parent_path());
    write_file(path, text);
  }
  const int cores = quota_in_cores(root);
  fs::remove_all(root);
  return cores;
}

TEST(CpuCores, FollowTheTightestQuotaOfAnyAncestor) {
  EXPECT_EQ(quota_of_files({{"self", "0::/\n"}, {"cpu.max", "max 100000\n"}}), 0);
  EXPECT_EQ(quota_of_files({{"self", "0::/\n"}, {"cpu.max", "150000 100000\n"}}), 2);
  EXPECT_EQ(quota_of_files({{"self", "0::/a/b/c\n"},
                            {"a/cpu.max", "300000 100000\n"},
                            {"a/b/cpu.max", "800000 100000\n"},
                            {"a/b/c/cpu.max", "max 100000\n"},
                            {"d/cpu.max", "100000 100000\n"}}),
            3);
}

TEST(CpuCores, FollowTheFirstVersionOfControlGroups) {
  std::map<std::string, std::string> files{{"self", "5:cpuset:/d\n4:cpu,cpuacct:/a\n"}};
  for (const auto& [group, quota] : {std::pair("cpu", "-1"), {"cpu/a", "400000"}, {"cpu/d", "100000"}}) {
    files[std::string(group) + "/cpu.cfs_quota_us"] = quota;
    files[std::string(group) + "/cpu.cfs_period_us"] = "100000";
  }
  EXPECT_EQ(quota_of_files(files), 4);
  files["cpu/cpu.cfs_quota_us"] = "50000";
  EXPECT_EQ(quota_of_files(files), 1);
}

TEST(CpuCores, FollowTheAffinity) {
  cpu_set_t before;
  cpu_set_t one{};
  ASSERT_EQ(sched_getaffinity(0, sizeof before, &before), 0);
  CPU_SET(sched_getcpu(), &one);
  ASSERT_EQ(sched_setaffinity(0, sizeof one, &one), 0);
  EXPECT_EQ(usable_cores(), 1);
  sched_setaffinity(0, sizeof before, &before);
}

}  // namespace
}  // namespace pn::test
