#include "csrc/ops/tensor/creation.h"

#include "csrc/core/promotion.h"
#include "csrc/detail/pointwise.h"

namespace detfuse {
namespace {

using detail::Builder;
using detail::Expr;
using detail::Exprs;
using detail::Indices;

Value filled(std::string_view op, const Graph& graph, const Shape& shape, const Value& value,
             DType dtype) {
  Builder b(op, graph);
  const Expr element = b.element(value, dtype, "the value");
  return b.map_value(b.sizes(shape, "shape"), [&](Indices) { return element; });
}

Value filled_like(std::string_view op, const Value& x, const Value& value,
                  std::optional<DType> dtype) {
  return filled(op, Builder(op, x).graph(), x.shape(), value,
                dtype.value_or(detail::strong_type(x)));
}

/// options[position - first], as a balanced tree of selects.
Expr look_up(Expr position, llvm::ArrayRef<Expr> options, size_t first = 0) {
  if (options.size() == 1) return options[0];
  const size_t half = options.size() / 2;
  const Expr below = look_up(position, options.take_front(half), first);
  return select(lt(position, first + half), below,
                look_up(position, options.drop_front(half), first + half));
}

}  // namespace

Value full(const Graph& graph, const Shape& shape, const Value& value, std::optional<DType> dtype) {
  return filled("full", graph, shape, value, dtype.value_or(detail::strong_type(value)));
}

Value zeros(const Graph& graph, const Shape& shape, DType dtype) {
  return filled("zeros", graph, shape, 0, dtype);
}

Value ones(const Graph& graph, const Shape& shape, DType dtype) {
  return filled("ones", graph, shape, 1, dtype);
}

Value full_like(const Value& x, const Value& value, std::optional<DType> dtype) {
  return filled_like("full_like", x, value, dtype);
}

Value zeros_like(const Value& x, std::optional<DType> dtype) {
  return filled_like("zeros_like", x, 0, dtype);
}

Value ones_like(const Value& x, std::optional<DType> dtype) {
  return filled_like("ones_like", x, 1, dtype);
}

Value arange(const Graph& graph, const Value& end, std::optional<DType> dtype) {
  return arange(graph, 0, end, 1, dtype);
}

Value arange(const Graph& graph, const Value& start, const Value& end, const Value& step,
             std::optional<DType> dtype) {
  Builder b("arange", graph);
  const bool real = is_float(start.dtype()) || is_float(end.dtype()) || is_float(step.dtype());
  const DType working = real ? DType::Float64 : DType::Int64;
  const Expr first = cast(b.uniform(start, "start"), working);
  const Expr last = cast(b.uniform(end, "end"), working);
  const Expr stride = cast(b.uniform(step, "step"), working);
  b.require(ne(stride, 0), "step must not be 0");
  const Expr span = last - first;
  Expr count;
  if (real) {
    b.require(detail::is_finite(span / stride), "the range must be finite, got start ", first,
              ", end ", last, " and step ", stride);
    count = cast(ceil(span / stride), DType::Int64);
  } else {
    count = select(gt(stride, 0), ceil_div(span, stride), ceil_div(-span, -stride));
  }
  return b.map_value(max(0, count), [&](Indices at) {
    return cast(first + cast(at[0], working) * stride,
                dtype.value_or(real ? DType::Float32 : DType::Int64));
  });
}

Value linspace(const Graph& graph, const Value& start, const Value& end, const Value& steps,
               DType dtype) {
  Builder b("linspace", graph);
  const DType working = is_float(dtype) ? compute_type(dtype) : DType::Float64;
  // As in PyTorch, integers run between the whole parts of the ends.
  const auto bound = [&](const Value& given, std::string_view what) {
    const Expr e = b.scalar(given, what);
    return cast(is_float(dtype) ? e : cast(e, DType::Int64), working);
  };
  const Expr first = bound(start, "start");
  const Expr last = bound(end, "end");
  const Expr count = b.sizes({steps}, "steps")[0];
  const Expr step = (last - first) / cast(max(1, count - 1), working);
  // Each half counts from its own end, so both ends are exact.
  return b.map_value(count, [&](Indices at) {
    const Expr rising = fma(step, cast(at[0], working), first);
    const Expr falling = fma(-step, cast(count - 1 - at[0], working), last);
    return cast(select(lt(at[0], max(1, count / 2)), rising, falling), dtype);
  });
}

Value tensor(const Graph& graph, const std::vector<Value>& values,
             const std::optional<std::vector<int64_t>>& shape, std::optional<DType> dtype) {
  Builder b("tensor", graph);
  if (values.size() > kMaxTableSize) {
    b.fail<ArgumentError>("a table holds at most ", kMaxTableSize, " values, got ", values.size(),
                          "; pass them as an input");
  }
  const Exprs sizes = shape ? b.sizes(Shape(shape->begin(), shape->end()), "shape")
                            : b.sizes({values.size()}, "shape");
  b.require(eq(ir::product(b.context(), sizes), values.size()), "shape ", sizes, " does not hold ",
            values.size(), " values");
  const DType type = dtype.value_or(values.empty() ? DType::Float32 : List(values).dtype());
  Exprs elements;
  for (const Value& value : values) elements.push_back(b.element(value, type, "a value"));
  if (elements.empty()) elements.push_back(b.context().integer(0, type));
  return b.map_value(
      sizes, [&](Indices at) { return look_up(ir::ravel(b.context(), at, sizes), elements); });
}

}  // namespace detfuse
