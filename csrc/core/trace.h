#pragma once

#include <any>
#include <map>
#include <optional>
#include <typeindex>

#include "ir/core/program.h"
#include "ir/core/rewrite.h"

namespace detfuse::detail {

/// The state behind a Graph: the program so far, and what is known about its sizes.
class Trace {
 public:
  explicit Trace(std::string name) { program.name = std::move(name); }

  ir::Context& context() const { return *program.context; }

  /// The uniform `e` with the bindings so far applied.
  ir::Expr resolve(ir::Expr e);

  /// `size`, or a named symbol for it once it is deep. In a loop each size builds on the last, and
  /// every pass would else walk the whole chain at each of its steps.
  ir::Expr shortened(ir::Expr size);

  void set_example(ir::Expr symbol, ir::Number value) { examples_[symbol] = value; }
  /// The value of `e` for the examples, if it is uniform and they fix it.
  std::optional<ir::Number> example(ir::Expr e);

  /// Adds a requirement, and binds the symbols that it pins. Throws ShapeError if it fails for the
  /// examples, or for every call.
  void require(ir::Expr condition, ir::Message message);

  /// The message for the examples, with "?" for a number that they do not fix.
  std::string render(const ir::Message& message);

  /// What `make()` gave the first time that a T was asked of `source`. Ops that derive the same
  /// from one tensor so share its stages and counts. A T must hold no Value, which would own the
  /// trace.
  template <class T, class Make>
  const T& memo(const ir::Tensor* source, Make make) {
    std::any& known = memos_[{source, typeid(T)}];
    if (!known.has_value()) known = T(make());
    return std::any_cast<const T&>(known);
  }

  ir::Program program;
  /// The indices of the `compute`, `reduce` and `fold` bodies that are being built.
  ir::Exprs open_indices;
  int open_bodies = 0;

 private:
  bool bind(ir::Expr symbol, ir::Expr value);

  llvm::DenseMap<ir::Expr, ir::Number> examples_;
  llvm::DenseSet<ir::Expr> required_;
  /// Remembers resolved expressions until the next binding.
  std::optional<ir::Rewriter> resolver_;
  std::map<std::pair<const ir::Tensor*, std::type_index>, std::any> memos_;
};

}  // namespace detfuse::detail
