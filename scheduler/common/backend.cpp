#include "scheduler/common/backend.h"

#include "ir/core/rewrite.h"
#include "ir/support/error.h"
#include "scheduler/analysis/cost.h"
#include "scheduler/common/elementwise.h"
#include "scheduler/common/repack.h"
#include "scheduler/common/split.h"
#include "scheduler/common/stages.h"
#include "scheduler/common/tiled.h"
#include "scheduler/common/transposed.h"
#include "scheduler/cpu/visit_order.h"
#include "scheduler/cuda/coalesced.h"
#include "scheduler/cuda/rows.h"
#include "scheduler/passes/simplify_reductions.h"

namespace detfuse::scheduler {

using namespace ir;

namespace {

auto skeleton_for(const Tensor& stage) {
  switch (stage.kind) {
    case Tensor::Kind::Scatter:
      return ScatterParts(stage).loops.empty() ? scatter_kernels : owned_tile_kernels;
    case Tensor::Kind::Sort: return sort_kernels;
    case Tensor::Kind::Scan: return scan_kernels;
    case Tensor::Kind::Suppress: return suppress_kernels;
    case Tensor::Kind::Input:
    case Tensor::Kind::InputList:
    case Tensor::Kind::Choice:
    case Tensor::Kind::Map:
    case Tensor::Kind::Buffer: break;
  }
  internal_error("a tensor has no skeleton");
}

/// A reshape of what is not contiguous takes its axis apart as a quotient and a remainder. As two
/// axes, those show which way the source runs.
Group unfolded(Group group, const Layouts& layouts) {
  const Expr x = stream_axis(group.axes);
  if (!x || !group.tiles.empty()) return group;
  const bool loops = llvm::any_of(group.values, [](Expr e) { return e->has_loop; });
  for (const Expr e : nodes_of(group.values)) {
    if (!e.is(Op::Load) || !e.uses(x) || layouts.step(e, x)) continue;
    for (const Expr index : Access(e).indices) {
      // A quotient alone is a broadcast. By a constant, its rows would be too short for the lanes.
      const bool splits = index.is(Op::Mod) || (index.is(Op::Div) && !index[1].is(Op::Const));
      if (!splits || index[0] != x) continue;
      const std::optional<Factors> parts = factor(x, index[1]);
      if (!parts) continue;
      // Loops take longer than any access, so they are worth it only for contiguous lanes.
      if (loops && layouts.step(substitute(e, x, parts->whole()), parts->remainder) != 1) continue;
      group.axes.insert(group.axes.erase(llvm::find(group.axes, x)),
                        {parts->quotient, parts->remainder});
      group.indices = substitute(group.indices, x, parts->whole());
      group.values = substitute(group.values, x, parts->whole());
      return group;
    }
  }
  return group;
}

size_t loops_bounded_by_data(const Kernel& kernel) {
  return llvm::count_if(nodes_of(expressions_of(kernel.body)), [](Expr e) {
    return e.is(Op::Reduce) && llvm::any_of(nodes_of(e[0]), [](Expr x) { return x.is(Op::Read); });
  });
}

class Mapper {
 public:
  explicit Mapper(Setting& setting) : setting_(setting) {}

  /// `rest` is the uniform condition on which the group is needed at all.
  void add(const Group& group, Expr rest) {
    if (count_of(setting_.context, group.axes).equals(0)) return;
    const bool rows = reduces_rows(group, setting_.layouts);
    if (const std::optional<Split> split = plan_split(group, rows, setting_.target)) {
      const Expr when = take(rest, split->pays);
      for (const Group& partial : split->partials) {
        // On CUDA each result's parts start on a 16-byte word. With two or more, that at most
        // doubles them.
        for (const Tensor* parts : partial.outputs) {
          Layout layout = Layout::row_major(parts->rank());
          if (setting_.target.is_cuda() && size_of(parts->type) == 4) layout.padding = 4;
          setting_.layouts.set(parts, layout);
        }
        emit(when, [&] { return plain_kernel(partial, rows); });
        setting_.slack_bytes += split->most_results * 8 * std::ssize(partial.outputs);
      }
      emit(when, [&] { return rows_kernel(split->total, setting_); });
    }
    if (!rows) add_transposed(group, rest);
    for (const auto staged : {record_kernel, short_rows_kernel}) {
      if (rows || !setting_.target.is_cuda() || !group.tiles.empty()) break;
      if (const std::optional<Kernel> kernel = staged(group, setting_)) {
        emit(take(rest, kernel->when), [&] { return *kernel; });
      }
    }
    emit(rest, [&] { return plain_kernel(group, rows); });
  }

