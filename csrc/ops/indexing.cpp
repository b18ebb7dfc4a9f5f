#include "csrc/ops/indexing.h"

#include <array>

#include "csrc/detail/subscript.h"

namespace detfuse {
namespace {

using detail::Builder;
using detail::Expr;
using detail::Exprs;
using detail::Indices;
using detail::Source;
using detail::with;

/// Reads one tensor at indices that come from data, under one `out_of_range` rule.
class Reader {
 public:
  /// With `wraps`, negative indices count from the end.
  Reader(Builder& b, Source x, std::string_view out_of_range, const Value& fill, bool wraps)
      : b_(b),
        x_(std::move(x)),
        rule_(
            static_cast<Rule>(b.option("out_of_range", out_of_range, {"raise", "clamp", "fill"}))),
        fill_(b.element(rule_ == Rule::Raise ? Value(0) : fill, x_.type(), "fill")),
        mask_(b.context().boolean(true)),
        wraps_(wraps) {}

  /// Declares `index` as a tensor of indices into `axis`, and adds its check.
  void declare(const Source& index, size_t axis) {
    require_index_type(index.type());
    if (rule_ != Rule::Raise) return;
    ir::Check check;
    check.axes = b_.domain(index.shape);
    check.value = cast(index(check.axes), DType::Int64);
    check.size = x_.shape[axis];
    check.ok = ge(check.value, wraps_ ? -check.size : b_.integer(0)) & lt(check.value, check.size);
    check.wraps = wraps_;
    check.subject = "index[";
    check.target = "input";
    check.unit = "elements on axis " + std::to_string(axis);
    b_.check(std::move(check));
  }

  void require_index_type(DType type) const {
    if (type == DType::Int32 || type == DType::Int64) return;
    b_.fail<DTypeError>("indices must be int32 or int64, got ", type,
                        is_float(type) ? "" : "; a mask would give a size that depends on data");
  }

  /// Where to read for `index`. One that was not `declared` is left to the load's own check.
  Expr position(Expr index, size_t axis, bool declared = true) {
    const Expr size = x_.shape[axis];
    index = cast(index, DType::Int64);
    if (wraps_) index = detail::wrapped(index, size);
    if (rule_ == Rule::Clamp) {
      mask_ = mask_ & gt(size, 0);
      return clamp(index, b_.integer(0), size - 1);
    }
    if (declared || rule_ == Rule::Fill) mask_ = mask_ & in_range(index, size);
    return index;
  }

  /// Where to read for element `i` of a slice.
  Expr position(const detail::Stride& stride, Expr i, size_t axis) {
    mask_ = mask_ & stride.mask(i, x_.shape[axis]);
    return stride(i);
  }

  Expr read(Indices positions) const { return x_(positions, mask_, fill_); }

 private:
  enum class Rule : uint8_t { Raise, Clamp, Fill };

  Builder& b_;
  Source x_;
  Rule rule_;
  Expr fill_;
  Expr mask_;
  bool wraps_;
};

Source with_an_axis(Builder& b, const Value& x) {
  const Source input = b.tensor(x);
  if (input.rank() == 0) b.fail<ShapeError>("input must have an axis, got a scalar");
  return input;
}

/// `indices` with full slices in place of the ellipsis, or at the end.
std::vector<Index> completed(Builder& b, std::vector<Index> indices, const Source& x) {
  const auto is_ellipsis = [](const Index& i) { return std::holds_alternative<Ellipsis>(i); };
  const size_t used = llvm::count_if(indices, [](const Index& i) {
    return std::holds_alternative<Value>(i) || std::holds_alternative<Slice>(i);
  });
  if (used > x.rank()) b.fail<ShapeError>("too many indices for shape ", x.shape, ", got ", used);
  if (llvm::count_if(indices, is_ellipsis) > 1) b.fail<ArgumentError>("more than one ellipsis");
  auto gap = llvm::find_if(indices, is_ellipsis);
  if (gap != indices.end()) gap = indices.erase(gap);
  indices.insert(gap, x.rank() - used, Slice{});
  return indices;
}

/// One element, inside the body of a primitive.
Value element_at(Builder& b, const Source& x, const std::vector<Index>& indices, Reader& reader) {
  Exprs positions;
  for (const Index& entry : indices) {
    const Value* index = std::get_if<Value>(&entry);
    if (index == nullptr || index->rank() > 0) {
      b.fail<ArgumentError>("with a loop index in a subscript, each of the ", x.rank(),
                            " axes needs one integer");
    }
    const size_t axis = positions.size();
    positions.push_back(index->is_uniform()
                            ? resolve_integer(b, *index, x, axis)
                            : reader.position(b.index(*index, "an index"), axis, false));
  }
  return b.value(reader.read(positions));
}

/// A subscript, sorted by kind of entry.
struct Subscript {
  struct Range {
    size_t axis;
    /// Its place among `sizes`.
    size_t place;
    detail::Stride stride;
  };

