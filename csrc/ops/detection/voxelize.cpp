#include "csrc/detail/detection/cells.h"
#include "csrc/detail/gradient_rules.h"
#include "csrc/detail/join.h"
#include "csrc/ops/detection/lidar.h"
#include "ir/analysis/search.h"

namespace detfuse {
namespace {

using detail::Builder;
using detail::Cells;
using detail::Expr;
using detail::Exprs;
using detail::Indices;
using detail::lookup;
using detail::Source;

/// So many cells, over all samples, can be numbered in an int64.
constexpr double kMaxCells = 0x1p62;

Builder builder_for(std::string_view op, const Clouds& clouds) {
  const List* list = std::get_if<List>(&clouds);
  return list != nullptr ? Builder::of_list(op, *list) : Builder(op, std::get<Value>(clouds));
}

DType type_of(const Clouds& clouds) {
  return std::visit([](const auto& given) { return given.dtype(); }, clouds);
}

/// The points of a call, in either form, and their cells.
class Cloud {
 public:
  Cloud(Builder& b, const Clouds& clouds, const detail::Grid& grid) : grid_(grid) {
    if (const List* list = std::get_if<List>(&clouds)) {
      if (list->item_rank() != 2) {
        b.fail<ShapeError>("each of a list of clouds must be [P, F], got rank ", list->item_rank());
      }
      detail::JoinedRows rows = join_rows(b, *list);
      points = std::move(rows.joined);
      owner = std::move(rows.owner);
      cells.shape.push_back(b.uniform_integer(list->length(), "the number of clouds"));
    } else {
      points = b.tensor(std::get<Value>(clouds));
    }
    require_points(b, points);
    cells.shape.append(grid.cells.rbegin(), grid.cells.rend());
    coors = b.map({size(), b.integer(std::ssize(cells.shape))},
                  [&](Indices at) { return pick(at[1], locate(at[0]).row); });
    number_cells(b);
  }

  Expr size() const { return points.shape[0]; }
  Expr samples() const { return cells.shape[0]; }

  Source points;
  /// For a list, the sample of each point.
  std::optional<Source> owner;
  Source coors;
  Cells cells;

 private:
  struct Location {
    Expr inside;
    Exprs row;
  };

  Location locate(Expr point) const {
    const detail::Triple position = position_of(points, point);
    Location location{point->context->boolean(true), {}};
    for (size_t axis = 3; axis-- > 0;) {
      const DType type = position[axis]->type;
      const Expr cell =
          (position[axis] - cast(grid_.low[axis], type)) / cast(grid_.size[axis], type);
      location.inside = location.inside & ge(cell, 0) & lt(cell, cast(grid_.cells[axis], type));
      location.row.push_back(cast(cell, DType::Int32));
    }
    for (Expr& entry : location.row) entry = select(location.inside, entry, literal(entry, -1));
    if (owner) location.row.insert(location.row.begin(), cast((*owner)(point), DType::Int32));
    return location;
  }

  /// One key does for all columns: the cell's row-major number.
  void number_cells(Builder& b) {
    Expr estimate = b.context().real(1, DType::Float64);
    for (const Expr limit : cells.shape) estimate = estimate * cast(limit, DType::Float64);
    b.require(le(estimate, kMaxCells), "the grid must have at most 2^62 cells, got ", cells.shape);
    const Expr total = product(b.context(), cells.shape);
    const DType type =
        total->range.within(ir::Interval::of(DType::Int32)) ? DType::Int32 : DType::Int64;
    cells.nowhere = cast(total, type);
    cells.most = min(size(), total);
    cells.keys = {b.map(size(), [&](Indices at) {
      const Location location = locate(at[0]);
      Expr number = b.context().integer(0, type);
      for (const auto [entry, limit] : llvm::zip(location.row, cells.shape)) {
        number = number * cast(limit, type) + cast(entry, type);
      }
      return select(location.inside, number, cells.nowhere);
    })};
  }

