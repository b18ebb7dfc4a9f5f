#include "csrc/detail/join.h"

#include "ir/analysis/polynomial.h"
#include "ir/analysis/search.h"

namespace detfuse::detail {
namespace {

/// Each element of a stage tests every part, so longer lists are joined in a tree.
constexpr size_t kMaxParts = 8;
constexpr int kMaxPlainSum = 16;

/// The last item of `list` that starts at or before `row`.
Expr item_of_row(const ir::Tensor* list, Expr row) {
  const Expr last = list->shape[0] - 1;
  return ir::count_leading(last, last, [&](Expr item, Expr) {
    return le(item_field(list, item + 1, ir::ItemColumn::kStart), row);
  });
}

}  // namespace

Source concatenate(Builder& b, llvm::ArrayRef<Source> parts, size_t axis) {
  if (parts.size() > kMaxParts) {
    const size_t step = (parts.size() + kMaxParts - 1) / kMaxParts;
    std::vector<Source> branches;
    for (size_t first = 0; first < parts.size(); first += step) {
      branches.push_back(concatenate(b, parts.drop_front(first).take_front(step), axis));
    }
    return concatenate(b, branches, axis);
  }
  if (parts.size() == 1) return parts[0];
  Exprs starts{b.integer(0)};
  for (const Source& part : parts) starts.push_back(starts.back() + part.shape[axis]);
  // A loop that appends to one tensor would else add to its size's depth at each step.
  Expr total = starts.back();
  if (total->depth > kMaxPlainSum) total = ir::Polynomial::of(total).to_expr(b.context());
  return b.map(with(parts[0].shape, axis, total), [&](Indices at) {
    Expr result;
    for (size_t i = parts.size(); i-- > 0;) {
      Expr mask = ge(at[axis], starts[i]);
      if (i + 1 < parts.size()) mask = mask & lt(at[axis], starts[i + 1]);
      const Expr index = parts[i].shape[axis].equals(1) ? b.integer(0) : at[axis] - starts[i];
      result = parts[i](with(at, axis, index), mask, result);
    }
    return result;
  });
}

void require_alike(Builder& b, llvm::ArrayRef<Source> parts, std::optional<size_t> except) {
  for (const Source& part : parts.drop_front()) {
    Expr same = b.context().boolean(true);
    for (size_t axis = 0; axis < part.rank(); ++axis) {
      if (axis != except) same = same & eq(part.shape[axis], parts[0].shape[axis]);
    }
    b.require(same, "sizes must agree", except ? " except on axis " + std::to_string(*except) : "",
              ", got ", parts[0].shape, " and ", part.shape);
  }
}

void require_alike(Builder& b, const ir::Tensor* list, size_t first) {
  Expr same = b.context().boolean(true);
  for (size_t axis = first; axis < list->least.size(); ++axis) {
    same = same & eq(list->least[axis], list->most[axis]);
  }
  b.require(same, "sizes must agree", first == 0 ? "" : " except on axis 0", ", but those of ",
            list->name, " range from ", list->least, " to ", list->most);
}

JoinedRows join_argument(Builder& b, const ir::Tensor* list) {
  require_alike(b, list, 1);
  const Source owner = b.map(list->rows, [&](Indices at) { return item_of_row(list, at[0]); });
  const Source joined = b.map(with(list->least, 0, list->rows), [&](Indices at) {
    const Expr item = clamp(owner(at[0]), b.integer(0), list->shape[0] - 1);
    const Expr row = at[0] - item_field(list, item, ir::ItemColumn::kStart);
    Exprs indices = with(at, 0, row);
    indices.insert(indices.begin(), item);
    // The mask always holds, but range analysis cannot see into the table.
    return ir::load(b.context(), list, indices, in_range(row, ir::extent(list, 1, item)));
  });
  return {joined, owner};
}

JoinedRows join_rows(Builder& b, const List& list) {
  if (const ir::Tensor* argument = b.list_argument(list)) return join_argument(b, argument);
  const std::vector<Source> parts = b.items(list);
  require_alike(b, parts, 0);
  const Source joined = concatenate(b, parts, 0);
  const Source owner = b.map(joined.shape[0], [&](Indices at) {
    Expr end = b.integer(0);
    Expr item = b.integer(0);
    for (const Source& part : llvm::ArrayRef<Source>(parts).drop_back()) {
      end = end + part.shape[0];
      item = item + cast(ge(at[0], end), DType::Int64);
    }
    return item;
  });
  return {joined, owner};
}

}  // namespace detfuse::detail
