#pragma once

#include <memory>
#include <string>
#include <string_view>
#include <vector>

/// The bytes of a file. This is a stored format, and its numbers are little-endian.
///
///     0    8 bytes   "\x89detfuse"
///     8    uint32    the version. It rises only where an older reader would go wrong
///     12   uint32    the CRC-32 of all that follows
///     16   uint64    the size of the file
///     24   uint64    0
///     32   sections, each of: a name of 8 bytes, which NULs fill; a uint64 size; so many bytes;
///          and NULs up to a multiple of 16
///
/// The sections are named "record", "about", "array" and "kernels". A reader skips any others.
namespace detfuse::saved {

inline constexpr uint32_t kFileVersion = 1;
inline constexpr size_t kHeaderBytes = 32;

struct Contents {
  /// See record.h.
  std::string_view record;
  /// See file.h.
  std::string_view description;
  /// The elements of each captured array, in row-major order.
  std::vector<std::string_view> arrays;
  /// Deflated, or empty if there are none.
  std::string_view kernels;
  /// Keeps all those alive.
  std::shared_ptr<void> owner;
};

std::string pack(const Contents& contents);

/// The size that a header states. Throws ArgumentError unless it is one that can be read.
uint64_t size_of_file(std::string_view start);
/// Throws ArgumentError unless a file of `size` bytes that starts so is worth reading.
void check_header(std::string_view start, uint64_t size);

/// Views of `bytes`, which `owner` holds. Each is aligned to 16 bytes if the whole is.
Contents unpack(std::string_view bytes, std::shared_ptr<void> owner);

}  // namespace detfuse::saved
