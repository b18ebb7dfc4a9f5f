#include "scheduler/target/target.h"

namespace detfuse {
namespace {

struct KnownGpu {
  int sm;
  int multiprocessors;
  int threads_per_multiprocessor;
  int64_t l2_mebibytes;
};

/// By rising architecture.
constexpr KnownGpu kKnownGpus[] = {
    {60, 56, 2048, 4},      // P100
    {70, 80, 2048, 6},      // V100
    {75, 40, 1024, 4},      // T4
    {80, 108, 2048, 40},    // A100
    {86, 72, 1536, 6},      // A10
    {89, 58, 1536, 48},     // L4
    {90, 132, 2048, 50},    // H100 SXM
    {100, 148, 2048, 126},  // B200
    {120, 170, 1536, 96},   // RTX 5090
};
/// It is the same on all of them.
constexpr int64_t kSharedBytesPerBlock = 48 << 10;

}  // namespace

Target Target::named_gpu(int sm) {
  KnownGpu nearest = kKnownGpus[0];
  for (const KnownGpu& known : kKnownGpus) {
    if (known.sm <= sm) nearest = known;
  }
  return of_gpu(sm, {nearest.multiprocessors, nearest.threads_per_multiprocessor,
                     nearest.l2_mebibytes << 20, kSharedBytesPerBlock});
}

}  // namespace detfuse
