#include "codegen/loop_ir/magic.h"

#include <bit>

namespace detfuse::codegen {

Magic magic_for(int64_t divisor) {
  if (divisor <= 0 || divisor > INT32_MAX) return {0, 31};
  const auto d = static_cast<uint64_t>(divisor);
  const auto shift = static_cast<uint32_t>(std::bit_width(d - 1));
  return {static_cast<uint32_t>((((uint64_t{1} << shift) - d) << 32) / d + 1), shift};
}

}  // namespace detfuse::codegen
