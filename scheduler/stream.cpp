#include "scheduler/stream.h"

#include <bit>

#include "ir/rewrite.h"
#include "scheduler/cost.h"

namespace detfuse::scheduler {

using namespace ir;

namespace {

constexpr int kThreads = 256;
/// A CPU block has about this many operations: enough to hide the cost of finding its place.
constexpr double kBlockCost = 65536;
constexpr int64_t kMaxWidth = 8192;
/// A thread's code is this many nodes at most, over all its lanes.
constexpr size_t kMaxThreadNodes = 4096;

Kernel cpu_kernel(const Group& group, const Nest& nest, int lanes) {
  Kernel kernel = patch_kernel(group, nest, kMaxWidth, [&](Expr begin, Expr end) {
    return Statements{serial_loop(nest.axes.back(), begin, end, lanes, nest.statements())};
  });
  kernel.description = "stream, " + std::to_string(lanes) + " lanes";
  return kernel;
}

Kernel cuda_kernel(const Group& group, const Nest& nest) {
  Context& context = group.context();
  const Expr x = nest.axes.back();
  const int lanes = cuda_lanes(nest, x);
  Exprs grid(nest.axes.begin(), nest.axes.end() - 1);

  // Rows may start anywhere. Cutting each where the output is aligned keeps stores whole.
  Expr lead = context.integer(0);
  Expr slack = lead;
  const Polynomial row_start = address_polynomial(nest.stores[0].offset).split(x).second;
  if (step_of(nest.stores[0].offset, x) == 1 && !row_start.divide(Polynomial(lanes))) {
    lead = row_start.to_expr(context) % lanes;
    slack = select(eq(x[1] % lanes, 0), slack, context.integer(lanes - 1));
  }
  const Expr width = max(x[1], 0);
  const Expr run = context.axis(select(gt(width, 0), ceil_div(width + slack, lanes), width));
  grid.push_back(run);
  const Expr start = run * lanes - lead;
  const Expr count = count_of(context, grid);

  Kernel kernel = new_kernel(group, ceil_div(count, kThreads), kThreads);
  const Expr position = kernel.block * kThreads + kernel.thread;
  Statements body = bind_axes(grid, position);
  body.emplace_back(
      Loop{x, max(start, 0), min(start + lanes, x[1]), {}, lanes, 0, nest.statements()});
  kernel.body = {Branch{lt(position, count), std::move(body), {}}};
  kernel.description = "stream, " + std::to_string(lanes) + " elements a thread";
  return kernel;
}

}  // namespace

Kernel stream_kernel(const Group& group, const Setting& setting) {
  Nest nest(group, setting.flatten(group.values), setting.layouts);
  nest.merge_axes();
  nest.unroll_axes();
  if (nest.axes.empty()) {
    Kernel kernel = new_kernel(group, nest.axes, 1);
    kernel.body = nest.statements();
    kernel.description = "one thread";
    return kernel;
  }
  return setting.target.is_cuda() ? cuda_kernel(group, nest)
                                  : cpu_kernel(group, nest, setting.cpu_lanes());
}

Kernel patch_kernel(const Group& group, const Nest& nest, int64_t max_width,
                    llvm::function_ref<Statements(Expr, Expr)> row) {
  Context& context = group.context();
  const Expr x = nest.axes.back();
  const double cost = nominal_cost(nest.values(), nest.axes) + 1;
  const auto elements =
      static_cast<int64_t>(std::bit_ceil(static_cast<uint64_t>(std::max(kBlockCost / cost, 64.0))));
  const Pieces columns(x, context.integer(std::min(elements, max_width)));
  Statements body = row(columns.begin, columns.end);
  Exprs grid(nest.axes.begin(), nest.axes.end() - 1);
  if (!grid.empty()) {
    const Pieces rows(grid.back(), max(1, elements / max(1, x[1])));
    body = {serial_loop(grid.back(), rows.begin, rows.end, 1, std::move(body))};
    grid.back() = rows.piece;
  }
  grid.push_back(columns.piece);
  Kernel kernel = new_kernel(group, grid, 1);
  llvm::append_range(kernel.body, body);
  return kernel;
}

int cuda_lanes(const Nest& nest, Expr axis) {
  const std::vector<Expr> nodes = nodes_of(nest.values());
  // Loops make each element a long job, so more threads are worth more than wider accesses.
  if (llvm::any_of(nodes, [&](Expr e) { return e.is(Op::Result) && e.uses(axis); })) return 1;
  int64_t bytes = 1;
  const auto count = [&](const Tensor* tensor, Expr offset) {
    const int64_t step = std::abs(step_of(offset, axis).value_or(0));
    // Of an odd step, only several elements together make whole words.
    if (step > 0 && step <= 8) bytes = std::max(bytes, (step & -step) * size_of(tensor->type));
  };
  for (const Store& store : nest.stores) count(store.tensor, store.offset);
  for (const Expr e : nodes) {
    if (e.is(Op::Read)) count(e->tensor, offset_of(e));
  }
  int lanes = static_cast<int>(std::max<int64_t>(16 / bytes, 1));
  while (lanes > 1 && lanes * nodes.size() > kMaxThreadNodes) lanes /= 2;
  return lanes;
}

}  // namespace detfuse::scheduler
