#include "codegen/lowering.h"
#include "ir/core/builder.h"
#include "ir/core/rewrite.h"
#include "scheduler/analysis/layout.h"

namespace detfuse::codegen {

using namespace ir;
using enum Opcode;
using scheduler::item_of;
using scheduler::offset_of;

namespace {

constexpr int kLineBytes = 64;
/// How far to look ahead: in a table of rows, in a loop of samples, and along memory.
constexpr int64_t kRowsAhead = 16;
constexpr int64_t kSamplesAhead = 3;
constexpr int64_t kBytesAhead = 4096;

}  // namespace

void Lowering::prefetch_for(Expr read, Value pointer, int lanes, Depth floor) {
  const int size = size_of(read->type);
  if (lanes * size >= kLineBytes / 2) prefetch_ahead(read, lanes, floor);
  if (lanes * size >= kLineBytes) prefetch_sample(read, lanes, floor);
  // While a row is worked on in the cache, memory would idle. The next one follows it, as a rule.
  if (kernel_.spread.lanes > 1 && floor == statement_depth_ && offset_of(read)->vars.size() > 1 &&
      locals_.count(read->tensor) == 0) {
    prefetch(b_.offset(pointer, b_.integer(kBytesAhead / size, DType::Int32)), lanes, floor);
  }
}

/// No hardware can guess the rows that a table names. A table is read in order, as a rule, so this
/// asks for the row that a later entry names.
void Lowering::prefetch_ahead(Expr read, int lanes, Depth floor) {
  Exprs entries;
  llvm::DenseSet<Expr> seen;
  for (Exprs pending{offset_of(read)}; !pending.empty();) {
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
  if (entries.size() != 1 || read->tensor->is_list()) return;
  const Expr entry = entries[0];
  const Tensor* table = entry->tensor;
  if (table->rank() != 1 || table->is_list() || changing_.contains(table) ||
      (is_foreign(table) && !offset_of(entry).is(Op::Var))) {
    return;
  }
  const Expr at = max(0, min(offset_of(entry) + kRowsAhead, table->shape[0] - 1));
  Rewriter later(context_, [](Expr e, Rewriter&) { return e.is(Op::Var) ? e : Expr(); });
  later.replace(entry, scheduler::read(table, at, gt(table->shape[0], 0)));
  const Value row = address_of(read->tensor, {}, later(offset_of(read))).pointer;
  if (b_.lanes_of(row) > 1) return;
  prefetch(row, lanes, floor);
  // A row that starts within a line ends in one more.
  prefetch(b_.offset(row, b_.integer(lanes - 1, DType::Int32)), 1, floor);
}

/// A loop that samples rows at coordinates moves on evenly, and as a rule so does the next such
/// loop. So this asks for the row that a later step would read, even past the loop's end.
void Lowering::prefetch_sample(Expr read, int lanes, Depth floor) {
  const Expr offset = offset_of(read);
  const Expr var = *std::ranges::max_element(offset->vars, {}, [&](Expr v) { return depth_of(v); });
  if (b_.lanes_of(value(var)) > 1) return;
  if (item_of(read) && item_of(read).uses(var)) return;
  if (!resamples(offset, var)) return;
  // Only a sample's highest tap meets new rows, and its indices are worked out from the others'.
  const auto length = [&](Expr tap) {
    size_t& nodes = tap_lengths_[tap];
    if (nodes == 0) nodes = nodes_of(offset_of(tap)).size();
    return nodes;
  };
  const size_t own = length(split_constant(read).first);
  for (const auto& [tap, constants] : runs_) {
    if (tap->tensor == read->tensor && tap.uses(var) && length(tap) > own) return;
  }
  const Expr later = substitute(offset, var, var + kSamplesAhead);
  const Value row = address_of(read->tensor, item_of(read), later).pointer;
  if (b_.lanes_of(row) == 1) prefetch(row, lanes, floor);
}

void Lowering::prefetch(Value pointer, int count, Depth floor) {
  b_.at(std::max(floor, b_.depth_of(pointer)), [&] {
    for (int i = 0; i < count; i += kLineBytes / size_of(b_.type_of(pointer).element))
      b_.effect(Prefetch, {}, {b_.offset(pointer, b_.integer(i, DType::Int32))});
  });
}

}  // namespace detfuse::codegen
