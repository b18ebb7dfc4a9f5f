#include "csrc/ops/tensor/masks.h"

#include <array>

#include "csrc/detail/compaction.h"
#include "csrc/detail/gradient_rules.h"

namespace detfuse {

using detail::Builder;
using detail::Compaction;
using detail::Exprs;
using detail::Indices;
using detail::Source;

Value nonzero(const Value& x) {
  Builder b("nonzero", x);
  const Source input = b.tensor(x);
  const Compaction& found = Compaction::of(b, input);
  return b.map_value({found.count(), b.integer(std::ssize(input.shape))}, [&](Indices at) {
    Exprs position = found.position(at[0]);
    // In this form, a later gather at these indices needs no check.
    for (size_t axis = 0; axis < position.size(); ++axis) {
      position[axis] = clamp(position[axis], b.integer(0), input.shape[axis] - 1);
    }
    return position.empty() ? b.integer(0) : pick(at[1], position);
  });
}

Value masked_select(const Value& x, const Value& mask) {
  Builder b("masked_select", {x, mask});
  if (mask.dtype() != DType::Bool) b.fail<DTypeError>("mask must be bool, got ", mask.dtype());
  std::array both{b.tensor(x), b.tensor(mask)};
  const Exprs shape = b.broadcast(both);
  const auto whole = [&](const Source& part) {
    const Source own = b.source(part.tensor);
    return own.shape == shape ? own
                              : b.map(shape, [&](Indices at) { return part.broadcast_at(at); });
  };
  const Source input = whole(both[0]);
  const Source chosen = whole(both[1]);
  const Compaction& found = Compaction::of(b, chosen);
  const Source result =
      b.map(found.count(), [&](Indices at) { return lookup(input, found.position(at[0])); });
  return b.value(b.with_gradient(result, [&] {
    return placed(b, result.shape, input, [&](Indices at) {
      return Exprs{select(chosen(at), found.count_through(at) - 1, b.integer(-1))};
    });
  }));
}

}  // namespace detfuse
