#pragma once

#include "runtime/cpu/sort.h"

namespace detfuse::runtime::cpu {

/// Writes to `order` the positions of the least `limit` of `count` elements, the lower first on
/// ties. Their keys begin at `start` in each of `words`. `scratch` has 24 bytes for each element.
void radix_sort(std::span<const SortJob::Word> words, size_t start, size_t count, size_t limit,
                int64_t* order, void* scratch, size_t threads);

}  // namespace detfuse::runtime::cpu
