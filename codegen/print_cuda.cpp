#include <llvm/ADT/STLExtras.h>
#include <llvm/ADT/StringExtras.h>

#include <cmath>
#include <optional>

#include "codegen/cuda_prelude.h"
#include "codegen/printers.h"
#include "ir/error.h"
#include "ir/printer.h"

namespace detfuse::codegen {
namespace {

using std::to_string;

/// The text of each lane of a value: a name or a literal, so it needs no brackets.
using Lanes = std::vector<std::string>;

std::string text_of(DType type) {
  switch (type) {
    case DType::Bool: return "bool";
    case DType::UInt8: return "u8";
    case DType::Int32: return "int";
    case DType::Int64: return "i64";
    case DType::Float16:
    case DType::BFloat16: return "u16";
    case DType::Float32: return "float";
    case DType::Float64: return "double";
  }
  return {};
}

std::string as_unsigned(DType type, const std::string& value) {
  return (type == DType::Int64 ? "(u64)" : "(u32)") + value;
}

std::string literal_text(int64_t storage, DType type) {
  const ir::Number number = ir::from_storage(storage, type);
  if (type == DType::Bool) return ir::to_string(number, type);
  if (is_half(type) || type == DType::UInt8) return "(" + text_of(type) + ")" + to_string(storage);
  const bool wide = size_of(type) == 8;
  if (is_float(type) && !std::isfinite(number.real())) {
    return (wide ? "__longlong_as_double(0x" : "__uint_as_float(0x") + llvm::utohexstr(storage) +
           ")";
  }
  const char* suffix = is_float(type) ? (wide ? "" : "f") : (wide ? "LL" : "");
  if (!is_float(type) && number == ir::lowest(type))
    return "(" + to_string(number.bits + 1) + suffix + " - 1)";
  std::string text = ir::to_string(number, type);
  if (is_float(type) && text.find_first_of(".e") == std::string::npos) text += ".0";
  return text[0] == '-' ? "(" + text + suffix + ")" : text + suffix;
}

/// The widest word, of at most 16 bytes, that a run of `bytes` is made of.
int word_bytes(int bytes) { return std::min(bytes & -bytes, 16); }

std::string word_text(int bytes) {
  return bytes == 16 ? "uint4" : bytes == 8 ? "uint2" : bytes == 4 ? "u32" : "u16";
}

class Printer {
 public:
  explicit Printer(const Function& function)
      : function_(function), lanes_(function.instructions.size()) {}

  std::string run() {
    // Asking for just one resident block keeps ptxas from spilling to fit more.
    std::string text = "\nextern \"C\" __global__ void __launch_bounds__(" +
                       to_string(function_.threads) + ", 1) " + function_.name + "(";
    // Where blocks read each other's writes, the compiler must not think that they are private.
    const bool awaits = llvm::any_of(
        function_.instructions, [](const Instruction& i) { return i.opcode == Opcode::Await; });
    const bool direct = function_.parameters.size() <= kMaxCudaParameters;
    if (!direct) text += "const u64* __restrict__ arguments";
    for (size_t i = 0; i < function_.parameters.size(); ++i) {
      const std::string type = parameter_type(function_.parameters[i]);
      if (direct) {
        const bool exclusive =
            function_.parameters[i].type.pointer && !(awaits && function_.parameters[i].written);
        text += std::string(i == 0 ? "" : ",") + "\n    " + type +
                (exclusive ? " __restrict__ " : " ") + parameter_name(i);
      } else {
        line(type + " " + parameter_name(i) + " = from_bits<" + type + ">(__ldg(arguments + " +
             to_string(i) + "));");
      }
    }
    print(function_.body);
    text += ") {\n" + code_ + "}\n";
    std::string prelude;
    for (const PreludePart& part : kCudaPrelude) {
      if (text.find(part.trigger) != std::string::npos) prelude += part.text;
    }
    return prelude + text;
  }

 private:
  static std::string parameter_type(const Parameter& parameter) {
    const std::string element = text_of(parameter.type.element);
    if (!parameter.type.pointer) return element;
    return (parameter.written ? "" : "const ") + element + "*";
  }

