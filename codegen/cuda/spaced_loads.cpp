#include "codegen/cuda/spaced_loads.h"

#include "codegen/passes/rewrite.h"
#include "scheduler/kernel/kernel.h"

namespace detfuse::codegen {
namespace {

Value expand_spaced_load(Builder& b, const Instruction& load) {
  using scheduler::kGroupLanes;
  const int64_t spacing = b.function().constant_of(load.operands[1])->bits;
  const int64_t alignment =
      std::min<int64_t>(load.imm, int64_t{kGroupLanes} * size_of(load.type.element));
  Values groups;
  for (int first = 0; first < load.type.lanes; first += kGroupLanes) {
    const Value mask =
        b.shuffle_mask(load.optional_operand(2), kGroupLanes, [&](int i) { return first + i; });
    const Value pointer = b.offset(load.operands[0], first / kGroupLanes * spacing);
    groups.push_back(b.load(pointer, kGroupLanes, mask, alignment, place_of(b, load)));
  }
  return b.concatenate(groups);
}

}  // namespace

Function expand_spaced_loads(Function function) {
  return rewrite(std::move(function), {Opcode::SpacedLoad}, expand_spaced_load);
}

}  // namespace detfuse::codegen
