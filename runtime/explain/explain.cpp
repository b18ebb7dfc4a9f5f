#include "runtime/explain/explain.h"

#include <llvm/ADT/MapVector.h>
#include <llvm/ADT/PointerIntPair.h>
#include <llvm/ADT/SetVector.h>
#include <llvm/ADT/StringMap.h>
#include <llvm/ADT/StringSet.h>
#include <llvm/Support/MathExtras.h>

#include <set>

#include "ir/core/builder.h"
#include "ir/core/rewrite.h"
#include "runtime/compile/check_report.h"

namespace detfuse::runtime {
namespace {

using ir::Tensor;
using Kind = Plan::Buffer::Kind;

int64_t bytes_of(llvm::ArrayRef<int64_t> shape, DType type) {
  uint64_t bytes = size_of(type);
  for (const int64_t size : shape) bytes = llvm::SaturatingMultiply<uint64_t>(bytes, size);
  return static_cast<int64_t>(std::min<uint64_t>(bytes, INT64_MAX));
}

void add_bytes(int64_t& total, int64_t bytes) { total += std::min(bytes, INT64_MAX - total); }

/// The kernels that one launch runs in a call.
using Parts = llvm::ArrayRef<const scheduler::Kernel*>;

bool does_work(const scheduler::Kernel* part) {
  return part->role == scheduler::Kernel::Role::Work;
}

void add_ops(Parts parts, Plan::Kernel& described) {
  std::vector<const Tensor*> stages;
  for (const scheduler::Kernel* part : parts) llvm::append_range(stages, part->stages);
  std::set<std::tuple<std::string, int, std::string>> lines;
  for (const Tensor* stage : stages) {
    if (!llvm::is_contained(described.ops, stage->name)) described.ops.push_back(stage->name);
    if (!stage->origin) continue;
    const SourceLine& innermost = stage->origin->back();
    lines.emplace(innermost.file, innermost.line, innermost.function);
  }
  for (const auto& [file, line, function] : lines)
    described.lines.push_back({file, line, function});
}

class Explainer {
 public:
  Explainer(const Executable& executable, Arguments arguments)
      : executable_(executable),
        arguments_(arguments),
        values_(evaluate(executable.tape, arguments)) {
    for (const Executable::Slot capacity : executable.capacities) {
      capacities_.push_back(values_[capacity].bits);
      values_ = evaluate(executable.tape, arguments, capacities_);
    }
    for (const ir::Parameter& parameter : executable.program.parameters) {
      input_names_.push_back(unique(parameter.name));
    }
  }

  Plan run() && {
    plan_.name = executable_.program.name;
    plan_.target = executable_.target.name();
    for (const Executable::Step& step : executable_.steps) {
      if (values_[step.blocks].bits > 0) plan_.kernels.push_back(kernel_for(step));
    }
    add_checks();
    add_lengths();
    plan_.scratch_bytes = executable_.scratch_bytes(values_);
    plan_.output_bytes = executable_.output_bytes(values_);
    plan_.index_bits = executable_.width == codegen::IndexWidth::Narrow ? 32 : 64;
    return std::move(plan_);
  }

 private:
  Plan::Kernel kernel_for(const Executable::Step& step) {
    const scheduler::Kernel& kernel = *step.kernel;
    Plan::Kernel described;
    described.name = executable_.name_of(step);
    if (!kernel.radix_sort || !kernel.body.empty())
      described.source = executable_.sources[step.source].text;
    const std::vector<const scheduler::Kernel*> parts = running_parts(step);
    add_ops(parts, described);
    described.reason = parts[0]->reason;
    described.schedule = schedule_of(parts);
    described.blocks = values_[step.blocks].bits;
    described.threads = kernel.threads();
    add_accesses(parts, described);
    described.local_bytes = local_bytes(kernel);
    for (const scheduler::Kernel& guest : kernel.guests)
      described.local_bytes += guest.apart ? 0 : local_bytes(guest);
    return described;
  }

  int64_t blocks_of(const scheduler::Kernel& part) const {
    return values_of(running_blocks(part))[0];
  }

  /// The kernel itself comes first if it runs, and checks come last.
  std::vector<const scheduler::Kernel*> running_parts(const Executable::Step& step) const {
    std::vector<const scheduler::Kernel*> parts;
    int64_t left = values_[step.blocks].bits;
    for (const scheduler::Kernel* part : parts_of(*step.kernel)) {
      const bool is_elsewhere = part != step.kernel && (part->apart || part->level < step.level);
      const int64_t blocks = is_elsewhere || left <= 0 ? 0 : blocks_of(*part);
      if (blocks > 0) parts.insert(part == step.kernel ? parts.begin() : parts.end(), part);
      left -= blocks;
    }
    std::stable_partition(parts.begin(), parts.end(), does_work);
    return parts;
  }

  std::string schedule_of(Parts parts) const {
    std::string words = parts[0]->description;
    int64_t check_blocks = 0;
    for (size_t i = 1; i < parts.size(); ++i) {
      if (does_work(parts[i])) {
        words += parts[i]->level > parts[i - 1]->level ? "; then " : "; and ";
        words += parts[i]->description;
      } else if (does_work(parts[0])) {
        check_blocks += blocks_of(*parts[i]);
      }
    }
    if (check_blocks > 0) words += "; blocks that make checks: " + std::to_string(check_blocks);
    return words;
  }

  std::vector<int64_t> values_of(llvm::ArrayRef<ir::Expr> uniforms) const {
    ir::Tape tape;
    Executable::Slots slots;
    for (const ir::Expr e : uniforms) slots.push_back(tape.add(e));
    return sizes_at(evaluate(tape, arguments_, capacities_), slots);
  }