  std::string parameter_name(size_t index) const {
    const Parameter& parameter = function_.parameters[index];
    switch (parameter.kind) {
      case Parameter::Kind::Address: return (parameter.written ? "out" : "in") + to_string(index);
      case Parameter::Kind::Scalar: return "arg" + to_string(index);
      case Parameter::Kind::Multiplier: return "magic" + to_string(index);
      case Parameter::Kind::Shift: return "shift" + to_string(index);
    }
    return {};
  }

  void line(const std::string& text) { code_ += std::string(2 * indent_, ' ') + text + "\n"; }

  void block(const std::string& head, llvm::function_ref<void()> body) {
    line(head + " {");
    ++indent_;
    body();
    --indent_;
    line("}");
  }

  std::string fresh(const char* prefix) { return prefix + to_string(names_++); }

  /// A scalar has the same text in every lane.
  std::string lane(Value value, int index) const {
    const Instruction& instruction = function_[value];
    if (instruction.opcode == Opcode::Constant)
      return literal_text(instruction.imm, instruction.type.element);
    if (instruction.opcode == Opcode::Iota) return to_string(index);
    return lanes_[value.id][instruction.type.lanes == 1 ? 0 : index];
  }

  /// Declares a variable for each lane. Lanes with the same text share one, unless it `changes`.
  Lanes declare(Type type, llvm::function_ref<std::string(int)> text, bool changes = false) {
    const std::string name = fresh(changes ? "acc" : type.pointer ? "p" : "v");
    Lanes names;
    Lanes texts;
    for (int i = 0; i < type.lanes; ++i) {
      const std::string& own = texts.emplace_back(text(i));
      const auto first = llvm::find(texts, own) - texts.begin();
      if (first < i && !changes) {
        names.push_back(names[first]);
        continue;
      }
      names.push_back(type.lanes == 1 ? name : name + "_" + to_string(i));
      line((type.pointer ? "auto*" : text_of(type.element)) + " " + names.back() + " = " + own +
           ";");
    }
    return names;
  }

  /// The condition on which an access is made in whole words, or null if it never is.
  std::optional<std::string> whole_words(const Instruction& access, Type type, Value mask) const {
    const int bytes = word_bytes(type.lanes * size_of(type.element));
    if (function_.type_of(access.operands[0]).lanes > 1 || bytes <= size_of(type.element))
      return std::nullopt;
    Lanes parts;
    for (int i = 0; mask && i < type.lanes; ++i) {
      if (!llvm::is_contained(parts, lane(mask, i))) parts.push_back(lane(mask, i));
    }
    if (access.imm < bytes)
      parts.push_back("aligned<" + to_string(bytes) + ">(" + lane(access.operands[0], 0) + ")");
    return llvm::join(parts, " && ");
  }

  /// Prints `words` where `condition` holds, and else `single` for each lane.
  void access(const std::optional<std::string>& condition, const std::string& words, int lanes,
              llvm::function_ref<std::string(int)> single) {
    const auto singles = [&] {
      for (int i = 0; i < lanes; ++i) line(single(i));
    };
    if (!condition) return singles();
    if (condition->empty()) return line(words);
    line("if (" + *condition + ") " + words);
    block("else", singles);
  }

  std::string address(Value pointer, int index) const {
    const bool first = index == 0 || function_.type_of(pointer).lanes > 1;
    return lane(pointer, index) + (first ? "" : " + " + to_string(index));
  }

  Lanes load(const Instruction& instruction) {
    const Type type = instruction.type;
    const Value pointer = instruction.operands[0];
    const Value mask = instruction.operands.size() > 1 ? instruction.operands[1] : Value();
    const Instruction& origin = function_.origin_of(pointer);
    // The read-only cache is only for what nothing writes during the launch.
    const bool changes =
        origin.opcode == Opcode::Local ||
        (origin.opcode == Opcode::Parameter && function_.parameters[origin.imm].written);
    const auto single = [&](int i) {
      const std::string text = (changes ? "*(" : "__ldg(") + address(pointer, i) + ")";
      return mask ? lane(mask, i) + " ? " + text + " : " + literal_text(0, type.element) : text;
    };
    const auto condition = changes ? std::nullopt : whole_words(instruction, type, mask);
    if (!condition) return declare(type, single);

    const std::string name = fresh("v");
    Lanes names;
    for (int i = 0; i < type.lanes; ++i) names.push_back(name + "[" + to_string(i) + "]");
    line(text_of(type.element) + " " + name + "[" + to_string(type.lanes) + "];");
    const std::string word = word_text(word_bytes(type.lanes * size_of(type.element)));
    access(condition, "load_words<" + word + ">(" + name + ", " + lane(pointer, 0) + ");",
           type.lanes, [&](int i) { return names[i] + " = " + single(i) + ";"; });
    return names;
  }

