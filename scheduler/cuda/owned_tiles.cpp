#include "scheduler/cuda/owned_tiles.h"

#include <bit>

#include "scheduler/cuda/cooperation.h"
#include "scheduler/cuda/schedules.h"

namespace detfuse::scheduler::cuda {

using namespace ir;

namespace {

/// That many direct tests take about as long as the launches that would file the items.
constexpr TileSize kOwnedTile{.positions = 64,
                              .width = 16,
                              .bytes = 512,
                              .patches = WarpTileSums::kWarps,
                              .direct_tests = 1 << 24};
/// Outputs have few tiles if that is at most this number, or this share of all outputs' tiles.
constexpr int64_t kFewTiles = 256;
constexpr int64_t kFewTilesShare = 8;
/// A few times as many as a large GPU holds at once.
constexpr int64_t kEnoughBlocks = 2048;

/// A team of threads takes a family. Each measures some of its items, and they join the records.
Kernel measuring_kernel(const OwnedTiles& tiles, int threads, Context& context) {
  const Footprints& footprints = tiles.footprints;
  const int64_t size = tiles.scatter.family_size;
  const int team = static_cast<int>(std::min<uint64_t>(std::bit_ceil<uint64_t>(size), kWarp));
  const Expr family = context.axis(footprints.family_records->shape[0]);
  const Pieces pieces(family, context.integer(threads / team));
  Kernel kernel = tiles.measuring_kernel(pieces.piece, threads);
  const Expr own = pieces.begin + kernel.thread / team;
  const Expr rank = kernel.thread % team;
  const Expr first = own * size + rank;
  const Expr end = min((own + 1) * size, footprints.item[1]);
  Loop items = serial_loop(footprints.item, first, end, 1, footprints.measure);
  items.step = context.integer(team);
  kernel.body.emplace_back(std::move(items));

  Exprs record;
  for (int64_t i = 0; i < footprints.fields; ++i) {
    const Combiner combiner = i % 2 == 0 ? Combiner::Min : Combiner::Max;
    const Expr turn = context.axis(ceil_div(end - first, team));
    const Expr item = first + turn * team;
    const Expr field = read(footprints.item_records, item * footprints.fields + i, lt(item, end));
    Expr edge = word_var(context, DType::Int32);
    kernel.body.emplace_back(Let{edge, cast(reduce(combiner, turn, field), DType::Int64)});
    for (int distance = 1; distance < team; distance *= 2) {
      const Expr theirs = word_var(context, DType::Int32);
      kernel.body.emplace_back(Exchange{theirs, edge, distance});
      edge = combine(combiner, edge, theirs);
    }
    record.push_back(cast(edge, DType::Int32));
  }
  kernel.body.emplace_back(
      Branch{eq(rank, 0) & lt(own, family[1]),
             {Store{footprints.family_records, own * footprints.fields, record, {}}},
             {}});
  return kernel;
}

/// The footprints and the packed channels do not need each other, so they share a launch.
std::vector<Kernel> first_kernels(const OwnedTiles& tiles, Context& context) {
  std::vector<Kernel> kernels = tiles.packing;
  if (kernels.empty() || kernels[0].when || kernels[0].threads() % kWarp != 0) {
    kernels.push_back(measuring_kernel(tiles, kItemThreads, context));
    return kernels;
  }
  const Kernel measuring = measuring_kernel(tiles, kernels[0].threads(), context);
  kernels[0] = concatenate({measuring, kernels[0]});
  kernels[0].description = measuring.description + ", and a copy with their channels last";
  return kernels;
}

Kernel owning_kernel(const OwnedTiles& tiles, Setting& setting) {
  // Fewer channels change no sum's order.
  for (int64_t span = tiles.span;; span /= 2) {
    Kernel kernel = WarpTileSums(tiles, span, setting).run();
    if (span == 1 || local_bytes(kernel, kAccessBytes) <= setting.target.gpu.shared_bytes_per_block)
      return kernel;
  }
}

}  // namespace

// The padding spreads the positions that are written out together over the banks.
WarpTileSums::WarpTileSums(const OwnedTiles& tiles, int64_t span, Setting& setting)
    : TileSums(tiles, span, thread_lanes(span), setting),
      warp_(context_.axis(context_.integer(kWarps))),
      rank_(context_.axis(context_.integer(kWarp))),
      patch_(context_.axis(context_.integer(tiles.patches))) {}

Kernel WarpTileSums::run() {
  // Later outputs tend to be the smaller levels of a pyramid, where items crowd into few tiles. So
  // those start first, and are cut if they are too few to keep the chip busy.
  const Expr count = footprints_.tile_count();
  const int patches = tiles_.patches;
  const Expr cut = footprints_.last_tiles(max(count / kFewTilesShare, kFewTiles));
  const Expr number = context_.axis(count + cut * (patches - 1));
  const Expr is_cut = lt(number, cut * patches);
  const Expr position = count - 1 - select(is_cut, number / patches, number - cut * (patches - 1));
  own_patch_ = context_.axis(context_.integer(patches + 1));
  is_cut_ = patches > 1 ? lt(own_patch_, patches) : context_.boolean(false);
  skipped_ = select(is_cut_, own_patch_ * (width_ / patches), skipped_);
  width_ = select(is_cut_, width_ / patches, width_);

  // Pieces of the channel can share their weights, if that leaves enough blocks.
  Exprs grid = other_channels();
  grid.insert(grid.begin(), number);
  const Expr pieces = across_.piece[1];
  const Expr one = context_.integer(1);
  const Pieces own(across_.piece,
                   tiles_.weighted
                       ? max(one, min(pieces, count_of(context_, grid) * pieces / kEnoughBlocks))
                       : one);
  is_first_piece_ = eq(across_.piece, own.begin);
  grid.push_back(own.piece);

  std::vector<Let> lets = start(grid, kWarps * kWarp, position);
  lets.push_back({own_patch_, select(is_cut, number % patches, literal(number, patches))});
  llvm::append_range(kernel_.body, bind_axes({warp_, rank_}, kernel_.thread));
  note_tile(lets);

  Statements piece = sum_piece();
  piece.emplace_back(Barrier{});
  Statements writes = patches > 1 ? Statements{join_warps()} : Statements();
  llvm::append_range(writes, write_piece());
  llvm::append_range(piece, with_tile(std::move(writes)));
  piece.emplace_back(Barrier{});
  llvm::append_range(kernel_.body, start_);
  kernel_.body.emplace_back(Barrier{});
  kernel_.body.emplace_back(serial_loop(across_.piece, own.begin, own.end, 1, std::move(piece)));
  return finish();
}

void WarpTileSums::note_tile(llvm::ArrayRef<Let> lets) {
  const Tensor* table = setting_.add_local(kernel_, DType::Int64, std::ssize(lets));
  Exprs values;
  for (const auto& [var, value] : lets) {
    recall_tile_.emplace_back(Let{var, read(table, literal(var, values.size()))});
    values.push_back(value);
  }
  start_.emplace_back(
      Branch{eq(kernel_.thread, 0), {Store{table, context_.integer(0), values, {}}}, {}});
}

Statements WarpTileSums::with_tile(Statements body) const {
  body.insert(body.begin(), recall_tile_.begin(), recall_tile_.end());
  return body;
}

int WarpTileSums::thread_lanes(int64_t span) {
  return static_cast<int>(std::max<int64_t>(span / kWarp, 1));
}

Loop WarpTileSums::own_lanes(const Lanes& lanes, Statements body) const {
  Loop loop =
      shared_loop(lanes.var, across_.begin, lanes.end, thread_lanes(span_), rank_, std::move(body));
  loop.step = {};
  loop.tail_lanes = loop.lanes / 2;
  return loop;
}

Loop WarpTileSums::own_positions(Expr at, Statements body) const {
  return serial_loop(at, first_position(), min(first_position() + share(), positions_), 1,
                     std::move(body));
}

Statements WarpTileSums::copy(const Store& store, const Lanes& lanes, llvm::ArrayRef<Expr> axes,
                              llvm::ArrayRef<Expr> ends) {
  const Expr at = context_.axis(context_.integer(positions_));
  Expr inside = context_.boolean(true);
  for (size_t i = 0; i < axes.size(); ++i) inside = inside & lt(axes[i], ends[i]);
  Statements each = bind_axes(axes, at);
  each.emplace_back(Branch{inside, {store}, {}});
  return {own_lanes(lanes, {own_positions(at, std::move(each))})};
}

Statements WarpTileSums::copy_transposed(const Store& store, const Lanes& lanes, Expr x, Expr end) {
  const auto in_runs_of = [&](int width) {
    const Expr column = context_.axis(x[1] / width);
    const Expr row = context_.axis(kernel_.thread[1] / column[1]);
    Statements body = bind_axes({row, column}, kernel_.thread);
    Loop along = shared_loop(x, x[0], end, width, column, {store});
    along.step = {};
    body.emplace_back(shared_loop(lanes.var, across_.begin, lanes.end, 1, row, {along}));
    return body;
  };
  // A run that is not aligned would be several stores, each of which touches all the same sectors.
  const int width = kAccessBytes / size_of(sums_->type);
  return {Branch{eq(store.tensor->shape.back() % width, 0), in_runs_of(width), in_runs_of(1)}};
}

Outcome owned_tiles(const Request& request) {
  return own_tiles(request, kOwnedTile, [&](const OwnedTiles& tiles) {
    std::vector<Kernel> kernels = first_kernels(tiles, request.setting.context);
    llvm::append_range(kernels, tiles.footprints.filing);
    kernels.push_back(owning_kernel(tiles, request.setting));
    return kernels;
  });
}

}  // namespace detfuse::scheduler::cuda
