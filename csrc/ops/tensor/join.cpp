#include "csrc/ops/tensor/join.h"

#include "csrc/detail/join.h"

namespace detfuse {
namespace {

using detail::Builder;
using detail::Expr;
using detail::Exprs;
using detail::Indices;
using detail::Source;

}  // namespace

Value cat(const List& tensors, int64_t dim) {
  Builder b = Builder::of_list("cat", tensors);
  const ir::Tensor* argument = b.list_argument(tensors);
  const std::vector<Source> parts = argument ? std::vector<Source>() : b.items(tensors);
  if (tensors.item_rank() == 0) b.fail<ShapeError>("tensors must have an axis, got scalars");
  const size_t axis = b.axis(dim, tensors.item_rank());
  if (argument != nullptr) {
    if (axis != 0) b.fail<ArgumentError>("a list argument joins along dim 0 only, got dim ", dim);
    return b.value(join_argument(b, argument).joined);
  }
  require_alike(b, parts, axis);
  return b.value(concatenate(b, parts, axis));
}

Value stack(const List& tensors, int64_t dim) {
  Builder b = Builder::of_list("stack", tensors);
  const size_t axis = b.axis(dim, tensors.item_rank() + 1);
  const auto widened = [axis](Exprs shape, Expr size) {
    shape.insert(shape.begin() + axis, size);
    return shape;
  };
  const auto others = [axis](Indices at) {
    Exprs indices(at.begin(), at.end());
    indices.erase(indices.begin() + axis);
    return indices;
  };

  if (const ir::Tensor* argument = b.list_argument(tensors)) {
    require_alike(b, argument, 0);
    return b.map_value(widened(argument->least, argument->shape[0]), [&](Indices at) {
      Exprs indices = others(at);
      indices.insert(indices.begin(), at[axis]);
      return ir::load(b.context(), argument, indices);
    });
  }
  std::vector<Source> parts = b.items(tensors);
  require_alike(b, parts, std::nullopt);
  for (Source& part : parts) {
    part = b.map(widened(part.shape, b.integer(1)), [&](Indices at) { return part(others(at)); });
  }
  return b.value(concatenate(b, parts, axis));
}

}  // namespace detfuse
