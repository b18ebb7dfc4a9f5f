#pragma once

#include "scheduler/cuda/cooperation.h"

namespace detfuse::scheduler::cuda {

/// A base for schedules that write a kernel's statements one after another.
class KernelWriter {
 protected:
  explicit KernelWriter(Setting& setting)
      : setting_(setting), context_(setting.context), zero_(context_.integer(0)) {}

  void add(const Statements& statements) { llvm::append_range(kernel_.body, statements); }

  /// What `action` adds, taken back out to be the body of another statement.
  Statements nested(llvm::function_ref<void()> action) {
    Statements outer = std::exchange(kernel_.body, {});
    action();
    return std::exchange(kernel_.body, std::move(outer));
  }

  void add_if(ir::Expr condition, llvm::function_ref<void()> action) {
    add({Branch{condition, nested(action), {}}});
  }

  /// `value` as it is now. It is in [0, end).
  ir::Expr let(ir::Expr value, ir::Expr end) {
    const ir::Expr var = context_.axis(end);
    add({Let{var, cast(value, DType::Int64)}});
    return var;
  }

  /// The same for any int32 or int64.
  ir::Expr let_word(ir::Expr value) {
    const ir::Expr var = word_var(context_, value->type);
    add({Let{var, cast(value, DType::Int64)}});
    return cast(var, value->type);
  }

  static ir::Expr narrow(ir::Expr value) { return cast(value, DType::Int32); }

  Setting& setting_;
  ir::Context& context_;
  const ir::Expr zero_;
  Kernel kernel_;
};

}  // namespace detfuse::scheduler::cuda
