#include "scheduler/cooperation.h"

namespace detfuse::scheduler {

using namespace ir;

Expr word_var(Context& context, DType type) {
  const auto [least, most] = Interval::of(type);
  return context.var(context.integer(least), context.integer(most == INT64_MAX ? most : most + 1));
}

Statements take_ticket(Kernel& kernel, Setting& setting, llvm::ArrayRef<Expr> grid,
                       const Tensor* counter, Expr offset) {
  Context& context = setting.context;
  const Tensor* turn = setting.add_local(kernel, DType::Int64, 1);
  const Expr zero = context.integer(0);
  const Expr ticket = context.axis(kernel.blocks());
  Statements statements{Branch{eq(kernel.thread, 0),
                               {Atomic{Combiner::Sum, counter, offset, context.integer(1), ticket},
                                Store{turn, zero, {ticket}, {}}},
                               {}},
                        Barrier{}, Let{ticket, read(turn, zero)}};
  llvm::append_range(statements, bind_axes(grid, ticket));
  return statements;
}

Expr sum_before(Kernel& kernel, Setting& setting, Expr value, Statements& statements) {
  Context& context = setting.context;
  const Expr thread = kernel.thread;
  const Expr zero = context.integer(0);
  Expr before = zero;
  for (int distance = 1; distance < kWarp; distance *= 2) {
    const Expr theirs = word_var(context);
    statements.emplace_back(Exchange{theirs, value, distance});
    before = before + select(ne(thread & distance, 0), theirs, zero);
    value = value + theirs;
  }
  const int warps = kernel.threads() / kWarp;
  const Tensor* sums = setting.add_local(kernel, DType::Int64, warps);
  statements.emplace_back(
      Branch{eq(thread % kWarp, 0), {Store{sums, thread / kWarp, {value}, {}}}, {}});
  statements.emplace_back(Barrier{});
  for (int warp = 0; warp + 1 < warps; ++warp)
    before = before + select(gt(thread / kWarp, warp), read(sums, zero + warp), zero);
  return before;
}

}  // namespace detfuse::scheduler
