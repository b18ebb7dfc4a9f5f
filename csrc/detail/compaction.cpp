#include "csrc/detail/compaction.h"

namespace detfuse::detail {

const Compaction& Compaction::of(Builder& b, const Source& mask) {
  return b.trace().memo<Compaction>(mask.tensor, [&] { return Compaction(b, mask); });
}

Compaction::Compaction(Builder& b, const Source& mask) : shape_(mask.shape) {
  ir::Context& context = b.context();
  const Expr volume = ir::product(context, shape_);
  b.require(le(volume, INT32_MAX), "a mask must have fewer than 2^31 elements, got ", shape_);

  Expr i = context.axis(volume);
  const Expr holds = cast(lookup(mask, ir::unravel(i, shape_)), DType::Bool);
  totals_ = b.source(context.scan(b.op(), i, ir::Combiner::Sum, cast(holds, DType::Int32)));
  const auto total = [&](Expr last) { return cast(lookup(totals_, last), DType::Int64); };
  const Expr count = b.trace().program.add_count(b.op(), total(volume - 1), volume);

  // The totals tell where the mask holds, so it is not computed again.
  i = context.axis(volume);
  places_ = b.source(context.scatter(b.op(), count, i, ir::Combiner::Max, cast(i, DType::Int32),
                                     ne(total(i), total(i - 1)), total(i - 1),
                                     ir::Tensor::Items::OneEach));
}

Expr Compaction::count_through(Indices position) const {
  return cast(lookup(totals_, ir::ravel(*totals_.context, position, shape_)), DType::Int64);
}

Expr Compaction::place(Expr number) const {
  const Expr volume = totals_.shape[0];
  const Expr stored = lookup(places_, number, cast(volume, DType::Int32));
  return clamp(cast(stored, DType::Int64), literal(volume, 0), volume);
}

}  // namespace detfuse::detail
