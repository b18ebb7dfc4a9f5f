#pragma once

#include "csrc/detail/sampling.h"

namespace detfuse::detail {

/// A list with a stack of planes for each image, [Pi, Hi, Wi], such as its channels or its masks.
class Planes {
 public:
  Planes(Builder& b, const List& list, std::string_view what) : table_(b.table(list)) {
    if (list.item_rank() != 3) {
      b.fail<ShapeError>("each tensor of ", what, " must have 3 axes, got ", list.item_rank());
    }
    if (list.items().empty()) shapes_ = {table_->least, table_->most};
    for (const Value& item : list.items()) shapes_.push_back(b.tensor(item).shape);
    for (const Exprs& shape : shapes_) require_addressable(b, Indices(shape).drop_front());
  }

  DType type() const { return table_->type; }
  Expr images() const { return table_->shape[0]; }
  /// Uniform shapes, between which those of all items lie.
  const std::vector<Exprs>& shapes() const { return shapes_; }
  Expr size(Expr image, size_t axis) const { return ir::extent(table_, axis + 1, image); }

  /// Whether the image has such a plane, and it has a pixel.
  Expr has(Expr image, Expr plane) const {
    return in_range(plane, size(image, 0)) & gt(size(image, 1), 0) & gt(size(image, 2), 0);
  }
  /// `at` is an image, a plane, a row and a column.
  Expr operator()(Indices at, Expr mask) const {
    return ir::load(*mask->context, table_, at, mask);
  }

 private:
  const ir::Tensor* table_;
  std::vector<Exprs> shapes_;
};

}  // namespace detfuse::detail
