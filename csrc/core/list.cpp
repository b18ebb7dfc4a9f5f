#include "csrc/core/list.h"

#include "csrc/core/builder.h"
#include "csrc/core/promotion.h"

namespace detfuse {

using detail::Builder;
using detail::Expr;

List::List(std::vector<Value> items) : items_(std::move(items)) {}

Graph List::graph() const { return Builder::of_list("list", *this).graph(); }

DType List::dtype() const {
  if (tensor_ != nullptr) return tensor_->type;
  const DType type = detail::result_type(items_);
  return detail::all_weak(items_) && is_float(type) ? DType::Float32 : type;
}

int64_t List::item_rank() const {
  if (tensor_ != nullptr) return static_cast<int64_t>(tensor_->rank()) - 1;
  return items_.empty() ? 0 : items_[0].rank();
}

Value List::length() const {
  if (tensor_ == nullptr) return items_.size();
  return Builder::of_list("list", *this).value(tensor_->shape[0], true);
}

Value List::size(const Value& item, int64_t dim) const {
  Builder b = Builder::of_list("size", *this);
  const ir::Tensor* table = b.table(*this);
  if (item_rank() == 0) b.fail<ShapeError>("the items have no axes, got dim ", dim);
  const size_t axis = b.axis(dim, item_rank());
  const Expr number = b.index(item, "item");
  if (number->uniform) {
    b.require(in_range(number, table->shape[0]), "item is ", number, ", but the list has ",
              table->shape[0]);
  }
  return b.value(ir::extent(table, axis + 1, number), true);
}

}  // namespace detfuse
