#include "csrc/detail/detection/cells.h"

#include "ir/analysis/search.h"

namespace detfuse::detail {
namespace {

Exprs reals(Builder& b, const std::vector<Value>& given, size_t count, std::string_view what) {
  if (given.size() != count) {
    b.fail<ShapeError>(what, " must have ", count, " entries, got ", given.size());
  }
  Exprs result;
  for (const Value& x : given) result.push_back(cast(b.uniform(x, what), DType::Float64));
  return result;
}

}  // namespace

Grid::Grid(Builder& b, const std::vector<Value>& voxel_size,
           const std::vector<Value>& point_cloud_range, DType points) {
  const Exprs sizes = reals(b, voxel_size, 3, "voxel_size");
  const Exprs ends = reals(b, point_cloud_range, 6, "point_cloud_range");
  const auto stored = [points](Expr x) { return cast(x, coordinate_type(points)); };
  for (size_t axis = 0; axis < 3; ++axis) {
    size[axis] = sizes[axis];
    low[axis] = ends[axis];
    b.require(gt(stored(size[axis]), 0), "voxel_size must be positive, got ", sizes);
    // Halves round up. Adding one in float64 is exact for a float32 quotient.
    const Expr quotient = (stored(ends[axis + 3]) - stored(low[axis])) / stored(size[axis]);
    const Expr rounded = floor(cast(quotient, DType::Float64) + 0.5);
    b.require(ge(rounded, 1) & le(rounded, INT32_MAX), "point_cloud_range ", ends,
              " must span 1 to 2^31 - 1 voxels along ", std::string_view("xyz").substr(axis, 1),
              ", but spans ", quotient, " of size ", size[axis]);
    cells[axis] = max(1, cast(cast(rounded, DType::Int32), DType::Int64));
  }
}

void require_points(Builder& b, const Source& points) {
  if (points.type() == DType::Bool) b.fail<DTypeError>("points must hold numbers, got bool");
  b.require(points.rank() == 2 ? ge(points.shape[1], 3) : b.context().boolean(false),
            "points must be [P, F] with x, y and z first, got ", points.shape);
}

Triple position_of(const Source& points, Expr point) {
  const auto along = [&](int axis) {
    return cast(points({point, literal(point, axis)}), coordinate_type(points.type()));
  };
  return {along(0), along(1), along(2)};
}

Source coordinates(Builder& b, const Value& coors, Expr rows, std::string_view rows_of) {
  const Source given = b.tensor(coors);
  if (!is_integer(given.type())) b.fail<DTypeError>("coors must be integers, got ", given.type());
  const auto has_columns = [&](int count) { return has_shape(given, {Expr(), b.integer(count)}); };
  b.require(has_columns(3) | has_columns(4), "coors must be [N, 3] or [N, 4], got ", given.shape);
  b.require(eq(given.shape[0], rows), "coors must have a row for each of the ", rows, " rows of ",
            rows_of, ", got ", given.shape);
  b.require(le(rows, INT32_MAX), rows_of, " must have fewer than 2^31 rows, got ", rows);
  const int64_t columns = b.specialize(given.shape[1], "the number of columns of coors").bits;
  return {given.context, given.tensor, {b.trace().resolve(rows), b.integer(columns)}};
}

Exprs row_of(const Source& coors, Expr row) {
  Exprs result;
  for (int64_t column = 0; column < coors.shape[1]->imm; ++column) {
    result.push_back(coors({row, literal(row, column)}));
  }
  return result;
}

Expr is_dropped(const Source& coors, Expr row) {
  Expr dropped = coors.context->boolean(false);
  for (const Expr entry : row_of(coors, row)) dropped = dropped | lt(entry, 0);
  return dropped;
}

Cells Cells::of_rows(Builder& b, const Source& coors) {
  const Expr points = coors.shape[0];
  Cells cells{{}, b.context().boolean(true), points, {}};
  cells.keys.push_back(b.map(points, [&](Indices at) { return is_dropped(coors, at[0]); }));
  for (int64_t column = 0; column < coors.shape[1]->imm; ++column) {
    cells.keys.push_back(b.map(points, [&](Indices at) {
      const Expr entry = coors({at[0], b.integer(column)});
      return select(is_dropped(coors, at[0]), literal(entry, 0), max(0, entry));
    }));
  }
  return cells;
}

Exprs Cells::row_of_number(Expr number) const {
  // As remainders, these are known to be within the grid, which can prove a later bounds check.
  Exprs row;
  number = max(0, number);
  for (const Expr limit : llvm::reverse(shape)) {
    row.insert(row.begin(), cast(number % cast(limit, number->type), DType::Int32));
    number = number / cast(limit, number->type);
  }
  return row;
}

Runs::Runs(Builder& b, Cells cells, Expr used)
    : cells_(std::move(cells)), used_(used ? used : b.context().boolean(true)) {
  order_ = sorted(b, cells_.points(), [&](Indices point) {
             Exprs keys;
             for (const Source& key : cells_.keys) keys.push_back(key(point));
             return keys;
           }).table;
}

void Runs::keep_keys_in_order(Builder& b) {
  for (size_t i = 0; i < cells_.keys.size(); ++i)
    cells_.keys[i] = b.map(cells_.points(), [&](Indices place) { return key_at(place[0], i); });
  by_place_ = true;
}

Expr Runs::point_at(Expr place) const {
  const Expr none = literal(place, -1);
  const Expr points = cells_.points();
  return clamp(order_(place, used_ & in_range(place, points), none), none, points - 1);
}

Expr Runs::key_at(Expr place, size_t key) const {
  const Expr at = by_place_ ? place : point_at(place);
  return cells_.keys[key](at, used_ & in_range(at, cells_.points()));
}

Expr Runs::same_cell(Expr place, Expr other) const {
  Expr same = place->context->boolean(true);
  for (size_t i = 0; i < cells_.keys.size(); ++i)
    same = same & eq(key_at(place, i), key_at(other, i));
  return same;
}

Expr Runs::is_dropped(Expr place) const { return eq(key_at(place), cells_.nowhere); }

Expr Runs::starts_at(Expr place) const { return eq(place, 0) | ~same_cell(place, place - 1); }

Exprs Runs::row_at(Expr place) const {
  if (!cells_.shape.empty()) return cells_.row_of_number(key_at(place));
  Exprs row;
  for (size_t i = 1; i < cells_.keys.size(); ++i) row.push_back(key_at(place, i));
  return row;
}

Source running_count(Builder& b, Expr count, llvm::function_ref<Expr(Expr)> test) {
  const Exprs at = b.domain(count);
  const Expr one = cast(test(at[0]), DType::Int32);
  return b.source(b.context().scan(b.op(), at, ir::Combiner::Sum, one));
}

Expr count_up_to(const Source& rising, Expr value) {
  const Expr length = rising.shape[0];
  return ir::count_leading(length, length, [&](Expr position, Expr) {
    return le(lookup(rising, position), cast(value, rising.type()));
  });
}

}  // namespace detfuse::detail
