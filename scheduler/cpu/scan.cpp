#include "scheduler/common/scan.h"
#include "ir/core/rewrite.h"
#include "scheduler/cpu/schedules.h"
#include "scheduler/cpu/write_out.h"

namespace detfuse::scheduler::cpu {

using namespace ir;

namespace {

/// So many terms at a time pass through local memory.
constexpr int64_t kScanTile = 2048;
/// The floats of a bundle are added among themselves first. Only one step for each bundle then
/// waits for the bundle before.
constexpr int kBundle = 16;
/// A tile has room for this many identities before its terms: the lanes of any register.
constexpr int kMargin = 16;
/// A row is cut into parts, at the price of a second pass, only to share it among threads.
constexpr int64_t kLeastPart = 16 * kScanTile;
constexpr int64_t kMostParts = 128;
constexpr int64_t kEnoughRows = 16;
/// The longest row that is scanned one term at a time, and the terms of a block of such rows.
constexpr int64_t kMaxSerial = 128;
constexpr int64_t kSerialBlock = 4096;

/// The order of float sums depends on this, so it is the same on every CPU.
Expr part_length(const Group& group) {
  const Expr length = max(group.axes.back()[1], 1);
  const Expr rows = count_of(group.context(), llvm::ArrayRef<Expr>(group.axes).drop_back());
  const Expr tiles = select(ge(rows, kEnoughRows), ceil_div(length, kScanTile),
                            ceil_div(length, kScanTile * kMostParts));
  return max(tiles * kScanTile, kLeastPart);
}

class PartScanner : Scanner {
 public:
  PartScanner(const Group& group, Setting& setting)
      : Scanner(group),
        setting_(setting),
        zero_(context.integer(0)),
        width_(part_length(group)),
        parts_(x, width_),
        grid_(group.axes) {
    grid_.back() = parts_.piece;
    Exprs shape = shape_of(grid_);
    // Unlike the number of parts, this never falls as a size grows.
    shape.back() = min(ceil_div(max(x[1], 0), kLeastPart), kMostParts);
    totals_ = context.buffer("totals", type, shape);
  }

  std::vector<Kernel> run() {
    std::vector<Kernel> kernels;
    if (const Expr several = gt(x[1], width_); !several.equals(0)) {
      kernels.push_back(ordered ? ordered_totals_kernel() : totals_kernel());
      kernels.back().when = several;
      kernels.back().reason = "each part of a scan needs the totals of those before it";
    }
    kernels.push_back(scan_kernel());
    return kernels;
  }

 private:
  /// A block's local memory, and the tile of its part that is in it.
  struct Tile {
    const Tensor* terms;
    /// The total of the part's terms so far.
    const Tensor* running;
    Expr begin;
    Expr length;

    Expr bundles() const { return ceil_div(length, kBundle); }
  };

  Kernel totals_kernel() const {
    Group totals = group;
    totals.axes = totals.indices = grid_;
    totals.outputs = {totals_};
    // Loads are proved more easily over the whole axis than over a part of unknown length.
    const Expr term = setting_.flatten(group.values)[0];
    totals.values = {
        over(parts_.begin, parts_.end, [&](Expr j) { return substitute(term, x, j); })};
    return setting_.backend.rows_kernel(totals, setting_);
  }

  Kernel ordered_totals_kernel() {
    Kernel kernel = new_kernel(group, grid_, 1);
    const Tensor* running = for_each_tile(kernel, nothing(), [&](const Tile& tile) {
      const Expr bundle = context.axis(tile.bundles());
      const Expr sum = context.carry(bundle, type);
      const Expr total =
          fold(bundle, sum, read(tile.running, zero_), sum + prefixes_in(tile, bundle).back())[0];
      return Statements{Store{tile.running, zero_, {total}, {}}};
    });
    kernel.body.emplace_back(
        Store{totals_, ravel(context, grid_, totals_->shape), {read(running, zero_)}, {}});
    kernel.description = "totals of a scan's parts, in its own order";
    return kernel;
  }

  Kernel scan_kernel() {
    Kernel kernel = new_kernel(group, grid_, 1);
    const Expr earlier = setting_.flatten(over(zero_, parts_.piece, [&](Expr part) {
      Exprs indices = grid_;
      indices.back() = part;
      return load(context, totals_, indices);
    }))[0];
    if (ordered) {
      for_each_tile(kernel, nothing(), [&](const Tile& tile) { return by_bundles(tile, earlier); });
    } else {
      const Tensor* windows = setting_.add_local(kernel, type, kMargin + kScanTile);
      for_each_tile(kernel, earlier, [&](const Tile& tile) { return by_windows(tile, windows); });
    }
    kernel.description = "scan, in tiles of " + std::to_string(kScanTile);
    return kernel;
  }

  Statements by_bundles(const Tile& tile, Expr earlier) const {
    const Expr bundle = context.axis(tile.bundles());
    const Expr first = bundle * kBundle + kMargin;
    const Expr running = read(tile.running, zero_);
    const Expr begin = tile.begin + bundle * kBundle;
    const Loop write =
        serial_loop(x, begin, min(begin + kBundle, tile.begin + tile.length), setting_.cpu_lanes(),
                    {streamed(earlier + (running + read(tile.terms, slot(tile))))});
    const Expr next = running + read(tile.terms, first + (kBundle - 1));
    return {serial_loop(bundle, zero_, bundle[1], 1,
                        {Store{tile.terms, first, prefixes_in(tile, bundle), {}}, write,
                         Store{tile.running, zero_, {next}, {}}})};
  }

