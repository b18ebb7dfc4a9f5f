#include <llvm/ADT/StringExtras.h>

#include "codegen/loop_ir/printer.h"
#include "ir/core/printer.h"

namespace detfuse::codegen {
namespace {

using std::to_string;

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
    case Parameter::Kind::FirstBlock: return "the first block of the launch";
    case Parameter::Kind::Awaited: return "how many of its blocks are awaited";
    case Parameter::Kind::Level: return "its first level";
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
  /// Constants and iotas are in no region, so they are written where they are used.
  std::string operand(Value value) const {
    const Instruction& instruction = function_[value];
    const DType type = instruction.type.element;
    if (instruction.opcode == Opcode::Iota) return "iota";
    if (instruction.opcode != Opcode::Constant) return "v" + to_string(value.id);
    return ir::to_string(ir::from_storage(instruction.imm, type), type);
  }

  void print(const Region& region, const std::string& indent) {
    for (const Value value : region) {
      const Instruction& instruction = function_[value];
      // A loop is written as if it gave its index.
      const bool loops = instruction.opcode == Opcode::For;
      const Value result = loops ? instruction.operands.back() : value;
      llvm::SmallVector<std::string> parts;
      if (!instruction.name.empty()) parts.push_back(instruction.name);
      for (const Value source :
           llvm::ArrayRef<Value>(instruction.operands).drop_back(loops ? 1 : 0))
        parts.push_back(operand(source));
      if (instruction.imm != 0 || instruction.opcode == Opcode::Argument) {
        parts.push_back("#" + to_string(instruction.imm));
      }
      for (const int pick : instruction.picks) parts.push_back("#" + to_string(pick));

      text_ += indent;
      if (loops || info_of(instruction.opcode).gives_value) {
        text_ += operand(result) + ": " + text_of(function_.type_of(result)) + " = ";
      }
      text_ +=
          std::string(info_of(instruction.opcode).name) + "(" + llvm::join(parts, ", ") + ")\n";
      print(instruction.body, indent + "  ");
      if (!instruction.otherwise.empty()) text_ += indent + "else\n";
      print(instruction.otherwise, indent + "  ");
    }
  }

  const Function& function_;
  std::string text_;
};

}  // namespace

std::string print_loops(const Function& function) { return LoopPrinter(function).run(); }

}  // namespace detfuse::codegen
