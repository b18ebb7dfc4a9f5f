#include "scheduler/short_axes.h"

#include <map>

#include "ir/core/rewrite.h"
#include "ir/passes/specialise.h"
#include "scheduler/analysis/cost.h"
#include "scheduler/fusion/fusion.h"

namespace detfuse::scheduler {

using namespace ir;

int short_channel_axis(DType type, llvm::ArrayRef<int64_t> shape) {
  const int rank = static_cast<int>(shape.size());
  const auto is_few = [&](int axis) { return shape[axis] > 1 && shape[axis] <= kMaxUnrolled; };
  const bool pixels = is_small_integer(type);
  if (rank < 3) return -1;
  if (pixels && is_few(rank - 1)) return rank - 1;
  return (pixels || rank == 4) && is_few(rank - 3) ? rank - 3 : -1;
}

std::vector<Record> find_records(const Program& program) {
  constexpr int64_t kMaxFields = 8;
  // Only once views are inlined does it show which fields are read.
  const Program copy = specialise(program);
  std::vector<Root> roots;
  for (const Tensor* output : copy.outputs) roots.push_back({output, {}});
  for (const Count& count : copy.counts) roots.push_back({count.tensor, {}});
  std::map<int, int64_t> last_fields;
  for (const Group& group : fuse(*copy.context, roots)) {
    for (const Expr e : nodes_of(group.values)) {
      const Tensor* input = e.is(Op::Load) ? e->tensor : nullptr;
      if (input && input->kind == Tensor::Kind::Input && input->rank() >= 2 &&
          input->shape.back().is(Op::Symbol)) {
        int64_t& last = last_fields[input->parameter];
        last = std::max(last, Access(e).indices.back()->range.max);
      }
    }
  }
  std::vector<Record> records;
  for (const auto& [parameter, last] : last_fields) {
    if (last > 0 && last < kMaxFields) records.push_back({parameter, last + 1});
  }
  return records;
}

}  // namespace detfuse::scheduler
