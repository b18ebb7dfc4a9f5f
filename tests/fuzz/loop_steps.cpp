// Ops as users write them: loads at any index, from tensors and lists, in loops with any bounds.

#include "tests/fuzz/draft.h"

namespace detfuse::fuzz {
namespace {

/// An integer, from a stage's axes and the indices of the loops so far. Bodies may run more than
/// once, so all choices are made beforehand.
using Formula = std::function<Value(const Values&)>;

/// An element of a new table of integers in [lo, hi), picked by one of the first `known` indices.
Formula from_data(Draft& d, int64_t known, int64_t lo, int64_t hi, bool tame) {
  const int64_t k = d.between(0, known - 1);
  const Value table = d.data({d.pick({7, 1, 40})}, static_cast<double>(lo), static_cast<double>(hi),
                             d.index_type(), tame);
  return [=](const Values& at) { return load(table, {at[k] % maximum(table.size(0), 1)}); };
}

/// A position on, or near, an axis of about `size` elements.
Formula position(Draft& d, int64_t known, int64_t size) {
  const int64_t j = d.between(0, known - 1);
  const int64_t k = d.between(0, known - 1);
  const int64_t kind = d.pick({0, 1, 2, 3, 4, 5, 6, 7, 8, 8, 9, 10});
  if (kind >= 8) {
    const Formula read = from_data(d, known, -1, size + 1, false);
    if (kind == 8) return read;
    if (kind == 9) return [=](const Values& at) { return read(at) + at[j]; };
    return [=](const Values& at) { return maximum(minimum(read(at), size) - at[j], 0); };
  }
  const Value a = kind == 6 ? d.real(d.pick({0.5, 0.3, 1.7, -0.6})) : d.number(-2, 4);
  // One that is far out takes 64-bit indices.
  const Value b = d.one_in(10)
                      ? d.integer(d.pick<int64_t>({INT32_MAX, INT32_MIN, 1LL << 32, -(1LL << 40)}))
                      : d.number(-2, 3);
  return [=](const Values& at) {
    switch (kind) {
      case 0: return at[j] + b;
      case 1: return at[j] * a + b;
      case 2: return at[j] * a + at[k];
      case 3: return floor_divide(at[j] + b, a);
      case 4: return (at[j] + b) % a;
      case 5: return minimum(abs(at[j] - a), at[k] + b);
      case 6: return to_integer(floor(at[j] * a + 0.25)) + b;
      default: return where(at[j] < a, at[k], b - at[j]);
    }
  };
}

/// What a user does about an index that may be out of range.
enum class Care : uint8_t { Mask, Clamp, Wrap, HalfMask, None };

/// A tensor, a fixed list or a list argument.
struct Source {
  Value tensor;
  std::optional<List> list;
  Formula item;

