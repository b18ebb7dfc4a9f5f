#include "codegen/cpu/cache_hints.h"

#include "codegen/passes/rewrite.h"

namespace detfuse::codegen {

Function split_prefetches(Function function) {
  const auto split = [](Builder& b, const Instruction& range) {
    const Value pointer = range.operands[0];
    const int line = kCacheLineBytes / size_of(b.type_of(pointer).element);
    for (int i = 0; i < range.imm; i += line)
      b.append(Opcode::Prefetch, {}, {b.offset(pointer, i)});
    return Value();
  };
  return rewrite(std::move(function), {Opcode::PrefetchRange}, split);
}

Function fence_nontemporal_stores(Function function) {
  if (function.has_any({Opcode::NontemporalStore}))
    function.body.push_back(function.add({Opcode::Fence}));
  return function;
}

}  // namespace detfuse::codegen
