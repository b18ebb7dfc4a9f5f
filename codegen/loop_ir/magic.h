#pragma once

#include <cstdint>

namespace detfuse::codegen {

/// The numbers with which a kernel divides by multiplying. The host works them out at each call.
/// x / d is (high(x * multiplier) + x) >> shift, for x in [0, 2^31) and any d >= 0.
struct Magic {
  uint32_t multiplier = 0;
  uint32_t shift = 0;
};
Magic magic_for(int64_t divisor);

}  // namespace detfuse::codegen
