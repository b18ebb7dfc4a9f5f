#pragma once

#include <memory>
#include <string>

#include "ir/core/expr.h"
#include "ir/core/tensor.h"

/// Where nodes are made. Each is simplified and then interned (hash-consed), so equal expressions
/// are one node, and common subexpressions are shared without a pass.
namespace detfuse::ir {

/// Owns nodes and tensors. One thread at a time may add to it.
class Context {
 public:
  Context();
  ~Context();
  Context(const Context&) = delete;
  Context& operator=(const Context&) = delete;

  /// The simplified form of a node. Throws ArgumentError past kMaxDepth.
  Expr make(Op op, DType type, llvm::ArrayRef<Expr> operands, int64_t imm = 0,
            const Tensor* tensor = nullptr);

  Expr constant(Number value, DType type) { return make(Op::Const, type, {}, value.bits); }
  /// `value`, converted to `type` as Op::Cast does.
  Expr integer(int64_t value, DType type = DType::Int64);
  Expr real(double value, DType type);
  Expr boolean(bool value) { return integer(value ? 1 : 0, DType::Bool); }
  Expr symbol(SymbolRef ref, DType type = DType::Int64) {
    return make(Op::Symbol, type, {}, ref.pack());
  }
  /// A symbol for `definition`, a uniform int64. Passes see only its range and its counts, so
  /// a size that builds on a long chain of others costs them no more than a plain one.
  Expr named(Expr definition);
  /// What the named symbols stand for. Each uses only earlier ones.
  llvm::ArrayRef<Expr> definitions() const;
  /// A new loop index over [lo, hi), which is empty if hi <= lo. Bind it in one loop only.
  Expr var(Expr lo, Expr hi) { return make(Op::Var, DType::Int64, {lo, hi}, next_name_++); }
  /// A new axis over [0, size).
  Expr axis(Expr size) { return var(integer(0), size); }
  /// A new accumulator for the Fold over `var`.
  Expr carry(Expr var, DType type) { return make(Op::Carry, type, {var}, next_name_++); }

  /// An array argument, with a symbol for each size.
  const Tensor* input(std::string name, int parameter, DType type, size_t rank);
  /// A list argument, with symbols for its length, its rows and the bounds on its items' sizes.
  const Tensor* input_list(std::string name, int parameter, DType type, size_t item_rank);
  const Tensor* choice(std::string name, llvm::ArrayRef<const Tensor*> items);
  /// `axes` come from `axis`, and are the only Vars free in `body`.
  const Tensor* map(std::string name, llvm::ArrayRef<Expr> axes, Expr body);
  // `Tensor::Kind` says what these compute. Their `axes` are as a Map's.
  const Tensor* scatter(std::string name, llvm::ArrayRef<Expr> shape, llvm::ArrayRef<Expr> axes,
                        Combiner combiner, Expr value, Expr mask, llvm::ArrayRef<Expr> indices,
                        Tensor::Items arrangement = Tensor::Items::Any,
                        llvm::ArrayRef<Expr> loops = {});
  /// The last axis is shorter than 2^31, and the result's is min(`limit`, that). Null is no limit.
  const Tensor* sort(std::string name, llvm::ArrayRef<Expr> axes, llvm::ArrayRef<Expr> keys,
                     Expr limit = {});
  const Tensor* scan(std::string name, llvm::ArrayRef<Expr> axes, Combiner combiner, Expr value);
  /// `mask` does not use i. The size and `limit` are as for `sort`. A Load in `conflict` that is
  /// out of range gives its fill, and fails nothing.
  const Tensor* suppress(std::string name, llvm::ArrayRef<Expr> axes, Expr conflict, Expr mask,
                         Expr limit = {});
  const Tensor* buffer(std::string name, DType type, llvm::ArrayRef<Expr> shape);
  /// Adds a tensor as it is, but for its id, and for an origin that it lacks.
  const Tensor* add(Tensor tensor);

  /// How many tensors there are; the next one gets this id.
  uint32_t tensor_count() const;
  const Tensor* tensor(uint32_t id) const;

  /// That of the tensors which are added from now on.
  Origin origin;

 private:
  struct Storage;
  Expr intern(Node node);

  std::unique_ptr<Storage> storage_;
  int64_t next_name_ = 0;
};

/// What `node` stands for if it is a named symbol, else null.
Expr definition_of(const Node& node);

}  // namespace detfuse::ir
