#include "scheduler/common/scatter.h"

namespace detfuse::scheduler {

using namespace ir;

namespace {

/// How many elements a block fills.
constexpr int64_t kFilledElements = 4096;

}  // namespace

ItemUpdate::ItemUpdate(const Group& group, const Setting& setting)
    : out(group.stage), distinct(!out->items_may_collide()) {
  const ScatterParts item(group.values, out->rank());
  const Destination destination = destination_of(item.mask, item.indices, out->shape);
  const Exprs parts = setting.flatten({item.value, destination.lands, destination.position});
  value = parts[0];
  lands = parts[1];
  offset = parts[2];
  start = setting.context.constant(identity(out->combiner, out->type), out->type);
  if (item.rows) {
    live = setting.flatten(item.rows)[0] *
           product(setting.context, llvm::ArrayRef<Expr>(out->shape).drop_front());
  }
}

Store ItemUpdate::overwrite() const {
  return {out, offset, {combine(out->combiner, start, value)}, {}};
}

std::vector<Kernel> ItemUpdate::after_fill(const Group& group, Kernel updates, int bytes) const {
  std::vector<Kernel> kernels;
  if (out->arrangement != Tensor::Items::OneEach)
    kernels.push_back(fill_kernel(group, out, start, updates.threads(), bytes, live));
  updates.description = distinct ? "scatter: one store an item" : "scatter: integer atomics";
  updates.guards_stores = !lands.equals(1);
  kernels.push_back(std::move(updates));
  return kernels;
}

Kernel item_kernel(const Group& group, llvm::ArrayRef<Expr> axes, Statements body, int64_t items,
                   int threads) {
  Context& context = group.context();
  const Expr item = context.axis(count_of(context, axes));
  Statements each = bind_axes(axes, item);
  llvm::append_range(each, body);
  const Pieces pieces(item, context.integer(items));
  Kernel kernel = new_kernel(group, llvm::ArrayRef<Expr>(pieces.piece), threads);
  Loop loop = serial_loop(item, pieces.begin, pieces.end, 1, std::move(each));
  if (threads > 1) {
    loop.begin = loop.begin + kernel.thread;
    loop.step = {};
  }
  kernel.body.emplace_back(std::move(loop));
  return kernel;
}

Kernel fill_kernel(const Group& group, const Tensor* tensor, Expr value, int threads, int bytes,
                   Expr live) {
  Context& context = group.context();
  const Expr element = context.axis(product(context, tensor->shape));
  const Pieces pieces(element, context.integer(kFilledElements));
  Kernel kernel = new_kernel(group, llvm::ArrayRef<Expr>(pieces.piece), threads);
  kernel.body.emplace_back(
      block_loop(kernel, element, pieces.begin, live ? min(pieces.end, live) : pieces.end,
                 bytes / size_of(tensor->type), {Store{tensor, element, {value}, {}}}));
  kernel.work = cast(element[1], DType::Float64);
  kernel.description = "fill";
  kernel.reason = "every element must have its first value before any item lands";
  return kernel;
}

}  // namespace detfuse::scheduler
