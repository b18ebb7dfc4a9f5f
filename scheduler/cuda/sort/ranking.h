#pragma once

#include <functional>

#include "scheduler/common/backend.h"

/// Sorts in one launch, which count the elements that come before each one. No block needs
/// another's work, so they take no scratch memory and never wait. Their work grows with the square
/// of a segment's length.
///
///     before:  order = argsort(key)
///     after:   for each i:  order[the number of j with (key[j], j) < (key[i], i)] = i
namespace detfuse::scheduler::cuda {

/// The elements of each segment. Both functions take an element's number.
struct RankedElements {
  ir::Exprs segments;
  /// Uniform and below 2^31.
  ir::Expr count;
  /// Int32 or int64 words, the most significant first. They may hold Loads.
  std::function<ir::Exprs(ir::Expr)> keys;
  /// What a thread runs once it knows an element's rank.
  std::function<Statements(ir::Expr element, ir::Expr rank)> place;
};

/// A thread compares its element with each other one. This suits many short segments.
Kernel rank_by_pairs(const Group& group, const RankedElements& elements, Setting& setting);

/// How many elements a block of `rank_by_search` ranks: the nodes of a full binary tree.
inline constexpr int kTreeKeys = 127;

/// A block sorts its own elements into a search tree, and then finds where each other element of
/// the segment falls among them. So it takes 7 comparisons to count one for all 127.
Kernel rank_by_search(const Group& group, const RankedElements& elements, Setting& setting);

}  // namespace detfuse::scheduler::cuda