  void store(const Instruction& instruction) {
    const Value pointer = instruction.operands[0];
    const Value data = instruction.operands[1];
    const Value mask = instruction.operands.size() > 2 ? instruction.operands[2] : Value();
    const Type type = function_.type_of(data);
    Lanes values;
    for (int i = 0; i < type.lanes; ++i) values.push_back(lane(data, i));
    const std::string word = word_text(word_bytes(type.lanes * size_of(type.element)));
    access(
        whole_words(instruction, type, mask),
        "store_words<" + word + ">(" + lane(pointer, 0) + ", {" + llvm::join(values, ", ") + "});",
        type.lanes, [&](int i) {
          return (mask ? "if (" + lane(mask, i) + ") " : "") + "*(" + address(pointer, i) +
                 ") = " + values[i] + ";";
        });
  }

  static std::string conversion(const std::string& x, DType from, DType to) {
    if (is_half(from)) return "half_to_float(" + x + ")";
    return is_half(to) ? "float_to_half(" + x + ")" : "(" + text_of(to) + ")" + x;
  }

  static std::string reinterpretation(const std::string& x, DType from, Type to) {
    if (to.pointer) return "(const " + text_of(to.element) + "*)" + x;
    if (is_half(from) || is_half(to.element)) return "(" + text_of(to.element) + ")" + x;
    const auto word = [](DType type) { return type == DType::Int64 ? "longlong" : text_of(type); };
    return "__" + word(from) + "_as_" + word(to.element) + "(" + x + ")";
  }

  static std::string atomic(ir::Combiner combiner, DType type, const Lanes& in) {
    if (combiner == ir::Combiner::Sum && type == DType::Int64)
      return "atomicAdd((u64*)" + in[0] + ", (u64)" + in[1] + ")";
    const char* name = combiner == ir::Combiner::Sum   ? "Add"
                       : combiner == ir::Combiner::Min ? "Min"
                                                       : "Max";
    return std::string("atomic") + name + "(" + llvm::join(in, ", ") + ")";
  }

  /// One lane of an instruction that is a plain expression.
  std::string expression(const Instruction& instruction, int index) const {
    Lanes in;
    for (const Value operand : instruction.operands) in.push_back(lane(operand, index));
    const DType type =
        in.empty() ? DType::Bool : function_.type_of(instruction.operands[0]).element;
    const auto infix = [&](const char* sign) { return in[0] + " " + sign + " " + in[1]; };
    const auto call = [&](const std::string& name) {
      return name + (type == DType::Float32 ? "f(" : "(") + llvm::join(in, ", ") + ")";
    };
    // Signed overflow is undefined in C++.
    const auto wrapping = [&](const char* sign) {
      if (is_float(type)) return infix(sign);
      return as_unsigned(type, in[0]) + " " + sign + " " + as_unsigned(type, in[1]);
    };
    switch (instruction.opcode) {
      case Opcode::FirstBlock: return "blockIdx.x";
      case Opcode::Thread: return "threadIdx.x";
      case Opcode::Get: return in[0];
      case Opcode::Add: return wrapping("+");
      case Opcode::Sub: return wrapping("-");
      case Opcode::Mul: return wrapping("*");
      case Opcode::Div: return infix("/");
      case Opcode::UDiv: return wrapping("/");
      case Opcode::MulHigh: return "__umulhi(" + llvm::join(in, ", ") + ")";
      case Opcode::And: return infix("&");
      case Opcode::Or: return infix("|");
      case Opcode::Xor: return infix("^");
      case Opcode::Shl: return as_unsigned(type, infix("<<"));
      case Opcode::Shr: return infix(">>");
      case Opcode::UShr: return as_unsigned(type, infix(">>"));
      case Opcode::AtLeast: return call("fmax");
      case Opcode::AtMost: return call("fmin");
      case Opcode::Neg: return "-" + in[0];
      case Opcode::Call: return call(instruction.name);
      case Opcode::Eq: return infix("==");
      case Opcode::Ne: return infix("!=");
      case Opcode::Lt: return infix("<");
      case Opcode::Le: return infix("<=");
      case Opcode::Below: return wrapping("<");
      case Opcode::Select: return in[0] + " ? " + in[1] + " : " + in[2];
      case Opcode::Convert: return conversion(in[0], type, instruction.type.element);
      case Opcode::Bitcast: return reinterpretation(in[0], type, instruction.type);
      case Opcode::Any: return llvm::join(lanes_[instruction.operands[0].id], " || ");
      case Opcode::Offset: return infix("+");
      case Opcode::Atomic: return atomic(static_cast<ir::Combiner>(instruction.imm), type, in);
      case Opcode::Claim:
        return "claim<" + to_string(instruction.imm) + ">(" + llvm::join(in, ", ") + ")";
      case Opcode::Exchange: return "__shfl_xor_sync(0xFFFFFFFFu, " + llvm::join(in, ", ") + ")";
      case Opcode::Constant:
      case Opcode::Iota:
      case Opcode::Parameter:
      case Opcode::Local:
      case Opcode::EndBlock:
      case Opcode::Copy:
      case Opcode::Shuffle:
      case Opcode::Permute:
      case Opcode::Load:
      case Opcode::Store:
      case Opcode::Variable:
      case Opcode::Set:
      case Opcode::For:
      case Opcode::If:
      case Opcode::Await:
      case Opcode::StreamingStore:
      case Opcode::Prefetch:
      case Opcode::Fence:
      case Opcode::Barrier: break;
    }
    internal_error("an instruction has no form in CUDA");
  }

