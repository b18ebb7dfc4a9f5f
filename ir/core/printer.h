#pragma once

#include <llvm/ADT/DenseMap.h>

#include <string>

#include "ir/core/program.h"

namespace detfuse::ir {

/// Text for people. Shared subexpressions are named, so its length is linear in the DAG's size.
std::string to_string(Expr e);
std::string to_string(const Program& program);
/// A tensor's name, with its id.
std::string label(const Tensor& tensor);

/// Prints several expressions, which have the names of what they share in common.
class Printer {
 public:
  explicit Printer(llvm::ArrayRef<Expr> roots);
  /// The text of `root`. A line is added to `lines` for each Var in it, and each shared or long
  /// part of it, that has had none yet.
  std::string print(Expr root, const std::string& indent, std::string& lines);

 private:
  llvm::DenseMap<Expr, int> uses_;
  llvm::DenseMap<Expr, std::string> texts_;
  int named_ = 0;
};

/// The lower-case name of a kind, of a combiner, and of a function in the C library.
std::string_view name_of(Op op);
std::string_view name_of(Combiner combiner);
std::string_view name_of(MathFn fn);

/// A number as users would write it: 2, 0.5, nan.
std::string to_string(Number value, DType type);

}  // namespace detfuse::ir