  /// Where order does not matter, a result is the one a register earlier, combined with the window
  /// of terms between them. That takes only whole registers, loaded from shifted places:
  ///
  ///     windows[i] = x[i] + x[i - 1] + x[i - 2] + x[i - 3]
  ///     out[i]     = out[i - 8] + windows[i] + windows[i - 4]
  Statements by_windows(const Tile& tile, const Tensor* windows) const {
    constexpr int kWindow = 4;
    const int lanes = setting_.cpu_lanes();
    const Expr at = slot(tile);
    const auto back = [&](const Tensor* table, int length, int step) {
      Exprs terms;
      for (int i = 0; i < length; i += step) terms.push_back(read(table, at - i));
      return prefixes_of(terms).back();
    };
    // The results take the place of the terms.
    const Expr next =
        combine(combiner, read(tile.terms, at - lanes), back(windows, lanes, kWindow));
    const Expr last = read(tile.terms, tile.length + (kMargin - 1));
    return {margin(tile.terms, nothing()),
            margin(windows, nothing()),
            in_lanes(tile, {Store{windows, at, {back(tile.terms, kWindow, 1)}, {}}}),
            margin(tile.terms, read(tile.running, zero_)),
            in_lanes(tile, {Store{tile.terms, at, {next}, {}}, streamed(read(tile.terms, at))}),
            Store{tile.running, zero_, {last}, {}}};
  }

  /// Has `kernel` put each tile's terms in local memory, and run what `work` gives. Returns the
  /// tiles' `running`, which is `start` at first.
  const Tensor* for_each_tile(Kernel& kernel, Expr start,
                              llvm::function_ref<Statements(const Tile&)> work) {
    const Expr number = context.axis(ceil_div(parts_.end - parts_.begin, kScanTile));
    const Expr begin = parts_.begin + number * kScanTile;
    const Tile tile{setting_.add_local(kernel, type, kMargin + kScanTile + kBundle),
                    setting_.add_local(kernel, type, 1), begin,
                    max(0, min(kScanTile, parts_.end - begin))};
    const Expr term = cast(setting_.flatten(group.values)[0], type);
    Statements body{in_lanes(tile, {Store{tile.terms, slot(tile), {term}, {}}})};
    if (ordered)
      body.emplace_back(Store{tile.terms, tile.length + kMargin, Exprs(kBundle, nothing()), {}});
    llvm::append_range(body, work(tile));
    kernel.body.emplace_back(Store{tile.running, zero_, {start}, {}});
    kernel.body.emplace_back(serial_loop(number, zero_, number[1], 1, std::move(body)));
    return tile.running;
  }

  Expr slot(const Tile& tile) const { return x - tile.begin + kMargin; }

  Loop in_lanes(const Tile& tile, Statements body) const {
    return serial_loop(x, tile.begin, tile.begin + tile.length, setting_.cpu_lanes(),
                       std::move(body));
  }

  Loop margin(const Tensor* table, Expr value) const {
    const Expr i = context.axis(context.integer(kMargin));
    return serial_loop(i, zero_, i[1], setting_.cpu_lanes(), {Store{table, i, {value}, {}}});
  }

  Store streamed(Expr value) const {
    Store store = result(value);
    store.nontemporal = outgrows_cache(store.tensor, setting_);
    return store;
  }

  Exprs prefixes_in(const Tile& tile, Expr bundle) const {
    Exprs terms;
    for (int i = 0; i < kBundle; ++i)
      terms.push_back(read(tile.terms, bundle * kBundle + (kMargin + i)));
    return prefixes_of(terms);
  }

  Setting& setting_;
  Expr zero_;
  Expr width_;
  Pieces parts_;
  Exprs grid_;
  const Tensor* totals_ = nullptr;
};

Kernel serial_kernel(const Group& group, Setting& setting) {
  const Scanner scanner(group);
  Context& context = setting.context;
  const Expr x = scanner.x;
  const Expr zero = context.integer(0);
  const auto outer = llvm::ArrayRef<Expr>(group.axes).drop_back();
  const Expr row = context.axis(count_of(context, outer));
  const Pieces rows(row, max(1, kSerialBlock / max(1, x[1])));
  Kernel kernel = new_kernel(group, llvm::ArrayRef<Expr>(rows.piece), 1);
  const Tensor* running = setting.add_local(kernel, scanner.type, 1);
  const Expr total = read(running, zero);
  const Expr next = scanner.prefixes_of({total, setting.flatten(group.values)[0]}).back();
  Statements each = bind_axes(outer, row);
  each.emplace_back(Store{running, zero, {scanner.nothing()}, {}});
  each.emplace_back(
      serial_loop(x, x[0], x[1], 1, {Store{running, zero, {next}, {}}, scanner.result(total)}));
  kernel.body.emplace_back(serial_loop(row, rows.begin, rows.end, 1, std::move(each)));
  kernel.description = "scan, one term at a time";
  return kernel;
}

}  // namespace

Outcome serial_scan(const Request& request) {
  return request.accept_if(
      le(request.group.axes.back()[1], kMaxSerial), "its rows are long",
      [&](Expr) { return std::vector{serial_kernel(request.group, request.setting)}; });
}

Outcome scan(const Request& request) {
  return request.accept(PartScanner(request.group, request.setting).run());
}

}  // namespace detfuse::scheduler::cpu
