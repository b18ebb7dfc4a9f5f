#pragma once

#include "codegen/translate/translation.h"

namespace detfuse::codegen {

/// A reduction so far. `index` is set for ArgMin and ArgMax only.
struct Partial {
  Value value;
  Value index;
};

/// Combines all lanes into one, by a fixed tree.
Partial reduce_lanes(Builder& b, ir::Combiner combiner, Partial partial);

/// The variables that hold the terms of one Reduce.
class Accumulators {
 public:
  /// Makes the variables in the current region, each with `lanes` lanes. `spread` says that lanes
  /// or threads take turns along the range.
  Accumulators(Translation& t, ir::Expr reduce, int lanes, bool spread);

  /// Takes in the terms at `at`, a bound Var or a constant, in the `running` lanes; null for all.
  void add_terms(Value running, ir::Expr at);
  /// Leaves one lane.
  void combine_lanes();
  /// Takes in another thread's results. `theirs` maps each variable to that thread's value of it.
  void merge(llvm::function_ref<Value(Value)> theirs);

  Values variables() const;
  /// One for each term of the Reduce.
  Values results();

 private:
  Partial get(size_t i);
  void set(size_t i, Partial partial);

  Translation& t_;
  ir::Expr var_;
  bool spread_;
  llvm::SmallVector<ir::Term, 2> terms_;
  llvm::SmallVector<Partial, 2> cells_;
  /// For each result, its cell and whether it is the index.
  llvm::SmallVector<std::pair<size_t, bool>, 2> sources_;
};

}  // namespace detfuse::codegen
