#pragma once

#include <memory>
#include <vector>

#include "ir/analysis/polynomial.h"

/// Proves that indices are in range, so that their bounds checks and masks can be dropped. For i in
/// [0, N):
///
///     i / 2 < N              is proved
///     min(i + 1, N - 1) < N  is proved
///     i + 1 < N              is not
namespace detfuse::ir {

/// float32 holds every integer up to this one.
inline constexpr int64_t kExactInFloat32 = int64_t{1} << 24;

/// Symbolic range analysis: proves integer comparisons from the bounds of Vars, from clamps,
/// quotients and remainders, and from assumed facts. It looks through unmasked Loads of Maps.
/// Effort is capped, so `false` only means "not proved". Copy a prover to assume more for a while.
///
/// Arithmetic on `bounded` nodes is taken not to wrap, which the runtime makes sure of. Arithmetic
/// on data is only taken apart where its range shows that it cannot.
class Prover {
 public:
  Prover() = default;
  /// Assumes `conditions`, which are uniform. However many they are, copies and proofs stay cheap.
  explicit Prover(llvm::ArrayRef<Expr> conditions);

  /// Takes a bool expression as true. Parts that are not integer comparisons only prove themselves.
  void assume(Expr condition);
  /// Takes it that the loop over `var` runs: its range is not empty. If its upper bound is
  /// `select(c, n, lo)`, then c holds.
  void assume_runs(Expr var);

  bool proves(Expr condition) const;

 private:
  class Search;
  struct Index;

  /// What the constructor was given, which copies share.
  std::shared_ptr<const Index> index_;
  /// Each is >= 0.
  std::vector<Polynomial> facts_;
  Exprs truths_;
};

}  // namespace detfuse::ir