  void add_stage(const Group& group) {
    Expr needed = setting_.context.boolean(false);
    for (const Tensor* output : group.outputs)
      needed = needed | gt(product(setting_.context, output->shape), 0);
    if (needed.equals(0)) return;
    kernels_ = skeleton_for(*group.stage)(group, setting_);
    for (Kernel& kernel : kernels_) kernel.when = kernel.when ? kernel.when & needed : needed;
  }

  std::vector<Kernel> take_kernels() { return std::move(kernels_); }

 private:
  /// The calls among `rest` for which `condition` holds, which then leave `rest`.
  static Expr take(Expr& rest, Expr condition) {
    return std::exchange(rest, rest & ~condition) & condition;
  }

  void emit(Expr when, llvm::function_ref<Kernel()> make) {
    if (when.equals(0)) return;
    Kernel& kernel = kernels_.emplace_back(make());
    kernel.when = when;
    if (const size_t loops = loops_bounded_by_data(kernel)) {
      kernel.description += "; loops with bounds from data: " + std::to_string(loops);
    }
  }

  Kernel plain_kernel(const Group& group, bool rows) {
    if (rows) return rows_kernel(group, setting_);
    std::optional<Kernel> tiled = tiled_kernel(group, setting_);
    return tiled ? std::move(*tiled) : stream_kernel(group, setting_);
  }

  void add_transposed(const Group& group, Expr& rest) {
    if (const std::optional<Repack> repack = plan_repack(group, setting_)) {
      const Expr when = take(rest, repack->pays);
      for (const std::vector<Group>& copies : repack->copies) add_copies(copies, when);
      if (repack->lane_axis == group.axes.back()) {
        return emit(when, [&] { return stream_kernel(repack->consumer, setting_); });
      }
      emit_transposed(when, repack->consumer, repack->lane_axis);
      // Rows shorter than a register would leave lanes idle, so even a strided axis is better.
      if (!setting_.target.is_cuda() &&
          stream_axis(group.axes)[1]->range.max < setting_.cpu_lanes()) {
        emit(take(rest, literal(rest, 1)),
             [&] { return transposed_kernel(group, repack->lane_axis, setting_); });
      }
    } else if (const Expr axis = contiguous_outer_axis(group, setting_.layouts)) {
      emit_transposed(take(rest, ge(axis[1], kMinTransposedLanes)), group, axis);
    }
  }

  /// For a group whose loads are contiguous along `lane`.
  void emit_transposed(Expr when, const Group& group, Expr lane) {
    emit(when, [&] { return transposed_kernel(group, lane, setting_); });
    if (when.equals(0) || setting_.target.is_cuda()) return;
    Kernel kernel = std::move(kernels_.back());
    kernels_.pop_back();
    llvm::append_range(kernels_, in_order_of_source(std::move(kernel), group, lane, setting_));
  }

  /// A launch costs a GPU more than a small copy does, so there a list's items share one.
  void add_copies(llvm::ArrayRef<Group> copies, Expr when) {
    const size_t first = kernels_.size();
    for (const Group& copy : copies) {
      if (count_of(setting_.context, copy.axes).equals(0)) continue;
      const Expr axis = contiguous_outer_axis(copy, setting_.layouts);
      emit(when, [&] {
        return axis ? transposed_kernel(copy, axis, setting_) : stream_kernel(copy, setting_);
      });
    }
    const std::vector<Kernel> parts(kernels_.begin() + static_cast<ptrdiff_t>(first),
                                    kernels_.end());
    const auto is_alike = [&](const Kernel& part) { return part.threads() == parts[0].threads(); };
    if (setting_.target.is_cuda() && parts.size() > 1 && llvm::all_of(parts, is_alike)) {
      kernels_.resize(first);
      kernels_.push_back(concatenate(parts));
    }
  }

  Setting& setting_;
  std::vector<Kernel> kernels_;
};

}  // namespace

std::vector<Kernel> map_group(const Group& group, Expr needed, Setting& setting) {
  Mapper mapper(setting);
  if (group.stage != nullptr) {
    mapper.add_stage(group);
  } else {
    mapper.add(unfolded(group, setting.layouts), needed);
  }
  return mapper.take_kernels();
}

}  // namespace detfuse::scheduler
