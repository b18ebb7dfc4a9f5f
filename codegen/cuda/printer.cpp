#include <llvm/ADT/DenseSet.h>
#include <llvm/ADT/STLExtras.h>
#include <llvm/ADT/StringExtras.h>

#include <optional>

#include "codegen/cuda/expressions.h"
#include "codegen/cuda/parameters.h"
#include "codegen/cuda/prelude.h"
#include "codegen/cuda/printer.h"

namespace detfuse::codegen {
namespace {

using std::to_string;
using enum CudaText::Precedence;

/// The text of each lane of a value.
using Lanes = std::vector<CudaText>;
using Strings = std::vector<std::string>;

/// A value with one use is written there, unless its text is longer than this.
constexpr size_t kMaxInlineText = 56;
/// A loop with more operations than this gains nothing by being unrolled, and takes registers.
constexpr int kMaxUnrolledOperations = 64;

std::string text_of(DType type) { return cuda_type(type); }

/// The widest word, of at most 16 bytes, that divides `bytes`.
int word_bytes(int bytes) { return std::min(bytes & -bytes, 16); }

std::string word_text(int bytes) {
  return bytes == 16 ? "uint4" : bytes == 8 ? "uint2" : bytes == 4 ? "u32" : "u16";
}

class CudaPrinter {
 public:
  explicit CudaPrinter(const Function& function)
      : function_(function),
        lanes_(function.instructions.size()),
        uses_(function.instructions.size()),
        inlined_(function.instructions.size()) {
    find_uses(function.body);
  }

  std::string run() {
    // Asking for just one resident block keeps ptxas from spilling to fit more.
    std::string text = "\nextern \"C\" __global__ void __launch_bounds__(" +
                       to_string(function_.threads) + ", 1) " + function_.name + "(";
    // Where blocks read each other's writes, the compiler must not think that they are private.
    const bool awaits = llvm::any_of(
        function_.instructions, [](const Instruction& i) { return i.opcode == Opcode::Await; });
    const bool direct = function_.parameters.size() <= kMaxCudaParameters;
    if (!direct) text += "const u64* __restrict__ arguments";
    int64_t table_words = 0;
    for (size_t i = 0; i < function_.parameters.size(); ++i) {
      const std::string type = parameter_type(function_.parameters[i]);
      if (is_short_table(function_.parameters[i])) {
        const std::string uploaded = "long_list" + to_string(i);
        text += std::string(i == 0 ? "" : ",") + "\n    " + type + " " + uploaded;
        line(type + " " + parameter_name(i) + " = " + uploaded + " ? " + uploaded +
             " : short_lists.words + " + to_string(table_words) + ";");
        table_words += function_.parameters[i].table_columns() * function_.short_list_items;
      } else if (direct) {
        const bool exclusive =
            function_.parameters[i].type.pointer && !(awaits && function_.parameters[i].written);
        text += std::string(i == 0 ? "" : ",") + "\n    " + type +
                (exclusive ? " __restrict__ " : " ") + parameter_name(i);
      } else {
        line(type + " " + parameter_name(i) + " = from_bits<" + type + ">(__ldg(arguments + " +
             to_string(i) + "));");
      }
    }
    if (table_words > 0)
      text += ",\n    const __grid_constant__ Tables<" + to_string(table_words) + "> short_lists";
    print(function_.body);
    text += ") {\n" + code_ + "}\n";
    for (const PreludePart& part : llvm::reverse(kCudaPrelude)) {
      if (text.find(part.trigger) != std::string::npos) text.insert(0, part.text);
    }
    return text;
  }

 private:
  static std::string parameter_type(const Parameter& parameter) {
    const std::string element = text_of(parameter.type.element);
    if (!parameter.type.pointer) return element;
    return (parameter.written ? "" : "const ") + element + "*";
  }

  /// Whether it is the address of a table that may lie among the parameters.
  bool is_short_table(const Parameter& parameter) const {
    return function_.short_list_items > 0 && parameter.table_columns() > 0;
  }

