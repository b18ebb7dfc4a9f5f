#include "csrc/detail/detection/selection.h"

#include <limits>

#include "ir/analysis/search.h"

namespace detfuse::detail {

Expr not_a_number(Builder& b, DType type) {
  return b.context().real(std::numeric_limits<double>::quiet_NaN(), type);
}

Candidate clipped_candidate(const Box& whole, const Source& sizes, Expr image, Expr least,
                            Expr likely, Expr label) {
  const Box box =
      whole.clipped(sizes({image, literal(image, 0)}), sizes({image, literal(image, 1)}));
  return {box, whole.is_finite() & likely & ge(box.width(), least) & ge(box.height(), least),
          cast(label, DType::Int32)};
}

Candidates::Candidates(Builder& b, Indices shape, llvm::function_ref<Candidate(Indices)> candidate,
                       bool inclusive)
    : inclusive_(inclusive) {
  const Exprs axes = b.domain(shape);
  const Candidate each = candidate(axes);
  const auto store = [&](Expr field) {
    return b.map(shape, [&](Indices at) { return substitute(field, axes, at); });
  };
  const Box& box = each.box;
  llvm::transform(box.corners(), corners_.begin(), store);
  const Expr width = side(box.x1, box.x2, inclusive);
  const Expr height = side(box.y1, box.y2, inclusive);
  const Expr zoom = zoom_for_area(width, height);
  zooms_ = store(zoom);
  areas_ = store(zoomed_area(width, height, zoom));
  eligible_ = store(each.eligible);
  if (each.label) labels_ = store(each.label);
}

Expr Candidates::iou(Indices one, Indices other) const {
  const auto shared = [&](const Source& from, const Source& to) {
    const Expr length =
        side(greater(from(one), from(other)), lesser(to(one), to(other)), inclusive_);
    return greater(length, literal(length, 0));
  };
  const auto own = [&](const Source& from, const Source& to) {
    return side(from(other), to(other), inclusive_);
  };
  // All areas are at the zoom of `one`.
  const auto area_by = [&](const auto& length) {
    return zoomed_area(length(corners_[0], corners_[2]), length(corners_[1], corners_[3]),
                       zooms_(one));
  };
  const Expr overlap = area_by(shared);
  return overlap / (areas_(one) + area_by(own) - overlap);
}

Expr Candidates::corner(Indices at, Expr column) const {
  return pick(column, Box::of([&](int i) { return lookup(corners_[i], at); }).corners());
}

Value Candidates::boxes(Builder& b, const KeptRows& kept) const {
  return kept.each(b, b.integer(4),
                   [&](Indices origin, Indices column) { return corner(origin, column[0]); });
}

Positions Candidates::nms(Builder& b, Expr iou_threshold, Expr limit) const {
  const auto conflict = [&](Indices earlier, Indices later) {
    const Expr ratio = iou(earlier, later);
    const Expr overlaps = gt(ratio, cast(iou_threshold, ratio->type));
    return labels_ ? eq((*labels_)(earlier), (*labels_)(later)) & overlaps : overlaps;
  };
  const Core core(cast(iou_threshold, zooms_.type()));
  const auto extents = [&](Indices at) {
    Exprs ends, lengths;
    for (const size_t axis : {0, 1}) {
      const Expr from = corners_.at(axis)(at);
      const Expr to = corners_.at(axis + 2)(at);
      const Expr length = lengths.emplace_back(side(from, to, inclusive_));
      const Expr inset = fma(core.share, length, -core.slack);
      ends.append({from + inset, to - (inclusive_ ? inset - 1 : inset)});
    }
    // An empty box, as padding is, overlaps nothing. So it is put where it meets no other.
    const Expr nowhere = literal(ends[0], std::numeric_limits<double>::infinity());
    ends[0] = select(gt(lesser(lengths[0], lengths[1]), 0), ends[0],
                     select(lt(core.slack, nowhere), nowhere, -nowhere));
    return ends;
  };
  return suppress(b, eligible_.shape, conflict, eligible_, limit, extents);
}

Positions Candidates::all(Builder& b) const {
  const Positions order =
      sorted(b, eligible_.shape, [&](Indices at) { return Exprs{~eligible_(at)}; });
  const Source table = b.map(order.shape(), [&](Indices at) {
    return select(lookup(eligible_, with_last(at, order(at))), order(at), b.integer(-1));
  });
  return {table, order.range};
}

RowGroups::RowGroups(Builder& b, const Source& counts) {
  const Exprs image = b.domain(counts.shape);
  const Expr count = cast(counts(image), DType::Int64);
  ends = b.source(b.context().scan(b.op(), image, ir::Combiner::Sum, count));
}

Expr RowGroups::image_of(Expr row) const {
  const Expr last = max(0, ends.shape[0] - 1);
  return ir::count_leading(last, last, [&](Expr image, Expr) { return le(start(image + 1), row); });
}

RowGroups checked_groups(Builder& b, const Source& counts, Expr rows, std::string_view what) {
  if (!is_integer(counts.type()))
    b.fail<DTypeError>("counts must be integers, got ", counts.type());
  if (counts.rank() != 1) b.fail<ShapeError>("counts must be [B], got ", counts.shape);
  const auto given = [&](Indices image) { return cast(counts(image), DType::Int64); };
  // The cap keeps the running total from wrapping.
  const RowGroups groups(b, b.map(counts.shape, [&](Indices image) {
    return clamp(given(image), b.integer(0), rows);
  }));

  ir::Check check;
  check.axes = b.domain(counts.shape);
  const Expr count = given(check.axes);
  const Expr start = groups.start(check.axes[0]);
  check.ok = ge(count, 0) & le(count, rows - start);
  check.value = select(lt(count, 0), count, start + (count - 1));
  check.size = rows;
  check.subject = "the last row of counts[";
  check.target = what;
  check.unit = "rows";
  b.check(std::move(check));
  return groups;
}

KeptRows::KeptRows(Builder& b, const Positions& kept, Layout layout)
    : counts_(count_kept(b, kept)), batch_(kept.shape()[0]), positions_(kept) {
  if (layout == Layout::Padded) return;
  const RowGroups groups(b, counts_);
  const Expr size =
      b.trace().program.add_count(b.op(), groups.start(batch_), batch_ * kept.shape()[1]);
  // Neither table reads the other, so that one kernel makes both.
  images_ = b.map(size, [&](Indices row) { return groups.image_of(row[0]); });
  positions_.table = b.map(size, [&](Indices row) {
    const Expr image = groups.image_of(row[0]);
    return kept({image, row[0] - groups.start(image)});
  });
}

Value KeptRows::each(Builder& b, Indices inner,
                     llvm::function_ref<Expr(Indices, Indices)> field) const {
  Exprs shape = positions_.shape();
  shape.append(inner.begin(), inner.end());
  return b.map_value(shape, [&](Indices at) {
    const Indices row = at.drop_back(inner.size());
    const Expr image = images_ ? clamp((*images_)(row), b.integer(0), batch_ - 1) : row[0];
    const Expr value = field({image, positions_(row)}, at.take_back(inner.size()));
    return images_ ? value : select(ge(positions_(row), 0), value, literal(value, 0));
  });
}

}  // namespace detfuse::detail
