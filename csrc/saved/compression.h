#pragma once

#include <string>
#include <string_view>

/// zlib's format, which has a checksum of its own.
namespace detfuse::saved {

std::string deflated(std::string_view bytes);

/// Throws ArgumentError for a stream that is damaged, or once it has given over `most` bytes, which
/// the message calls `what`.
std::string inflated(std::string_view stream, size_t most, std::string_view what);

}  // namespace detfuse::saved