  detail::Grid grid_;
};

/// The voxels that are kept, of all those that have been numbered in the order of their first
/// points.
struct Kept {
  Expr count;
  /// The number of each, unless they are just the first ones.
  std::optional<Source> numbers;
};

/// `opened` says for each point how many voxels have their first point at or before it.
Kept first_of_each_sample(Builder& b, const Cloud& cloud, const Source& opened, Expr limit) {
  const auto before = [&](Expr point) { return cast(lookup(opened, point - 1), DType::Int64); };
  ir::Program& program = b.trace().program;
  limit = min(limit, cloud.cells.most);
  if (!cloud.owner) return {program.add_count(b.op(), before(cloud.size()), limit), {}};
  const Expr samples = cloud.samples();
  const auto first = [&](Expr sample) { return before(count_up_to(*cloud.owner, sample - 1)); };
  const Source firsts = b.map(samples + 1, [&](Indices at) { return first(at[0]); });
  const detail::RowGroups groups(
      b, b.map(samples, [&](Indices at) { return min(limit, firsts(at[0] + 1) - firsts(at[0])); }));
  const Expr count =
      program.add_count(b.op(), groups.start(samples), min(cloud.cells.most, samples * limit));
  return {count, b.map(count, [&](Indices at) {
            const Expr sample = groups.image_of(at[0]);
            return lookup(firsts, sample) + (at[0] - groups.start(sample));
          })};
}

}  // namespace

Value dynamic_voxelize(const Clouds& points, const std::vector<Value>& voxel_size,
                       const std::vector<Value>& point_cloud_range) {
  Builder b = builder_for("dynamic_voxelize", points);
  const Cloud cloud(b, points, detail::Grid(b, voxel_size, point_cloud_range, type_of(points)));
  b.trace().memo<Cells>(cloud.coors.tensor, [&] { return cloud.cells; });
  return b.value(cloud.coors);
}

Voxels voxelize(const Clouds& points, const std::vector<Value>& voxel_size,
                const std::vector<Value>& point_cloud_range, const Value& max_num_points,
                const Value& max_voxels) {
  Builder b = builder_for("voxelize", points);
  const Cloud cloud(b, points, detail::Grid(b, voxel_size, point_cloud_range, type_of(points)));
  const Expr slots = max(0, detail::limit_argument(b, max_num_points, "max_num_points"));
  const Expr limit = max(0, detail::limit_argument(b, max_voxels, "max_voxels"));
  detail::Runs runs(b, cloud.cells);

  // A voxel's first point is marked with the place of its run. Other points stay negative.
  const Expr place = b.domain(cloud.size())[0];
  const Source marks = b.source(
      b.context().scatter(b.op(), cloud.size(), place, ir::Combiner::Max, cast(place, DType::Int32),
                          runs.starts_at(place) & ~runs.is_dropped(place), runs.point_at(place),
                          ir::Tensor::Items::Distinct));
  // The marks did not wait for this pass, which spares the searches below a gather at each step.
  runs.keep_keys_in_order(b);
  const Source opened =
      detail::running_count(b, cloud.size(), [&](Expr point) { return ge(marks(point), 0); });
  const Kept kept = first_of_each_sample(b, cloud, opened, limit);

  const auto marks_of_first = [&](Expr count, ir::Tensor::Items items) {
    const Expr point = b.domain(cloud.size())[0];
    return b.source(b.context().scatter(b.op(), count, point, ir::Combiner::Max, marks(point),
                                        ge(marks(point), 0), cast(opened(point), DType::Int64) - 1,
                                        items));
  };
  Source starts;
  if (kept.numbers) {
    const Source all = marks_of_first(cloud.cells.most, ir::Tensor::Items::Distinct);
    starts = b.map(kept.count, [&](Indices voxel) { return lookup(all, (*kept.numbers)(voxel)); });
  } else {
    starts = marks_of_first(kept.count, ir::Tensor::Items::OneEach);
  }
  const auto start_of = [&](Expr voxel) {
    return clamp(cast(starts(voxel), DType::Int64), b.integer(0), cloud.size());
  };
  const Source counts = b.map(kept.count, [&](Indices at) {
    const Expr start = start_of(at[0]);
    const Expr most = min(slots, cloud.size());
    const auto belongs = [&](Expr slot, Expr) { return runs.same_cell(start, start + slot); };
    return cast(ir::count_leading(min(most, cloud.size() - start), most, belongs), DType::Int32);
  });

  const auto is_filled = [&](Indices at) { return lt(at[1], cast(counts(at[0]), DType::Int64)); };
  const auto point_in = [&](Indices at) {
    return runs.point_at(select(is_filled(at), start_of(at[0]) + at[1], b.integer(-1)));
  };
  const Source voxels = b.map({kept.count, slots, cloud.points.shape[1]}, [&](Indices at) {
    // An empty slot reads nothing, and the outer select lets a schedule skip it altogether.
    const Expr element = lookup(cloud.points, {point_in(at), at[2]});
    return select(is_filled(at), element, literal(element, 0));
  });
  b.with_gradient(voxels, [&] {
    const Exprs shape{kept.count, slots};
    const Exprs slot = b.domain(shape);
    const Source numbers = b.source(b.context().scatter(
        b.op(), cloud.size(), slot, ir::Combiner::Max, ravel(b.context(), slot, shape),
        is_filled(slot), point_in(slot), ir::Tensor::Items::Distinct));
    return placed(b, voxels.shape, cloud.points, [&](Indices at) {
      return detail::followed_by(unravel(max(-1, numbers(at[0])), shape), at[1]);
    });
  });
  const Value coors = b.map_value({kept.count, cloud.coors.shape[1]}, [&](Indices at) {
    return pick(at[1], runs.row_at(start_of(at[0])));
  });
  return {b.value(voxels), coors, b.value(counts)};
}

}  // namespace detfuse
