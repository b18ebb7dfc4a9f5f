#include "ir/core/magnitude.h"

#include "ir/core/builder.h"
#include "ir/support/error.h"

namespace detfuse::ir {
namespace {

/// A constant past this is data, such as a hash multiplier or a sentinel, rather than a size.
constexpr int64_t kSmall = int64_t{1} << 25;

bool bounded(Expr e, bool above) { return above ? e->bounded_above : e->bounded_below; }

bool small(Interval range, bool above) {
  return above ? range.max <= kSmall : range.min >= -kSmall;
}

/// What one side of a node is made from: the sum, the product, the largest or any one of the
/// sides of some operands.
struct Recipe {
  enum class How : uint8_t { None, Sum, Product, Largest, Any };
  How how = How::None;
  llvm::SmallVector<std::pair<Expr, bool>, 4> parts;
};

Recipe recipe(const Node& node, bool above) {
  using How = Recipe::How;
  const auto operands = node.operands;
  const Op op = node.op;
  if (op == Op::Var) return {How::Any, {{operands[above ? 1 : 0], above}}};
  if (op == Op::Shr) return {How::Any, {{operands[0], above}}};
  if (op == Op::Neg) return {How::Any, {{operands[0], !above}}};
  if (op == Op::Abs) return {How::Largest, {{operands[0], true}, {operands[0], false}}};
  if (op == Op::Item) return {How::Any, {{operands[above ? 2 : 1], above}}};
  if (op == Op::Select) return {How::Largest, {{operands[1], above}, {operands[2], above}}};
  if (op == Op::Add || op == Op::Sub) {
    return {How::Sum, {{operands[0], above}, {operands[1], above == (op == Op::Add)}}};
  }
  if (op == Op::Min || op == Op::Max) {
    return {above == (op == Op::Max) ? How::Largest : How::Any,
            {{operands[0], above}, {operands[1], above}}};
  }
  if (op == Op::Mod && operands[1]->range.min > 0) return {How::Any, {{operands[1], true}}};
  if (op == Op::Mul || op == Op::Div || op == Op::Mod) {
    return {op == Op::Mul ? How::Product : How::Largest,
            {{operands[0], true}, {operands[0], false}, {operands[1], true}, {operands[1], false}}};
  }
  if (is_arg_result(node)) {
    return {How::Largest, {{operands[0][0], above}, {operands[0][0][0], above}}};
  }
  return {};
}

bool follows(const Recipe& recipe) {
  const auto known = [](const auto& part) { return bounded(part.first, part.second); };
  if (recipe.how == Recipe::How::None) return false;
  return recipe.how == Recipe::How::Any ? llvm::any_of(recipe.parts, known)
                                        : llvm::all_of(recipe.parts, known);
}

/// Whether a sum may pass the end of int64 on one side, and so come round to the other.
bool may_wrap(const Node& node, bool above) {
  if (node.op != Op::Add && node.op != Op::Sub && node.op != Op::Neg) return false;
  const Interval a = node.op == Op::Neg ? Interval{0, 0} : node.operands[0]->range;
  const Interval b = node.operands.back()->range;
  int64_t end = above ? a.max : a.min;
  return node.op == Op::Add ? __builtin_add_overflow(end, above ? b.max : b.min, &end)
                            : __builtin_sub_overflow(end, above ? b.min : b.max, &end);
}

/// Arithmetic whose scale is past this is taken as data.
constexpr float kLargestScale = 0x1p36F;

float scale_of(const Node& node) {
  if (node.range.within({-kSmall, kSmall})) {
    return static_cast<float>(std::max(-node.range.min, node.range.max));
  }
  float scale = 1;
  for (const Expr operand : node.operands) {
    if (!operand->bounded_below && !operand->bounded_above) continue;
    scale = node.op == Op::Mul ? scale * operand->scale : std::max(scale, operand->scale);
  }
  return scale;
}

Expr larger(Expr a, Expr b) {
  if (a.is(Op::Const) && a->imm == 0) return b;
  return b.is(Op::Const) && b->imm == 0 ? a : max(a, b);
}

}  // namespace

void infer_boundedness(Node& node) {
  if (node.type != DType::Int64) return;
  node.scale = scale_of(node);
  if (node.uniform && node.op != Op::Const) {
    node.bounded_below = node.bounded_above = true;
    return;
  }
  const bool is_index = node.scale <= kLargestScale;
  const bool below = is_index && follows(recipe(node, false));
  const bool above = is_index && follows(recipe(node, true));
  node.bounded_below = small(node.range, false) || (below && (above || !may_wrap(node, true)));
  node.bounded_above = small(node.range, true) || (above && (below || !may_wrap(node, false)));
}

Expr Magnitudes::of(Expr e) { return larger(side(e, false), side(e, true)); }

Expr Magnitudes::side(Expr e, bool above) {
  auto& known = known_[above ? 1 : 0];
  if (const Expr found = known.lookup(e)) return found;
  const Expr bound = compute_side(e, above);
  known[e] = bound;
  return bound;
}

Expr Magnitudes::compute_side(Expr e, bool above) {
  ensure(bounded(e, above), "no bound on an unbounded value");
  if (small(e->range, above)) {
    const double limit =
        above ? static_cast<double>(e->range.max) : -static_cast<double>(e->range.min);
    const Expr bound = e->context->real(limit > 0 ? limit : 0.0, DType::Float64);
    // A range this wide may be only that of an int32, divided. Sizes then give a far better bound.
    const bool loose = 2 * limit > kSmall && !e->uniform && follows(recipe(*e.get(), above));
    return loose ? min(bound, side_by_sizes(e, above)) : bound;
  }
  return side_by_sizes(e, above);
}

Expr Magnitudes::side_by_sizes(Expr e, bool above) {
  if (e->uniform) {
    const Expr value = cast(e, DType::Float64);
    return e->range.min >= 0 ? value : abs(value);
  }
  // A size may be 0. If that cost the bound its divisor, each reshape in a chain would multiply it.
  const bool by_size = (e.is(Op::Div) || e.is(Op::Mod)) && e[1]->uniform && e[1]->range.min >= 0;
  if (by_size && e[0]->bounded()) {
    const Expr whole = side(e[0], above);
    if (e.is(Op::Div)) return ceil(whole / cast(max(1, e[1]), DType::Float64));
    return select(gt(e[1], 0), above ? cast(e[1], DType::Float64) : literal(whole, 0), whole);
  }
  const Recipe made = recipe(*e.get(), above);
  Exprs sides;
  for (const auto& [operand, which] : made.parts) {
    if (bounded(operand, which)) sides.push_back(side(operand, which));
  }
  if (made.how == Recipe::How::Sum) return sides[0] + sides[1];
  if (made.how == Recipe::How::Product) {
    return larger(sides[0], sides[1]) * larger(sides[2], sides[3]);
  }
  Expr bound = sides[0];
  for (const Expr other : llvm::drop_begin(sides)) {
    bound = made.how == Recipe::How::Any ? min(bound, other) : larger(bound, other);
  }
  return bound;
}

}  // namespace detfuse::ir
