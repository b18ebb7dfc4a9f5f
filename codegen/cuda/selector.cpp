#include "codegen/cuda/selector.h"

#include <bit>

#include "codegen/cuda/cooperation.h"
#include "codegen/translate/arithmetic.h"
#include "codegen/translate/loads.h"
#include "ir/core/builder.h"
#include "ir/core/rewrite.h"
#include "ir/passes/division.h"

namespace detfuse::codegen {

using namespace ir;
using enum Opcode;

namespace {

/// Lanes that count up repeat their remainders by a constant, so only the first few are computed.
/// Null for any other Mod.
Value repeated_remainders(Translation& t, Expr mod) {
  const int64_t period = mod[1].is(Op::Const) ? mod[1]->imm : 0;
  const Binding binding = t.scope.lookup(mod[0]);
  if (period <= 0 || std::has_single_bit(static_cast<uint64_t>(period)) || !binding.first_lane ||
      binding.spacing != 0) {
    return {};
  }
  const Value rest = translate_arithmetic(t, mod);
  return t.b.shuffle({rest}, t.b.lanes_of(rest),
                     [&](int i) { return static_cast<int>(i % period); });
}

/// Whether `e` is 0 for a whole range of data, as the overlap of two boxes is.
bool is_often_zero(Expr e, int effort = 4) {
  const auto is_zero = [&](Expr part) { return is_often_zero(part, effort - 1); };
  if (e.is(Op::Const)) return e->imm == 0;
  if (e->type == DType::Bool) return true;
  if (effort == 0) return false;
  if (e.is(Op::Select)) return is_zero(e[1]) || is_zero(e[2]);
  return (e.is(Op::Mul) || e.is(Op::Max) || e.is(Op::Neg) || e.is(Op::Cast)) &&
         llvm::any_of(e->operands, is_zero);
}

/// A float32 Div whose lanes share their divisor, or whose dividend is often 0. Null for any other.
Value cheaper_division(Translation& t, Expr e) {
  if (e->type != DType::Float32 || divide_by_multiplying(e)) return {};
  const Values operands{t.value(e[0]), t.value(e[1])};
  if (t.b.lanes_of(operands[1]) == 1 && t.b.lanes_of(operands[0]) >= scheduler::kGroupLanes)
    return t.b.pseudo(DivByScalar, e->type, operands);
  return is_often_zero(e[0]) ? t.b.exact_call("divide_sparse", operands) : Value();
}

/// Whether a Reduce has few enough terms, and small enough ones, to keep them all in registers.
bool is_short_row(const Translation& t, Expr e) {
  constexpr int64_t kMaxRowTerms = 32;
  constexpr int64_t kMaxNodes = 1024;
  constexpr int64_t kMathNodes = 16;
  if (!e.is(Op::Reduce) || !e[0][0].equals(0) || !e[0][1].is(Op::Const) || t.uses.is_pinned(e))
    return false;
  int64_t nodes = 0;
  for (const Expr part : nodes_of(e->operands.drop_front())) {
    if (!part.uses(e[0])) continue;
    if (part.is(Op::Result)) return false;
    if (part->type != DType::Int64) nodes += part.is(Op::Math) ? kMathNodes : 1;
  }
  return e[0][1]->imm <= kMaxRowTerms && nodes * e[0][1]->imm <= kMaxNodes;
}

/// The short Reduces that need one another's results over one range, as those of a softmax do.
/// Without their loops, they share the loads and the arithmetic of each term.
llvm::DenseSet<Expr> repeated_rows(const Translation& t) {
  llvm::DenseSet<Expr> found;
  for (const Expr later : t.nodes) {
    if (!is_short_row(t, later)) continue;
    for (const Expr earlier : nodes_of(later->operands.drop_front())) {
      if (is_short_row(t, earlier) && earlier[0][1] == later[0][1] &&
          earlier->vars == later->vars) {
        found.insert(earlier);
        found.insert(later);
      }
    }
  }
  return found;
}

class CudaSelector final : public Selector {
 public:
  void enter_kernel(Translation& t, llvm::function_ref<void()> body) override {
    count_quotients(t.roots);
    for (const Expr e : t.nodes) count_quotients(e->operands);
    repeated_rows_ = repeated_rows(t);
    t.scope.bind(t.kernel.block, t.b.append(FirstBlock, {DType::Int32}));
    t.scope.bind(t.kernel.thread, t.b.append(Thread, {DType::Int32}));
    body();
  }

