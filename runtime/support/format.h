#pragma once

#include <cstdint>
#include <string>
#include <vector>

namespace detfuse::runtime {

/// "1.5 GiB".
std::string format_bytes(size_t bytes);

/// "[2, 3]".
std::string format_list(const std::vector<int64_t>& values);

}  // namespace detfuse::runtime
