#include "csrc/detail/indices.h"

#include "csrc/detail/compaction.h"

namespace detfuse::detail {
namespace {

bool is_mask(const Value& x) {
  return x.is_tensor() && (x.dtype() == DType::Bool || x.dtype() == DType::UInt8);
}

void require_index_type(const Builder& b, const Source& index) {
  if (index.type() == DType::Int32 || index.type() == DType::Int64) return;
  b.fail<DTypeError>("indices must be int32 or int64, got ", index.type());
}

/// Finds the axes along which a Map's elements may differ, looking through the Maps that it reads.
class Variation {
 public:
  bool along(const ir::Tensor* tensor, size_t axis) {
    if (!tensor->body) return true;
    if (const auto found = known_.find({tensor, axis}); found != known_.end()) return found->second;
    llvm::DenseSet<Expr> moving{tensor->axes[axis]};
    for (const Expr e : ir::nodes_of(tensor->body)) {
      for (size_t i = 0; i < e->operands.size(); ++i) {
        const bool is_index = e.is(ir::Op::Load) && i < e->tensor->rank();
        if (moving.contains(e[i]) && (!is_index || along(e->tensor, i))) moving.insert(e);
      }
    }
    return known_[{tensor, axis}] = moving.contains(tensor->body);
  }

 private:
  llvm::DenseMap<std::pair<const ir::Tensor*, size_t>, bool> known_;
};

}  // namespace

Source with_an_axis(Builder& b, const Value& x) {
  const Source input = b.tensor(x);
  if (input.rank() == 0) b.fail<ShapeError>("input must have an axis, got a scalar");
  return input;
}

void require_within(Builder& b, const Source& index, const Source& x, std::string_view what,
                    std::optional<size_t> axis) {
  if (index.rank() != x.rank()) {
    b.fail<ShapeError>("index must have the rank of ", what, " ", x.shape, ", got ", index.shape);
  }
  for (size_t other = 0; other < x.rank(); ++other) {
    if (other == axis) continue;
    b.require(le(index.shape[other], x.shape[other]), "index must be no larger than ", what, " ",
              x.shape, axis ? " except on axis " + std::to_string(*axis) : "", ", got ",
              index.shape);
  }
}

Expr index_at(const Source& index, Indices at) {
  Variation variation;
  Exprs indices(at.begin(), at.end());
  // A stage that leaves such an axis out of its domain runs even if the axis is empty.
  Expr occupied = index.context->boolean(true);
  for (size_t axis = 0; axis < index.rank(); ++axis) {
    if (!index.shape[axis].equals(1) && variation.along(index.tensor, axis)) continue;
    indices[axis] = index.context->integer(0);
    occupied = occupied & gt(index.shape[axis], 0);
  }
  return index(indices, occupied);
}

Locator Locator::for_reads(Builder& b, const Source& x, std::string_view out_of_range, bool wraps) {
  return {b, x, b.option("out_of_range", out_of_range, {"raise", "clamp", "fill"}), wraps};
}

Locator Locator::for_writes(Builder& b, const Source& x, std::string_view out_of_range,
                            bool wraps) {
  return {b, x, b.option("out_of_range", out_of_range, {"raise", "clamp", "drop"}), wraps};
}

void Locator::declare(const Source& index, size_t axis) const {
  require_index_type(b_, index);
  if (rule_ != Rule::Raise) return;
  ir::Check check;
  check.axes = b_.domain(index.shape);
  check.value = cast(index_at(index, check.axes), DType::Int64);
  check.size = x_.shape[axis];
  check.ok = ge(check.value, wraps_ ? -check.size : b_.integer(0)) & lt(check.value, check.size);
  check.wraps = wraps_;
  check.subject = "index[";
  check.target = "input";
  check.unit = "elements on axis " + std::to_string(axis);
  b_.check(std::move(check));
}

Element Locator::moved(Element element, size_t axis, Expr index, bool declared) const {
  const Expr size = x_.shape[axis];
  index = cast(index, DType::Int64);
  if (wraps_) index = wrapped(index, size);
  if (rule_ == Rule::Clamp) {
    element.mask = element.mask & gt(size, 0);
    index = clamp(index, b_.integer(0), size - 1);
  } else if (declared || rule_ == Rule::Skip) {
    element.mask = element.mask & in_range(index, size);
  }
  element.indices[axis] = index;
  return element;
}

Element Locator::moved(Indices indices, size_t axis, Expr index) const {
  return moved({with(indices, axis, index), b_.context().boolean(true)}, axis, index);
}

Element within(const Builder& b, const Ranges& ranges, Indices position) {
  Element cell{Exprs(position.begin(), position.end()), b.context().boolean(true)};
  for (size_t axis = 0; axis < position.size(); ++axis) {
    if (!ranges.fixed[axis]) continue;
    cell.mask = cell.mask & eq(position[axis], ranges.fixed[axis]);
    cell.indices[axis] = b.integer(0);
  }
  for (const auto& [axis, place, stride] : ranges.slices) {
    const Expr offset = position[axis] - stride.start;
    const Expr number = offset / stride.step;
    cell.mask = cell.mask & eq(offset % stride.step, 0) & in_range(number, stride.count);
    cell.indices[axis] = number;
  }
  return cell;
}

std::vector<Index> Subscript::completed(Builder& b, const Source& x, std::vector<Index> entries) {
  size_t used = 0;
  for (const Index& entry : entries) {
    if (const Value* index = std::get_if<Value>(&entry))
      used += is_mask(*index) ? index->rank() : 1;
    if (std::holds_alternative<Slice>(entry)) ++used;
  }
  if (used > x.rank()) b.fail<ShapeError>("too many indices for shape ", x.shape, ", got ", used);
  const auto is_ellipsis = [](const Index& i) { return std::holds_alternative<Ellipsis>(i); };
  if (llvm::count_if(entries, is_ellipsis) > 1) b.fail<ArgumentError>("more than one ellipsis");
  auto gap = llvm::find_if(entries, is_ellipsis);
  if (gap != entries.end()) gap = entries.erase(gap);
  entries.insert(gap, x.rank() - used, Slice{});
  return entries;
}

Subscript::Subscript(Builder& b, const Locator& locator, const std::vector<Index>& entries)
    : b_(b), locator_(locator) {
  const Source& x = locator.target();
  ranges_.fixed.resize(x.rank());
  size_t axis = 0;
  std::optional<size_t> run;
  for (const Index& entry : entries) {
    if (std::holds_alternative<NewAxis>(entry)) {
      sizes_.push_back(b.integer(1));
    } else if (const Slice* range = std::get_if<Slice>(&entry)) {
      ranges_.slices.push_back({axis, sizes_.size(), resolve_slice(b, *range, x.shape[axis])});
      sizes_.push_back(ranges_.slices.back().stride.count);
      ++axis;
    } else if (const Value& index = std::get<Value>(entry); index.is_uniform()) {
      ranges_.fixed[axis] = resolve_integer(b, index, x, axis);
      ++axis;
    } else {
      if (is_mask(index) || index.rank() > 0) {
        place_ = run.value_or(sizes_.size()) == sizes_.size() ? sizes_.size() : 0;
        run = run.value_or(sizes_.size());
      }
      if (is_mask(index)) {
        add_mask(b.tensor(index), axis);
        axis += index.rank();
      } else {
        tensors_.push_back({b.tensor(index), axis++});
        require_index_type(b, tensors_.back().tensor);
      }
    }
  }

  const bool lone_mask = masks_.size() == 1 && tensors_.empty();
  if (!lone_mask) broadcast_tensors();
  for (Ranges::Range& range : ranges_.slices) {
    if (range.place >= place_) range.place += lone_mask ? 1 : block_.size();
  }
  for (const Entry& entry : tensors_) locator.declare(entry.tensor, entry.axis);
}

void Subscript::add_mask(const Source& mask, size_t axis) {
  const Source& x = locator_.target();
  Expr fits = b_.context().boolean(true);
  for (size_t i = 0; i < mask.rank(); ++i) fits = fits & eq(mask.shape[i], x.shape[axis + i]);
  b_.require(fits, "a mask of shape ", mask.shape, " does not match ", x.shape, " at axis ", axis);
  masks_.push_back({b_.source(mask.tensor), axis});
}

void Subscript::broadcast_tensors() {
  std::vector<Source> sources;
  for (const Entry& entry : tensors_) sources.push_back(entry.tensor);
  // Only the shapes of these matter.
  for (const Entry& mask : masks_) {
    sources.push_back(
        b_.map(Compaction::of(b_, mask.tensor).count(), [](Indices at) { return at[0]; }));
  }
  block_ = b_.broadcast(sources);
  for (size_t i = 0; i < tensors_.size(); ++i) tensors_[i].tensor = sources[i];
}

Exprs Subscript::shape() const {
  Exprs block = block_;
  if (block.empty() && !masks_.empty()) block = {Compaction::of(b_, masks_[0].tensor).count()};
  Exprs shape = sizes_;
  shape.insert(shape.begin() + place_, block.begin(), block.end());
  return shape;
}

Element Subscript::operator()(Indices at) const {
  const Exprs& extents = locator_.target().shape;
  Element element{ranges_.fixed, b_.context().boolean(true)};
  for (const auto& [axis, place, stride] : ranges_.slices) {
    element.indices[axis] = stride(at[place]);
    element.mask = element.mask & stride.mask(at[place], extents[axis]);
  }
  const Indices block = at.slice(place_, at.size() - sizes_.size());
  for (const auto& [tensor, axis] : tensors_) {
    element = locator_.moved(element, axis, index_at(tensor, block.take_back(tensor.rank())));
  }
  for (const Entry& mask : masks_) {
    size_t axis = mask.axis;
    const Compaction& found = Compaction::of(b_, mask.tensor);
    // Beside other indices, a mask that holds once stretches.
    const Expr number =
        block_.empty() ? block.back() : block.back() * cast(ne(found.count(), 1), DType::Int64);
    for (const Expr index : found.position(number)) {
      element.mask = element.mask & in_range(index, extents[axis]);
      element.indices[axis++] = index;
    }
  }
  return element;
}

Element Subscript::item_of(Indices position, bool counted) const {
  const Element cell = within(b_, ranges_, position);
  Element item{Exprs(sizes_.size() + masks_.size(), b_.integer(0)), cell.mask};
  for (const auto& range : ranges_.slices) item.indices[range.place] = cell.indices[range.axis];
  for (const auto& [mask, axis] : masks_) {
    const Indices covered = position.slice(axis, mask.rank());
    item.mask = item.mask & cast(mask(covered), DType::Bool);
    if (counted) item.indices[place_] = Compaction::of(b_, mask).count_through(covered) - 1;
  }
  return item;
}

}  // namespace detfuse::detail
