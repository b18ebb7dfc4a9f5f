#include "csrc/saved/disk.h"

#include <fcntl.h>
#include <llvm/ADT/ScopeExit.h>
#include <llvm/ADT/StringExtras.h>
#include <sys/stat.h>
#include <unistd.h>

#include <array>
#include <cerrno>
#include <random>

#include "csrc/saved/function.h"

namespace detfuse::saved {
namespace {

namespace fs = std::filesystem;

[[noreturn]] void refuse_file(const fs::path& path, int code) {
  throw FileError(path.string() + ": " + std::generic_category().message(code), code);
}

/// What `call` returns, which is a call of the system's on `path`.
template <class Call>
auto checked(const fs::path& path, Call call) {
  while (true) {
    if (const auto result = call(); result >= 0) return result;
    if (errno != EINTR) refuse_file(path, errno);
  }
}

void require_regular(const fs::path& path, const struct stat& status) {
  if (S_ISDIR(status.st_mode)) refuse_file(path, EISDIR);
  if (!S_ISREG(status.st_mode)) throw FileError(path.string() + ": not a regular file", EINVAL);
}

void require_no_nul(const fs::path& path) {
  if (path.native().find('\0') != std::string::npos) throw ArgumentError("a path cannot hold NUL");
}

/// Unlike `fs::canonical`, it also follows a link to a file that does not exist yet.
fs::path without_links(const fs::path& path) {
  constexpr int kMaxLinks = 40;
  fs::path target = path;
  for (int links = 0; links < kMaxLinks; ++links) {
    std::error_code is_no_link;
    const fs::path next = fs::read_symlink(target, is_no_link);
    if (is_no_link) return target;
    target = target.parent_path() / next;
  }
  refuse_file(path, ELOOP);
}

}  // namespace

Contents read_file(const fs::path& path) {
  require_no_nul(path);
  // Without O_NONBLOCK, opening a pipe would wait for its writer.
  const int file =
      checked(path, [&] { return open(path.c_str(), O_RDONLY | O_CLOEXEC | O_NONBLOCK); });
  const auto closing = llvm::make_scope_exit([&] { close(file); });
  struct stat status {};
  checked(path, [&] { return fstat(file, &status); });
  require_regular(path, status);

  const auto read_start = [&](char* to, size_t size) {
    size_t done = 0;
    while (done < size) {
      const ssize_t count = checked(
          path, [&] { return pread(file, to + done, size - done, static_cast<off_t>(done)); });
      if (count == 0) break;
      done += count;
    }
    return std::string_view(to, done);
  };
  const auto size = static_cast<size_t>(status.st_size);
  std::array<char, kHeaderBytes> header{};
  check_header(read_start(header.data(), header.size()), size);
  const std::shared_ptr<char[]> memory(new char[size]);
  return unpack(read_start(memory.get(), size), memory);
}

void replace_file(const fs::path& path, std::string_view bytes) {
  require_no_nul(path);
  const fs::path target = without_links(path);
  struct stat old {};
  const bool exists = stat(target.c_str(), &old) == 0;
  if (exists) {
    require_regular(path, old);
    // Renaming asks only for the folder's permission, and would replace a read-only file.
    checked(path, [&] { return faccessat(AT_FDCWD, target.c_str(), W_OK, AT_EACCESS); });
  }

  std::random_device random;
  const fs::path draft =
      target.parent_path() / (".detfuse-" + llvm::utohexstr(uint64_t{random()} << 32 | random()));
  const int file = checked(
      path, [&] { return open(draft.c_str(), O_WRONLY | O_CREAT | O_EXCL | O_CLOEXEC, 0666); });
  const auto closing = llvm::make_scope_exit([&] { close(file); });
  auto removing = llvm::make_scope_exit([&] { unlink(draft.c_str()); });
  // Some file systems have no permissions to set.
  if (exists) fchmod(file, old.st_mode & 0777);
  while (!bytes.empty()) {
    bytes.remove_prefix(checked(path, [&] { return write(file, bytes.data(), bytes.size()); }));
  }
  checked(path, [&] { return fsync(file); });
  checked(path, [&] { return rename(draft.c_str(), target.c_str()); });
  removing.release();
}

}  // namespace detfuse::saved
