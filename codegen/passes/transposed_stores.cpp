#include "codegen/passes/transposed_stores.h"

#include "codegen/passes/rewrite.h"

namespace detfuse::codegen {
namespace {

/// Swaps ever smaller squares across the diagonal, which takes one shuffle a row at each size.
void transpose(Builder& b, Values& rows) {
  const int side = static_cast<int>(rows.size());
  for (int size = side / 2; size > 0; size /= 2) {
    for (int upper = 0; upper < side; ++upper) {
      if ((upper & size) != 0) continue;
      const Values pair{rows[upper], rows[upper + size]};
      rows[upper] =
          b.shuffle(pair, side, [&](int i) { return (i & size) != 0 ? side + i - size : i; });
      rows[upper + size] =
          b.shuffle(pair, side, [&](int i) { return (i & size) != 0 ? side + i : i + size; });
    }
  }
}

Value expand_transposed_store(Builder& b, const Instruction& store) {
  const Type row = b.type_of(store.operands[2]);
  Values rows(store.operands.begin() + 2, store.operands.begin() + 2 + row.lanes);
  const Value mask = store.optional_operand(2 + rows.size());
  transpose(b, rows);
  Value pointer = store.operands[0];
  for (int i = 0; i < row.lanes; ++i) {
    const auto put = [&] { b.store(pointer, rows[i], {}, size_of(row.element)); };
    if (mask) {
      b.branch(b.lane(mask, i), put);
    } else {
      put();
    }
    pointer = b.offset(pointer, store.operands[1]);
  }
  return {};
}

}  // namespace

Function expand_transposed_stores(Function function) {
  return rewrite(std::move(function), {Opcode::TransposedStore}, expand_transposed_store);
}

}  // namespace detfuse::codegen
