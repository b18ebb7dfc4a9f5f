#include "csrc/detail/subscript.h"

namespace detfuse::detail {

ResolvedSlice resolve_slice(Builder& b, const Slice& range, Expr size) {
  const Expr step = b.uniform_integer(range.step, "a slice's step");
  b.require(gt(step, 0), "a slice's step must be positive (flip reverses an axis), got ", step);
  // The largest integer is a common way to say "no bound", and must not overflow below.
  const auto limited = [&](Expr e) {
    return e->operands.empty() ? clamp(e, b.integer(-ir::kMaxSize), b.integer(ir::kMaxSize)) : e;
  };
  const auto bound = [&](const Value& given) {
    return limited(b.uniform_integer(given, "a slice's bound"));
  };
  // A start past the end is left as it is, since the slice is then empty. That keeps it constant.
  Expr start = b.integer(0);
  if (range.start) {
    const Expr given = bound(*range.start);
    start = select(lt(given, 0), max(0, given + size), given);
  }
  Expr stop = size;
  if (range.stop) {
    const Expr given = bound(*range.stop);
    stop = select(lt(given, 0), given + size, min(given, size));
  }
  // Only a divisor that is plainly positive leaves a size from data with a capacity.
  const Expr positive = max(1, limited(step));
  return {start, positive, max(0, ceil_div(stop - start, positive))};
}

Expr resolve_integer(Builder& b, const Value& index, const Source& x, size_t axis) {
  const Expr given = b.uniform_integer(index, "an index");
  const Expr size = x.shape[axis];
  const Expr valid = ge(given, -size) & lt(given, size);
  if (ir::counts_needed(valid) > 0) {
    b.check({.axes = {},
             .ok = valid,
             .value = given,
             .size = size,
             .wraps = true,
             .op = {},
             .subject = "index[",
             .target = "input",
             .unit = "elements on axis " + std::to_string(axis)});
    return wrapped(given, size);
  }
  if (b.trace().example(valid) == ir::Number{0}) {
    b.fail<BoundsError>("index ", given, " is out of range for axis ", axis, " of ", x.shape);
  }
  b.require(valid, "index ", given, " is out of range for axis ", axis, " of ", x.shape);
  return select(lt(given, 0), given + size, given);
}

}  // namespace detfuse::detail
