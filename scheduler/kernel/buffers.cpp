#include "scheduler/kernel/buffers.h"

#include <llvm/ADT/MapVector.h>

#include "ir/core/builder.h"

namespace detfuse::scheduler {

using namespace ir;

namespace {

/// Terms combined by an associative op, in trees, so that any number of them is shallow.
class Running {
 public:
  Running(Op op, Expr identity) : op_(op), identity_(identity) {}

  void add(Expr term) {
    for (size_t count = ++count_; count % 2 == 0; count /= 2)
      term = binary(op_, trees_.pop_back_val(), term);
    trees_.push_back(term);
  }

  Expr value() const {
    Expr all = identity_;
    for (const Expr tree : trees_) all = binary(op_, all, tree);
    return all;
  }

 private:
  Op op_;
  Expr identity_;
  size_t count_ = 0;
  /// One for each bit of `count_` that is set, the largest first.
  Exprs trees_;
};

struct Life {
  size_t first = 0;
  size_t last = 0;
  Running used;
  /// A check's partial results are few and live long, so they would waste a large tensor's slot.
  bool apart = false;
};

struct Slot {
  /// The sizes of its tenants when they are in use, and the most that a call needs.
  Exprs sizes;
  Running bytes;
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
    if (kernels[i].chain) lives.find(kernels[i].chain->counters)->second.last = i;
    for (const Kernel* part : parts_of(kernels[i])) {
      for (const Tensor* tensor : tensors_of(*part)) {
        if (tensor->parameter >= 0 || llvm::is_contained(kept, tensor) ||
            llvm::is_contained(part->locals, tensor)) {
          continue;
        }
        Life& life = lives.insert({tensor, {i, i, {Op::Or, context.boolean(false)}}}).first->second;
        life.last = i;
        life.apart |= part->role == Kernel::Role::Check && life.first == i;
        life.used.add(part->when);
      }
    }
  }

  std::vector<Slot> slots;
  for (const auto& entry : lives) {
    const Life& life = entry.second;
    const Expr size = layouts.capacity(context, entry.first) * size_of(entry.first->type);
    const size_t phase = kernels[life.first].phase;
    const auto is_free = [&](const Slot& slot) {
      return !life.apart && slot.last < life.first && slot.phase == phase;
    };
    auto slot = llvm::find_if(
        slots, [&](const Slot& s) { return is_free(s) && llvm::is_contained(s.sizes, size); });
    if (slot == slots.end()) slot = llvm::find_if(slots, is_free);
    if (slot == slots.end()) slot = slots.insert(slot, {{}, {Op::Max, zero}, 0, phase, {}});
    if (!llvm::is_contained(slot->sizes, size)) slot->sizes.push_back(size);
    slot->bytes.add(select(life.used.value(), size, zero));
    slot->last = life.apart ? kernels.size() : life.last;
    slot->tenants.push_back(entry.first);
  }

  BufferPlan plan;
  std::vector<Running> phase_bytes(phases, {Op::Add, zero});
  Running most_bytes(Op::Add, zero);
  const auto aligned = [](Expr size) {
    return ceil_div(size, BufferPlan::kAlignment) * BufferPlan::kAlignment;
  };
  for (const Slot& slot : slots) {
    Running& bytes = phase_bytes[slot.phase];
    for (const Tensor* tenant : slot.tenants) plan.places[tenant] = {slot.phase, bytes.value()};
    bytes.add(aligned(slot.bytes.value()));
    Running most(Op::Max, zero);
    for (const Expr size : slot.sizes) most.add(size);
    most_bytes.add(aligned(most.value()));
  }
  for (const Running& bytes : phase_bytes) plan.bytes.push_back(bytes.value());
  plan.most_bytes = most_bytes.value();
  return plan;
}

}  // namespace detfuse::scheduler
