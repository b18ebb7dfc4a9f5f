#include <llvm/ADT/MapVector.h>

#include <bit>

#include "ir/core/rewrite.h"
#include "scheduler/common/elementwise.h"
#include "scheduler/cuda/ragged_rows.h"
#include "scheduler/cuda/schedules.h"

namespace detfuse::scheduler::cuda {

using namespace ir;

namespace {

constexpr int kCoalescedThreads = 128;
/// A block's records, and the most fields that one may have.
constexpr int64_t kRecords = 512;
constexpr int64_t kMaxNarrowFields = 8;
/// Records of a fixed size may be this wide if most fields are read. A thread then takes just one.
constexpr int64_t kMaxWideFields = 16;
constexpr int64_t kShortRow = 32;

/// Writes the start of `tile` to `count` elements of `tensor`.
Statement drain(const Kernel& kernel, const Tensor* tile, const Tensor* tensor, Expr offset,
                Expr count) {
  const Expr at = offset->context->axis(tile->shape[0]);
  return shared_loop(at, at[0], count, kAccessBytes / size_of(tile->type), kernel.thread,
                     {Store{tensor, offset + at, {read(tile, at)}, {}}});
}

/// The Reads of one tensor's records.
struct Fields {
  Expr stride;
  llvm::MapVector<Expr, int64_t> numbers;
  int64_t least = kMaxWideFields;
  int64_t most = 0;

