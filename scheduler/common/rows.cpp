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

Kernel fused_rows(const Group& group, Setting& setting) {
  Kernel kernel = setting.backend.fused_rows_kernel(group, setting);
  // The reductions run once for a row, and not for each element of it.
  kernel.work = total_cost(group.values, llvm::ArrayRef<Expr>(group.axes).drop_back());
  kernel.schedule = "fused rows";
  kernel.description = "rows: each is reduced and then written while it is in the cache";
  return kernel;
}

}  // namespace detfuse::scheduler
