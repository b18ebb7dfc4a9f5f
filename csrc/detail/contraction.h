#pragma once

#include <array>

#include "csrc/core/builder.h"

/// A sum of products over shared axes, which `matmul` and `einsum` both come down to.
namespace detfuse::detail {

/// The products of `left` and `right`, which broadcast, summed over their last `summed` axes. Both
/// have one type. The result has the type in which that is summed.
inline Value contraction(Builder& b, const Value& left, const Value& right, size_t summed) {
  const DType type = size_of(left.dtype()) < 4 && !is_float(left.dtype())
                         ? DType::Int32
                         : compute_type(left.dtype());
  std::array sides{b.tensor(left), b.tensor(right)};
  const Exprs shape = b.broadcast(sides);
  return b.map_value(Indices(shape).drop_back(summed), [&](Indices at) {
    const Exprs loops = b.domain(Indices(shape).take_back(summed));
    Exprs position(at.begin(), at.end());
    llvm::append_range(position, loops);
    Expr total =
        cast(sides[0].broadcast_at(position), type) * cast(sides[1].broadcast_at(position), type);
    for (const Expr loop : llvm::reverse(loops)) total = ir::reduce(ir::Combiner::Sum, loop, total);
    return total;
  });
}

}  // namespace detfuse::detail