  std::string parameter_name(size_t index) const {
    const Parameter& parameter = function_.parameters[index];
    switch (parameter.kind) {
      case Parameter::Kind::Address: return (parameter.written ? "out" : "in") + to_string(index);
      case Parameter::Kind::Scalar: return "arg" + to_string(index);
      case Parameter::Kind::Multiplier: return "magic" + to_string(index);
      case Parameter::Kind::Shift: return "shift" + to_string(index);
      case Parameter::Kind::Mailbox: return "mailbox" + to_string(index);
      case Parameter::Kind::Tag: return "tag";
      case Parameter::Kind::FirstBlock: return "first_block";
      case Parameter::Kind::Awaited: return "awaited";
      case Parameter::Kind::Level: return "level";
    }
    return {};
  }

  void line(const std::string& text) {
    code_.append(2 * indent_, ' ').append(text).push_back('\n');
  }

  void braced(const std::string& head, llvm::function_ref<void()> body) {
    if (head == "else" && code_.ends_with("}\n")) {
      code_.back() = ' ';
      code_ += "else {\n";
    } else {
      line(head + " {");
    }
    ++indent_;
    body();
    --indent_;
    line("}");
  }

  std::string fresh(const char* prefix) { return prefix + to_string(names_++); }

  /// Whether an access has one address for several lanes.
  bool is_contiguous(const Instruction& access) const {
    const Type data =
        access.opcode == Opcode::Load ? access.type : function_.type_of(access.operands[1]);
    return data.lanes > function_.type_of(access.operands[0]).lanes;
  }

  /// Whether `user` is printed with each lane of `operand` in it once, to be evaluated once.
  bool takes_once(const Instruction& user, Value operand) const {
    const Opcode opcode = user.opcode;
    if (opcode == Opcode::Load || opcode == Opcode::Store) {
      return !is_contiguous(user) &&
             function_.type_of(operand).lanes == function_.type_of(user.operands[0]).lanes;
    }
    if (opcode == Opcode::Set || opcode == Opcode::If) return true;
    return opcode != Opcode::Copy && opcode != Opcode::Shuffle && opcode != Opcode::For &&
           opcode != Opcode::Await && user.type.lanes == function_.type_of(operand).lanes;
  }

  void find_uses(const Region& region) {
    llvm::DenseSet<int> own;
    for (const Value value : region) {
      const Instruction& user = function_[value];
      for (const Value operand : user.operands)
        inlined_[operand.id] =
            uses_[operand.id]++ == 0 && own.contains(operand.id) && takes_once(user, operand);
      // A small integer or a half would be promoted to int.
      const bool promoted =
          !user.type.pointer && user.type.element != DType::Bool && size_of(user.type.element) < 4;
      const bool builtin = user.opcode == Opcode::FirstBlock || user.opcode == Opcode::Thread;
      if ((user.is_arithmetic() || builtin) && !promoted) own.insert(value.id);
      find_uses(user.body);
      find_uses(user.otherwise);
    }
  }

  /// A scalar has the same text in every lane.
  CudaText text(Value value, int index) const {
    const Instruction& instruction = function_[value];
    if (instruction.opcode == Opcode::Constant)
      return {cuda_literal(instruction.imm, instruction.type.element)};
    if (instruction.opcode == Opcode::Iota)
      return {to_string(index) + (instruction.type.element == DType::Int64 ? "LL" : "")};
    return lanes_[value.id][instruction.type.lanes == 1 ? 0 : index];
  }

  std::string lane(Value value, int index, CudaText::Precedence most = Loose) const {
    return text(value, index).as_operand(most);
  }

  /// Declares a variable for each lane, unless the value is written where it is used. Lanes with
  /// the same text share one, unless it is a Variable.
  Lanes declare(Value value, llvm::function_ref<CudaText(int)> text_in) {
    const Type type = function_.type_of(value);
    const bool changes = function_[value].opcode == Opcode::Variable;
    Lanes texts;
    bool inlined = inlined_[value.id];
    for (int i = 0; i < type.lanes; ++i) {
      const CudaText own = text_in(i);
      inlined = inlined && own.code.size() <= kMaxInlineText && !llvm::is_contained(texts, own);
      texts.push_back(own);
    }
    if (inlined) return texts;

    const std::string name = fresh(changes ? "acc" : type.pointer ? "p" : "v");
    Lanes names;
    for (int i = 0; i < type.lanes; ++i) {
      const auto first = llvm::find(texts, texts[i]) - texts.begin();
      if (first < i && !changes) {
        names.push_back(names[first]);
        continue;
      }
      names.push_back({type.lanes == 1 ? name : name + "_" + to_string(i)});
      line((type.pointer ? "auto*" : text_of(type.element)) + " " + names.back().code + " = " +
           texts[i].code + ";");
    }
    return names;
  }

