#include "codegen/lowering.h"
#include "ir/core/builder.h"
#include "ir/core/rewrite.h"
#include "scheduler/analysis/layout.h"

namespace detfuse::codegen {

using namespace ir;
using enum Opcode;
using scheduler::item_of;
using scheduler::offset_of;

namespace {

/// The 32-bit lanes that a CPU shuffles fastest among.
constexpr int kQuad = 4;

}  // namespace

bool resamples(Expr offset, Expr var) {
  bool through_floats = false;
  for (const Expr e : nodes_of(offset)) {
    if (!e.uses(var)) continue;
    if (e.is(Op::Read) || e.is(Op::Result)) return false;
    through_floats |= is_float(e->type);
  }
  return through_floats;
}

Value Lowering::gather(Expr read, Value pointers, Value mask, Depth floor) {
  const int lanes = b_.lanes_of(pointers);
  const int size = size_of(read->type);
  const Instruction& sum = b_.function()[pointers];
  if (!target_.is_cuda() && size == 4 && lanes >= kQuad && (!mask || b_.lanes_of(mask) == 1) &&
      sum.opcode == Offset && b_.lanes_of(sum.operands[0]) == 1) {
    const bool local = locals_.count(read->tensor) != 0;
    const Record record = record_of(read);
    // A local has room for a quad that starts at any of its elements.
    if (local ? record.fields > 2 : record.fields >= kQuad && !changing_.contains(read->tensor))
      return gather_records(read, record, mask, floor);
    if (lanes >= 8 && lanes * size == target_.vector_bytes) {
      if (local && !mask) return gather_nearby(pointers);
      const Expr offset = offset_of(read);
      const auto is_resampled = [&](Expr var) {
        return bindings_[var].head && resamples(offset, var);
      };
      if (llvm::any_of(offset->vars, is_resampled)) {
        Value data;
        floor = std::max({floor, b_.depth_of(pointers), mask ? b_.depth_of(mask) : 0});
        b_.at(floor, [&] { data = gather_window(pointers, mask); });
        return data;
      }
    }
  }
  return load_for(read, pointers, lanes, mask, size, floor);
}

/// Each lane loads four fields of its record at once, and squares of those are transposed.
Value Lowering::gather_records(Expr read, const Record& record, Value mask, Depth floor) {
  const int first = std::max(0, std::min(record.field / kQuad * kQuad, record.fields - kQuad));
  const Value pointers = address_of(read->tensor, item_of(read), record.offset + first).pointer;
  const Values parts = b_.function()[pointers].operands;
  const int lanes = b_.lanes_of(pointers);
  Values rows;
  for (int row = 0; row < kQuad; ++row) {
    Values quads;
    for (int lane = row; lane < lanes; lane += kQuad) {
      const Value pointer = b_.offset(parts[0], b_.lane(parts[1], lane));
      quads.push_back(load_for(read, pointer, kQuad, mask, 4, floor));
    }
    rows.push_back(b_.shuffle(quads, lanes, [](int i) { return i; }));
  }
  const int field = record.field - first;
  const auto interleaved = [&](int row) {
    return b_.shuffle({rows[row], rows[row + 1]}, lanes, [&](int i) {
      return i % 2 * lanes + i / kQuad * kQuad + field / 2 * 2 + i % kQuad / 2;
    });
  };
  return b_.shuffle({interleaved(0), interleaved(2)}, lanes, [&](int i) {
    return i % kQuad / 2 * lanes + i / kQuad * kQuad + field % 2 * 2 + i % 2;
  });
}

/// Where a map is enlarged, one register holds all that lies between the first lane's element and
/// the last one's. That is within their allocation.
Value Lowering::gather_window(Value pointers, Value mask) {
  const Values parts = b_.function()[pointers].operands;
  const Type type{b_.type_of(pointers).element, b_.lanes_of(pointers)};
  const auto load = [&](Value pointer, Value lanes) {
    return b_.effect(Load, type, lanes ? Values{pointer, lanes} : Values{pointer}, 4);
  };
  const Value first = b_.lane(parts[1], 0);
  const Value picks = b_.op(Sub, {parts[1], first});
  const Value last = b_.shuffle({picks}, std::vector<int>(type.lanes, type.lanes - 1));
  const Value strays = b_.op(
      Or, {b_.op(Below, {last, picks}), b_.op(Below, {b_.like(picks, type.lanes - 1), picks})});
  const Value result = b_.variable(b_.splat(b_.integer(0, type.element), type.lanes));
  b_.branch(
      b_.any(strays), [&] { b_.set(result, load(pointers, mask)); },
      [&] {
        const Value between = b_.op(Le, {b_.iota(b_.type_of(last).element, type.lanes), last});
        const auto pick = [&] {
          const Value window = load(b_.offset(parts[0], first), between);
          b_.set(result,
                 b_.effect(Permute, type, {window, window, b_.convert(picks, DType::Int32)}));
        };
        return mask ? b_.branch(mask, pick) : pick();
      });
  return b_.get(result);
}

/// A tile is read at indices that rise slowly, as a rule. Then two or four registers hold all that
/// the lanes need, and picking from those is several times faster than a gather.
Value Lowering::gather_nearby(Value pointers) {
  const Values parts = b_.function()[pointers].operands;
  const Type type{b_.type_of(pointers).element, b_.lanes_of(pointers)};
  const int64_t pair = 2 * int64_t{type.lanes};
  const Value first = b_.lane(parts[1], 0);
  const Value picks = b_.op(Sub, {parts[1], first});
  const auto past = [&](int64_t count) { return b_.op(Below, {b_.like(picks, count - 1), picks}); };
  const auto load = [&](Value pointer) { return b_.effect(Load, type, {pointer}, 4); };
  const auto from_pair = [&](int64_t skipped) {
    const Value start = b_.offset(parts[0], first);
    const Value low = load(b_.offset(start, b_.integer(skipped, DType::Int32)));
    const Value high = load(b_.offset(start, b_.integer(skipped + type.lanes, DType::Int32)));
    const Value within = b_.op(Sub, picks, skipped);
    return b_.effect(Permute, type, {low, high, b_.convert(within, DType::Int32)});
  };
  const Value result = b_.variable(from_pair(0));
  b_.branch(b_.any(past(pair)), [&] {
    b_.branch(
        b_.any(past(2 * pair)), [&] { b_.set(result, load(pointers)); },
        [&] { b_.set(result, b_.select(past(pair), from_pair(pair), b_.get(result))); });
  });
  return b_.get(result);
}

}  // namespace detfuse::codegen
