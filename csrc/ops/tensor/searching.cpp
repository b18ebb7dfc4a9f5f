#include "csrc/core/promotion.h"
#include "csrc/ops/tensor/composition.h"
#include "csrc/ops/tensor/indexing.h"
#include "csrc/ops/tensor/sorting.h"
#include "ir/analysis/search.h"

namespace detfuse {

Value searchsorted(const Value& sequence, const Value& values, bool out_int32, bool right,
                   const std::optional<Value>& sorter) {
  using detail::Expr;
  using detail::Exprs;
  detail::Builder b("searchsorted", {sequence, values});
  require_rank(b, sequence, 1, ir::kMaxRank, "the sequence");
  const Exprs shape = b.tensor(sequence).shape;
  if (sorter) b.require(has_shape(b.tensor(*sorter), shape), "sorter must be ", shape);
  const DType type = detail::result_type(std::array{sequence, values});
  if (type == DType::Bool) b.fail<DTypeError>("operands must be numbers, got bool");
  const detail::Source rows = b.tensor(sorter ? gather(sequence, -1, *sorter) : sequence, type);
  const detail::Source wanted = b.tensor(values, type);
  if (shape.size() > 1) {
    b.require(has_shape(wanted, detail::with_last(shape, {})), "the values must have the rows of ",
              shape, ", got ", wanted.shape);
  }
  b.require(le(shape.back(), INT32_MAX), "a row must be shorter than 2^31, got ", shape);

  // The probes are PyTorch's, so that a row with NaNs at its end gives the same.
  return b.map_value(wanted.shape, [&](detail::Indices at) {
    const Expr step = b.context().axis(ir::bit_width(shape.back()));
    const Expr lo = b.context().carry(step, DType::Int32);
    const Expr hi = b.context().carry(step, DType::Int32);
    const Expr middle = lo + ((hi - lo) >> 1);
    const Exprs place =
        detail::followed_by(at.take_front(shape.size() - 1), cast(middle, DType::Int64));
    const Expr probe = cast(lookup(rows, place), compute_type(type));
    const Expr value = cast(wanted(at), compute_type(type));
    const Expr rises = lt(lo, hi) & ~(right ? gt(probe, value) : ge(probe, value));
    const Expr found = ir::fold(step, {lo, hi}, {literal(lo, 0), cast(shape.back(), DType::Int32)},
                                {select(rises, middle + 1, lo), select(rises, hi, middle)})[0];
    // The bounds tell range analysis that it is a position.
    const Expr count = clamp(cast(found, DType::Int64), b.integer(0), shape.back());
    return cast(count, out_int32 ? DType::Int32 : DType::Int64);
  });
}

}  // namespace detfuse