  Subscript(Builder& b, const Source& x, const std::vector<Index>& indices) : fixed(x.rank()) {
    size_t axis = 0;
    std::optional<size_t> run;
    for (const Index& entry : indices) {
      if (std::holds_alternative<NewAxis>(entry)) {
        sizes.push_back(b.integer(1));
        continue;
      }
      if (const Slice* range = std::get_if<Slice>(&entry)) {
        ranges.push_back({axis, sizes.size(), resolve_slice(b, *range, x.shape[axis])});
        sizes.push_back(ranges.back().stride.count);
      } else if (const Value& index = std::get<Value>(entry); index.is_uniform()) {
        fixed[axis] = resolve_integer(b, index, x, axis);
      } else {
        tensors.push_back(b.tensor(index));
        tensor_axes.push_back(axis);
        if (index.rank() > 0) {
          place = run.value_or(sizes.size()) == sizes.size() ? sizes.size() : 0;
          run = run.value_or(sizes.size());
        }
      }
      ++axis;
    }
  }

  /// By axis of the input: its plain integer, or null.
  Exprs fixed;
  std::vector<Range> ranges;
  std::vector<Source> tensors;
  std::vector<size_t> tensor_axes;
  /// The result's sizes, but for those of the index tensors.
  Exprs sizes;
  /// Where those go: in place if no slice or new axis splits the tensors, else first.
  size_t place = 0;
};

}  // namespace

Value gather(const Value& x, int64_t dim, const Value& index, std::string_view out_of_range,
             const Value& fill) {
  Builder b("gather", {x, index});
  const Source input = with_an_axis(b, x);
  const Source indices = b.tensor(index);
  const size_t axis = b.axis(dim, input.rank());
  if (indices.rank() != input.rank()) {
    b.fail<ShapeError>("index must have the rank of input ", input.shape, ", got ", indices.shape);
  }
  for (size_t other = 0; other < input.rank(); ++other) {
    if (other == axis) continue;
    b.require(le(indices.shape[other], input.shape[other]), "index must be no larger than input ",
              input.shape, " except on axis ", axis, ", got ", indices.shape);
  }
  Reader reader(b, input, out_of_range, fill, false);
  reader.declare(indices, axis);
  return b.map_value(indices.shape, [&](Indices at) {
    return reader.read(with(at, axis, reader.position(indices(at), axis)));
  });
}

Value index_select(const Value& x, int64_t dim, const Value& index, std::string_view out_of_range,
                   const Value& fill) {
  Builder b("index_select", {x, index});
  const Source input = with_an_axis(b, x);
  const Source indices = b.tensor(index);
  const size_t axis = b.axis(dim, input.rank());
  if (indices.rank() > 1) b.fail<ShapeError>("index must be a vector, got ", indices.shape);
  Reader reader(b, input, out_of_range, fill, false);
  reader.declare(indices, axis);
  const Expr count = ir::product(b.context(), indices.shape);
  return b.map_value(with(input.shape, axis, count), [&](Indices at) {
    const Expr chosen = indices(at.slice(axis, indices.rank()));
    return reader.read(with(at, axis, reader.position(chosen, axis)));
  });
}

Value take_along_dim(const Value& x, const Value& index, int64_t dim, std::string_view out_of_range,
                     const Value& fill) {
  Builder b("take_along_dim", {x, index});
  const Source input = with_an_axis(b, x);
  std::array both{input, b.tensor(index)};
  auto& [rows, indices] = both;
  const size_t axis = b.axis(dim, input.rank());
  if (indices.rank() != input.rank()) {
    b.fail<ShapeError>("index must have the rank of input ", input.shape, ", got ", indices.shape);
  }
  Reader reader(b, input, out_of_range, fill, true);
  rows.shape[axis] = indices.shape[axis];
  const Exprs shape = b.broadcast(both);
  reader.declare(indices, axis);
  return b.map_value(shape, [&](Indices at) {
    Exprs positions = with(at, axis, reader.position(both[1].broadcast_at(at), axis));
    for (size_t other = 0; other < positions.size(); ++other) {
      if (other != axis && both[0].shape[other].equals(1)) positions[other] = b.integer(0);
    }
    return reader.read(positions);
  });
}

Value index(const Value& x, const std::vector<Index>& indices, std::string_view out_of_range,
            const Value& fill) {
  Builder b("index", x);
  const Source input = b.tensor(x);
  const std::vector<Index> entries = completed(b, indices, input);
  Reader reader(b, input, out_of_range, fill, true);
  if (llvm::any_of(entries, [](const Index& entry) {
        return std::holds_alternative<Value>(entry) && Builder::varies(std::get<Value>(entry));
      })) {
    return element_at(b, input, entries, reader);
  }

  Subscript subscript(b, input, entries);
  for (const Source& tensor : subscript.tensors) reader.require_index_type(tensor.type());
  const Exprs block = b.broadcast(subscript.tensors);
  for (size_t i = 0; i < subscript.tensors.size(); ++i) {
    reader.declare(subscript.tensors[i], subscript.tensor_axes[i]);
  }
  Exprs shape = subscript.sizes;
  shape.insert(shape.begin() + subscript.place, block.begin(), block.end());
  return b.map_value(shape, [&](Indices at) {
    Exprs positions = subscript.fixed;
    for (const Subscript::Range& range : subscript.ranges) {
      const size_t shift = range.place >= subscript.place ? block.size() : 0;
      positions[range.axis] = reader.position(range.stride, at[range.place + shift], range.axis);
    }
    for (size_t i = 0; i < subscript.tensors.size(); ++i) {
      const size_t axis = subscript.tensor_axes[i];
      positions[axis] = reader.position(
          subscript.tensors[i].broadcast_at(at.slice(subscript.place, block.size())), axis);
    }
    return reader.read(positions);
  });
}

}  // namespace detfuse