  Value size(const Values& at, int64_t axis) const {
    return list ? list->size(item(at), axis) : tensor.size(axis);
  }
};

Source source(Draft& d, const Value& x, int64_t known) {
  const int64_t kind = d.pick({0, 0, 0, 0, 0, 1, 2});
  if (kind == 0) return {x, {}, {}};
  std::vector<Array> items(kind == 2 ? d.between(1, 3) : 0);
  for (Array& item : items) {
    Sizes shape = Draft::most(x.shape());
    shape[d.axis_of(x)] = d.between(0, 3);
    item = d.array(shape, -4, 4, x.dtype());
  }
  const List list = kind == 2 ? d.input(items) : List{x, slice(x, d.axis_of(x), {{}, {}, 2})};
  const Formula any = position(d, known, 2);
  const bool wraps = !d.one_in(8);
  return {x, list, [=](const Values& at) { return wraps ? any(at) % list.length() : any(at); }};
}

struct Loop {
  Formula lo;
  Formula length;
  /// The axis of the source that it is cut to, or -1.
  int64_t within = -1;
  const char* combiner = "sum";
};

Value combined(const Graph& graph, const Source& source, std::span<const Loop> loops,
               const Values& at, const Formula& element) {
  if (loops.empty()) return element(at);
  const Loop& loop = loops[0];
  Value lo = loop.lo(at);
  Value hi = lo + loop.length(at);
  if (loop.within >= 0) {
    lo = maximum(lo, 0);
    hi = minimum(hi, source.size(at, loop.within));
  }
  const auto body = [&](const Value& i) {
    Values inner = at;
    inner.push_back(i);
    return combined(graph, source, loops.subspan(1), inner, element);
  };
  if (loop.combiner != std::string_view("fold")) return reduce(graph, lo, hi, body, loop.combiner);
  const Values last = fold(graph, lo, hi, {0, 1}, [&](const Value& i, const Values& state) {
    const Value x = body(i);
    return Values{state[1] - x, where(x > 0, state[0], state[1] + x)};
  });
  return last[0] + last[1];
}

Value user_op(Draft& d, int64_t loop_count) {
  Value x = d.operand(loop_count == 0 ? 2 : 4 * loop_count * loop_count);
  if (x.dtype() == DType::Bool) x = to(x, DType::Int32);
  const Sizes sizes = Draft::most(x.shape());

  // Each axis of the source is passed through as a channel, or read anywhere.
  Shape shape;
  std::vector<Formula> indices(x.rank());
  std::vector<int64_t> steered;
  const int64_t chosen = d.axis_of(x);
  for (int64_t axis = 0; axis < x.rank(); ++axis) {
    if (axis == chosen || d.one_in(3)) {
      steered.push_back(axis);
      if (d.one_in(3) && !shape.empty()) continue;
      shape.push_back(d.one_in(2) ? x.size(axis)
                                  : d.number(0, std::min<int64_t>(sizes[axis] + 2, 9)));
    } else {
      indices[axis] = [k = shape.size()](const Values& at) { return at[k]; };
      shape.push_back(x.size(axis));
    }
  }
  int64_t known = std::ssize(shape);
  const Source from = source(d, x, known);

  std::vector<Loop> loops(loop_count);
  for (Loop& loop : loops) {
    const int64_t axis = steered[(known - std::ssize(shape)) % steered.size()];
    const Value fixed = d.number(0, 4);
    loop.lo = position(d, known, sizes[axis]);
    if (d.one_in(4)) loop.lo = [](const Values&) { return Value(0); };
    loop.length = [=](const Values&) { return fixed; };
    if (d.one_in(2))
      loop.length = from_data(d, known, -1, loop_count == 1 ? d.pick({6, 24}) : 5, true);
    loop.within = d.one_in(2) ? axis : -1;
    loop.combiner = d.purpose == Purpose::Forward
                        ? d.pick({"sum", "sum", "max", "min", "argmax", "argmin", "fold", "fold"})
                        : d.pick({"sum", "sum", "sum", "sum", "max"});
    indices[axis] = [k = known++](const Values& at) { return at[k]; };
    if (d.one_in(4)) indices[axis] = position(d, known, sizes[axis]);
  }
  std::vector<Care> cares(x.rank(), from.list ? Care::Mask : Care::None);
  for (const int64_t axis : steered) {
    if (!indices[axis]) indices[axis] = position(d, known, sizes[axis]);
    cares[axis] = d.one_in(6) ? d.pick({Care::None, Care::HalfMask})
                              : d.pick({Care::Mask, Care::Mask, Care::Clamp, Care::Wrap});
  }

  const auto tap = [&](const Values& at, int64_t shift) {
    Values where;
    Value mask = true;
    for (int64_t axis = 0; axis < x.rank(); ++axis) {
      const Value size = from.size(at, axis);
      Value i = indices[axis](at) + (axis == chosen ? shift : 0);
      if (cares[axis] == Care::Mask) mask = mask & (i >= 0);
      if (cares[axis] == Care::Mask || cares[axis] == Care::HalfMask) mask = mask & (i < size);
      if (cares[axis] == Care::Clamp) i = clamp(i, 0, size - 1);
      where.push_back(cares[axis] == Care::Wrap ? i % size : i);
    }
    return from.list ? load(*from.list, from.item(at), where, mask, 1) : load(x, where, mask, 1);
  };
  const int64_t form = d.between(0, 3);
  const Formula element = [&](const Values& at) {
    if (form == 0) return tap(at, 0);
    if (form == 1) return tap(at, 0) * to(at.back() % 3 + 1, x.dtype());
    return form == 2 ? tap(at, 0) - tap(at, 1) * 2 : tap(at, 0) * tap(at, -1);
  };
  const Value y = compute(d.graph, shape, [&](const Values& at) {
    return combined(d.graph, from, loops, at, element);
  });
  // The maximum of nothing is infinite, which has no differences.
  return d.purpose == Purpose::Smooth ? maximum(y, -1000) : y;
}

Value joined_list(Draft& d) {
  const Value x = d.operand(2);
  const bool stacked = d.one_in(3);
  std::vector<Array> items(d.between(1, 3));
  Sizes shape = Draft::most(x.shape());
  for (Array& item : items) {
    if (!stacked) shape[0] = d.between(0, 3);
    item = d.array(shape, -4, 4, x.dtype());
  }
  const List list = d.input(items);
  return stacked ? maximum(stack(list), x) : cat({cat(list), x});
}

}  // namespace

std::vector<Step> loop_steps() {
  return {{"loads", 20, [](Draft& d) { return user_op(d, 0); }},
          {"loop", 28, [](Draft& d) { return user_op(d, 1); }},
          {"nested loops", 12, [](Draft& d) { return user_op(d, 2); }},
          {"list", 4, joined_list}};
}

}  // namespace detfuse::fuzz
