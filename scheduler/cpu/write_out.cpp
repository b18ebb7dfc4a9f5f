#include "scheduler/cpu/write_out.h"

namespace detfuse::scheduler::cpu {

using namespace ir;

namespace {

constexpr int kLineBytes = 64;
/// A virtual machine may report the last cache of a whole socket, which it shares with others.
constexpr int64_t kMaxLastCacheBytes = 32 << 20;

Expr exceeds(const Tensor* tensor, int64_t bytes, Context& context) {
  return gt(product(context, tensor->shape), bytes / size_of(tensor->type));
}

}  // namespace

Expr outgrows_cache(const Tensor* tensor, const Setting& setting) {
  const Target::Caches& caches = setting.target.caches;
  // Inputs and other cores need the last cache too, so one tensor counts on a quarter of it.
  const int64_t share = std::min(caches.last_bytes, kMaxLastCacheBytes) / 4;
  return exceeds(tensor, std::max(share, caches.core_bytes), setting.context);
}

Expr outgrows_core(const Tensor* tensor, const Setting& setting) {
  return exceeds(tensor, setting.target.caches.core_bytes, setting.context);
}

Statements copy_out(const Tensor* local, Expr from, const Tensor* out, Expr offset, Expr count,
                    Expr nontemporal) {
  Context& context = *offset->context;
  const int line = kLineBytes / size_of(out->type);
  const Expr i = context.axis(local->shape[0]);
  const Expr head = min(count, -offset & (line - 1));
  Store store{out, offset + i, {cast(read(local, from + i), out->type)}, {}};
  Loop first = serial_loop(i, i[0], head, line, {store});
  first.step = {};
  store.nontemporal = nontemporal;
  return {first, serial_loop(i, head, count, line, {store})};
}

Statement transpose_out(const TransposedTile& tile, const Tensor*& columns_buffer, Kernel& kernel,
                        Setting& setting) {
  Context& context = setting.context;
  const Expr zero = context.integer(0);
  const DType type = tile.local->type;
  const int side = static_cast<int>(
      std::min<int64_t>(setting.target.vector_bytes / std::max(size_of(type), 4), tile.most_rows));
  if (columns_buffer == nullptr)
    columns_buffer = setting.add_local(kernel, type, side * tile.most_rows);

  // That buffer holds `side` columns end to end. The last square overlaps the one before, and what
  // a lone one writes past a column's end, the next column covers.
  const Expr group = context.axis(context.integer(tile.pitch));
  const Expr step = context.axis(context.integer(tile.most_rows));
  const Expr column = context.axis(context.integer(side));
  const Expr top = max(0, min(step, tile.rows - side));
  Exprs rows;
  for (int i = 0; i < side; ++i) {
    rows.push_back(read(tile.local, tile.start + (top + i) * tile.pitch + group + column));
  }
  Loop squares =
      serial_loop(step, zero, tile.rows, 1,
                  {serial_loop(column, zero, column[1], side,
                               {Store{columns_buffer, column * tile.rows + top, rows, {}}})});
  squares.step = column[1];
  if (tile.with_square) llvm::append_range(squares.body, tile.with_square(step, group, side));

  const Expr columns = min(side, tile.columns - group);
  const Expr joined = eq(tile.stride, tile.rows);
  const Expr run = context.axis(column[1]);
  // No hardware fetches ahead for short runs that lie far apart, so each would wait for any line
  // that is not in the core's own cache.
  const Expr nontemporal =
      outgrows_cache(tile.out, setting) | (~joined & outgrows_core(tile.out, setting));
  const Loop runs = serial_loop(
      run, zero, select(joined, context.integer(1), columns), 1,
      copy_out(columns_buffer, run * tile.rows, tile.out, tile.offset + (group + run) * tile.stride,
               select(joined, columns * tile.rows, tile.rows), nontemporal));
  Loop groups = serial_loop(group, zero, tile.columns, 1, {squares, runs});
  groups.step = column[1];
  return groups;
}

}  // namespace detfuse::scheduler::cpu
