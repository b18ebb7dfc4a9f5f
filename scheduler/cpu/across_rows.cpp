#include <llvm/ADT/SetVector.h>

#include "ir/core/rewrite.h"
#include "ir/passes/bounds.h"
#include "scheduler/analysis/reductions.h"
#include "scheduler/cpu/schedules.h"
#include "scheduler/cpu/write_out.h"

namespace detfuse::scheduler::cpu {

using namespace ir;

namespace {

/// A block takes this many registers of rows, which share the arithmetic of each step.
constexpr int kRegistersOfRows = 4;
/// With fewer rows, most lanes would be idle.
constexpr int64_t kLeastRows = 32;
/// The longest row that it keeps, so that all of them stay in a core's cache.
constexpr int64_t kMaxLength = 2048;
/// Rows are transposed this many columns at a time.
constexpr int64_t kColumns = 64;

/// A loop over a range of each row. A table gives a range for each column of the result.
struct RowRanges {
  Expr step;
  /// All that the loop reads of a row: an expression of the rows' axes and of `step` alone.
  Expr element;
  /// Uniform. `step` is always below it.
  Expr length;
};

std::optional<RowRanges> find_ranges(const Group& group, const Setting& setting) {
  const Expr x = group.axes.back();
  const llvm::ArrayRef<Expr> rows = llvm::ArrayRef<Expr>(group.axes).drop_back();
  const Exprs loops = outer_reductions(group.values, group.axes);
  if (loops.size() != 1) return std::nullopt;
  const Expr step = loops[0][0];
  const auto is_load = [](Expr e) { return e.is(Op::Load); };
  if (!step.uses(x) || uses_any(step, rows) || llvm::none_of(nodes_of(step), is_load))
    return std::nullopt;

  // The parts that differ between rows must be free of `x`, once a plain column stands for `step`.
  const Expr column = setting.context.axis(setting.context.integer(kMaxLength));
  llvm::SetVector<Expr> parts;
  Rewriter search(setting.context, [&](Expr e, Rewriter&) {
    if (!uses_any(e, rows)) return e;
    const bool weighs = e.is(Op::Mul) && uses_any(e[0], rows) != uses_any(e[1], rows);
    const bool is_element = e.uses(step) && is_float(e->type) && !weighs && !e.is(Op::Reduce) &&
                            !e.is(Op::Fold) && !substitute(e, step, column).uses(x);
    if (!is_element && !e.is(Op::Var)) return Expr();
    parts.insert(e);
    return e;
  });
  search(group.values);
  const auto is_known = [&](Expr var) {
    return var == step || llvm::is_contained(group.axes, var);
  };
  if (parts.size() != 1 || parts[0]->type != DType::Float32 ||
      !llvm::all_of(parts[0]->vars, is_known))
    return std::nullopt;

  for (const Expr e : nodes_of(parts[0])) {
    if (!is_load(e) || e->tensor->is_list() || !e.uses(step)) continue;
    const Expr length = e->tensor->shape.back();
    if (Access(e).indices.back() == step && setting.layouts.step(e, step) == 1 &&
        inside(setting.facts, e->vars).proves(in_range(step, length))) {
      return RowRanges{step, parts[0], length};
    }
  }
  return std::nullopt;
}

Kernel across_rows_kernel(const Group& group, const RowRanges& ranges, Setting& setting) {
  Context& context = setting.context;
  const Expr zero = context.integer(0);
  const int side = setting.cpu_lanes();
  const int lanes = kRegistersOfRows * side;
  const Expr x = group.axes.back();
  const llvm::ArrayRef<Expr> row_axes = llvm::ArrayRef<Expr>(group.axes).drop_back();
  const Pieces rows(context.axis(count_of(context, row_axes)), context.integer(lanes));
  Kernel kernel = new_kernel(group, llvm::ArrayRef<Expr>(rows.piece), 1);
  const DType type = ranges.element->type;
  const Tensor* by_rows = setting.add_local(kernel, type, lanes * kColumns);
  const Tensor* by_columns = setting.add_local(kernel, type, (kMaxLength + side) * lanes);
  const Tensor* results = setting.add_local(kernel, group.outputs[0]->type, kColumns * lanes);

  // Lanes past the last row repeat it.
  const Expr column = context.axis(min(ranges.length, kMaxLength));
  const Pieces columns(column, context.integer(kColumns));
  const Expr lane = context.axis(context.integer(lanes));
  const Expr element = setting.flatten(substitute(ranges.element, ranges.step, column))[0];
  const Expr place = column - columns.begin;
  Statements fill = bind_axes(row_axes, min(rows.begin + lane, rows.end - 1));
  fill.emplace_back(serial_loop(column, columns.begin, columns.end, side,
                                {Store{by_rows, lane * kColumns + place, {element}, {}}}));
  const Expr square = context.axis(context.integer(kRegistersOfRows));
  const Expr within = context.axis(context.integer(kColumns));
  Exprs pieces;
  for (int i = 0; i < side; ++i)
    pieces.push_back(read(by_rows, (square * side + i) * kColumns + within));
  const Store turn{by_columns, (columns.begin + within) * lanes + square * side, pieces, {}};
  const Expr whole_squares = ceil_div(columns.end - columns.begin, side) * side;
  kernel.body.emplace_back(
      serial_loop(columns.piece, zero, columns.piece[1], 1,
                  {serial_loop(lane, zero, lane[1], 1, std::move(fill)),
                   serial_loop(square, zero, square[1], 1,
                               {serial_loop(within, zero, whole_squares, side, {turn})})}));

  // The element goes back in as a Load, so that it follows the loop when that is rebuilt.
  const Tensor* stand_in = context.buffer("rows", type, {column[1], lane[1]});
  Rewriter from_columns(context);
  from_columns.replace(ranges.element, load(context, stand_in, {ranges.step, lane}));
  Rewriter in_local(context, [&](Expr e, Rewriter& self) {
    return e.is(Op::Read) && e->tensor == stand_in ? read(by_columns, self(offset_of(e))) : Expr();
  });
  const Expr value = in_local(setting.flatten(from_columns(group.values[0]))[0]);

  const Pieces outputs(x, context.integer(kColumns));
  const Loop compute =
      serial_loop(x, outputs.begin, outputs.end, 1,
                  {serial_loop(lane, zero, lane[1], lanes,
                               {Store{results, (x - outputs.begin) * lanes + lane, {value}, {}}})});
  const Tensor* columns_buffer = nullptr;
  const Statement write = transpose_out({.local = results,
                                         .start = zero,
                                         .pitch = lanes,
                                         .most_rows = kColumns,
                                         .rows = outputs.end - outputs.begin,
                                         .columns = rows.end - rows.begin,
                                         .out = group.outputs[0],
                                         .offset = rows.begin * x[1] + outputs.begin,
                                         .stride = x[1]},
                                        columns_buffer, kernel, setting);
  kernel.body.emplace_back(serial_loop(outputs.piece, zero, outputs.piece[1], 1, {compute, write}));
  kernel.description = "across rows: " + std::to_string(lanes) + " lanes, each with a row";
  return kernel;
}

}  // namespace

Outcome across_rows(const Request& request) {
  const Group& group = request.group;
  Setting& setting = request.setting;
  const Tensor* out = group.outputs[0];
  const bool is_plain =
      group.outputs.size() == 1 && group.axes.size() > 1 && group.axes == group.indices &&
      setting.layouts.offset(out, group.axes) == Layouts().offset(out, group.axes);
  const std::optional<RowRanges> ranges = is_plain ? find_ranges(group, setting) : std::nullopt;
  if (!ranges) return request.decline("no table gives its loop the same ranges in all rows");
  const Expr rows = count_of(setting.context, llvm::ArrayRef<Expr>(group.axes).drop_back());
  return request.accept_if(ge(rows, kLeastRows) & le(ranges->length, kMaxLength),
                           "its rows are too few, or too long for the cache", [&](Expr) {
                             return std::vector{across_rows_kernel(group, *ranges, setting)};
                           });
}

}  // namespace detfuse::scheduler::cpu
