#include "runtime/cache/disk_cache.h"

#include <fcntl.h>
#include <llvm/ADT/STLExtras.h>
#include <llvm/ADT/SmallString.h>
#include <llvm/ADT/StringExtras.h>
#include <llvm/Support/FileSystem.h>
#include <llvm/Support/MemoryBuffer.h>
#include <llvm/Support/Path.h>
#include <llvm/Support/raw_ostream.h>
#include <llvm/Support/xxhash.h>
#include <sys/stat.h>
#include <unistd.h>

#include <algorithm>
#include <vector>

#include "ir/support/error.h"
#include "runtime/support/environment.h"

namespace detfuse::runtime {
namespace {

namespace fs = std::filesystem;

/// Each names a subfolder.
constexpr std::string_view kDigits = "0123456789abcdef";
constexpr size_t kKeyDigits = 64;
constexpr uint32_t kDefaultMegabytes = 256;
constexpr std::string_view kExtension = ".kernel";
constexpr std::string_view kPartial = "partial-";
constexpr std::string_view kRandom = "XXXXXX";

/// An entry's first line. It names the key, so a file under the wrong name is a miss too.
std::string header(const std::string& key, llvm::StringRef contents) {
  return "detfuse " + key + " " + llvm::utohexstr(llvm::xxHash64(contents)) + "\n";
}

bool is_private_file(int descriptor) {
  struct stat status {};
  return fstat(descriptor, &status) == 0 && S_ISREG(status.st_mode) && status.st_uid == geteuid() &&
         (status.st_mode & (S_IWGRP | S_IWOTH)) == 0;
}

/// Whether `write` could have given a file in a subfolder its name.
bool is_ours(const fs::path& path) {
  const std::string stem = path.stem().string();
  if (path.extension() != kExtension) return false;
  if (stem.starts_with(kPartial)) return stem.size() == kPartial.size() + kRandom.size();
  return stem.size() == kKeyDigits && stem.find_first_not_of(kDigits) == std::string::npos &&
         path.parent_path().filename() == stem.substr(0, 1);
}

struct Entry {
  fs::file_time_type used;
  uint64_t bytes;
  fs::path path;
};

/// They include what a killed writer left behind.
std::vector<Entry> entries_in(const fs::path& subfolder) {
  std::vector<Entry> entries;
  std::error_code error;
  for (fs::directory_iterator it(subfolder, error), end; it != end; it.increment(error)) {
    if (!is_ours(it->path()) || it->is_symlink(error)) continue;
    const uint64_t bytes = it->file_size(error);
    if (!error) entries.push_back({it->last_write_time(error), bytes, it->path()});
  }
  return entries;
}

fs::path subfolder_for(const fs::path& folder, char digit) {
  return folder / "kernels" / std::string(1, digit);
}

std::vector<Entry> all_entries(const fs::path& folder) {
  std::vector<Entry> entries;
  if (folder.empty()) return entries;
  for (const char digit : kDigits)
    llvm::append_range(entries, entries_in(subfolder_for(folder, digit)));
  return entries;
}

/// Removes the least recently used entries.
void prune(const fs::path& subfolder, uint64_t limit) {
  std::vector<Entry> entries = entries_in(subfolder);
  uint64_t total = 0;
  for (const Entry& entry : entries) total += entry.bytes;
  std::error_code error;
  std::ranges::sort(entries, {}, &Entry::used);
  for (const Entry& entry : entries) {
    if (total <= limit) break;
    fs::remove(entry.path, error);
    total -= entry.bytes;
  }
}

}  // namespace

DiskCache::DiskCache(fs::path folder, uint64_t limit)
    : folder_(std::move(folder)), limit_(folder_.empty() ? 0 : limit) {}

DiskCache DiskCache::from_environment() {
  fs::path folder = environment("DETFUSE_CACHE_DIR");
  if (llvm::SmallString<128> base; folder.empty() && llvm::sys::path::cache_directory(base)) {
    if (!base.empty()) folder = fs::path(base.c_str()) / "detfuse";
  }
  uint32_t megabytes = kDefaultMegabytes;
  const std::string limit = environment("DETFUSE_CACHE_MB");
  if (!limit.empty() && !llvm::to_integer(limit, megabytes, 10)) {
    throw ArgumentError("DETFUSE_CACHE_MB must be a whole number of MiB, got '" + limit + "'");
  }
  return {folder, uint64_t{megabytes} << 20};
}

std::optional<std::string> DiskCache::read(const std::string& key) const {
  if (limit_ == 0) return std::nullopt;
  const int descriptor = open(path_of(key).c_str(), O_RDONLY | O_CLOEXEC | O_NONBLOCK);
  if (descriptor < 0) return std::nullopt;

  std::optional<std::string> result;
  if (is_private_file(descriptor)) {
    // Volatile files are copied, not mapped, so one that is cut short meanwhile cannot fault.
    const auto file = llvm::MemoryBuffer::getOpenFile(descriptor, key, /*FileSize=*/-1,
                                                      /*RequiresNullTerminator=*/true,
                                                      /*IsVolatile=*/true);
    const llvm::StringRef text = file ? (*file)->getBuffer() : "";
    const llvm::StringRef contents = text.split('\n').second;
    if (text.drop_back(contents.size()) == header(key, contents)) {
      result = contents.str();
      futimens(descriptor, nullptr);
    }
  }
  close(descriptor);
  return result;
}

void DiskCache::write(const std::string& key, std::string_view contents) const {
  if (limit_ == 0) return;
  const fs::path path = path_of(key);
  const fs::path folder = path.parent_path();
  if (llvm::sys::fs::create_directories(folder.string(), true, llvm::sys::fs::owner_all)) return;

  std::string temporary = (folder / kPartial).string().append(kRandom).append(kExtension);
  const int descriptor = mkostemps(temporary.data(), kExtension.size(), O_CLOEXEC);
  if (descriptor < 0) return;
  llvm::raw_fd_ostream out(descriptor, /*shouldClose=*/true);
  out << header(key, contents) << contents;
  out.close();
  std::error_code error = out.error();
  out.clear_error();

  if (!error) fs::rename(temporary, path, error);
  if (error) fs::remove(temporary, error);
  prune(folder, limit_ / kDigits.size());
}

DiskCache::Usage DiskCache::usage() const {
  Usage usage;
  for (const Entry& entry : all_entries(folder_)) {
    ++usage.entries;
    usage.bytes += entry.bytes;
  }
  return usage;
}

void DiskCache::clear() const {
  std::error_code ignored;
  for (const Entry& entry : all_entries(folder_)) fs::remove(entry.path, ignored);
}

fs::path DiskCache::path_of(const std::string& key) const {
  return subfolder_for(folder_, key[0]) / (key + std::string(kExtension));
}

}  // namespace detfuse::runtime
