#include "scheduler/buffers.h"

#include <llvm/ADT/MapVector.h>

#include "ir/builder.h"

namespace detfuse::scheduler {

using namespace ir;

namespace {

struct Life {
  size_t first = 0;
  size_t last = 0;
  Expr used;
};

struct Slot {
  /// The sizes of its tenants when they are in use, and the most that a call needs.
  Exprs sizes;
  Expr bytes;
  size_t last = 0;
  size_t phase = 0;
  std::vector<const Tensor*> tenants;
};

}  // namespace

BufferPlan plan_buffers(Context& context, llvm::ArrayRef<Kernel> kernels, size_t phases,
                        llvm::ArrayRef<const Tensor*> kept, const Layouts& layouts) {
  const Expr zero = context.integer(0);
  llvm::MapVector<const Tensor*, Life> lives;
  for (size_t i = 0; i < kernels.size(); ++i) {
    for (const Tensor* tensor : tensors_of(kernels[i])) {
      if (tensor->parameter >= 0 || llvm::is_contained(kept, tensor) ||
          llvm::is_contained(kernels[i].locals, tensor)) {
        continue;
      }
      Life& life = lives.insert({tensor, {i, i, context.boolean(false)}}).first->second;
      life.last = i;
      life.used = life.used | kernels[i].when;
    }
  }

  std::vector<Slot> slots;
  for (const auto& entry : lives) {
    const Life& life = entry.second;
    const Expr size = layouts.capacity(context, entry.first) * size_of(entry.first->type);
    const size_t phase = kernels[life.first].phase;
    const auto is_free = [&](const Slot& slot) {
      return slot.last < life.first && slot.phase == phase;
    };
    auto slot = llvm::find_if(
        slots, [&](const Slot& s) { return is_free(s) && llvm::is_contained(s.sizes, size); });
    if (slot == slots.end()) slot = llvm::find_if(slots, is_free);
    if (slot == slots.end()) slot = slots.insert(slot, {{}, zero, 0, phase, {}});
    if (!llvm::is_contained(slot->sizes, size)) slot->sizes.push_back(size);
    slot->bytes = max(slot->bytes, select(life.used, size, zero));
    slot->last = life.last;
    slot->tenants.push_back(entry.first);
  }

  BufferPlan plan;
  plan.bytes.assign(phases, zero);
  plan.most_bytes = zero;
  const auto aligned = [](Expr size) {
    return ceil_div(size, BufferPlan::kAlignment) * BufferPlan::kAlignment;
  };
  for (const Slot& slot : slots) {
    Expr& bytes = plan.bytes[slot.phase];
    for (const Tensor* tenant : slot.tenants) plan.places[tenant] = {slot.phase, bytes};
    bytes = bytes + aligned(slot.bytes);
    Expr most = zero;
    for (const Expr size : slot.sizes) most = max(most, size);
    plan.most_bytes = plan.most_bytes + aligned(most);
  }
  return plan;
}

}  // namespace detfuse::scheduler
