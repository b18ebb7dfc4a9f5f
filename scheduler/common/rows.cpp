#include "scheduler/common/rows.h"

#include "scheduler/analysis/cost.h"
#include "scheduler/fusion/row_fusion.h"

namespace detfuse::scheduler {

using namespace ir;

Outcome rows(const Request& request) {
  if (!reduces_rows(request.group, request.setting.layouts))
    return request.decline("no long reduction runs along memory or has few results");
  return request.accept(request.setting.backend.rows_kernel(request.group, request.setting));
}

std::vector<Kernel> fused_rows(const Group& group, Expr calls, Setting& setting) {
  std::vector<Kernel> kernels = setting.backend.fused_rows_kernels(group, setting);
  for (Kernel& kernel : kernels) {
    kernel.when = kernel.when ? calls & kernel.when : calls;
    // The reductions run once for a row, and not for each element of it.
    kernel.work = total_cost(group.values, llvm::ArrayRef<Expr>(group.axes).drop_back());
    kernel.schedule = "fused rows";
    if (kernel.description.empty())
      kernel.description = "rows: each is reduced and then written while it is in the cache";
  }
  return kernels;
}

}  // namespace detfuse::scheduler
