#pragma once

#include "codegen/loop_ir/function.h"

/// The passes that finish a CPU kernel's hints to the cache.
namespace detfuse::codegen {

inline constexpr int kCacheLineBytes = 64;

/// Expands each PrefetchRange into a Prefetch for each cache line.
///
///     prefetch_range(p, #32), on float32    =>    prefetch(offset(p, 0))
///                                                 prefetch(offset(p, 16))
Function split_prefetches(Function function);

/// Ends a function that has a NontemporalStore with a Fence. Such stores are not ordered with
/// others, so without it another thread could miss them.
///
///     for i: nontemporal_store(p, v, c)    =>    for i: nontemporal_store(p, v, c)
///                                                fence()
Function fence_nontemporal_stores(Function function);

}  // namespace detfuse::codegen
