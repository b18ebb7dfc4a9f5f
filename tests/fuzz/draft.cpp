#include "tests/fuzz/draft.h"

#include <cmath>
#include <cstring>
#include <numeric>

#include "csrc/core/builder.h"

namespace detfuse::fuzz {
namespace {

constexpr double kInf = std::numeric_limits<double>::infinity();
constexpr double kNan = std::numeric_limits<double>::quiet_NaN();
/// Conversion saturates, so for integers these are the ends of each type and their neighbours.
constexpr double kExtremes[] = {kNan,   kInf,       -kInf,   -0.0,   -1,     255,   256,
                                65504,  0x1p31 - 1, -0x1p31, 0x1p31, 0x1p32, 1e-40, -1e-8,
                                0x1p63, -0x1p63,    0x1p62,  3e38,   -3e38};

int64_t count_of(const Sizes& shape) {
  return std::accumulate(shape.begin(), shape.end(), int64_t{1}, std::multiplies<>());
}

bool is_counted(const Shape& shape) { return std::ranges::any_of(shape, &Value::is_counted); }

}  // namespace

Draft::Draft(Choices& choices, Purpose purpose) : purpose(purpose), choices_(choices) {
  large = one_in(8);
  reseed();
  const Sizes shape = first_shape();
  const DType type = purpose == Purpose::Forward ? any_type() : real_type();
  values.push_back(variable(shape, is_unsigned(type) ? 0 : -6, 6, type));
}

Sizes Draft::first_shape() {
  if (large) {
    Sizes shape = pick<Sizes>({{300},
                               {2500, 3},
                               {9001},
                               {33'001},
                               {1300, 4},
                               {2, 4200},
                               {67, 130},
                               {600, 19},
                               {17'001, 2},
                               {33, 70, 3},
                               {3, 5, 1301},
                               {1, 3, 3, 700},
                               {2, 1, 520, 4},
                               {1, 131, 6, 7},
                               {2, 18, 9, 21},
                               {1, 2, 40, 150},
                               {67, 3, 2, 9}});
    // Most stay whole, but a failure can be shrunk by halves.
    *std::ranges::max_element(shape) >>= std::max<int64_t>(5 - between(0, 30), 0);
    return shape;
  }
  Sizes shape(pick({1, 2, 2, 2, 3, 3, 4, 4, 5}));
  for (int64_t& side : shape) side = size();
  while (count_of(shape) > budget()) *std::ranges::max_element(shape) /= 2;
  return shape;
}

void Draft::reseed() { random_.seed(between(0, 255)); }

int64_t Draft::size() {
  return one_in(50)
             ? 0
             : pick({1, 1, 1, 2, 2, 3, 3, 3, 4, 4, 5, 5, 7, 8, 9, 11, 16, 17, 19, 33, 37, 64, 65});
}

int64_t Draft::most(const Value& size) {
  if (const std::optional<int64_t> known = size.constant_integer()) return *known;
  detail::Builder b("fuzz", size);
  ir::Rewriter at_capacity(b.context(), [&](ir::Expr e, ir::Rewriter& self) {
    const auto symbol = ir::SymbolRef::unpack(e->imm);
    const bool counted = e.is(ir::Op::Symbol) && symbol.field == ir::SymbolRef::Field::Count;
    return counted ? self(b.trace().program.counts[symbol.parameter].capacity) : ir::Expr();
  });
  return b.trace().example(at_capacity(b.scalar(size, "size"))).value().bits;
}

Sizes Draft::most(const Shape& shape) {
  Sizes sizes;
  for (const Value& size : shape) sizes.push_back(most(size));
  return sizes;
}

DType Draft::any_type() {
  if (!one_in(2)) return real_type();
  return pick({DType::Int32, DType::Int64, DType::UInt8, DType::Bool,
               pick({DType::Int8, DType::Int16, DType::UInt16})});
}

DType Draft::real_type() {
  if (purpose == Purpose::Smooth) return DType::Float64;
  return pick({DType::Float32, DType::Float32, DType::Float32, DType::Float32, DType::Float64,
               DType::Float16, DType::BFloat16});
}

Value Draft::operand(int64_t growth) {
  Value x = one_in(6) ? choices_.pick(values) : values.back();
  if (x.rank() == 0) x = unsqueeze(x, 0);
  // An empty axis may be padded or reduced away, so it counts as 1.
  Sizes shape = most(x.shape());
  for (int64_t& side : shape) side = std::max<int64_t>(side, 1);
  const Sizes whole = shape;
  while (count_of(shape) > std::max<int64_t>(budget() / growth, 1)) {
    *std::ranges::max_element(shape) /= 2;
  }
  for (int64_t axis = 0; axis < x.rank(); ++axis) {
    if (shape[axis] < whole[axis]) x = slice(x, axis, {{}, shape[axis]});
  }
  return x;
}

Value Draft::real_operand(int64_t rank, int64_t growth) {
  return as_rank(as_real(operand(growth)), rank);
}

Value Draft::as_real(const Value& x) { return is_float(x.dtype()) ? x : to(x, real_type()); }

Value Draft::as_rank(const Value& x, int64_t rank) {
  if (x.rank() < rank) return as_rank(unsqueeze(x, 0), rank);
  return x.rank() > rank ? flatten(x, 0, x.rank() - rank) : x;
}

Value Draft::integer(int64_t value) {
  if (!one_in(2)) return value;
  const Value x = graph.integer(next_name(), value);
  arguments.emplace_back(value);
  return x;
}

Value Draft::real(double value) {
  if (!one_in(2)) return value;
  const Value x = graph.real(next_name(), value);
  arguments.emplace_back(value);
  return x;
}

std::vector<double> Draft::numbers(int64_t count, double lo, double hi, DType type, bool tame) {
  const bool smooth = purpose == Purpose::Smooth;
  const double grid = !is_float(type) ? 1 : smooth ? 0x1p-50 : pick({0.25, 1.0, 0.25, 0x1p-50});
  const uint64_t rarity = tame || smooth || !one_in(5) ? 0 : pick({3, 30});
  if (type == DType::Bool) lo = 0, hi = 2;
  std::vector<double> result(count);
  for (double& x : result) {
    x = std::floor((lo + (hi - lo) * std::ldexp(random_() >> 11, -53)) / grid) * grid;
    if (rarity != 0 && random_() % rarity == 0) x = kExtremes[random_() % std::size(kExtremes)];
  }
  return result;
}

Sizes Draft::strides_for(const Sizes& shape) {
  // From the innermost axis outward.
  std::vector<size_t> order(shape.size());
  std::iota(order.rbegin(), order.rend(), 0);
  const int64_t kind = pick({0, 0, 0, 0, 1, 2});
  for (size_t i = 0; kind > 0 && i < order.size(); ++i) {
    std::swap(order[i], order[between(static_cast<int64_t>(i), std::ssize(order) - 1)]);
  }
  Sizes strides(shape.size());
  int64_t span = 1;
  for (const size_t axis : order) {
    // Repeated elements would be ties that a small step pulls apart.
    const int64_t factor = kind < 2 ? 1 : pick({1, 1, -1, 2, purpose == Purpose::Smooth ? -2 : 0});
    strides[axis] = span * factor;
    span *= std::max<int64_t>(shape[axis] * std::abs(factor), 1);
    if (kind == 2) span += between(0, 1);
  }
  return strides;
}

Array Draft::array(const Sizes& shape, DType type, const std::vector<double>& elements) {
  const Sizes strides = strides_for(shape);
  int64_t first = pick({0, 0, 0, 1, 2, 3});
  int64_t after = 1;
  for (size_t axis = 0; axis < shape.size(); ++axis) {
    (strides[axis] < 0 ? first : after) +=
        std::max<int64_t>(shape[axis] - 1, 0) * std::abs(strides[axis]);
  }
  const int bytes = size_of(type);
  const auto memory = std::make_shared<std::vector<uint8_t>>((first + after) * bytes, 0xFF);
  uint8_t* const start = memory->data() + first * bytes;
  for (int64_t i = 0; i < count_of(shape); ++i) {
    int64_t offset = 0;
    for (int64_t axis = std::ssize(shape), rest = i; axis-- > 0; rest /= shape[axis]) {
      offset += rest % shape[axis] * strides[axis];
    }
    const ir::Number element = ir::convert(ir::Number::of(elements.at(i)), DType::Float64, type);
    const uint64_t storage = ir::to_storage(element, type);
    std::memcpy(start + offset * bytes, &storage, bytes);
  }
  return {start, type, shape, strides, Device::cpu(), memory};
}

Array Draft::array(const Sizes& shape, double lo, double hi, DType type, bool tame) {
  return array(shape, type, numbers(count_of(shape), lo, hi, type, tame));
}

Value Draft::input(const Array& array) {
  Value x = graph.input_like(next_name(), array);
  arguments.emplace_back(array);
  return x;
}

List Draft::input(const std::vector<Array>& items) {
  List list = graph.input_list_like(next_name(), items);
  arguments.emplace_back(items);
  return list;
}

Value Draft::data(const Sizes& shape, double lo, double hi, DType type, bool tame) {
  return input(array(shape, lo, hi, type, tame));
}

Value Draft::variable(const Sizes& shape, double lo, double hi, DType type) {
  Value x = data(shape, lo, hi, type);
  if (is_float(type)) variables.emplace_back(arguments.size() - 1, x);
  return x;
}

Value Draft::filling(const Shape& shape, double lo, double hi, DType type) {
  if (!is_counted(shape)) return variable(most(shape), lo, hi, type);
  const int64_t least = std::llround(lo);
  const int64_t options = std::max<int64_t>(std::llround(hi) - least, 1);
  return compute(graph, shape, [&](const Values& at) {
    Value mixed = 5;
    for (const Value& i : at) mixed = mixed * 3 + i * 7;
    return to(mixed % options + least, type);
  });
}

Value Draft::indices(const Shape& shape, const Value& size, bool loose) {
  const DType type = index_type();
  loose = loose || one_in(8);
  const double slack = loose ? 2 : 0;
  const double end = static_cast<double>(most(size)) + slack;
  const Value drawn = is_counted(shape) ? filling(shape, -slack, end, type)
                                        : data(most(shape), -slack, end, type, !loose);
  return size.is_counted() && !loose ? drawn % maximum(size, 1) : drawn;
}

}  // namespace detfuse::fuzz