  /// Whether the scalar `value` is plainly a multiple of `factor`, a power of two.
  bool is_multiple(Value value, int factor, int effort = 6) const {
    const Instruction& instruction = function_[value];
    const auto holds = [&](Value operand) { return is_multiple(operand, factor, effort - 1); };
    if (instruction.opcode == Opcode::Constant) return instruction.imm % factor == 0;
    if (effort == 0) return false;
    if (instruction.opcode == Opcode::Mul) return llvm::any_of(instruction.operands, holds);
    return instruction.opcode == Opcode::Add && llvm::all_of(instruction.operands, holds);
  }

  /// The pointer furthest back that is aligned to `bytes` just when this one is. A test of that can
  /// leave the loops.
  Value alike_in_alignment(Value pointer, int bytes) const {
    const int elements = bytes / size_of(function_.type_of(pointer).element);
    while (function_[pointer].opcode == Opcode::Offset &&
           is_multiple(function_[pointer].operands[1], elements))
      pointer = function_[pointer].operands[0];
    return pointer;
  }

  /// How contiguous lanes are accessed in whole words.
  struct Words {
    std::string type;
    /// Conditions that must hold, or empty: that every lane takes part, and that it is aligned.
    std::string complete;
    std::string aligned;
    /// Whether the access goes lane by lane if either fails, so that one test serves for both.
    bool tests_both = false;
  };

  std::optional<Words> words_of(const Instruction& access, Type type, Value mask) const {
    const int bytes = word_bytes(type.lanes * size_of(type.element));
    if (!is_contiguous(access) || bytes <= size_of(type.element)) return std::nullopt;
    Strings parts;
    for (int i = 0; mask && i < type.lanes; ++i) {
      if (!llvm::is_contained(parts, lane(mask, i))) parts.push_back(lane(mask, i));
    }
    Words words{word_text(bytes), llvm::join(parts, " && "), ""};
    if (access.imm < bytes) {
      words.aligned = "aligned<" + to_string(bytes) + ">(" +
                      lane(alike_in_alignment(access.operands[0], bytes), 0) + ")";
      words.tests_both = parts.size() > 1 && size_of(type.element) > 1;
    }
    return words;
  }

  /// Prints a call of the prelude's `helper` where every lane takes part, and else `single` for
  /// each lane.
  void access(const Words& words, const std::string& helper, const std::string& arguments,
              int lanes, llvm::function_ref<std::string(int)> single) {
    const std::string call =
        words.aligned.empty() || words.tests_both
            ? helper + "_words<" + words.type + ">(" + arguments + ");"
            : helper + "_run<" + words.type + ">(" + arguments + ", " + words.aligned + ");";
    if (words.complete.empty()) return line(call);
    braced("if (" + words.complete + (words.tests_both ? " && " + words.aligned : "") + ")",
           [&] { line(call); });
    braced("else", [&] {
      for (int i = 0; i < lanes; ++i) line(single(i));
    });
  }

  CudaText address(Value pointer, int index) const {
    if (index == 0 || function_.type_of(pointer).lanes > 1) return text(pointer, index);
    return {lane(pointer, 0, Sum) + " + " + to_string(index), Sum};
  }

  /// Bytes stay in their words until they are used, so that nothing waits for the load before then.
  Lanes load_packed(int lanes, const std::string& pointer, const Words& words) {
    const std::string name = fresh("v");
    line("u32 " + name + "[" + to_string(lanes / 4) + "] = {};");
    const auto load = [&] {
      line("load_bytes(" + name + ", " + pointer + ", " +
           (words.aligned.empty() ? "true" : words.aligned) + ");");
    };
    words.complete.empty() ? load() : braced("if (" + words.complete + ")", load);
    Lanes bytes;
    for (int i = 0; i < lanes; ++i) {
      bytes.push_back(
          {"byte_of(" + name + "[" + to_string(i / 4) + "], " + to_string(i % 4) + ")"});
    }
    return bytes;
  }

