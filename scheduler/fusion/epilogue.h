#pragma once

#include <optional>

#include "ir/analysis/prover.h"
#include "scheduler/fusion/group.h"

namespace detfuse::scheduler {

/// The stored Maps that read a Sort's result only at their own indices. Whatever finds an element
/// of that result can then compute theirs too, which saves their launches.
///
///     before:  order = argsort(score);  sorted[i] = box[order[i]];  area[i] = f(sorted[i])
///     after:   once order[i] is known to be p:  sorted[i] = box[p];  area[i] = f(box[p])
///
/// A fused Scatter may have one too: the check of its index (scatter_fusion.h).
struct Epilogue {
  /// All the Maps, over new axes for the shape of the Sort's result.
  Group group;
  /// The Var that stands for the Sort's element in their values.
  ir::Expr position;
  /// The places of their own groups.
  std::vector<size_t> members;
};

/// That of `groups[place]`, if that is a Sort and has one. `groups` are in order of launch, and
/// only those that `may_join` are taken.
std::optional<Epilogue> find_epilogue(llvm::ArrayRef<Group> groups, size_t place,
                                      const ir::Prover& facts,
                                      llvm::function_ref<bool(size_t)> may_join);

}  // namespace detfuse::scheduler