  /// Each tensor outside the block that a kernel reads in this call, and whether under a guard.
  using Reads = llvm::SetVector<llvm::PointerIntPair<const Tensor*, 1, bool>>;

  void add_reads(const scheduler::Kernel& kernel, Reads& reads) const {
    if (kernel.radix_sort) {
      for (const Tensor* word : kernel.radix_sort->words) reads.insert({word, false});
    }
    for (const ir::Expr e : ir::nodes_of(scheduler::expressions_of(kernel.body))) {
      if (!e.is(ir::Op::Read) || llvm::is_contained(kernel.locals, e->tensor)) continue;
      ir::Exprs on_sizes = conjuncts(ir::Access(e).mask);
      const size_t tests = on_sizes.size();
      llvm::erase_if(on_sizes, [](ir::Expr test) { return !test->uniform; });
      if (llvm::is_contained(values_of(on_sizes), 0)) continue;
      const bool guarded = on_sizes.size() < tests;
      if (e->tensor->kind != Tensor::Kind::Choice) reads.insert({e->tensor, guarded});
      for (const Tensor* item : e->tensor->items) reads.insert({item, guarded});
    }
  }

  /// A kernel reads its own results only to update them, which counts as part of the write.
  void add_accesses(Parts parts, Plan::Kernel& described) {
    Reads reads;
    llvm::MapVector<const Tensor*, bool> results;
    for (const scheduler::Kernel* part : parts) {
      add_reads(*part, reads);
      for (const Tensor* result : results_of(*part)) results[result] = part->guards_stores;
    }
    llvm::DenseSet<const Tensor*> counted;
    for (const auto read : reads) {
      if (results.count(read.getPointer()) != 0) continue;
      const Plan::Buffer& buffer = buffer_for(read.getPointer());
      described.accesses.push_back({buffer.name, false, read.getInt()});
      if (counted.insert(read.getPointer()).second) add_bytes(described.input_bytes, buffer.bytes);
    }
    for (const auto& [result, guarded] : results) {
      const Plan::Buffer& buffer = buffer_for(result);
      described.accesses.push_back({buffer.name, true, guarded});
      add_bytes(described.output_bytes, buffer.bytes);
    }
  }

  const Plan::Buffer& buffer_for(const Tensor* tensor) {
    const auto [place, is_new] = places_.try_emplace(tensor, plan_.buffers.size());
    if (is_new) plan_.buffers.push_back(tensor->parameter >= 0 ? input(*tensor) : stored(*tensor));
    return plan_.buffers[place->second];
  }

  Plan::Buffer input(const Tensor& tensor) const {
    const std::span<const Array> arrays = arrays_of(arguments_[tensor.parameter]);
    Plan::Buffer buffer{input_names_[tensor.parameter], Kind::Input, tensor.type,
                        arrays[0].shape()};
    for (const Array& array : arrays) {
      add_bytes(buffer.bytes, bytes_of(array.shape(), tensor.type));
      for (size_t axis = 0; axis < array.rank(); ++axis) {
        buffer.shape[axis] = std::max(buffer.shape[axis], array.shape()[axis]);
      }
    }
    if (tensor.is_list()) buffer.shape.insert(buffer.shape.begin(), std::ssize(arrays));
    return buffer;
  }

  Plan::Buffer stored(const Tensor& tensor) {
    const std::vector<int64_t> shape = values_of(tensor.shape);
    const scheduler::ScheduledProgram& schedule = executable_.schedule;
    std::string name = tensor.name;
    Kind kind = llvm::is_contained(schedule.report, &tensor) ? Kind::Report : Kind::Scratch;
    if (const auto output = llvm::find(schedule.outputs, &tensor);
        output != schedule.outputs.end()) {
      name = "output " + std::to_string(output - schedule.outputs.begin());
      kind = Kind::Output;
    }
    return {unique(name), kind, tensor.type, shape, bytes_of(shape, tensor.type)};
  }

  std::string unique(const std::string& name) {
    const int uses = ++names_[name];
    return uses == 1 ? name : unique(name + " #" + std::to_string(uses));
  }

  /// An op that reads one tensor several times has several checks with the same words.
  void add_checks() {
    llvm::StringSet<> seen;
    for (const Executable::Check& check : executable_.checks) {
      if (values_[check.when].bits == 0) continue;
      std::string words = describe(*check.definition);
      if (seen.insert(words).second) plan_.checks.push_back(std::move(words));
    }
  }

  void add_lengths() {
    const char* when = executable_.counts == scheduler::Counts::Padded ? "never read"
                       : executable_.counts == scheduler::Counts::Kept
                           ? "read when the call returns"
                           : "read early, so that memory follows it";
    for (size_t i = 0; i < capacities_.size(); ++i) {
      plan_.lengths.push_back(executable_.program.counts[i].tensor->name + ": at most " +
                              std::to_string(capacities_[i]) + ", " + when);
    }
  }

  const Executable& executable_;
  Arguments arguments_;
  /// With every count at its capacity.
  TapeValues values_;
  std::vector<int64_t> capacities_;

  Plan plan_;
  llvm::DenseMap<const Tensor*, size_t> places_;
  llvm::StringMap<int> names_;
  /// They are taken first, so that an argument keeps its own.
  std::vector<std::string> input_names_;
};

}  // namespace

Plan plan_of(const Executable& executable, Arguments arguments) {
  return Explainer(executable, arguments).run();
}

}  // namespace detfuse::runtime
