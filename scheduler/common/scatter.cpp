#include "scheduler/common/stages.h"

namespace detfuse::scheduler {

using namespace ir;

std::vector<Kernel> scatter_kernels(const Group& group, Setting& setting) {
  const Tensor* out = group.stage;
  Context& context = setting.context;
  const auto indices = llvm::ArrayRef<Expr>(group.values).drop_front(2);
  const auto [lands, position] = destination_of(group.values[1], indices, out->shape);
  const Exprs parts = setting.flatten({group.values[0], lands, position});
  const Expr value = parts[0];
  const Expr offset = parts[2];

  const Expr start = context.constant(identity(out->combiner, out->type), out->type);
  const bool distinct = out->arrangement == Tensor::Items::Distinct;
  Statement update = Atomic{out->combiner, out, offset, value};
  if (distinct || !setting.target.is_cuda()) {
    update = Store{
        out, offset, {combine(out->combiner, distinct ? start : read(out, offset), value)}, {}};
  }
  // Items that cannot collide may share a register, which spares a branch for each.
  const bool in_lanes = distinct && setting.target.vector_bytes == 64 && size_of(out->type) >= 4 &&
                        group.axes.size() == 1 && offset.uses(group.axes[0]) &&
                        group.axes[0]->range.max > 0;
  Kernel kernel;
  if (in_lanes) {
    const Pieces pieces(group.axes[0], context.integer(kBlockItems));
    kernel = new_kernel(group, llvm::ArrayRef<Expr>(pieces.piece), 1);
    std::get<Store>(update).count = cast(parts[1], DType::Int64);
    kernel.body.emplace_back(
        serial_loop(group.axes[0], pieces.begin, pieces.end, setting.cpu_lanes(), {update}));
  } else {
    kernel =
        item_kernel(group, group.axes, {Branch{parts[1], {update}, {}}}, setting.target, !distinct);
  }
  const char* updates =
      setting.target.is_cuda() ? "scatter: integer atomics" : "scatter: in item order";
  kernel.description = distinct ? "scatter: one store an item" : updates;
  kernel.guards_stores = !parts[1].equals(1);
  return {fill_kernel(group, out, start, setting), kernel};
}

}  // namespace detfuse::scheduler
