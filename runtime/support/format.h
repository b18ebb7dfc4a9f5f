#pragma once

#include <string>

namespace detfuse::runtime {

/// "1.5 GiB".
std::string format_bytes(size_t bytes);

}  // namespace detfuse::runtime
