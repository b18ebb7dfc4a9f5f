#include "scheduler/common/stages.h"

namespace detfuse::scheduler {

using namespace ir;

namespace {

constexpr int kItemThreads = 256;

}  // namespace

Kernel item_kernel(const Group& group, llvm::ArrayRef<Expr> axes, Statements body,
                   const Target& target, bool in_order) {
  Context& context = group.context();
  const Expr item = context.axis(count_of(context, axes));
  Statements each = bind_axes(axes, item);
  llvm::append_range(each, body);
  const int64_t width = target.is_cuda() ? kItemThreads : kBlockItems;
  const Pieces pieces(item,
                      in_order && !target.is_cuda() ? max(item[1], 1) : context.integer(width));
  Kernel kernel =
      new_kernel(group, llvm::ArrayRef<Expr>(pieces.piece), target.is_cuda() ? kItemThreads : 1);
  Loop loop = serial_loop(item, pieces.begin, pieces.end, 1, std::move(each));
  if (target.is_cuda()) {
    loop.begin = loop.begin + kernel.thread;
    loop.step = {};
  }
  kernel.body.emplace_back(std::move(loop));
  return kernel;
}

Kernel fill_kernel(const Group& group, const Tensor* tensor, Expr value, const Setting& setting) {
  Context& context = setting.context;
  const Expr element = context.axis(product(context, tensor->shape));
  const Pieces pieces(element, context.integer(kBlockItems));
  const bool cuda = setting.target.is_cuda();
  Kernel kernel = new_kernel(group, llvm::ArrayRef<Expr>(pieces.piece), cuda ? kItemThreads : 1);
  const int lanes = (cuda ? 16 : setting.target.vector_bytes) / size_of(tensor->type);
  Statements store{Store{tensor, element, {value}, {}}};
  kernel.body.emplace_back(
      cuda ? shared_loop(element, pieces.begin, pieces.end, lanes, kernel.thread, store)
           : serial_loop(element, pieces.begin, pieces.end, lanes, store));
  kernel.work = cast(element[1], DType::Float64);
  kernel.description = "fill";
  kernel.reason = "every element must have its first value before any item lands";
  return kernel;
}

}  // namespace detfuse::scheduler
