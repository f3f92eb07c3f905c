#include "base/mapped_file.h"

#include <fcntl.h>
#include <pthread.h>
#include <sys/mman.h>
#include <sys/stat.h>
#include <unistd.h>

#include <algorithm>
#include <csignal>
#include <cstring>
#include <future>
#include <map>
#include <mutex>
#include <thread>

#include "base/error.h"

namespace pn {
namespace {

constexpr int kLeaseSignal = SIGURG;  // It goes to the keeper's thread alone, and is ignored by default.

void* anonymous_copy(std::string_view bytes) {
  void* start =
      ::mmap(nullptr, std::max<size_t>(bytes.size(), 1), PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
  if (start != MAP_FAILED) std::ranges::copy(bytes, static_cast<char*>(start));
  return start;
}

}  // namespace

/// Holds the leases, and has a thread that answers when one is about to be broken.
class LeaseKeeper {
 public:
  static LeaseKeeper& instance() {
    static auto* keeper = new LeaseKeeper;  // Never destroyed: its thread outlives main().
    return *keeper;
  }

  /// Null if there is no lease to be had.
  MappedFile* map(const fs::path& path) {
    const std::lock_guard lock(mutex_);
    Lease lease{::open(path.c_str(), O_RDONLY | O_CLOEXEC)};
    if (lease.descriptor < 0) return nullptr;
    const f_owner_ex owner{F_OWNER_TID, thread()};
    void* start = MAP_FAILED;
    if (::fcntl(lease.descriptor, F_SETOWN_EX, &owner) == 0 && ::fcntl(lease.descriptor, F_SETSIG, kLeaseSignal) == 0 &&
        ::fcntl(lease.descriptor, F_SETLEASE, F_RDLCK) == 0 && ::fstat(lease.descriptor, &lease.status) == 0) {
      start = ::mmap(nullptr, lease.status.st_size, PROT_READ, MAP_PRIVATE, lease.descriptor, 0);
    }
    if (start == MAP_FAILED) {
      ::close(lease.descriptor);
      return nullptr;
    }
    auto* file = new MappedFile(start, lease.status.st_size);
    leases_.emplace(file, lease);
    return file;
  }

  void forget(const MappedFile& file) {
    const std::lock_guard lock(mutex_);
    if (const auto held = leases_.extract(&file)) held.mapped().end();
  }

  void release_pages(const MappedFile& file) {
    const std::lock_guard lock(mutex_);
    if (leases_.contains(&file)) ::madvise(file.start_, file.size_, MADV_DONTNEED);
  }

  void release_pages_of(std::string_view part) {
    const std::lock_guard lock(mutex_);
    for (const auto& [file, lease] : leases_) {
      const size_t offset = reinterpret_cast<uintptr_t>(part.data()) - reinterpret_cast<uintptr_t>(file->start_);
      if (offset >= file->size_ || part.size() > file->size_ - offset) continue;
      const size_t before = offset % ::sysconf(_SC_PAGESIZE);
      ::madvise(static_cast<char*>(file->start_) + offset - before, before + part.size(), MADV_DONTNEED);
    }
  }

 private:
  struct Lease {
    int descriptor = -1;
    struct stat status {};

    void end() const {
      ::fcntl(descriptor, F_SETLEASE, F_UNLCK);
      ::close(descriptor);
    }
    [[nodiscard]] bool file_is_unchanged() const {
      struct stat now {};
      return ::fstat(descriptor, &now) == 0 && now.st_size == status.st_size &&
             now.st_mtim.tv_sec == status.st_mtim.tv_sec && now.st_mtim.tv_nsec == status.st_mtim.tv_nsec;
    }
  };

  // A child of fork() would have the mappings and not the thread, so they become copies first.
  LeaseKeeper() {
    ::pthread_atfork(
        [] {
          instance().mutex_.lock();
          instance().swap_for_copies(true);
        },
        [] { instance().mutex_.unlock(); },
        [] {
          instance().thread_ = 0;
          instance().mutex_.unlock();
        });
  }

  pid_t thread() {
    if (thread_ != 0) return thread_;
    std::promise<pid_t> promise;
    std::future<pid_t> started = promise.get_future();
    std::thread([this, promise = std::move(promise)]() mutable {
      sigset_t signals;
      ::sigfillset(&signals);
      ::pthread_sigmask(SIG_BLOCK, &signals, nullptr);
      ::sigemptyset(&signals);
      ::sigaddset(&signals, kLeaseSignal);
      promise.set_value(::gettid());
      for (int received = 0; ::sigwait(&signals, &received) == 0;) {
        const std::lock_guard lock(mutex_);
        swap_for_copies(false);
      }
    }).detach();
    return thread_ = started.get();
  }

  void swap_for_copies(bool all) {
    std::erase_if(leases_, [all](const auto& entry) {
      const auto& [file, lease] = entry;
      if (!all && ::fcntl(lease.descriptor, F_GETLEASE) == F_RDLCK) return false;
      void* copy = anonymous_copy(file->bytes());
      // A writer waits only so long, and a process that was suspended may answer too late.
      if (copy == MAP_FAILED || !lease.file_is_unchanged() ||
          ::mremap(copy, file->size_, file->size_, MREMAP_MAYMOVE | MREMAP_FIXED, file->start_) == MAP_FAILED) {
        std::fputs("Pacenote: an engine's file is being overwritten, and its weights could not be saved.\n", stderr);
        std::abort();
      }
      lease.end();
      return true;
    });
  }

  std::mutex mutex_;
  std::map<const MappedFile*, Lease> leases_;
  pid_t thread_ = 0;
};

std::shared_ptr<const MappedFile> MappedFile::open(const fs::path& path) {
  std::error_code ignored;
  const MappedFile* mapped = fs::is_regular_file(path, ignored) ? LeaseKeeper::instance().map(path) : nullptr;
  return mapped != nullptr ? std::shared_ptr<const MappedFile>(mapped) : copy_of(read_file(path));
}

std::shared_ptr<const MappedFile> MappedFile::copy_of(std::string_view bytes) {
  void* start = anonymous_copy(bytes);
  if (start == MAP_FAILED) fail("Out of host memory for a file of {} bytes.", bytes.size());
  return std::shared_ptr<const MappedFile>(new MappedFile(start, bytes.size()));
}

MappedFile::~MappedFile() {
  LeaseKeeper::instance().forget(*this);
  ::munmap(start_, std::max<size_t>(size_, 1));
}

void MappedFile::release_pages() const { LeaseKeeper::instance().release_pages(*this); }

void MappedFile::release_pages_of(std::string_view part) { LeaseKeeper::instance().release_pages_of(part); }

}  // namespace pn