  Value select_value(Translation& t, Expr e) override {
    if (e.is(Op::Div)) return cheaper_division(t, e);
    if (e.is(Op::Mod)) return repeated_remainders(t, e);
    if (e.is(Op::Lt) || e.is(Op::Le)) return threshold_test(t, e);
    // The machine's own conversion of a float32 has no special case to avoid.
    const std::optional<ClampedCast> cast = match_clamped_cast(t, e);
    return cast && cast->x->type != DType::Float32 ? translate_clamped_cast(t, *cast) : Value();
  }

  Value select_load(Translation& t, const ReadAccess& read) override {
    const Address& address = read.address;
    if (read.step == 1 && address.spacing != 0) {
      return t.b.load(SpacedLoad, {address.pointer, t.b.integer(address.spacing, DType::Int32)},
                      read.lanes, read.mask, address.alignment, read.place);
    }
    if (read.lanes > 1) return {};
    // A thread fetches a whole record in one wide access.
    const Record record = loadable_record(t, read);
    const bool wide =
        record.fields >= 4 && std::has_single_bit(static_cast<unsigned>(record.fields));
    return wide ? load_field(t, read, record) : Value();
  }

  /// A GPU adds one 32-bit index to an address in one instruction, and each further one in three.
  Value add_offset(Translation& t, Value pointer, const OffsetTerms& terms) override {
    Expr index = t.context.integer(0);
    for (const auto& [depth, sum] : terms.scalars) index = index + sum;
    index = index + terms.vector;
    // Shared memory has short addresses: no step on the way may leave it.
    if (t.b.function()[pointer].opcode == Local)
      return t.b.offset(pointer, t.value(index + terms.constant));
    if (!index.equals(0)) pointer = t.b.offset(pointer, t.value(index));
    if (terms.constant == 0) return pointer;
    return t.b.offset(pointer, t.value(t.context.integer(terms.constant)));
  }

  /// A masked end would be a second copy of all the lanes.
  int tail_lanes(const scheduler::Loop&) const override { return 1; }

  /// What is hoisted out of a loop that a condition empties can then sink into the branch.
  Expr loop_guard(Expr var) const override {
    return var[1].is(Op::Select) && var[1][2] == var[0] ? var[1][0] : Expr();
  }

  bool writes_out(Expr reduce) const override { return repeated_rows_.contains(reduce); }

  /// An addition of 0 is skipped. A sum is never -0, so it would change nothing.
  GuardedTerm split_term(Term term) const override {
    const Expr e = term.value;
    if (term.combiner == Combiner::Sum && e.is(Op::Select) && e[2].is(Op::Const) && e[2]->imm == 0)
      return {e[1], e[0]};
    return {e, {}};
  }

  void translate_cooperation(Translation& t, const scheduler::Statement& statement) override {
    translate_cooperative_statement(t, statement);
  }
  void combine_threads(Translation& t, Accumulators& accumulators) override {
    combine_across_threads(t, accumulators);
  }

 private:
  void count_quotients(llvm::ArrayRef<Expr> used) {
    for (const Expr e : used) {
      if (e.is(Op::Div)) ++quotient_uses_[e];
    }
  }

  /// A comparison of a uniform value with a float32 quotient that nothing else needs. Null for any
  /// other comparison.
  Value threshold_test(Translation& t, Expr e) const {
    const bool above = e[0]->uniform;
    const Expr quotient = e[above ? 1 : 0];
    const Expr threshold = e[above ? 0 : 1];
    if (quotient->type != DType::Float32 || !threshold->uniform ||
        quotient_uses_.lookup(quotient) != 1 || divide_by_multiplying(quotient)) {
      return {};
    }
    return t.b.pseudo(CompareQuotient, DType::Bool,
                      {t.value(quotient[0]), t.value(quotient[1]), t.value(threshold)},
                      (above ? kAbove : 0) | (e.is(Op::Le) ? kOrEqual : 0));
  }

  llvm::DenseMap<Expr, int> quotient_uses_;
  llvm::DenseSet<Expr> repeated_rows_;
};

}  // namespace

std::unique_ptr<Selector> make_cuda_selector() { return std::make_unique<CudaSelector>(); }

}  // namespace detfuse::codegen