  Lanes load(Value value, const Instruction& instruction) {
    const Type type = instruction.type;
    const Value pointer = instruction.operands[0];
    const Value mask = instruction.optional_operand(1);
    const Instruction& origin = function_.origin_of(pointer);
    const Parameter* parameter =
        origin.opcode == Opcode::Argument ? &function_.parameters[origin.imm] : nullptr;
    // The read-only cache is only for global memory that nothing writes during the launch.
    const bool plain = origin.opcode == Opcode::Local ||
                       (parameter && (parameter->written || is_short_table(*parameter)));
    const auto single = [&](int i) {
      const CudaText at = address(pointer, i);
      const std::string data = plain ? "*" + at.as_operand(Tight) : "__ldg(" + at.code + ")";
      return mask ? lane(mask, i, Sum) + " ? " + data + " : " + cuda_literal(0, type.element)
                  : data;
    };
    const std::optional<Words> words = words_of(instruction, type, mask);
    if (!words || (origin.opcode == Opcode::Local && !words->aligned.empty()))
      return declare(value, [&](int i) { return CudaText{single(i), Loose}; });

    const bool all_or_none = mask && function_.type_of(mask).lanes == 1;
    if (!plain && type.element == DType::UInt8 && type.lanes % 16 == 0 && (!mask || all_or_none))
      return load_packed(type.lanes, lane(pointer, 0), *words);

    const std::string name = fresh("v");
    Lanes names;
    for (int i = 0; i < type.lanes; ++i) names.push_back({name + "[" + to_string(i) + "]"});
    line(text_of(type.element) + " " + name + "[" + to_string(type.lanes) + "];");
    access(*words, plain ? "read" : "load", name + ", " + lane(pointer, 0), type.lanes, [&](int i) {
      return names[i].code + " = " + (all_or_none ? cuda_literal(0, type.element) : single(i)) +
             ";";
    });
    return names;
  }

  void store(const Instruction& instruction) {
    const Value pointer = instruction.operands[0];
    const Value data = instruction.operands[1];
    const Value mask = instruction.optional_operand(2);
    const Type type = function_.type_of(data);
    Strings values;
    for (int i = 0; i < type.lanes; ++i) values.push_back(lane(data, i));
    const auto single = [&](int i) {
      return (mask ? "if (" + lane(mask, i) + ") *" : "*") + address(pointer, i).as_operand(Tight) +
             " = " + values[i] + ";";
    };
    if (const std::optional<Words> words = words_of(instruction, type, mask)) {
      return access(*words, "store", lane(pointer, 0) + ", {" + llvm::join(values, ", ") + "}",
                    type.lanes, single);
    }
    for (int i = 0; i < type.lanes; ++i) line(single(i));
  }

  /// Repeats a Store in its tensor's mailbox, if it has one.
  void post(const Instruction& store) {
    const Values& in = store.operands;
    const Instruction& origin = function_.origin_of(in[0]);
    if (origin.opcode != Opcode::Argument) return;
    for (size_t p = 0; p < function_.parameters.size(); ++p) {
      if (function_.parameters[p].kind != Parameter::Kind::Mailbox ||
          function_.parameters[p].tensor != function_.parameters[origin.imm].tensor)
        continue;
      for (int i = 0; i < function_.type_of(in[1]).lanes; ++i) {
        line((in.size() > 2 ? "if (" + lane(in[2], i) + ") " : "") + "post_word(" +
             parameter_name(p) + ", tag, " + address(in[0], i).as_operand(Sum) + " - " +
             parameter_name(origin.imm) + ", " + lane(in[1], i) + ");");
      }
    }
  }

