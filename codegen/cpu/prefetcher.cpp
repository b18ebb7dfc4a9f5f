#include "codegen/cpu/prefetcher.h"

#include "codegen/cpu/cache_hints.h"
#include "ir/core/builder.h"
#include "ir/core/rewrite.h"
#include "scheduler/analysis/layout.h"

namespace detfuse::codegen {

using namespace ir;
using scheduler::item_of;
using scheduler::offset_of;

namespace {

/// How far to look ahead: in a table of rows, in a loop of samples, in records, and along memory.
constexpr int64_t kRowsAhead = 32;
constexpr int64_t kSamplesAhead = 3;
constexpr int64_t kRecordsAhead = 256;
constexpr int64_t kBytesAhead = 4096;

void prefetch(Translation& t, const ReadAccess& read, Value pointer, int elements) {
  t.b.add({Opcode::PrefetchRange, {}, {pointer}, elements}, read.place.floor);
}

/// The integer Reads that an offset is made from.
Exprs table_reads_in(Expr offset) {
  Exprs entries;
  llvm::DenseSet<Expr> seen;
  for (Exprs pending{offset}; !pending.empty();) {
    const Expr e = pending.pop_back_val();
    if (e->vars.empty() || e.is(Op::Var) || is_float(e->type) || e->has_loop ||
        !seen.insert(e).second)
      continue;
    if (e.is(Op::Read)) {
      entries.push_back(e);
    } else {
      llvm::append_range(pending, e->operands);
    }
  }
  return entries;
}

/// No hardware can guess the rows that a table names. A table is read in order, as a rule, so this
/// asks for the row that a later entry names.
void prefetch_later_row(Translation& t, const ReadAccess& read) {
  const Tensor* tensor = read.expr->tensor;
  Exprs entries = table_reads_in(offset_of(read.expr));
  // An entry may in turn name an entry of another table, which then moves on with it.
  if (entries.size() > 1)
    llvm::erase_if(entries, [](Expr e) { return !table_reads_in(offset_of(e)).empty(); });
  if (entries.size() != 1 || tensor->is_list()) return;
  const Expr entry = entries[0];
  const Tensor* table = entry->tensor;
  if (table->rank() != 1 || table->is_list() || t.uses.is_mutable(table) ||
      (is_external(table) && !offset_of(entry).is(Op::Var))) {
    return;
  }
  const Expr at = max(0, min(offset_of(entry) + kRowsAhead, table->shape[0] - 1));
  Rewriter later(t.context, [](Expr e, Rewriter&) { return e.is(Op::Var) ? e : Expr(); });
  later.replace(entry, scheduler::read(table, at, gt(table->shape[0], 0)));
  const Value row = address_of(t, tensor, {}, later(offset_of(read.expr))).pointer;
  if (t.b.lanes_of(row) > 1) return;
  prefetch(t, read, row, read.lanes);
  // A row that starts within a line ends in one more.
  prefetch(t, read, t.b.offset(row, read.lanes - 1), 1);
}

}  // namespace

bool resamples(Expr offset, Expr var, llvm::function_ref<bool(Expr)> is_coordinate) {
  bool through_floats = false;
  for (const Expr e : nodes_of(offset)) {
    if (!e.uses(var)) continue;
    if (e.is(Op::Result) || (e.is(Op::Read) && !(is_coordinate && is_coordinate(e)))) return false;
    through_floats |= is_float(e->type);
  }
  return through_floats;
}

void prefetch_later_records(Translation& t, const ReadAccess& read) {
  const Tensor* tensor = read.expr->tensor;
  if (tensor->kind != Tensor::Kind::Input || tensor->rank() != 2 || read.lanes == 1 ||
      offset_of(read.expr)->vars.size() != 1 || Records::stem_of(read.expr) != read.expr ||
      read.address.stride != scheduler::address_polynomial(tensor->shape[1])) {
    return;
  }
  // A line holds two records or more, as a rule.
  const Value stride = t.value(tensor->shape[1], DType::Int64);
  for (int lane = 0; lane < read.lanes; lane += 2) {
    const Value ahead = t.b.op(Opcode::Mul, stride, kRecordsAhead + lane);
    prefetch(t, read, t.b.offset(read.address.pointer, ahead), 1);
  }
}

void Prefetcher::prefetch_for(Translation& t, const ReadAccess& read) {
  const int size = size_of(read.expr->type);
  if (read.lanes * size >= kCacheLineBytes / 2) prefetch_later_row(t, read);
  if (read.lanes * size >= kCacheLineBytes) prefetch_later_sample(t, read);
  // While a row is worked on in the cache, memory would idle. The next one follows it, as a rule.
  if (t.kernel.spread.lanes > 1 && read.place.floor == t.scope.statement_depth() &&
      offset_of(read.expr)->vars.size() > 1 && t.locals.count(read.expr->tensor) == 0) {
    prefetch(t, read, t.b.offset(read.address.pointer, kBytesAhead / size), read.lanes);
  }
}

/// A loop that samples rows at coordinates moves on evenly, and as a rule so does the next such
/// loop. So this asks for the row that a later step would read, even past the loop's end.
void Prefetcher::prefetch_later_sample(Translation& t, const ReadAccess& read) {
  const Tensor* tensor = read.expr->tensor;
  const Expr item = item_of(read.expr);
  const Expr offset = offset_of(read.expr);
  const Expr var =
      *std::ranges::max_element(offset->vars, {}, [&](Expr v) { return t.scope.depth_of(v); });
  if (t.b.lanes_of(t.value(var)) > 1 || (item && item.uses(var)) || !resamples(offset, var)) return;
  // Only a sample's highest tap meets new rows, and its indices are worked out from the others'.
  const size_t own = offset_size(Records::stem_of(read.expr));
  for (const Expr tap : t.records.stems()) {
    if (tap->tensor == tensor && tap.uses(var) && offset_size(tap) > own) return;
  }
  const Value row =
      address_of(t, tensor, item, substitute(offset, var, var + kSamplesAhead)).pointer;
  if (t.b.lanes_of(row) == 1) prefetch(t, read, row, read.lanes);
}

size_t Prefetcher::offset_size(Expr stem) {
  size_t& nodes = offset_sizes_[stem];
  if (nodes == 0) nodes = nodes_of(offset_of(stem)).size();
  return nodes;
}

}  // namespace detfuse::codegen
