#pragma once

#include "csrc/core/builder.h"

/// Sorting and suppression, whose results are positions of items. Each works along the last axis of
/// a shape, and the axes before it tell apart independent segments, such as images. A position of
/// -1 stands for no item.
namespace detfuse::detail {

/// A uniform integer that is required not to be negative.
Expr limit_argument(Builder& b, const Value& limit, std::string_view what);

/// Positions among `range` items.
struct Positions {
  Source table;
  Expr range;

  const Exprs& shape() const { return table.shape; }
  /// -1 if there is no such entry. Range analysis can see that the result is small.
  Expr operator()(Indices at) const;
};

/// The first `limit` items of each segment (all, if it is null), in a stable order of rising
/// `keys`.
Positions sorted(Builder& b, Indices shape, llvm::function_ref<Exprs(Indices)> keys,
                 Expr limit = {});

/// The best `limit` items of each segment (all, if it is null), best first. The lower position goes
/// first among equal scores, and NaN goes last. `score` is not of a half type.
Positions sorted_by_score(Builder& b, Indices shape, llvm::function_ref<Expr(Indices)> score,
                          Expr limit = {});

/// An ir::Tensor::Kind::Suppress over `shape`. `conflict` gets an earlier item and a later one.
/// `extents`, if it is given, declares an item's extents.
Positions suppress(Builder& b, Indices shape, llvm::function_ref<Expr(Indices, Indices)> conflict,
                   llvm::function_ref<Expr(Indices)> eligible, Expr limit,
                   llvm::function_ref<Exprs(Indices)> extents = {});

/// How many positions each segment has that are not -1, as int32.
Source count_kept(Builder& b, const Positions& kept);
/// For a single segment, that number as a size.
Expr size_kept(Builder& b, const Positions& kept);

}  // namespace detfuse::detail
