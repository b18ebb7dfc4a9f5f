#pragma once

#include <filesystem>

#include "csrc/saved/container.h"

/// Files on disk. Both functions throw FileError for what the system refuses.
namespace detfuse::saved {

/// It looks at the header before it takes memory for the rest.
Contents read_file(const std::filesystem::path& path);

/// Writes a new file beside `path`, and renames it once it is safely on the disk. A symbolic link
/// is followed, and the old file's permissions are kept.
void replace_file(const std::filesystem::path& path, std::string_view bytes);

}  // namespace detfuse::saved
