#pragma once

#include "scheduler/common/backend.h"

/// Ways for the threads of a CUDA block, and for blocks, to work together.
namespace detfuse::scheduler::cuda {

/// A Var that a statement may bind to any value of `type`, which is int32 or int64.
ir::Expr word_var(ir::Context& context, DType type = DType::Int64);

/// Binds `grid` by the order in which blocks start, counted at `offset` of the int64 `counter`,
/// which starts as 0. A block may then wait for any earlier one, since that is sure to run. The
/// statements end after a Barrier.
Statements take_ticket(Kernel& kernel, Setting& setting, llvm::ArrayRef<ir::Expr> grid,
                       const ir::Tensor* counter, ir::Expr offset);

/// The sum of the int64 `value` over the block's earlier threads. Every thread must run what this
/// adds to `statements`, once.
ir::Expr sum_before(Kernel& kernel, Setting& setting, ir::Expr value, Statements& statements);

/// Hands values from each thread to any other of its block, through a table in shared memory for
/// each value.
///
///     sender:    table[thread] = value;  barrier
///     receiver:  table[sender]
class Relay {
 public:
  Relay(Kernel& kernel, Setting& setting);

  /// What `value` is in the thread `sender`.
  ir::Expr pass(ir::Expr value);
  /// `exprs` with the parts passed that use some of `senders`, and not `receivers`: Vars that only
  /// that side has bound. What is cheap to work out again, or has no room, is left as it is.
  ir::Exprs pass_parts(llvm::ArrayRef<ir::Expr> exprs, llvm::ArrayRef<ir::Expr> senders,
                       ir::Expr receivers);
  /// `statements`, after others that bind those of `vars` that they use to the sender's values.
  Statements rebind(llvm::ArrayRef<ir::Expr> vars, const Statements& statements);

  /// A Var over the threads, for the receiver to bind.
  const ir::Expr sender;
  /// What the sender must run, before a Barrier.
  Statements stores;

 private:
  Kernel& kernel_;
  Setting& setting_;
  int bytes_ = 0;
};

/// Evens out work, of which each thread of a block has any number of pieces. In each round, the
/// threads take one piece each, in order.
///
///     before:  thread 0 has pieces a0 a1 a2, thread 1 has none, and thread 2 has c0
///     after:   the first round runs a0 a1 a2 side by side, and the second runs c0
class LoadBalancer {
 public:
  /// No thread has more than `most` pieces.
  LoadBalancer(Kernel& kernel, Setting& setting, int64_t most = kMaxPieces);

  /// Says how many pieces the thread has, and sends what `relay` has by now.
  Statements offer(ir::Expr count) const;
  /// Runs `body` in the threads that have a piece in this round, with `number` and the relay's
  /// sender bound.
  Statement with_piece(const Statements& body) const;
  /// Runs `offers`, in which each thread makes one or none, and then `round` until all pieces are
  /// shared out. Every thread must run this, and it ends after a Barrier. If `replays` is set and
  /// holds, there are no offers and just one round.
  Statements run_rounds(const Statements& offers, Statements round, ir::Expr replays = {});

  /// No run could get through more, and a block's total fits in an int64.
  static constexpr int64_t kMaxPieces = int64_t{1} << 52;
  Relay relay;
  /// Of a piece, among its sender's.
  const ir::Expr number;

 private:
  ir::Expr start_of(ir::Expr thread) const;
  Store set_start(ir::Expr thread, ir::Expr start) const;

  Kernel& kernel_;
  Setting& setting_;
  /// How many pieces come before each thread's, and then the total.
  const ir::Tensor* starts_;
  ir::Expr first_;
  ir::Expr total_;
};

}  // namespace detfuse::scheduler::cuda
