#include "ir/core/printer.h"

#include <llvm/ADT/StringExtras.h>

#include <array>
#include <charconv>
#include <cmath>

#include "ir/core/rewrite.h"

namespace detfuse::ir {
namespace {

using Texts = llvm::SmallVector<std::string, 4>;

std::string call(std::string_view name, llvm::ArrayRef<std::string> arguments) {
  return std::string(name) + "(" + llvm::join(arguments, ", ") + ")";
}

std::string symbol_text(SymbolRef ref) {
  constexpr std::array kFields{"", ".size", ".stride", ".length", ".rows", ".least", ".most"};
  using Field = SymbolRef::Field;
  if (ref.field == Field::Count) return "count" + std::to_string(ref.parameter);
  if (ref.field == Field::Named) return "size" + std::to_string(ref.parameter);
  const bool has_axis =
      ref.field != Field::Scalar && ref.field != Field::Length && ref.field != Field::Rows;
  return "arg" + std::to_string(ref.parameter) + kFields[static_cast<size_t>(ref.field)] +
         (has_axis ? std::to_string(ref.axis) : "");
}

std::string_view infix(Op op) {
  constexpr std::array<std::pair<Op, std::string_view>, 12> kSigns{{{Op::Add, "+"},
                                                                    {Op::Sub, "-"},
                                                                    {Op::Mul, "*"},
                                                                    {Op::Div, "/"},
                                                                    {Op::Mod, "%"},
                                                                    {Op::And, "&"},
                                                                    {Op::Or, "|"},
                                                                    {Op::Xor, "^"},
                                                                    {Op::Eq, "=="},
                                                                    {Op::Ne, "!="},
                                                                    {Op::Lt, "<"},
                                                                    {Op::Le, "<="}}};
  const auto* found = llvm::find_if(kSigns, [op](const auto& sign) { return sign.first == op; });
  return found == kSigns.end() ? "" : found->second;
}

std::string node_text(Expr e, Texts operands) {
  if (e.is(Op::Const)) return to_string(Number{e->imm}, e->type);
  if (e.is(Op::Symbol)) return symbol_text(SymbolRef::unpack(e->imm));
  if (e.is(Op::Carry)) return "c" + std::to_string(e->imm);
  if (e.is(Op::Cast)) return call(name_of(e->type), operands);
  if (e.is(Op::Math)) return call(name_of(static_cast<MathFn>(e->imm)), operands);
  if (e.is(Op::Result)) return operands[0] + "." + std::to_string(e->imm);
  if (e.is(Op::Item))
    return call(label(*e->tensor) + ".column" + std::to_string(e->imm), operands[0]);
  if (e.is(Op::Load) || e.is(Op::Read)) {
    const std::string fill = operands.pop_back_val();
    const std::string mask = operands.pop_back_val();
    const std::string element = label(*e->tensor) + "[" + llvm::join(operands, ", ") + "]";
    return Access(e).mask.equals(1) ? element
                                    : "(" + element + " if " + mask + " else " + fill + ")";
  }
  if (e.is(Op::Reduce)) {
    size_t i = 0;
    for (const Term& term : terms_of(e)) {
      operands[++i].insert(0, std::string(name_of(term.combiner)) + " ");
    }
  }
  const std::string sign(infix(e->op));
  return sign.empty() ? call(name_of(e->op), operands)
                      : "(" + operands[0] + " " + sign + " " + operands[1] + ")";
}

std::string lines_of(Expr root, const std::string& indent) {
  std::string lines;
  const std::string result = Printer(root).print(root, indent, lines);
  return lines + indent + result;
}

}  // namespace

std::string label(const Tensor& tensor) { return tensor.name + "#" + std::to_string(tensor.id); }

Printer::Printer(llvm::ArrayRef<Expr> roots) {
  for (const Expr root : roots) ++uses_[root];
  for (const Expr e : nodes_of(roots)) {
    for (const Expr operand : e->operands) ++uses_[operand];
  }
}

std::string Printer::print(Expr root, const std::string& indent, std::string& lines) {
  constexpr size_t kLong = 80;
  for (const Expr e : nodes_of(root)) {
    if (texts_.count(e) != 0) continue;
    Texts operands;
    for (const Expr operand : e->operands) operands.push_back(texts_[operand]);
    std::string text;
    if (e.is(Op::Var)) {
      text = "i" + std::to_string(e->imm);
      lines += indent + text + " in [" + operands[0] + ", " + operands[1] + ")\n";
    } else {
      text = node_text(e, operands);
      const bool shared = uses_[e] > 1 && !operands.empty() && !e.is(Op::Carry);
      if (shared || (e != root && text.size() > kLong)) {
        const std::string name = "t" + std::to_string(named_++);
        lines.append(indent).append(name).append(" = ").append(text).append("\n");
        text = name;
      }
    }
    texts_[e] = std::move(text);
  }
  return texts_[root];
}

std::string_view name_of(Combiner combiner) {
  constexpr std::array kNames{"sum", "min", "max", "argmin", "argmax"};
  return kNames[static_cast<size_t>(combiner)];
}

std::string_view name_of(Op op) {
  constexpr std::array kNames{
      "const",  "symbol", "var",     "carry", "add",  "sub",  "mul",    "div",  "mod",   "min",
      "max",    "and",    "or",      "xor",   "shl",  "shr",  "not",    "neg",  "abs",   "floor",
      "ceil",   "round",  "trunc",   "sqrt",  "fma",  "math", "eq",     "ne",   "lt",    "le",
      "select", "cast",   "bitcast", "load",  "read", "item", "reduce", "fold", "result"};
  static_assert(kNames.size() == static_cast<size_t>(Op::Result) + 1);
  return kNames[static_cast<size_t>(op)];
}

std::string_view name_of(MathFn fn) {
  constexpr std::array kNames{"exp", "log",   "sin",   "cos",   "tanh", "tan",
                              "erf", "log1p", "expm1", "atan2", "pow",  "fmod"};
  static_assert(kNames.size() == static_cast<size_t>(MathFn::Fmod) + 1);
  return kNames[static_cast<size_t>(fn)];
}

std::string to_string(Number value, DType type) {
  if (type == DType::Bool) return value.bits != 0 ? "true" : "false";
  if (!is_float(type)) return std::to_string(value.bits);
  if (std::isnan(value.real())) return "nan";
  std::array<char, 32> text{};
  const auto written =
      type == DType::Float64
          ? std::to_chars(text.begin(), text.end(), value.real())
          : std::to_chars(text.begin(), text.end(), static_cast<float>(value.real()));
  return {text.data(), written.ptr};
}

std::string to_string(Expr e) { return lines_of(e, ""); }

std::string to_string(const Program& program) {
  std::string text;
  for (const Requirement& requirement : program.requirements) {
    text += "require\n" + lines_of(requirement.condition, "  ") + "\n";
  }
  for (uint32_t id = 0; id < program.context->tensor_count(); ++id) {
    const Tensor& tensor = *program.context->tensor(id);
    Texts parts;
    for (const Expr axis : tensor.axes) parts.push_back("i" + std::to_string(axis->imm));
    for (const Tensor* item : tensor.items) parts.push_back(label(*item));
    if (tensor.parameter >= 0) parts.push_back("arg" + std::to_string(tensor.parameter));
    if (tensor.is_stage() && !tensor.body) {
      constexpr std::array kStages{"scatter ", "sort ", "scan ", "suppress "};
      text +=
          kStages[static_cast<size_t>(tensor.kind) - static_cast<size_t>(Tensor::Kind::Scatter)];
    }
    text += call(label(tensor), parts) + ": " + std::string(name_of(tensor.type)) + "\n";
    for (const Expr e : tensor.expressions()) text += lines_of(e, "  ") + "\n";
  }
  for (const Check& check : program.checks) {
    text += "check for " + check.op + "\n" + lines_of(check.ok, "  ") + "\n";
  }
  Texts outputs;
  for (const Tensor* output : program.outputs) outputs.push_back(label(*output));
  return text + "return " + llvm::join(outputs, ", ") + "\n";
}

}  // namespace detfuse::ir
