#include "scheduler/cuda/ragged_rows.h"

#include "ir/core/rewrite.h"
#include "scheduler/common/elementwise.h"
#include "scheduler/common/scatter.h"
#include "scheduler/cuda/schedules.h"

namespace detfuse::scheduler::cuda {

using namespace ir;

namespace {

/// So many threads share up to so many elements of a list.
constexpr int64_t kListTeam = 16;
constexpr int64_t kTeamElements = 1024;

/// How many rows along `y` are real, and what the others hold.
struct Padding {
  Expr rows;
  Expr value;
};

/// Masks may nest, as when the lists themselves are padded too.
std::optional<Padding> padding_of(const LoopNest& nest, Expr y) {
  std::optional<Padding> padding;
  for (auto band = band_along(nest, y); band; band = band_along(band->inside, y)) {
    const Expr value = band->outside.values()[0];
    if (!band->lo.equals(0) || (padding && value != padding->value)) break;
    padding = {padding ? min(padding->rows, band->hi) : band->hi, value};
  }
  return padding;
}

}  // namespace

std::optional<Kernel> ragged_rows_kernel(const Group& group, const LoopNest& nest) {
  const auto lists = llvm::ArrayRef<Expr>(nest.axes).drop_back(2);
  const auto within = llvm::ArrayRef<Expr>(nest.axes).take_back(2);
  const std::optional<Padding> padding = padding_of(nest, within[0]);
  if (!padding || !uses_any(padding->rows, lists) || uses_any(padding->rows, within) ||
      uses_any(padding->value, within)) {
    return std::nullopt;
  }

  Context& context = group.context();
  const Store& store = nest.stores[0];
  const int lanes = kAccessBytes / size_of(store.tensor->type);
  const Expr element = context.axis(count_of(context, within));
  const Pieces pieces(element, context.integer(kTeamElements));
  const Expr rank = context.axis(max(1, min(ceil_div(element[1], lanes), kListTeam)));
  const Expr first = ravel(context, lists, shape_of(lists)) * element[1];
  // The padding is written from the first aligned place on.
  const Expr real = max(0, min(padding->rows, within[0][1])) * within[1][1];
  const Expr aligned = ceil_div(first + max(real, pieces.begin), lanes) * lanes;

  Statements each = bind_axes(within, element);
  each.emplace_back(store);
  const Expr place = context.axis(count_of(context, nest.axes));
  const Statements body{shared_loop(place, aligned, first + pieces.end, lanes, rank,
                                    {Store{store.tensor, place, {padding->value}, {}}}),
                        shared_loop(element, pieces.begin, min(aligned - first, pieces.end), 1,
                                    rank, std::move(each))};
  Exprs grid(lists.begin(), lists.end());
  grid.append({pieces.piece, rank});
  Kernel kernel = item_kernel(group, grid, body, kItemThreads, kItemThreads);
  kernel.description = "elementwise, with short rows in lists whose padding is written as one run";
  return kernel;
}

}  // namespace detfuse::scheduler::cuda