  bool is_wide() const { return stride->range.min > kMaxNarrowFields; }
  int64_t limit() const {
    return is_wide() && stride.is(Op::Const) ? kMaxWideFields : kMaxNarrowFields;
  }
};

/// By the Read of field 0, those that step by a few elements along `x` and leave some out.
llvm::MapVector<Expr, Fields> partial_records(const LoopNest& nest, Expr x) {
  llvm::MapVector<Expr, Fields> found;
  for (const Expr e : nodes_of(nest.values())) {
    if (!e.is(Op::Read) || e->tensor->is_list() || Access(e).mask.uses(x)) continue;
    const Polynomial offset = address_polynomial(offset_of(e));
    const std::optional<Polynomial> stride = stride_along(offset, x);
    if (!stride) continue;
    Context& context = *e->context;
    const Expr step = stride->to_expr(context);
    const int64_t field = offset.constant_term();
    const int64_t limit = Fields{step, {}}.limit();
    if (!step->uniform || step->range.max < 2 || step->range.min > limit || field < 0 ||
        field >= limit)
      continue;
    const Expr start = (offset - Polynomial(field)).to_expr(context);
    Fields& fields = found[read(e->tensor, start, Access(e).mask)];
    fields.stride = step;
    fields.numbers[e] = field;
    fields.least = std::min(fields.least, field);
    fields.most = std::max(fields.most, field);
  }
  found.remove_if([](const auto& entry) {
    const size_t count = entry.second.numbers.size();
    return count < (entry.second.is_wide() ? kMaxNarrowFields + 1 : 2) ||
           (entry.second.stride.equals(static_cast<int64_t>(count)) && std::has_single_bit(count));
  });
  return found;
}

}  // namespace

Outcome coalesced_records(const Request& request) {
  const Group& group = request.group;
  Setting& setting = request.setting;
  if (!group.tiles.empty()) return request.decline("it has a Map to tile");
  LoopNest nest = flat_nest(group, setting);
  if (nest.axes.empty() || llvm::any_of(nest.values(), [](Expr e) { return e->has_loop; }))
    return request.decline("it has loops, or no long axis");
  Context& context = setting.context;
  const Expr x = nest.axes.back();
  const llvm::MapVector<Expr, Fields> sources = partial_records(nest, x);
  const bool wide = llvm::any_of(sources, [](const auto& entry) { return entry.second.is_wide(); });
  const int64_t records = wide ? kCoalescedThreads : kRecords;
  const Pieces pieces(x, context.integer(records));
  Exprs grid = nest.axes;
  grid.back() = pieces.piece;
  Kernel kernel = new_kernel(group, grid, kCoalescedThreads);
  Expr suits = ge(x[1], kCoalescedThreads);
  int64_t bytes = 0;
  const auto add_tile = [&](DType type, int64_t fields) -> const Tensor* {
    bytes += records * fields * size_of(type);
    return bytes <= tile_bytes(setting.target) ? setting.add_local(kernel, type, records * fields)
                                               : nullptr;
  };

  Rewriter from_tiles(context);
  for (const auto& [first, fields] : sources) {
    const Tensor* tile = add_tile(first->type, std::min(fields.stride->range.max, fields.limit()));
    if (tile == nullptr) break;
    const int64_t least = fields.least;
    const int64_t most = fields.most;
    suits = suits & gt(fields.stride, most - least) & le(fields.stride, fields.limit());
    // All between the first field that the block reads and the last lies within the array.
    const Expr at = context.axis(tile->shape[0]);
    const Expr source =
        read(first->tensor, substitute(first[0], x, pieces.begin) + at + least, first[1]);
    kernel.body.emplace_back(shared_loop(
        at, at[0], (pieces.end - 1 - pieces.begin) * fields.stride + (most - least + 1),
        kAccessBytes / size_of(tile->type), kernel.thread, {Store{tile, at, {source}, {}}}));
    for (const auto& [e, number] : fields.numbers) {
      const Expr from_tile = read(tile, (x - pieces.begin) * fields.stride + (number - least));
      from_tiles.replace(e, select(Access(e).mask, from_tile, Access(e).fill));
    }
  }
  if (!kernel.locals.empty()) kernel.body.emplace_back(Barrier{});
  nest.set_values(from_tiles(nest.values()));

  Statements drains;
  for (Store& store : nest.stores) {
    const int64_t fields = std::ssize(store.values);
    if (std::has_single_bit(store.values.size()) || step_of(store.offset, x) != fields) continue;
    const Tensor* tile = add_tile(store.tensor->type, fields);
    if (tile == nullptr) break;
    drains.push_back(drain(kernel, tile, store.tensor, substitute(store.offset, x, pieces.begin),
                           (pieces.end - pieces.begin) * fields));
    store.tensor = tile;
    store.offset = (x - pieces.begin) * fields;
  }
  if (kernel.locals.empty())
    return request.decline("it neither reads parts of records nor writes records of an odd size");
  kernel.body.emplace_back(shared_loop(x, pieces.begin, pieces.end,
                                       wide ? 1 : std::min(cuda_lanes(nest, x), 4), kernel.thread,
                                       nest.statements()));
  if (!drains.empty()) kernel.body.emplace_back(Barrier{});
  llvm::append_range(kernel.body, drains);
  kernel.description = "elementwise, with records coalesced in shared memory";
  return request.accept_if(suits, "the records are few, or too wide",
                           [&](Expr) { return std::vector{kernel}; });
}

Outcome coalesced_rows(const Request& request) {
  const Group& group = request.group;
  Setting& setting = request.setting;
  if (!group.tiles.empty()) return request.decline("it has a Map to tile");
  LoopNest nest = flat_nest(group, setting);
  if (nest.axes.size() < 2 || nest.stores.size() > 1 || nest.values().size() > 1 ||
      nest.values()[0]->has_loop)
    return request.decline("it is not one value without loops over rows");
  Context& context = setting.context;
  const Expr x = nest.axes.back();
  const Store& store = nest.stores[0];
  const Exprs sizes = shape_of(nest.axes);
  const auto gathers_rows = [x](Expr e) {
    return e.is(Op::Read) && step_of(offset_of(e), x) == 1 &&
           llvm::any_of(nodes_of(offset_of(e)), [](Expr part) { return part.is(Op::Read); });
  };
  if (llvm::none_of(nodes_of(store.values), gathers_rows) ||
      address_polynomial(store.offset) != address_polynomial(ravel(context, nest.axes, sizes))) {
    return request.decline("it does not gather whole rows into one run");
  }
  if (const std::optional<Kernel> ragged = ragged_rows_kernel(group, nest)) {
    return request.accept_if(lt(x[1], kShortRow), "the rows are long",
                             [&](Expr) { return std::vector{*ragged}; });
  }

  const Expr element = context.axis(count_of(context, nest.axes));
  const Pieces pieces(element, context.integer(kRecords * 2));
  Kernel kernel = new_kernel(group, llvm::ArrayRef<Expr>(pieces.piece), kCoalescedThreads);
  const Tensor* tile = setting.add_local(kernel, store.tensor->type, kRecords * 2);
  Statements each = bind_axes(nest.axes, element);
  each.emplace_back(Store{tile, element - pieces.begin, store.values, {}});
  llvm::append_range(
      kernel.body,
      Statements{shared_loop(element, pieces.begin, pieces.end, 1, kernel.thread, std::move(each)),
                 Barrier{},
                 drain(kernel, tile, store.tensor, pieces.begin, pieces.end - pieces.begin)});
  kernel.description = "elementwise, with short rows joined in shared memory";
  return request.accept_if(lt(x[1], kShortRow) & ne(x[1] % kGroupLanes, 0),
                           "the rows are long, or fill whole groups of lanes",
                           [&](Expr) { return std::vector{kernel}; });
}

}  // namespace detfuse::scheduler::cuda
