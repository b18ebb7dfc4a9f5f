#include "csrc/detail/positions.h"

namespace detfuse::detail {
namespace {

Expr number_kept(Builder& b, const Positions& kept, Indices segment) {
  const Expr slot = b.context().axis(kept.shape().back());
  const Expr filled = ge(kept.table(followed_by(segment, slot)), 0);
  return ir::reduce(ir::Combiner::Sum, slot, cast(filled, DType::Int32));
}

}  // namespace

Expr limit_argument(Builder& b, const Value& limit, std::string_view what) {
  const Expr e = b.uniform_integer(limit, what);
  b.require(ge(e, 0), what, " must not be negative, got ", e);
  return e;
}

Expr Positions::operator()(Indices at) const {
  const Expr none = literal(range, -1);
  return clamp(lookup(table, at, none), none, range - 1);
}

Positions sorted(Builder& b, Indices shape, llvm::function_ref<Exprs(Indices)> keys, Expr limit) {
  b.require(le(shape.back(), INT32_MAX), "at most 2^31 - 1 elements can be sorted, got ",
            shape.back());
  const Exprs at = b.domain(shape);
  return {b.source(b.context().sort(b.op(), at, keys(at), limit)), shape.back()};
}

Positions sorted_by_score(Builder& b, Indices shape, llvm::function_ref<Expr(Indices)> score,
                          Expr limit) {
  const auto falling = [&](Indices at) {
    const Expr x = score(at);
    return Exprs{is_float(x->type) ? -x : ~x};
  };
  return sorted(b, shape, falling, limit);
}

Positions suppress(Builder& b, Indices shape, llvm::function_ref<Expr(Indices, Indices)> conflict,
                   llvm::function_ref<Expr(Indices)> eligible, Expr limit,
                   llvm::function_ref<Exprs(Indices)> extents) {
  const Exprs axes = b.domain(followed_by(shape, shape.back()));
  const Indices earlier = Indices(axes).drop_back();
  const Exprs later = with_last(earlier, axes.back());
  const ir::Tensor* kept =
      b.context().suppress(b.op(), axes, conflict(earlier, later), eligible(later), limit);
  if (extents) {
    ir::Tensor stage = *kept;
    llvm::append_range(stage.operands, extents(later));
    kept = b.context().add(std::move(stage));
  }
  return {b.source(kept), shape.back()};
}

Source count_kept(Builder& b, const Positions& kept) {
  return b.map(Indices(kept.shape()).drop_back(),
               [&](Indices segment) { return number_kept(b, kept, segment); });
}

Expr size_kept(Builder& b, const Positions& kept) {
  return b.trace().program.add_count(b.op(), cast(number_kept(b, kept, {}), DType::Int64),
                                     kept.shape()[0]);
}

}  // namespace detfuse::detail
