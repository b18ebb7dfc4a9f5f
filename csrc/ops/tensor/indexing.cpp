#include "csrc/ops/tensor/indexing.h"

#include <array>

#include "csrc/detail/gradient_rules.h"
#include "csrc/detail/indices.h"

namespace detfuse {
namespace {

using detail::Builder;
using detail::Element;
using detail::Expr;
using detail::Exprs;
using detail::Indices;
using detail::Locator;
using detail::Source;
using detail::Subscript;
using detail::with;

/// Reads one tensor at indices that come from data.
class Reader : public Locator {
 public:
  Reader(Builder& b, const Source& x, std::string_view out_of_range, const Value& fill, bool wraps)
      : Locator(for_reads(b, x, out_of_range, wraps)),
        fill_(b.element(rule() == Rule::Raise ? Value(0) : fill, x.type(), "fill")) {}

  Expr read(const Element& element) const { return read_from(target(), element); }
  Expr read_from(const Source& x, const Element& element) const {
    return x(element.indices, element.mask, fill_);
  }

 private:
  Expr fill_;
};

/// One element, inside the body of a primitive.
Value element_at(Builder& b, const std::vector<Index>& indices, const Reader& reader) {
  const Source& x = reader.target();
  Element element{Exprs(x.rank()), b.context().boolean(true)};
  size_t axis = 0;
  for (const Index& entry : indices) {
    const Value* index = std::get_if<Value>(&entry);
    if (index == nullptr || index->rank() > 0 || axis == x.rank()) {
      b.fail<ArgumentError>("with a loop index in a subscript, each of the ", x.rank(),
                            " axes needs one integer");
    }
    if (index->is_uniform()) {
      element.indices[axis] = resolve_integer(b, *index, x, axis);
    } else {
      element = reader.moved(element, axis, b.index(*index, "an index"), false);
    }
    ++axis;
  }
  return b.scalar_result(reader.read(element));
}

}  // namespace

Value gather(const Value& x, int64_t dim, const Value& index, std::string_view out_of_range,
             const Value& fill) {
  Builder b("gather", {x, index});
  const Source input = with_an_axis(b, x);
  const Source indices = b.tensor(index);
  const size_t axis = b.axis(dim, input.rank());
  require_within(b, indices, input, "input", axis);
  const Reader reader(b, input, out_of_range, fill, false);
  reader.declare(indices, axis);
  const Source result = b.map(
      indices.shape, [&](Indices at) { return reader.read(reader.moved(at, axis, indices(at))); });
  // In this form, the gradient does not sort the axes along which the index was only expanded.
  return b.value(b.with_gradient(result, [&] {
    const Source part = b.map(with(indices.shape, axis, input.shape[axis]), input);
    return b.map(indices.shape, [&](Indices at) {
      return reader.read_from(part, reader.moved(at, axis, index_at(indices, at)));
    });
  }));
}

Value index_select(const Value& x, int64_t dim, const Value& index, std::string_view out_of_range,
                   const Value& fill) {
  Builder b("index_select", {x, index});
  const Source input = with_an_axis(b, x);
  const Source indices = b.tensor(index);
  const size_t axis = b.axis(dim, input.rank());
  if (indices.rank() > 1) b.fail<ShapeError>("index must be a vector, got ", indices.shape);
  const Reader reader(b, input, out_of_range, fill, false);
  reader.declare(indices, axis);
  const Expr count = ir::product(b.context(), indices.shape);
  return b.map_value(with(input.shape, axis, count), [&](Indices at) {
    return reader.read(reader.moved(at, axis, indices(at.slice(axis, indices.rank()))));
  });
}

Value take_along_dim(const Value& x, const Value& index, int64_t dim, std::string_view out_of_range,
                     const Value& fill) {
  Builder b("take_along_dim", {x, index});
  std::array both{with_an_axis(b, x), b.tensor(index)};
  Source& rows = both[0];
  const Source& indices = both[1];
  const size_t axis = b.axis(dim, rows.rank());
  if (indices.rank() != rows.rank()) {
    b.fail<ShapeError>("index must have the rank of input ", rows.shape, ", got ", indices.shape);
  }
  rows.shape[axis] = indices.shape[axis];
  const Exprs shape = b.broadcast(both);
  const Reader reader(b, b.source(rows.tensor), out_of_range, fill, true);
  reader.declare(indices, axis);
  return b.map_value(shape, [&](Indices at) {
    Element element = reader.moved(at, axis, index_at(indices, at));
    for (size_t other = 0; other < rows.rank(); ++other) {
      if (other != axis && rows.shape[other].equals(1)) element.indices[other] = b.integer(0);
    }
    return reader.read(element);
  });
}

Value index(const Value& x, const std::vector<Index>& indices, std::string_view out_of_range,
            const Value& fill) {
  Builder b("index", x);
  const Source input = b.tensor(x);
  const std::vector<Index> entries = Subscript::completed(b, input, indices);
  const Reader reader(b, input, out_of_range, fill, true);
  if (llvm::any_of(entries, [](const Index& entry) {
        return std::holds_alternative<Value>(entry) && Builder::varies(std::get<Value>(entry));
      })) {
    return element_at(b, entries, reader);
  }
  const Subscript subscript(b, reader, entries);
  const Source result =
      b.map(subscript.shape(), [&](Indices at) { return reader.read(subscript(at)); });
  if (subscript.masks().empty() || !subscript.is_invertible()) return b.value(result);
  return b.value(b.with_gradient(result, [&] {
    return placed(b, result.shape, input, [&](Indices at) {
      const auto [item, selected] = subscript.item_of(at, true);
      return with(item, subscript.place(),
                  select(selected, item[subscript.place()], b.integer(-1)));
    });
  }));
}

Value Value::subscript(const std::vector<Index>& indices) const { return index(*this, indices); }

}  // namespace detfuse
