#pragma once

#include <gmock/gmock.h>

#include <map>
#include <regex>

#include "codegen/loop_ir/builder.h"
#include "codegen/loop_ir/printer.h"
#include "codegen/loop_ir/verifier.h"
#include "scheduler/target/target.h"

namespace detfuse::codegen {

inline constexpr Target kAvx2{.vector_bytes = 32, .fuses_multiply_add = true};

/// For tests that write a small function by hand.
class LoopIrTest : public testing::Test {
 protected:
  /// The address of a buffer of 64 elements.
  Value buffer(DType type = DType::Float32) {
    return b.append(Opcode::Local, {type, 1, true}, {}, 64);
  }
  /// A value that nothing is known about.
  Value unknown(DType type = DType::Float32, int lanes = 1) {
    return b.load(buffer(type), lanes, {}, 0, {});
  }
  Value condition(int lanes = 1) { return b.op(Opcode::Ne, unknown(DType::Int32, lanes), 0); }
  Value integer(int64_t value) { return b.integer(value, DType::Int32); }
  /// Gives `value` a use.
  void keep(Value value) { b.append(Opcode::Set, {}, {b.variable(value), value}); }
  void for_each_step(llvm::function_ref<void(Value)> body) {
    b.loop(integer(0), integer(10), integer(1), body);
  }

  /// The opcodes of both printers, and `others`.
  static OpcodeSet printable_and(OpcodeSet others = {}) {
    others.insert(OpcodeSet::printed_by(Printers::Llvm));
    others.insert(OpcodeSet::printed_by(Printers::Cuda));
    return others;
  }

  /// Verifies `function`, and gives its instructions after a newline. It leaves out their types,
  /// and numbers the values from 0.
  static std::string text_of(const Function& function, OpcodeSet pseudo_instructions = {}) {
    verify(function, printable_and(pseudo_instructions), "the test's pass");
    std::string text = print_loops(function);
    text = std::regex_replace(text.substr(text.find('\n')), std::regex(": [^=\n]+ = "), " = ");
    std::map<std::string, size_t> numbers;
    std::string result;
    const std::regex name("v[0-9]+");
    for (std::smatch found; std::regex_search(text, found, name); text = found.suffix()) {
      const size_t number = numbers.emplace(found.str(), numbers.size()).first->second;
      result += found.prefix().str() + "v" + std::to_string(number);
    }
    return result + text;
  }

  Builder b{"f"};
};

}  // namespace detfuse::codegen
