#include "csrc/core/builder.h"
#include "csrc/ops/network/resample.h"

namespace detfuse {
namespace {

using detail::Builder;
using detail::Expr;
using detail::Exprs;
using detail::Indices;
using detail::Source;

enum class PadMode : uint8_t { Constant, Reflect, Replicate, Circular };

struct Padding {
  size_t axis;
  Expr size;
  Expr before;
  Expr after;

  /// What is left of the axis once negative amounts have cropped it.
  Expr kept() const { return size + min(0, before) + min(0, after); }
};

void require_reach(Builder& b, PadMode mode, const Padding& p, Indices shape, Indices amounts) {
  const Expr most = max(p.before, p.after);
  switch (mode) {
    case PadMode::Constant: return;
    case PadMode::Reflect:
      b.require(lt(most, p.size), "reflect needs amounts less than the size of axis ", p.axis,
                " of ", shape, ", got ", amounts);
      [[fallthrough]];
    case PadMode::Replicate:
      return b.require(gt(p.size, 0), "there is nothing to repeat on axis ", p.axis, " of ", shape);
    case PadMode::Circular:
      return b.require(le(most, p.kept()) & ge(p.kept(), 0), "circular wraps axis ", p.axis, " of ",
                       shape, " at most once, got ", amounts);
  }
}

/// In the modes that fold the padding back onto the axis, the element that it reads at `j`, which
/// is before the axis's start and which is past its end.
std::pair<Expr, Expr> folded(PadMode mode, const Padding& p, Expr j) {
  if (mode == PadMode::Reflect) return {-j, (p.size - 1) * 2 - j};
  return {j + p.kept(), j - p.kept()};
}

/// The element that output position `i` reads, before it is clamped or masked.
Expr origin(PadMode mode, const Padding& p, Expr i) {
  const Expr j = i - p.before;
  switch (mode) {
    case PadMode::Constant:
    case PadMode::Replicate: break;
    case PadMode::Reflect: return min(abs(j), folded(mode, p, abs(j)).second);
    case PadMode::Circular: {
      const auto [early, late] = folded(mode, p, j);
      return select(lt(j, 0), early, select(ge(j, p.size), late, j));
    }
  }
  return j;
}

/// `x` padded on one axis, as the sum of three affine loads. The gradient of each is a gather.
Source in_three_parts(Builder& b, const Source& x, PadMode mode, const Padding& p) {
  return b.map(detail::with(x.shape, p.axis, p.size + p.before + p.after), [&](Indices at) {
    const auto part = [&](Expr index, Expr mask) {
      return cast(x(detail::with(at, p.axis, index), mask), compute_type(x.type()));
    };
    const Expr j = at[p.axis] - p.before;
    const auto [early, late] = folded(mode, p, j);
    return part(early, lt(j, 0)) + part(j, in_range(j, p.size)) + part(late, ge(j, p.size));
  });
}

}  // namespace

Value pad(const Value& x, const std::vector<Value>& amounts, std::string_view mode,
          const std::optional<Value>& value) {
  Builder b("pad", x);
  const Source input = b.tensor(x);
  const auto how = static_cast<PadMode>(
      b.option("mode", mode, {"constant", "reflect", "replicate", "circular"}));
  Exprs given;
  for (const Value& amount : amounts) given.push_back(b.uniform_integer(amount, "pad"));
  if (given.size() % 2 != 0 || given.size() > 2 * input.rank()) {
    b.fail<ShapeError>("pad must hold at most one (before, after) pair for each axis of ",
                       input.shape, ", got ", given);
  }
  const Expr fill = b.element(value.value_or(0), input.type(), "value");
  if (how != PadMode::Constant && value && !b.adopt(eq(cast(fill, DType::Float64), 0))) {
    b.fail<ArgumentError>("only mode \"constant\" takes a value, got mode \"", mode, "\"");
  }

  std::vector<Padding> paddings;
  Exprs shape = input.shape;
  for (size_t pair = 0; pair < given.size() / 2; ++pair) {
    const size_t axis = input.rank() - 1 - pair;
    const Padding p{axis, input.shape[axis], given[2 * pair], given[2 * pair + 1]};
    if (p.before.equals(0) && p.after.equals(0)) continue;
    shape[axis] = p.size + p.before + p.after;
    b.require(ge(shape[axis], 0), given, " crops more than there is of ", input.shape);
    require_reach(b, how, p, input.shape, given);
    paddings.push_back(p);
  }

  const Source result = b.map(shape, [&](Indices at) {
    Exprs indices(at.begin(), at.end());
    Expr mask = b.context().boolean(true);
    for (const Padding& p : paddings) {
      const Expr index = origin(how, p, at[p.axis]);
      if (how == PadMode::Constant) {
        mask = mask & ge(index, 0);
        if (p.after->range.max > 0) mask = mask & lt(index, p.size);
        indices[p.axis] = index;
      } else {
        if (how == PadMode::Circular) mask = mask & gt(p.size, 0);
        indices[p.axis] = clamp(index, b.integer(0), p.size - 1);
      }
    }
    return input(indices, mask, fill);
  });
  if (how == PadMode::Constant || how == PadMode::Replicate) return b.value(result);
  return b.value(b.with_gradient(result, [&] {
    Source padded = input;
    for (const Padding& p : paddings) padded = in_three_parts(b, padded, how, p);
    return padded;
  }));
}

}  // namespace detfuse
