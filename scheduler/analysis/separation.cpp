#include "scheduler/analysis/separation.h"

#include <cmath>

#include "ir/core/builder.h"
#include "ir/core/rewrite.h"

namespace detfuse::scheduler {

using namespace ir;

namespace {

/// A bound that goes through a square or a root grows by these, which cover all rounding.
constexpr double kRelativeSlack = 1.01;
constexpr double kAbsoluteSlack = 0x1p-120;
/// 2^32 over the golden ratio.
constexpr auto kHashFactor = static_cast<int32_t>(0x9E3779B1);

/// Rounding never reverses an order, so ends that are apart in float32 were so before.
Extent rounded_extent(Expr low, Expr high) {
  return {cast(low, DType::Float32), cast(high, DType::Float32)};
}

bool is_real_zero(Expr e) { return e.is(Op::Const) && Number{e->imm}.real() == 0; }
bool is_square(Expr e) { return e.is(Op::Mul) && e[0] == e[1]; }

/// Each `note` function is told a fact that holds whenever i and j conflict.
class SeparationFinder {
 public:
  SeparationFinder(Expr i, Expr j, Separation& found) : i_(i), j_(j), found_(found) {}

  void note(Expr test) {
    if (test.is(Op::Eq)) {
      if (const Expr key = common_field(test)) found_.keys.push_back(key);
    }
    if (!test.is(Op::Lt) && !test.is(Op::Le)) return;
    const Expr less = test[0];
    const Expr more = test[1];
    if (!is_shared(less) && !is_shared(more)) return note_order(less, more);
    if (is_shared(more)) return note_at_most(less, more);
    note_not_zero(more, test.is(Op::Lt) ? ge(less, 0) : gt(less, 0));
  }

 private:
  bool is_shared(Expr e) const { return !e.uses(i_) && !e.uses(j_); }
  bool is_of(Expr e, Expr item) const { return e.uses(item) && !e.uses(item == i_ ? j_ : i_); }
  Expr for_later(Expr e) const { return substitute(e, i_, j_); }

  /// If the operands of `pair` are f(i) and f(j), in either order, f(j). Else null.
  Expr common_field(Expr pair) const {
    for (const size_t later : {0, 1}) {
      const Expr earlier = pair[1 - later];
      if (is_of(earlier, i_) && for_later(earlier) == pair[later]) return pair[later];
    }
    return {};
  }

  /// `low` is at most `high`.
  void note_order(Expr low, Expr high) {
    if (low.is(Op::Max) && high.is(Op::Min) && common_field(low) && common_field(high))
      return found_.extents.push_back(rounded_extent(common_field(low), common_field(high)));
    const bool rises = is_of(low, i_) && is_of(high, j_);
    if (!rises && !(is_of(low, j_) && is_of(high, i_))) return;
    const std::pair ends(for_later(low), for_later(high));
    orders_[rises ? 1 : 0].push_back(ends);
    if (llvm::is_contained(orders_[rises ? 0 : 1], ends))
      found_.extents.push_back(rounded_extent(ends.first, ends.second));
  }

  /// `e` is at most `most`, which depends on neither item.
  void note_at_most(Expr e, Expr most) {
    if (!is_float(e->type) || !visited_.insert(e).second) return;
    if (e.is(Op::Abs) || is_square(e)) {
      const Expr middle = e[0].is(Op::Sub) ? common_field(e[0]) : Expr();
      const Expr distance = e.is(Op::Abs) ? most : sqrt(most + kAbsoluteSlack);
      const Expr reach = distance * (kRelativeSlack / 2) + kAbsoluteSlack;
      if (middle) found_.extents.push_back(rounded_extent(middle - reach, middle + reach));
    } else if (e.is(Op::Sqrt)) {
      note_at_most(e[0], most * most * kRelativeSlack + kAbsoluteSlack);
    } else if (e.is(Op::Max) || (e.is(Op::Add) && is_never_negative(e))) {
      for (const Expr operand : e->operands) note_at_most(operand, most);
    }
  }

  bool is_never_negative(Expr e) {
    if (!e.is(Op::Add)) return e.is(Op::Abs) || is_square(e) || is_real_zero(e);
    if (const auto known = sums_.find(e); known != sums_.end()) return known->second;
    const bool result = is_never_negative(e[0]) && is_never_negative(e[1]);
    return sums_[e] = result;
  }

  /// The float `e` is neither 0 nor NaN, provided that `given` holds.
  void note_not_zero(Expr e, Expr given) {
    if (!is_float(e->type) || !visited_.insert(e).second) return;
    if (e.is(Op::Div) || e.is(Op::Cast)) return note_not_zero(e[0], given);
    if (e.is(Op::Mul)) {
      for (const Expr factor : e->operands) note_not_zero(factor, given);
      return;
    }
    if (!e.is(Op::Max) || is_real_zero(e[0]) == is_real_zero(e[1])) return;
    const Expr length = e[is_real_zero(e[0]) ? 1 : 0];
    if (!length.is(Op::Sub) || !length[0].is(Op::Min) || !length[1].is(Op::Max)) return;
    const Expr low = common_field(length[1]);
    const Expr high = common_field(length[0]);
    if (!low || !high) return;
    // An item with no length shares none.
    const Expr start = select(le(high, low), literal(low, INFINITY), low);
    found_.extents.push_back(rounded_extent(select(given, start, literal(low, -INFINITY)), high));
  }

  Expr i_, j_;
  Separation& found_;
  /// The pairs of fields that are in order from j to i, and those that are from i to j.
  std::array<std::vector<std::pair<Expr, Expr>>, 2> orders_;
  llvm::DenseSet<Expr> visited_;
  llvm::DenseMap<Expr, bool> sums_;
};

/// An int32 that is the same for keys that are equal, as the two zeros are.
Expr key_word(Expr key) {
  if (is_float(key->type)) return bitcast(cast(key, DType::Float32) + 0.0, DType::Int32);
  return cast(key->type == DType::Int64 ? key ^ (key >> 32) : key, DType::Int32);
}

}  // namespace

Separation::Separation(llvm::ArrayRef<Expr> operands, llvm::ArrayRef<Expr> axes) {
  for (size_t low = 2; low < operands.size(); low += 2)
    extents.push_back(rounded_extent(operands[low], operands[low + 1]));
  SeparationFinder finder(axes.end()[-2], axes.back(), *this);
  for (const Expr test : conjuncts(operands[0])) finder.note(test);
}

Expr Separation::hash() const {
  Expr mixed = keys[0]->context->integer(0, DType::Int32);
  for (const Expr key : keys) mixed = (mixed ^ key_word(key)) * kHashFactor;
  return (mixed >> (32 - kHashBits)) & ((1 << kHashBits) - 1);
}

void Separation::rewrite(llvm::function_ref<Expr(Expr)> rule) {
  for (Expr& key : keys) key = rule(key);
  for (Extent& extent : extents) extent = {rule(extent.low), rule(extent.high)};
}

Expr Separation::may_conflict_with(const Separation& other) const {
  std::vector<Expr> tests;
  for (const auto& [own, theirs] : llvm::zip(keys, other.keys)) tests.push_back(eq(own, theirs));
  for (const auto& [own, theirs] : llvm::zip(extents, other.extents))
    tests.push_back(~(lt(own.high, theirs.low) | lt(theirs.high, own.low)));
  return as_tree(Op::And, std::move(tests));
}

}  // namespace detfuse::scheduler
