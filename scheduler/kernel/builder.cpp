#include "scheduler/kernel/builder.h"

#include "ir/core/rewrite.h"
#include "scheduler/analysis/cost.h"

namespace detfuse::scheduler {

using namespace ir;

Pieces::Pieces(Expr axis, Expr width)
    : piece(axis->context->axis(ceil_div(max(axis[1], 0), width))),
      begin(piece * width),
      end(min(begin + width, axis[1])) {}

Expr count_of(Context& context, llvm::ArrayRef<Expr> axes) {
  Expr count = context.integer(1);
  for (const Expr axis : axes) count = count * max(axis[1], 0);
  return count;
}

Statements bind_axes(llvm::ArrayRef<Expr> axes, Expr position) {
  Exprs sizes;
  for (const Expr axis : axes) sizes.push_back(max(axis[1], 0));
  // It is not negative, and saying so spares each division its care for the sign.
  const Exprs values = unravel(axes.size() > 1 ? max(position, 0) : position, sizes);
  Statements lets;
  for (size_t i = 0; i < axes.size(); ++i) lets.emplace_back(Let{axes[i], values[i]});
  return lets;
}

Kernel new_kernel(const Group& group, Expr blocks, int threads) {
  Context& context = group.context();
  Kernel kernel;
  kernel.stages = group.stages;
  kernel.reason = group.reason;
  kernel.work =
      total_cost(group.values, group.axes) + cast(count_of(context, group.axes), DType::Float64);
  kernel.block = context.axis(blocks);
  kernel.thread = context.axis(context.integer(threads));
  return kernel;
}

Kernel new_kernel(const Group& group, llvm::ArrayRef<Expr> grid, int threads) {
  Kernel kernel = new_kernel(group, count_of(group.context(), grid), threads);
  kernel.body = bind_axes(grid, kernel.block);
  return kernel;
}

Loop serial_loop(Expr var, Expr begin, Expr end, int lanes, Statements body) {
  return {var, begin, end, literal(var, lanes), lanes, 0, std::move(body)};
}

Loop wide_loop(Expr var, Expr begin, Expr end, int lanes, int registers, Statements body,
               int tail) {
  Loop loop = serial_loop(var, begin, end, registers * lanes, std::move(body));
  loop.tail_lanes = tail * lanes;
  return loop;
}

Loop shared_loop(Expr var, Expr begin, Expr end, int lanes, Expr rank, Statements body) {
  return {var, begin + rank * lanes, end, rank[1] * lanes, lanes, 0, std::move(body)};
}

Loop block_loop(const Kernel& kernel, Expr var, Expr begin, Expr end, int lanes, Statements body) {
  return kernel.threads() == 1
             ? serial_loop(var, begin, end, lanes, std::move(body))
             : shared_loop(var, begin, end, lanes, kernel.thread, std::move(body));
}

}  // namespace detfuse::scheduler
