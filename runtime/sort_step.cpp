#include "runtime/sort_step.h"

#include <alloca.h>

#include <bit>

#include "runtime/cpu/jit.h"
#include "runtime/cpu/sort.h"

namespace detfuse::runtime {

void run_sort_step(const LoadedExecutable& loaded, const Executable::Step& step,
                   llvm::ArrayRef<uint64_t> arguments) {
  const scheduler::RadixSort& sort = *step.kernel->radix_sort;
  const llvm::ArrayRef<uint64_t> last = arguments.take_back(6);
  const llvm::ArrayRef<uint64_t> first = arguments.drop_back(last.size());
  cpu::SortJob job{.segments = static_cast<int64_t>(last[2]),
                   .count = static_cast<int64_t>(last[3]),
                   .limit = static_cast<int64_t>(last[4]),
                   .order = std::bit_cast<int64_t*>(last[0]),
                   .scratch = std::bit_cast<void*>(last[1]),
                   .room = static_cast<int64_t>(last[5])};
  llvm::SmallVector<cpu::SortJob::Word, 4> words;
  for (size_t i = 0; i < sort.words.size(); ++i)
    words.push_back({std::bit_cast<const void*>(first[i]), size_of(sort.words[i]->type)});
  if (!words.empty()) {
    job.words = {words.data(), words.size()};
    return cpu::sort(job);
  }

  // The first arguments are those of the kernel that computes keys, and one is the scratch memory.
  const auto entry = static_cast<const cpu::NativeKernel&>(*loaded.kernels[step.source]).entry;
  const size_t destination =
      llvm::find(step.operands, step.operands[first.size() + 1]) - step.operands.begin();
  const int64_t pieces = (job.count - 1) / scheduler::RadixSort::kPieceKeys + 1;
  const auto compute_keys = [&](int64_t segment, int64_t piece, void* keys) {
    // Code that computes must not allocate (cpu/compute.h).
    auto* const own = static_cast<uint64_t*>(alloca(first.size() * sizeof(uint64_t)));
    for (size_t i = 0; i < first.size(); ++i)
      own[i] = i == destination ? std::bit_cast<uint64_t>(keys) : first[i];
    entry(own, segment * pieces + piece, segment * pieces + piece + 1);
  };
  const cpu::SortJob::Word word{nullptr, size_of(sort.scratch->type)};
  job.words = {&word, 1};
  job.compute_keys = compute_keys;
  cpu::sort(job);
}

}  // namespace detfuse::runtime
