#include "codegen/cpu/selector.h"

#include "codegen/cpu/gathers.h"
#include "codegen/cpu/prefetcher.h"
#include "codegen/translate/arithmetic.h"
#include "codegen/translate/loads.h"
#include "ir/core/builder.h"
#include "ir/core/rewrite.h"
#include "ir/support/error.h"
#include "scheduler/analysis/layout.h"

namespace detfuse::codegen {

using namespace ir;
using enum Opcode;

namespace {

Value gather_field(Translation& t, const ReadAccess& read, const Record& record) {
  const int first = std::max(0, std::min(record.field / kQuad * kQuad, record.fields - kQuad));
  const Address quads =
      address_of(t, read.expr->tensor, scheduler::item_of(read.expr), record.offset + first);
  return t.b.load(RecordGather, {quads.pointer}, t.b.lanes_of(quads.pointer), read.mask,
                  record.field - first, read.place);
}

/// Whether `offset` is worked out from a size less the index of the lanes.
bool is_flipped(const Translation& t, Expr offset) {
  return llvm::any_of(nodes_of(offset), [&](Expr e) {
    return (e.is(Op::Neg) || e.is(Op::Sub)) && t.scope.lookup(e->operands.back()).first_lane;
  });
}

/// The same Read with no mask, if it is of a local and only lanes that sit out a loop need one.
/// Those are held to the range that the others have, and nothing uses what they read.
ReadAccess unmasked(Translation& t, ReadAccess read) {
  const Tensor* tensor = read.expr->tensor;
  const Value local = t.locals.lookup(tensor);
  const Expr offset = scheduler::offset_of(read.expr);
  if (!local || !read.mask || !Access(read.expr).mask.equals(1) ||
      !offset->range.within({0, tensor->shape[0]->imm - 1}))
    return read;
  Builder& b = t.b;
  // Rows of a tile differ by a constant, and share the rest.
  const bool shifts = offset.is(Op::Add) && offset[1].is(Op::Const) && offset[1]->imm > 0 &&
                      offset[0]->range.min >= 0;
  const Expr column = shifts ? offset[0] : offset;
  const Value wanted = t.value(column, DType::Int32);
  const Value last = b.constant_like(wanted, column->range.max);
  read.address.pointer = b.offset(b.offset(local, shifts ? offset[1]->imm : 0),
                                  b.select(b.op(ULt, {wanted, last}), wanted, last));
  read.mask = {};
  return read;
}

/// One of the gathers that `expand_gathers` takes; null if none suits the Read.
Value select_gather(Translation& t, const ReadAccess& read) {
  Builder& b = t.b;
  const Tensor* tensor = read.expr->tensor;
  const Value pointers = read.address.pointer;
  const bool has_one_base = b.function()[pointers].opcode == Offset &&
                            b.lanes_of(b.function()[pointers].operands[0]) == 1;
  if (!has_one_base || size_of(read.expr->type) != 4 || read.lanes < kQuad ||
      (read.mask && b.lanes_of(read.mask) > 1)) {
    return {};
  }
  const bool local = t.locals.count(tensor) != 0;
  const Record record = t.records.record_of(read.expr);
  // A local has room for a quad that starts at any of its elements: see `pad_locals`.
  if (local ? record.fields > 2 : record.fields >= kQuad && !t.uses.is_mutable(tensor))
    return gather_field(t, read, record);

  if (read.lanes < 8 || read.lanes * 4 != t.target.vector_bytes) return {};
  // A tile is read at indices that rise slowly, as a rule, or fall slowly if its reader is flipped.
  const Expr offset = scheduler::offset_of(read.expr);
  if (local && !read.mask) {
    const int lowest = is_flipped(t, offset) ? read.lanes - 1 : 0;
    return b.load(NearbyGather, {pointers}, read.lanes, {}, lowest, b.here());
  }
  // So is a map that is enlarged, whose coordinates a block may keep in tables.
  const auto is_kept = [&](Expr e) { return is_float(e->type) && t.locals.count(e->tensor) != 0; };
  const auto is_resampled = [&](Expr var) {
    return t.scope.lookup(var).first_lane && resamples(offset, var, is_kept);
  };
  if (llvm::none_of(offset->vars, is_resampled)) return {};
  return b.load(WindowGather, {pointers}, read.lanes, read.mask, 0, {read.place.floor, kNoEpoch});
}

/// `0 <= x & x < n` as one unsigned comparison, where `x` comes from data; else null. LLVM's back
/// end would give each half a branch, and move what they guard out of the loop's way.
Value select_range_test(Translation& t, Expr e) {
  if (!e.is(Op::And) || !e[0].is(Op::Le) || !e[1].is(Op::Lt)) return {};
  const Expr x = e[1][0];
  const Expr n = e[1][1];
  if (x->type != DType::Int64 || !e[0][0].equals(0) || e[0][1] != x || n->range.min < 0 ||
      llvm::none_of(nodes_of(x), [](Expr part) { return part.is(Op::Read); }))
    return {};
  const DType type = t.types.is_narrow(x) && t.types.is_narrow(n) ? DType::Int32 : x->type;
  return t.b.op(ULt, {t.value(x, type), t.value(n, type)});
}

class CpuSelector final : public Selector {
 public:
  void enter_kernel(Translation& t, llvm::function_ref<void()> body) override {
    const Value first = t.b.append(FirstBlock, {DType::Int64});
    const Value end = t.b.append(EndBlock, {DType::Int64});
    t.b.loop(first, end, t.b.integer(1, DType::Int64), [&](Value block) {
      t.scope.bind(t.kernel.block, block);
      body();
    });
  }

  Value select_value(Translation& t, Expr e) override {
    const std::optional<ClampedCast> cast = match_clamped_cast(t, e);
    return cast ? translate_clamped_cast(t, *cast) : select_range_test(t, e);
  }

  Value select_load(Translation& t, const ReadAccess& read) override {
    if (read.step == 1) prefetcher_.prefetch_for(t, read);
    if (!read.step && t.b.lanes_of(read.address.pointer) == 1) prefetch_later_records(t, read);
    return t.b.lanes_of(read.address.pointer) > 1 ? select_gather(t, unmasked(t, read)) : Value();
  }

  /// The terms are added from the outermost loop's inward, so that each step is hoisted as far as
  /// it can be. Those that differ between lanes come last, as one vector of indices.
  Value add_offset(Translation& t, Value pointer, const OffsetTerms& terms) override {
    for (const auto& [depth, sum] : terms.scalars) pointer = t.b.offset(pointer, t.value(sum));
    if (terms.constant != 0)
      pointer = t.b.offset(pointer, t.value(t.context.integer(terms.constant)));
    return terms.vector.equals(0) ? pointer : t.b.offset(pointer, t.value(terms.vector));
  }

  bool has_slow_comparisons() const override { return true; }

  void translate_cooperation(Translation&, const scheduler::Statement&) override { refuse(); }
  void combine_threads(Translation&, Accumulators&) override { refuse(); }

 private:
  [[noreturn]] static void refuse() { internal_error("a block on the CPU has only one thread"); }

  Prefetcher prefetcher_;
};

}  // namespace

std::unique_ptr<Selector> make_cpu_selector() { return std::make_unique<CpuSelector>(); }

}  // namespace detfuse::codegen
