#include "codegen/passes/vector_calls.h"

#include "codegen/passes/rewrite.h"

namespace detfuse::codegen {

Function scalarise_calls(Function function) {
  return rewrite(std::move(function), {Opcode::VectorCall},
                 [](Builder& b, const Instruction& call) {
                   Values results;
                   for (int i = 0; i < call.type.lanes; ++i) {
                     Values scalars;
                     for (const Value operand : call.operands)
                       scalars.push_back(b.lane(operand, i));
                     results.push_back(b.library_call(call.name, scalars));
                   }
                   return b.concatenate(results);
                 });
}

}  // namespace detfuse::codegen
