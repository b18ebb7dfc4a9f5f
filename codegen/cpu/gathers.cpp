#include "codegen/cpu/gathers.h"

#include "codegen/passes/rewrite.h"

namespace detfuse::codegen {

using enum Opcode;

namespace {

constexpr int kMaxShortStride = 8;

/// The operands of a gather, with its pointers taken apart.
struct Gather {
  Gather(const Builder& b, const Instruction& instruction)
      : type(instruction.type),
        pointers(instruction.operands[0]),
        base(b.function()[pointers].operands[0]),
        indices(b.function()[pointers].operands[1]),
        mask(instruction.optional_operand(1)) {}

  Type type;
  Value pointers;
  Value base;
  Value indices;
  Value mask;
};

/// Each lane loads four fields of its record at once, and squares of those are transposed.
Value gather_record(Builder& b, const Gather& gather, int field, LoadPlace place) {
  const int lanes = gather.type.lanes;
  Values rows;
  for (int row = 0; row < kQuad; ++row) {
    Values quads;
    for (int lane = row; lane < lanes; lane += kQuad) {
      const Value pointer = b.offset(gather.base, b.lane(gather.indices, lane));
      quads.push_back(b.load(pointer, kQuad, gather.mask, 4, place));
    }
    rows.push_back(b.concatenate(quads));
  }
  const auto interleaved = [&](int row) {
    return b.shuffle({rows[row], rows[row + 1]}, lanes, [&](int i) {
      return i % 2 * lanes + i / kQuad * kQuad + field / 2 * 2 + i % kQuad / 2;
    });
  };
  return b.shuffle({interleaved(0), interleaved(2)}, lanes, [&](int i) {
    return i % kQuad / 2 * lanes + i / kQuad * kQuad + field % 2 * 2 + i % 2;
  });
}

/// One register holds all that lies between the first lane's element and the last one's. That is
/// within their allocation.
Value gather_window(Builder& b, const Gather& gather) {
  const Type type = gather.type;
  const auto load = [&](Value pointer, Value mask) {
    return b.load(pointer, type.lanes, mask, 4, b.here());
  };
  const Value first = b.lane(gather.indices, 0);
  const Value picks = b.op(Sub, {gather.indices, first});
  const Value last = b.shuffle({picks}, std::vector<int>(type.lanes, type.lanes - 1));
  const Value strays = b.op(
      Or, {b.op(ULt, {last, picks}), b.op(ULt, {b.constant_like(picks, type.lanes - 1), picks})});
  const Value result = b.variable(b.splat(b.integer(0, type.element), type.lanes));
  b.branch(
      b.any(strays), [&] { b.set(result, load(gather.pointers, gather.mask)); },
      [&] {
        const Value between = b.op(Le, {b.iota(b.type_of(last).element, type.lanes), last});
        const auto pick = [&] {
          const Value window = load(b.offset(gather.base, first), between);
          b.set(result, b.append(Permute, type, {window, window, b.convert(picks, DType::Int32)}));
        };
        return gather.mask ? b.branch(gather.mask, pick) : pick();
      });
  return b.get(result);
}

/// Two or four registers, from the element of lane `lowest` on, hold all that the lanes need.
Value gather_nearby(Builder& b, const Gather& gather, int lowest) {
  const Type type = gather.type;
  const int64_t pair = 2 * int64_t{type.lanes};
  const Value first = b.lane(gather.indices, lowest);
  const Value picks = b.op(Sub, {gather.indices, first});
  const auto past = [&](int64_t count) {
    return b.op(ULt, {b.constant_like(picks, count - 1), picks});
  };
  const auto load = [&](Value pointer) { return b.load(pointer, type.lanes, {}, 4, b.here()); };
  const auto from_pair = [&](int64_t skipped) {
    const Value start = b.offset(gather.base, first);
    const Value low = load(b.offset(start, skipped));
    const Value high = load(b.offset(start, skipped + type.lanes));
    const Value within = b.op(Sub, picks, skipped);
    return b.append(Permute, type, {low, high, b.convert(within, DType::Int32)});
  };
  const Value result = b.variable(from_pair(0));
  b.branch(b.any(past(pair)), [&] {
    b.branch(
        b.any(past(2 * pair)), [&] { b.set(result, load(gather.pointers)); },
        [&] { b.set(result, b.select(past(pair), from_pair(pair), b.get(result))); });
  });
  return b.get(result);
}

Value expand_gather(Builder& b, const Instruction& old) {
  const Gather gather(b, old);
  if (old.opcode == RecordGather)
    return gather_record(b, gather, static_cast<int>(old.imm), place_of(b, old));
  if (old.opcode == WindowGather) return gather_window(b, gather);
  return gather_nearby(b, gather, static_cast<int>(old.imm));
}

std::optional<Value> load_short_stride(Builder& b, const Instruction& load) {
  const int64_t step = b.function().constant_of(load.operands[1]).value_or(ir::Number{}).bits;
  const Value mask = load.optional_operand(2);
  const int lanes = load.type.lanes;
  if (step <= 1 || step > kMaxShortStride || lanes < 8 || (mask && b.lanes_of(mask) > 1))
    return std::nullopt;
  const int stride = static_cast<int>(step);
  // The last load ends at the last lane's element.
  const int last = (lanes - 1) * stride + 1 - lanes;
  Values parts;
  for (int part = 0; part < stride; ++part) {
    const Value pointer = b.offset(load.operands[0], std::min(part * lanes, last));
    parts.push_back(b.load(pointer, lanes, mask, size_of(load.type.element), place_of(b, load)));
  }
  const int whole = (stride - 1) * lanes;
  return b.shuffle(parts, lanes, [&](int i) {
    return i * stride < whole ? i * stride : i * stride - last + whole;
  });
}

}  // namespace

Function expand_gathers(Function function) {
  return rewrite(std::move(function), {RecordGather, WindowGather, NearbyGather}, expand_gather);
}

Function load_short_strides(Function function) {
  return rewrite(std::move(function), {StridedLoad}, load_short_stride);
}

Function pad_locals(const Target& target, Function function) {
  for (Instruction& local : function.instructions) {
    if (local.opcode == Local && local.imm != 1)
      local.imm += 2 * target.vector_bytes / size_of(local.type.element);
  }
  return function;
}

}  // namespace detfuse::codegen
