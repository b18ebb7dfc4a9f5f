#include "runtime/support/format.h"

#include <array>
#include <bit>
#include <cstdio>

namespace detfuse::runtime {

std::string format_bytes(size_t bytes) {
  if (bytes < 1024) return std::to_string(bytes) + " bytes";
  constexpr std::array kUnits = {"KiB", "MiB", "GiB", "TiB", "PiB", "EiB"};
  const int unit = (static_cast<int>(std::bit_width(bytes)) - 1) / 10;
  const double value = static_cast<double>(bytes) / static_cast<double>(size_t{1} << (10 * unit));
  std::array<char, 16> text{};
  std::snprintf(text.data(), text.size(), "%.1f %s", value, kUnits[unit - 1]);
  return text.data();
}

std::string format_list(const std::vector<int64_t>& values) {
  std::string text;
  for (const int64_t value : values) text += (text.empty() ? "" : ", ") + std::to_string(value);
  return "[" + text + "]";
}

}  // namespace detfuse::runtime