  void print(const std::vector<Value>& values) {
    for (const Value value : values) print(value, function_[value]);
  }

  void print(Value value, const Instruction& instruction) {
    const Opcode opcode = instruction.opcode;
    const Type type = instruction.type;
    const Values& in = instruction.operands;
    Lanes& result = lanes_[value.id];
    if (opcode == Opcode::Parameter) {
      result = {parameter_name(instruction.imm)};
    } else if (opcode == Opcode::Local) {
      result = {fresh("tile")};
      line("__shared__ __align__(16) " + text_of(type.element) + " " + result[0] + "[" +
           to_string(instruction.imm) + "];");
    } else if (opcode == Opcode::Copy) {
      for (int i = 0; i < type.lanes; ++i) result.push_back(lane(in[0], i));
    } else if (opcode == Opcode::Shuffle) {
      const int width = function_.type_of(in[0]).lanes;
      for (const int pick : instruction.picks)
        result.push_back(lane(in[pick / width], pick % width));
    } else if (opcode == Opcode::Load) {
      result = load(instruction);
    } else if (opcode == Opcode::Store) {
      store(instruction);
    } else if (opcode == Opcode::Variable) {
      result = declare(
          type, [&](int i) { return lane(in[0], i); }, true);
    } else if (opcode == Opcode::Set) {
      for (int i = 0; i < function_.type_of(in[0]).lanes; ++i)
        line(lane(in[0], i) + " = " + lane(in[1], i) + ";");
    } else if (opcode == Opcode::For) {
      const std::string& i = result.emplace_back(fresh("n"));
      block("for (" + text_of(type.element) + " " + i + " = " + lane(in[0], 0) + "; " + i + " < " +
                lane(in[1], 0) + "; " + i + " += " + lane(in[2], 0) + ")",
            [&] { print(instruction.body); });
    } else if (opcode == Opcode::If) {
      block("if (" + lane(in[0], 0) + ")", [&] { print(instruction.body); });
      if (!instruction.otherwise.empty()) block("else", [&] { print(instruction.otherwise); });
    } else if (opcode == Opcode::Barrier) {
      line("__syncthreads();");
    } else if (opcode == Opcode::Fence) {
      line("__threadfence();");
    } else if (opcode == Opcode::Await) {
      result = {fresh("v")};
      line("i64 " + result[0] + ";");
      line("do " + result[0] + " = *(volatile const i64*)" + lane(in[0], 0) + "; while (" +
           result[0] + " < " + lane(in[1], 0) + ");");
    } else {
      result = declare(type, [&](int i) { return expression(instruction, i); });
    }
  }

  const Function& function_;
  std::vector<Lanes> lanes_;
  std::string code_;
  size_t indent_ = 1;
  int names_ = 0;
};

}  // namespace

std::string print_cuda(const Function& function) { return Printer(function).run(); }

}  // namespace detfuse::codegen
