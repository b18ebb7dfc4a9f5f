#include "scheduler/common/separable.h"
#include "scheduler/cpu/schedules.h"
#include "scheduler/cpu/visit_order.h"
#include "scheduler/cpu/write_out.h"

namespace detfuse::scheduler::cpu {

using namespace ir;

namespace {

/// A tile has this many bins and channels. Its rows are a cache line further apart, or they would
/// crowd into a few sets.
constexpr int64_t kPositions = 64;
constexpr int64_t kSpan = 256;
constexpr int64_t kCellPitch = kSpan + 16;

class CpuSeparable : SeparableKernel {
 public:
  CpuSeparable(const Group& group, const SeparableSum& sum, Setting& setting)
      : SeparableKernel(group, sum, kPositions, setting),
        channels_(start_kernel(kSpan, 1, false)),
        position_(context_.axis(positions())) {}

  Kernel run() {
    const Expr slot = position_ * kCellPitch + sum_.channel - channels_.begin;
    const Tensor* sums = add_tile(sum_.sum->type);
    const Exprs values = results(read(sums, slot));
    std::vector<const Tensor*> tiles;
    Statements finish;
    for (size_t i = 0; i < values.size(); ++i) {
      if (!stores_runs()) {
        finish.emplace_back(Store{group_.outputs[i], output_offset(i), {values[i]}, {}});
        continue;
      }
      const bool in_place = i + 1 == values.size() && values[i]->type == sums->type;
      tiles.push_back(in_place ? sums : add_tile(values[i]->type));
      finish.emplace_back(Store{tiles[i], slot, {values[i]}, {}});
    }
    add_passes(
        for_each_element({Store{sums, slot, {running_sum(sums, slot, 1)}, {}},
                          Branch{rows_.is_last_pass() & columns_.is_last_pass(), finish, {}}}));
    for (size_t i = 0; i < tiles.size(); ++i) write_out(i, tiles[i]);
    return std::move(kernel_);
  }

 private:
  const Tensor* add_tile(DType type) {
    return setting_.add_local(kernel_, type, kPositions * kCellPitch);
  }

  void add_passes(Statement body) {
    const Expr zero = context_.integer(0);
    Statements passes{std::move(body)};
    for (const CellLists* lists : {&columns_, &rows_}) {
      llvm::append_range(kernel_.body, lists->counting);
      passes.insert(passes.begin(), lists->make(zero, setting_));
      passes = {serial_loop(lists->pass, zero, lists->passes, 1, std::move(passes))};
    }
    llvm::append_range(kernel_.body, passes);
  }

  Statement for_each_element(Statements body) const {
    const int lanes = setting_.cpu_lanes();
    const auto for_each_bin = [&](Loop channels) {
      Statements each = bind_bins(position_);
      each.emplace_back(std::move(channels));
      return serial_loop(position_, position_[0], position_[1], 1, std::move(each));
    };
    if (has_adjacent_channels()) {
      // The sums have half the registers. A ragged end takes half of those at a time, since each
      // turn pays for the loops over cells again.
      const int registers = setting_.target.vector_registers() / 2;
      return for_each_bin(wide_loop(sum_.channel, channels_.begin, channels_.end, lanes, registers,
                                    std::move(body), registers / 2));
    }
    // Each channel has cache lines of its own, so a few channels go through all the bins together.
    const Expr first = context_.var(channels_.begin, channels_.end);
    Loop few =
        serial_loop(sum_.channel, first, min(first + lanes, channels_.end), lanes, std::move(body));
    few.tail_lanes = 1;
    Loop all = serial_loop(first, first[0], first[1], 1, {for_each_bin(std::move(few))});
    all.step = literal(first, lanes);
    return all;
  }

  void write_out(size_t i, const Tensor* tile) {
    const Expr zero = context_.integer(0);
    const Tensor* columns_buffer = nullptr;
    kernel_.body.push_back(transpose_out(
        {.local = tile,
         .start = zero,
         .pitch = kCellPitch,
         .most_rows = kPositions,
         .rows = positions(),
         .columns = channels_.end - channels_.begin,
         .out = group_.outputs[i],
         .offset = output_offset(i, channels_.begin, zero),
         .stride =
             address_polynomial(output_offset(i)).split(sum_.channel).first.to_expr(context_)},
        columns_buffer, kernel_, setting_));
  }

  const Pieces channels_;
  const Expr position_;
};

}  // namespace

Kernel separable_kernel(const Group& group, const SeparableSum& sum, Setting& setting) {
  return CpuSeparable(group, sum, setting).run();
}

Outcome separable(const Request& request) {
  return separate_samples(request, [&](const SeparableSum& sum) {
    return in_order_of_source(separable_kernel(request.group, sum, request.setting), request.calls,
                              request.group, sum.channel, request.setting);
  });
}

}  // namespace detfuse::scheduler::cpu
