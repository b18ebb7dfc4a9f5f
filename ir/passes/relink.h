#pragma once

#include "ir/core/rewrite.h"

/// The driver for passes that replace whole stages. Tensors are immutable, so replacing one means
/// making its consumers anew too. If a pass replaces a by a2:
///
///     before: a[i] = ...;   b[i] = a[i] + 1
///     after:  a2[i] = ...;  b2[i] = a2[i] + 1
namespace detfuse::ir {

/// Replaces stages within their context. Each stage that changes, or reads one that does, is added
/// anew, so tensors still read only earlier ones. The old ones stay behind, unused.
class Relinker {
 public:
  /// Gives the tensor to use in place of `original`, or null for `copy` as it is. `copy` has its
  /// axes and expressions rewritten, and the original's shape.
  using Remake = llvm::function_ref<const Tensor*(const Tensor& original, Tensor& copy)>;

  /// `rule` rewrites the expressions, besides the tensors that they load.
  explicit Relinker(Context& context, Rewriter::Rule rule = {});

  /// Visits the stages that there are now, in order.
  void run(Remake remake);

  const Tensor* operator()(const Tensor* tensor) const;
  Rewriter& rewriter() { return rewrite_; }

 private:
  Context& context_;
  Rewriter rewrite_;
  llvm::DenseMap<const Tensor*, const Tensor*> replacements_;
};

}  // namespace detfuse::ir
