#include "codegen/passes/min_max.h"

#include "codegen/loop_ir/min_max.h"
#include "codegen/passes/rewrite.h"

namespace detfuse::codegen {

Function expand_min_max(Function function) {
  return rewrite(std::move(function), {Opcode::Min, Opcode::Max},
                 [](Builder& b, const Instruction& old) {
                   return min_max_by_selects(b, old.opcode, old.operands[0], old.operands[1]);
                 });
}

}  // namespace detfuse::codegen
