#include <llvm/ADT/StringExtras.h>

#include <array>

#include "codegen/loop_ir/printer.h"
#include "ir/core/printer.h"

namespace detfuse::codegen {
namespace {

using std::to_string;

std::string name_of(Opcode opcode) {
  constexpr std::array kNames{"constant", "iota",        "argument",
                              "local",    "first_block", "end_block",
                              "thread",   "copy",        "add",
                              "sub",      "mul",         "div",
                              "udiv",     "mul_high",    "and",
                              "or",       "xor",         "shl",
                              "shr",      "ushr",        "at_least",
                              "at_most",  "neg",         "call",
                              "eq",       "ne",          "lt",
                              "le",       "below",       "select",
                              "convert",  "bitcast",     "shuffle",
                              "permute",  "any",         "offset",
                              "load",     "store",       "streaming_store",
                              "prefetch", "variable",    "get",
                              "set",      "for",         "if",
                              "barrier",  "break",       "atomic",
                              "claim",    "await",       "fence",
                              "exchange", "vote"};
  static_assert(kNames.size() == static_cast<size_t>(Opcode::Vote) + 1);
  return kNames[static_cast<size_t>(opcode)];
}

std::string text_of(Type type) {
  return std::string(name_of(type.element)) + (type.pointer ? "*" : "") +
         (type.lanes > 1 ? " x " + to_string(type.lanes) : "");
}

std::string text_of(const Parameter& parameter, ir::Printer& printer, std::string& lines) {
  const auto value = [&] { return printer.print(parameter.value, "", lines); };
  switch (parameter.kind) {
    case Parameter::Kind::Address: return ir::label(*parameter.tensor);
    case Parameter::Kind::Scalar: return value();
    case Parameter::Kind::Multiplier: return "the multiplier that divides by " + value();
    case Parameter::Kind::Shift: return "the shift that divides by " + value();
    case Parameter::Kind::Mailbox: return "the mailbox for " + ir::label(*parameter.tensor);
    case Parameter::Kind::Tag: return "the mailbox's tag";
  }
  return {};
}

class LoopPrinter {
 public:
  explicit LoopPrinter(const Function& function) : function_(function) {}

  std::string run() && {
    text_ = function_.name + ", threads in a block: " + to_string(function_.threads) + "\n";
    std::vector<ir::Expr> values;
    for (const Parameter& parameter : function_.parameters) {
      if (parameter.value) values.push_back(parameter.value);
    }
    ir::Printer printer(values);
    for (size_t i = 0; i < function_.parameters.size(); ++i) {
      const Parameter& parameter = function_.parameters[i];
      const std::string value = text_of(parameter, printer, text_);
      text_ += "parameter #" + to_string(i) + ": " + text_of(parameter.type) + " = " + value + "\n";
    }
    print(function_.body, "");
    return std::move(text_);
  }

 private:
  /// Constants and iotas are in no block, so they are written where they are used.
  std::string operand(Value value) const {
    const Instruction& instruction = function_[value];
    const DType type = instruction.type.element;
    if (instruction.opcode == Opcode::Iota) return "iota";
    if (instruction.opcode != Opcode::Constant) return "v" + to_string(value.id);
    return ir::to_string(ir::from_storage(instruction.imm, type), type);
  }

  void print(llvm::ArrayRef<Value> block, const std::string& indent) {
    for (const Value value : block) {
      const Instruction& instruction = function_[value];
      llvm::SmallVector<std::string> parts;
      if (!instruction.name.empty()) parts.push_back(instruction.name);
      for (const Value source : instruction.operands) parts.push_back(operand(source));
      if (instruction.imm != 0 || instruction.opcode == Opcode::Argument) {
        parts.push_back("#" + to_string(instruction.imm));
      }
      for (const int pick : instruction.picks) parts.push_back("#" + to_string(pick));

      text_ += indent;
      if (gives_value(instruction.opcode)) {
        text_ += operand(value) + ": " + text_of(instruction.type) + " = ";
      }
      text_ += name_of(instruction.opcode) + "(" + llvm::join(parts, ", ") + ")\n";
      print(instruction.body, indent + "  ");
      if (!instruction.otherwise.empty()) text_ += indent + "else\n";
      print(instruction.otherwise, indent + "  ");
    }
  }

  static bool gives_value(Opcode opcode) {
    using enum Opcode;
    constexpr std::array kEffects{Store, StreamingStore, Prefetch, Set, If, Barrier, Break, Fence};
    return !llvm::is_contained(kEffects, opcode);
  }

  const Function& function_;
  std::string text_;
};

}  // namespace

std::string print_loops(const Function& function) { return LoopPrinter(function).run(); }

}  // namespace detfuse::codegen
