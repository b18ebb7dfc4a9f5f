#include "scheduler/common/sort.h"
#include "scheduler/cpu/schedules.h"

namespace detfuse::scheduler::cpu {

using namespace ir;

namespace {

Kernel radix_kernel(const Group& group, llvm::ArrayRef<KeyWord> words) {
  std::vector<const Tensor*> stored;
  for (const KeyWord& word : words) stored.push_back(word.stored);
  Context& context = group.context();
  const Expr elements = count_of(context, group.axes);
  Kernel kernel = new_kernel(group, min(1, elements), 1);
  kernel.radix_sort = {stored, group.stage, context.buffer("scratch", DType::UInt8, elements * 32),
                       count_of(context, llvm::ArrayRef<Expr>(group.axes).drop_back())};
  kernel.description = "sort: the runtime's radix sort";
  return kernel;
}

}  // namespace

Outcome sort(const Request& request) {
  StoredKeys keys = store_keys(request.group, request.setting);
  keys.kernels.push_back(radix_kernel(keys.sorting, keys.words));
  return request.accept(std::move(keys.kernels));
}

}  // namespace detfuse::scheduler::cpu
