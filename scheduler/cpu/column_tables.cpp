#include "scheduler/cpu/column_tables.h"

#include "ir/core/rewrite.h"
#include "scheduler/analysis/cost.h"

namespace detfuse::scheduler::cpu {

using namespace ir;

namespace {

constexpr size_t kMaxTables = 8;
/// Tables must spare this many operations for each element, and this share of all.
constexpr double kLeastSaving = 12;
constexpr double kLeastShare = 0.25;

/// The largest parts of the nest's values that use `x` and not `y`. Integers stay where they are,
/// since their ranges decide how wide indices must be.
Exprs column_values(const LoopNest& nest, Expr x, Expr y) {
  Exprs found;
  llvm::DenseSet<Expr> seen;
  for (Exprs pending = nest.values(); !pending.empty();) {
    const Expr e = pending.pop_back_val();
    if (!e.uses(x) || e == x || !seen.insert(e).second) continue;
    if (e.uses(y) || (e->type != DType::Float32 && e->type != DType::Bool)) {
      llvm::append_range(pending, e->operands);
      continue;
    }
    // A test of the index bounds a run of loads, which a table would hide.
    const auto is_real = [x](Expr part) { return part.uses(x) && is_float(part->type); };
    if (!e.is(Op::Read) && llvm::any_of(nodes_of(e), is_real)) found.push_back(e);
  }
  return found;
}

}  // namespace

std::optional<ColumnTables> ColumnTables::of(const LoopNest& nest, Setting& setting) {
  if (nest.axes.size() < 2 || llvm::any_of(nest.values(), [](Expr e) { return e->has_loop; }))
    return std::nullopt;
  const Expr x = nest.axes.back();
  const Expr y = nest.axes.end()[-2];
  if (y[1]->range.max < kLeastRows) return std::nullopt;
  Exprs values = column_values(nest, x, y);
  const auto cost = [&](llvm::ArrayRef<Expr> exprs) {
    return nominal_cost(exprs, nest.axes, [x](Expr e) { return e.uses(x) ? weight_of(e) : 0; });
  };
  const double saving = cost(values) - static_cast<double>(values.size());
  if (values.size() > kMaxTables ||
      saving < std::max(kLeastSaving, kLeastShare * cost(nest.values()))) {
    return std::nullopt;
  }
  return ColumnTables(nest, std::move(values), setting);
}

ColumnTables::ColumnTables(const LoopNest& nest, Exprs values, Setting& setting)
    : nest_(nest), x_(nest.axes.back()), lanes_(setting.cpu_lanes()), values_(std::move(values)) {
  Kernel owner;
  for (const Expr value : values_) setting.add_local(owner, value->type, kMaxWidth);
  for (int end = 0; end < 2; ++end) setting.add_local(owner, DType::Int64, 1);
  locals_.assign(owner.locals.begin(), owner.locals.end());
}

LoopNest ColumnTables::reader(Expr begin) const {
  Rewriter to_tables(*x_->context, [](Expr e, Rewriter&) { return e.is(Op::Var) ? e : Expr(); });
  for (const auto [value, table] : llvm::zip(values_, locals_))
    to_tables.replace(value, read(table, x_ - begin));
  LoopNest nest = nest_;
  nest.set_values(to_tables(nest.values()));
  return nest;
}

Statement ColumnTables::update(Expr begin, Expr lo, Expr hi) const {
  const Expr zero = x_[0];
  const Tensor* held_lo = locals_.end()[-2];
  const Tensor* held_hi = locals_.back();
  Statements stores;
  for (const auto [value, table] : llvm::zip(values_, locals_))
    stores.emplace_back(Store{table, x_ - begin, {value}, {}});
  return Branch{lt(lo, hi) & (ne(lo, read(held_lo, zero)) | ne(hi, read(held_hi, zero))),
                {serial_loop(x_, lo, hi, lanes_, std::move(stores)), Store{held_lo, zero, {lo}, {}},
                 Store{held_hi, zero, {hi}, {}}},
                {}};
}

void ColumnTables::add_to(Kernel& kernel) const {
  llvm::append_range(kernel.locals, locals_);
  for (const Tensor* end : llvm::ArrayRef<const Tensor*>(locals_).take_back(2))
    kernel.body.insert(kernel.body.begin(), Store{end, x_[0], {x_[0]}, {}});
  kernel.description += ", with " + std::to_string(values_.size()) + " tables of its columns";
}

}  // namespace detfuse::scheduler::cpu
