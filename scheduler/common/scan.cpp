#include "scheduler/common/scan.h"

#include "ir/core/rewrite.h"
#include "scheduler/analysis/reductions.h"

namespace detfuse::scheduler {

using namespace ir;

namespace {

/// Up to this length, each element just reduces those before it.
constexpr int64_t kShort = 32;

}  // namespace

Scanner::Scanner(const Group& group, Setting& setting, int64_t width, int threads, int lanes)
    : group_(group),
      setting_(setting),
      context_(setting.context),
      combiner_(group.stage->combiner),
      ordered_(is_float_sum({combiner_, group.values[0]})),
      type_(ordered_ ? DType::Float64 : group.stage->type),
      x_(group.axes.back()),
      zero_(context_.integer(0)),
      tiles_(x_, context_.integer(width)),
      width_(width),
      threads_(threads),
      lanes_(lanes),
      grid_(group.axes) {
  grid_.back() = tiles_.piece;
  totals_ = context_.buffer("totals", type_, shape_of(grid_));
}

std::vector<Kernel> Scanner::run() {
  std::vector<Kernel> kernels;
  const auto add = [&](Expr when, auto make) {
    if (!when.equals(0)) kernels.emplace_back(make()).when = when;
  };
  add(le(x_[1], kShort), [&] { return short_kernel(); });
  add(gt(x_[1], width_), [&] {
    Kernel kernel = ordered_ ? ordered_totals_kernel() : totals_kernel();
    kernel.reason = "each tile of a scan needs the totals of those before it";
    return kernel;
  });
  add(gt(x_[1], kShort), [&] { return tile_kernel(); });
  return kernels;
}

Expr Scanner::nothing() const { return context_.constant(identity(combiner_, type_), type_); }
Expr Scanner::over(Expr lo, Expr hi, llvm::function_ref<Expr(Expr)> term) const {
  const Expr var = context_.var(lo, hi);
  const Expr value = cast(term(var), type_);
  if (!ordered_) return reduce(combiner_, var, value);
  const Expr sum = context_.carry(var, type_);
  return fold(var, sum, nothing(), sum + value)[0];
}
Expr Scanner::over(const Tensor* table, Expr lo, Expr hi) const {
  return over(lo, hi, [&](Expr i) { return read(table, i); });
}
Expr Scanner::over_totals(Expr lo, Expr hi) const {
  return setting_.flatten(over(lo, hi, [&](Expr tile) {
    Exprs indices = grid_;
    indices.back() = tile;
    return load(context_, totals_, indices);
  }))[0];
}
Expr Scanner::value_at(Expr position) const { return substitute(group_.values[0], x_, position); }
Store Scanner::result(Expr value) const {
  return {group_.stage,
          ravel(context_, group_.axes, group_.stage->shape),
          {cast(value, group_.stage->type)},
          {}};
}

Store Scanner::total(Expr value) const {
  return {totals_, ravel(context_, grid_, totals_->shape), {value}, {}};
}

Kernel Scanner::short_kernel() const {
  Group prefixes = group_;
  prefixes.values = {
      cast(over(x_[0], x_ + 1, [&](Expr j) { return value_at(j); }), group_.stage->type)};
  return setting_.backend.elementwise_kernel(prefixes, setting_);
}

Kernel Scanner::totals_kernel() const {
  Group totals = group_;
  totals.axes = totals.indices = grid_;
  totals.outputs = {totals_};
  totals.values = {over(x_[0], min(width_, x_[1] - tiles_.begin),
                        [&](Expr j) { return value_at(tiles_.begin + j); })};
  return setting_.backend.rows_kernel(totals, setting_);
}

Kernel Scanner::ordered_totals_kernel() {
  store_total(start_tile());
  kernel_.description = "totals of a scan's tiles, in its own order";
  return std::move(kernel_);
}

Kernel Scanner::tile_kernel() {
  scan_tile(start_tile());
  kernel_.description = "scan, in tiles of " + std::to_string(width_);
  return std::move(kernel_);
}

/// Starts a kernel with a block for each tile, which puts the tile's terms in local memory.
const Tensor* Scanner::start_tile() {
  kernel_ = new_kernel(group_, grid_, threads_);
  const Tensor* values = setting_.add_local(kernel_, group_.stage->type, width_);
  const Statements fill{Store{values, x_ - tiles_.begin, setting_.flatten(group_.values), {}}};
  append({block_loop(kernel_, x_, tiles_.begin, tiles_.end, lanes_, fill)});
  if (threads_ > 1) append({Barrier{}});
  return values;
}

}  // namespace detfuse::scheduler
