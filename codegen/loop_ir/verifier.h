#pragma once

#include "codegen/loop_ir/function.h"

namespace detfuse::codegen {

/// Throws InternalError, with the instruction and the rule that it breaks, unless all this holds:
///
/// - Each instruction has one of the `legal` opcodes, and the operands and types that its opcode
///   asks for.
/// - Each is listed in one region at most. A literal or a LoopIndex is listed in none.
/// - Each operand is a literal, or comes earlier in its user's region or one around that, or is the
///   index of a For around its user.
/// - Running the instructions in the order in which they were made would mean the same, which
///   `rewrite` relies on.
/// - Only a For or an If has regions, and a Break is directly in a For.
///
/// `stage` says what made the function, for the message.
void verify(const Function& function, OpcodeSet legal, std::string_view stage);

}  // namespace detfuse::codegen
