#pragma once

#include "codegen/loop_ir/builder.h"

namespace detfuse::codegen {

/// Adds what replaces `instruction`, and returns the value that takes its place: a null one if the
/// instruction gives none. It returns nothing at all to keep the instruction. The builder is in the
/// instruction's region, and the operands are already values of the new function.
using RewriteRule =
    llvm::function_ref<std::optional<Value>(Builder& b, const Instruction& instruction)>;

/// The frame of most passes. It builds `function` anew, and applies `rule` to each instruction that
/// has one of `opcodes`. What the rule adds is hoisted and merged like all else.
///
/// Instructions are visited in the order in which they were made. So the result is just what
/// translation would have given had it made the replacements itself.
Function rewrite(Function function, OpcodeSet opcodes, RewriteRule rule);

/// For the loads with which a rule replaces `load`.
inline LoadPlace place_of(const Builder& b, const Instruction& load) {
  return {b.depth(), load.epoch};
}

}  // namespace detfuse::codegen