  /// One lane of an instruction that is a plain expression.
  CudaText expression(const Instruction& instruction, int index) const {
    const Values& operands = instruction.operands;
    if (instruction.opcode == Opcode::Any) {
      Strings all;
      for (int i = 0; i < function_.type_of(operands[0]).lanes; ++i)
        all.push_back(lane(operands[0], i));
      return {llvm::join(all, " || "), Loose};
    }
    Lanes in;
    for (const Value operand : operands) in.push_back(text(operand, index));
    return cuda_expression(instruction,
                           in.empty() ? DType::Bool : function_.type_of(operands[0]).element, in);
  }

  /// Unrolling pays where a short body has loads that can then overlap. A tail runs too seldom.
  bool may_unroll(const Instruction& loop) const {
    int operations = 0;
    for (const Value value : loop.body) {
      const Instruction& instruction = function_[value];
      if (!instruction.body.empty() || instruction.opcode == Opcode::Break) return false;
      if (instruction.opcode != Opcode::Shuffle) operations += instruction.type.lanes;
    }
    return loop.imm != kTailLoop && operations <= kMaxUnrolledOperations;
  }

  void print(const Region& region) {
    for (const Value value : region) print(value, function_[value]);
  }

  void print(Value value, const Instruction& instruction) {
    const Opcode opcode = instruction.opcode;
    const Type type = instruction.type;
    const Values& in = instruction.operands;
    Lanes& result = lanes_[value.id];
    if (opcode == Opcode::Argument) {
      result = {{parameter_name(instruction.imm)}};
    } else if (opcode == Opcode::Local) {
      result = {{fresh("tile")}};
      line("__shared__ __align__(16) " + text_of(type.element) + " " + result[0].code + "[" +
           to_string(instruction.imm) + "];");
    } else if (opcode == Opcode::Copy) {
      for (int i = 0; i < type.lanes; ++i) result.push_back(text(in[0], i));
    } else if (opcode == Opcode::Shuffle) {
      const int width = function_.type_of(in[0]).lanes;
      for (const int pick : instruction.picks)
        result.push_back(text(in[pick / width], pick % width));
    } else if (opcode == Opcode::Load) {
      result = load(value, instruction);
    } else if (opcode == Opcode::Store) {
      store(instruction);
      post(instruction);
    } else if (opcode == Opcode::Variable) {
      result = declare(value, [&](int i) { return text(in[0], i); });
    } else if (opcode == Opcode::Set) {
      for (int i = 0; i < function_.type_of(in[0]).lanes; ++i)
        line(lane(in[0], i) + " = " + lane(in[1], i) + ";");
    } else if (opcode == Opcode::For) {
      const std::string i = fresh("n");
      lanes_[in[3].id] = {{i}};
      if (!may_unroll(instruction)) line("#pragma unroll 1");
      braced("for (" + text_of(function_.type_of(in[3]).element) + " " + i + " = " +
                 lane(in[0], 0) + "; " + i + " < " + lane(in[1], 0) + "; " + i +
                 " += " + lane(in[2], 0) + ")",
             [&] { print(instruction.body); });
    } else if (opcode == Opcode::If) {
      braced("if (" + lane(in[0], 0) + ")", [&] { print(instruction.body); });
      if (!instruction.otherwise.empty()) braced("else", [&] { print(instruction.otherwise); });
    } else if (opcode == Opcode::Barrier) {
      line("__syncthreads();");
    } else if (opcode == Opcode::Break) {
      line("if (" + lane(in[0], 0) + ") break;");
    } else if (opcode == Opcode::Fence) {
      line("__threadfence();");
    } else if (opcode == Opcode::Await) {
      const std::string word = fresh("v");
      result = {{word}};
      line("i64 " + word + ";");
      line("do " + word + " = *(volatile const i64*)" + lane(in[0], 0) + "; while (" + word +
           " < " + lane(in[1], 0) + ");");
    } else {
      result = declare(value, [&](int i) { return expression(instruction, i); });
    }
  }

  const Function& function_;
  std::vector<Lanes> lanes_;
  /// For each value, how many uses it has, and whether it can be written at its only one.
  std::vector<int> uses_;
  std::vector<bool> inlined_;
  std::string code_;
  size_t indent_ = 1;
  int names_ = 0;
};

}  // namespace

std::string print_cuda(const Function& function) { return CudaPrinter(function).run(); }

}  // namespace detfuse::codegen
