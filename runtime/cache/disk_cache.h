#pragma once

#include <cstdint>
#include <filesystem>
#include <optional>
#include <string>
#include <string_view>

namespace detfuse::runtime {

/// Compiled kernels on disk, shared by any number of processes. It is only ever a shortcut: a
/// damaged entry is a miss, and a folder that cannot be written is left alone.
///
/// Entries are code that this process will run, so only files that belong to this user, and that
/// no one else may write, are read. They are spread over 16 subfolders, each with an equal share
/// of the limit, so that a store looks at few files to find the least recently used.
class DiskCache {
 public:
  /// An empty `folder` or a `limit` of 0 turns the cache off.
  DiskCache(std::filesystem::path folder, uint64_t limit);
  /// As set by DETFUSE_CACHE_DIR and DETFUSE_CACHE_MB.
  static DiskCache from_environment();

  const std::filesystem::path& folder() const { return folder_; }
  uint64_t limit() const { return limit_; }

  /// Keys are SHA-256 digests, in lower-case hexadecimal.
  std::optional<std::string> read(const std::string& key) const;
  void write(const std::string& key, std::string_view contents) const;

  struct Usage {
    uint64_t entries = 0;
    uint64_t bytes = 0;
  };
  Usage usage() const;
  /// Removes the entries that it can, and nothing else that the folder holds.
  void clear() const;

 private:
  std::filesystem::path path_of(const std::string& key) const;

  std::filesystem::path folder_;
  uint64_t limit_;
};

}  // namespace detfuse::runtime
