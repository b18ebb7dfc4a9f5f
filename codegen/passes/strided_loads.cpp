#include "codegen/passes/strided_loads.h"

#include "codegen/passes/rewrite.h"

namespace detfuse::codegen {
namespace {

Value expand_strided_load(Builder& b, const Instruction& load) {
  const Value pointer = load.operands[0];
  const Value stride = load.operands[1];
  const Value mask = load.optional_operand(2);
  const int lanes = load.type.lanes;
  const int size = size_of(load.type.element);
  if (b.function().constant_of(stride) == ir::Number{-1}) {
    const auto reversed = [lanes](int i) { return lanes - 1 - i; };
    const Value last = b.offset(pointer, 1 - lanes);
    const Value data =
        b.load(last, lanes, b.shuffle_mask(mask, lanes, reversed), size, place_of(b, load));
    return b.shuffle({data}, lanes, reversed);
  }
  const Value steps = b.op(Opcode::Mul, {b.iota(b.type_of(stride).element, lanes), stride});
  return b.load(b.offset(pointer, steps), lanes, mask, size, place_of(b, load));
}

}  // namespace

Function expand_strided_loads(Function function) {
  return rewrite(std::move(function), {Opcode::StridedLoad}, expand_strided_load);
}

}  // namespace detfuse::codegen
