#include <llvm/ADT/Sequence.h>
#include <llvm/ADT/StringExtras.h>

#include <map>
#include <set>

#include "codegen/cpu/printer.h"
#include "ir/support/error.h"

namespace detfuse::codegen {
namespace {

using std::to_string;

/// Loads that are masked off as a whole read this instead. It is as long as the longest.
constexpr int kZeroBytes = 4096;

const char* scalar_text(DType type) {
  if (type == DType::Float32) return "float";
  if (type == DType::Float64) return "double";
  if (type == DType::Bool) return "i1";
  const int size = size_of(type);
  return size == 1 ? "i8" : size == 2 ? "i16" : size == 4 ? "i32" : "i64";
}

std::string vector_text(const char* element, int lanes) {
  if (lanes == 1) return element;
  std::string text = "<";
  text.append(to_string(lanes)).append(" x ").append(element).push_back('>');
  return text;
}

std::string llvm_type(Type type) {
  return vector_text(type.pointer ? "ptr" : scalar_text(type.element), type.lanes);
}

/// A type as it stands in the name of an intrinsic.
std::string mangled(Type type) {
  const bool real = is_float(type.element) && !is_half(type.element);
  const std::string element = type.pointer ? "p0"
                              : real       ? "f" + to_string(8 * size_of(type.element))
                                           : scalar_text(type.element);
  return type.lanes == 1 ? element : "v" + to_string(type.lanes) + element;
}

std::string literal_text(int64_t storage, DType type) {
  if (!is_float(type) || is_half(type)) return to_string(storage);
  const std::string digits = llvm::utohexstr(ir::from_storage(storage, type).bits);
  return "0x" + std::string(16 - digits.size(), '0') + digits;
}

/// A value's text, and that with its type in front.
struct Operand {
  Type type;
  std::string name;
  std::string typed() const {
    std::string text = llvm_type(type);
    text.append(" ").append(name);
    return text;
  }
};

Operand constant(Type type, llvm::function_ref<int64_t(int)> storage) {
  if (type.lanes == 1) return {type, literal_text(storage(0), type.element)};
  const std::string element = std::string(scalar_text(type.element)) + " ";
  if (llvm::all_of(llvm::seq(1, type.lanes), [&](int i) { return storage(i) == storage(0); })) {
    if (storage(0) == 0) return {type, "zeroinitializer"};
    // Much shorter, for many lanes: the text is hashed by every process that uses the kernel.
    if (type.lanes > 8) {
      return {type, "shufflevector (<1 x " + std::string(scalar_text(type.element)) + "> <" +
                        element + literal_text(storage(0), type.element) + ">, <1 x " +
                        scalar_text(type.element) + "> poison, " +
                        llvm_type({DType::Int32, type.lanes}) + " zeroinitializer)"};
    }
  }
  std::string text;
  for (int i = 0; i < type.lanes; ++i) {
    text.append(i == 0 ? "<" : ", ").append(element).append(literal_text(storage(i), type.element));
  }
  return {type, text + ">"};
}

Operand constant(Type type, int64_t storage) {
  return constant(type, [storage](int) { return storage; });
}

class LlvmPrinter {
 public:
  LlvmPrinter(const Function& function, const Target& target)
      : function_(function), target_(target), operands_(function.instructions.size()) {
    if (target.vector_bytes == 64) find_carried_masks(function.body, 0);
  }

  std::string run() {
    print(function_.body);
    std::string text = "@zeros = private constant [" + to_string(kZeroBytes) +
                       " x i8] zeroinitializer, align 64\n\n";
    text += "define void @" + function_.name + "(ptr %arguments, i64 %first, i64 %end) #0 {\n";
    text += allocas_ + code_ + "  ret void\n}\n\n" + llvm::join(declarations_, "");
    const std::string bits = to_string(8 * target_.vector_bytes);
    return text + "\nattributes #0 = { nounwind \"min-legal-vector-width\"=\"" + bits +
           "\" \"prefer-vector-width\"=\"" + bits + "\" }\n";
  }

 private:
  /// LLVM repeats a comparison in each loop that uses it, as if there were only one register for
  /// its result. With AVX-512 there are several, and a `freeze` keeps it outside the loop.
  void find_carried_masks(const Region& region, int loops) {
    for (const Value value : region) {
      const Instruction& instruction = function_[value];
      for (const Value used : instruction.operands) {
        const auto found = comparisons_.find(used);
        if (found != comparisons_.end() && found->second < loops) carried_masks_.insert(used);
      }
      if (instruction.opcode >= Opcode::Eq && instruction.opcode <= Opcode::ULt &&
          instruction.type.lanes == 16) {
        comparisons_[value] = loops;
      }
      find_carried_masks(instruction.body, loops + (instruction.opcode == Opcode::For ? 1 : 0));
      find_carried_masks(instruction.otherwise, loops);
    }
  }

  const Operand& operand(Value value) {
    const Instruction& instruction = function_[value];
    Operand& known = operands_[value.id];
    if (!known.name.empty()) return known;
    if (instruction.opcode == Opcode::Constant) known = constant(instruction.type, instruction.imm);
    if (instruction.opcode == Opcode::Iota)
      known = constant(instruction.type, [](int i) { return i; });
    return known;
  }

  std::string fresh(const char* prefix) { return prefix + to_string(names_++); }
  void line(const std::string& text) { code_.append("  ").append(text).push_back('\n'); }
  void label(const std::string& name) { code_ += name + ":\n"; }
  Operand emit(Type type, const std::string& text) {
    Operand result{type, fresh("%v")};
    code_.append("  ").append(result.name).append(" = ").append(text).push_back('\n');
    return result;
  }

  Operand binary(const std::string& name, const Operand& a, const Operand& b) {
    return emit(a.type, name + " " + a.typed() + ", " + b.name);
  }
  Operand cast(const std::string& name, const Operand& a, Type type) {
    return emit(type, name + " " + a.typed() + " to " + llvm_type(type));
  }
  Operand select(const Operand& condition, const Operand& a, const Operand& b) {
    return emit(a.type, "select " + condition.typed() + ", " + a.typed() + ", " + b.typed());
  }

  /// The text of a call, which is declared on the way.
  std::string call(const std::string& result, const std::string& name,
                   llvm::ArrayRef<Operand> arguments) {
    std::vector<std::string> types;
    std::vector<std::string> texts;
    for (const Operand& argument : arguments) {
      types.push_back(llvm_type(argument.type));
      texts.push_back(argument.typed());
    }
    declarations_.insert("declare " + result + " @" + name + "(" + llvm::join(types, ", ") + ")\n");
    return "call " + result + " @" + name + "(" + llvm::join(texts, ", ") + ")";
  }

  Operand shuffle(std::vector<Operand> sources, llvm::ArrayRef<int> picks) {
    const Type part = sources[0].type;
    const Type type = part.with_lanes(static_cast<int>(picks.size()));
    if (type.lanes == 1) {
      const Operand& source = sources[picks[0] / part.lanes];
      return emit(type,
                  "extractelement " + source.typed() + ", i32 " + to_string(picks[0] % part.lanes));
    }
    if (part.lanes == 1) {
      Operand packed{part.with_lanes(std::max<int>(2, std::ssize(sources))), "poison"};
      for (size_t i = 0; i < sources.size(); ++i) {
        packed = emit(packed.type, "insertelement " + packed.typed() + ", " + sources[i].typed() +
                                       ", i32 " + to_string(i));
      }
      sources = {packed};
    }
    const auto of_two = [&](size_t first, int lanes, llvm::function_ref<int64_t(int)> pick) {
      const Operand& a = sources[first];
      const Operand b = first + 1 < sources.size() ? sources[first + 1] : Operand{a.type, "poison"};
      return emit(a.type.with_lanes(lanes), "shufflevector " + a.typed() + ", " + b.typed() + ", " +
                                                constant({DType::Int32, lanes}, pick).typed());
    };
    while (sources.size() > 2) {
      std::vector<Operand> joined;
      for (size_t i = 0; i < sources.size(); i += 2) {
        joined.push_back(of_two(i, 2 * sources[i].type.lanes, [](int lane) { return lane; }));
      }
      sources = std::move(joined);
    }
    return of_two(0, type.lanes, [&](int i) { return picks[i]; });
  }

  Operand permute(const std::vector<Operand>& in) {
    const Type type = in[0].type;
    const Operand& picks = in[2];
    const bool real = is_float(type.element);
    const auto intrinsic = [&](const std::string& name, llvm::ArrayRef<Operand> arguments) {
      return emit(type, call(llvm_type(type), "llvm.x86." + name, arguments));
    };
    if (type.lanes == 16) {
      return intrinsic(real ? "avx512.vpermi2var.ps.512" : "avx512.vpermi2var.d.512",
                       {in[0], picks, in[1]});
    }
    const char* name = real ? "avx2.permps" : "avx2.permd";
    Operand low = intrinsic(name, {in[0], picks});
    if (in[0].name == in[1].name) return low;
    const Operand high = intrinsic(name, {in[1], picks});
    const Operand later = binary("icmp sgt", picks, constant(picks.type, type.lanes - 1));
    return select({type.with(DType::Bool), later.name}, high, low);
  }

  Operand splat(const Operand& a, int lanes) {
    return a.type.lanes == lanes ? a : shuffle({a}, std::vector<int>(lanes));
  }

  Operand convert(const Operand& a, Type type) {
    const DType from = a.type.element;
    const DType to = type.element;
    const std::string halves = vector_text("half", type.lanes);
    if (is_half(from)) {
      return emit(type, "fpext " + halves + " " +
                            emit({}, "bitcast " + a.typed() + " to " + halves).name + " to " +
                            llvm_type(type));
    }
    if (is_half(to)) {
      return emit(type, "bitcast " + halves + " " +
                            emit({}, "fptrunc " + a.typed() + " to " + halves).name + " to " +
                            llvm_type(type));
    }
    if (is_float(from) && is_float(to)) return cast(to > from ? "fpext" : "fptrunc", a, type);
    if (is_float(from)) return cast(is_unsigned(to) ? "fptoui" : "fptosi", a, type);
    if (is_float(to))
      return cast("sitofp", from < DType::Int32 ? convert(a, type.with(DType::Int32)) : a, type);
    if (std::string_view(scalar_text(from)) == scalar_text(to)) return {type, a.name};
    if (to < from) return cast("trunc", a, type);
    return cast(from == DType::Bool || is_unsigned(from) ? "zext" : "sext", a, type);
  }

  /// Scalars that must hold for any lane of `mask` to: the one that it spreads, or those of an And.
  Values scalar_tests(Value mask) const {
    const Instruction& made = function_[mask];
    if (made.opcode == Opcode::Shuffle && made.operands.size() == 1 &&
        function_.type_of(made.operands[0]).lanes == 1) {
      return {made.operands[0]};
    }
    if (made.opcode != Opcode::And) return {};
    Values tests;
    for (const Value side : made.operands) {
      if (function_[side].opcode == Opcode::Shuffle) llvm::append_range(tests, scalar_tests(side));
    }
    return tests;
  }

  Operand load(const Instruction& instruction, const std::vector<Operand>& in) {
    const Type type = instruction.type;
    const int size = size_of(type.element);
    const bool gathers = in[0].type.lanes > 1;
    Operand pointer = in[0];
    Operand mask = in.size() > 1 ? in[1] : Operand();
    // Where the machine cannot mask the access, loading zeros from elsewhere spares a branch.
    const bool masks_gathers = target_.vector_bytes >= 32 && size >= 4;
    if (in.size() > 1 && (gathers ? !masks_gathers : mask.type.lanes == 1)) {
      ensure(gathers || type.lanes * size <= kZeroBytes, "a load is longer than the zeros");
      pointer =
          select(mask, pointer, splat({pointer.type.with_lanes(1), "@zeros"}, pointer.type.lanes));
      mask = {};
    } else if (in.size() > 1 && !gathers && type.lanes * size <= kZeroBytes) {
      // A wild address takes hundreds of cycles, even if the mask leaves out every lane.
      for (const Value test : scalar_tests(instruction.operands[1]))
        pointer = select(operands_[test.id], pointer, {pointer.type, "@zeros"});
    }
    if (!gathers && mask.name.empty()) {
      return emit(
          type, "load " + llvm_type(type) + ", " + pointer.typed() + ", align " + to_string(size));
    }
    mask = mask.name.empty() ? constant(type.with(DType::Bool), 1) : splat(mask, type.lanes);
    const std::string name = gathers ? "llvm.masked.gather." : "llvm.masked.load.";
    return emit(type,
                call(llvm_type(type), name + mangled(type) + "." + mangled(pointer.type),
                     {pointer, constant({DType::Int32}, size), mask, {type, "zeroinitializer"}}));
  }

  void store(const std::vector<Operand>& in) {
    const Operand& pointer = in[0];
    const Type type = in[1].type;
    const int size = size_of(type.element);
    const bool scatters = pointer.type.lanes > 1;
    if (!scatters && in.size() == 2) {
      return line("store " + in[1].typed() + ", " + pointer.typed() + ", align " + to_string(size));
    }
    ensure(type.lanes > 1, "a masked store needs lanes on the CPU");
    const Operand mask =
        in.size() > 2 ? splat(in[2], type.lanes) : constant(type.with(DType::Bool), 1);
    const std::string name = scatters ? "llvm.masked.scatter." : "llvm.masked.store.";
    line(call("void", name + mangled(type) + "." + mangled(pointer.type),
              {in[1], pointer, constant({DType::Int32}, size), mask}));
  }

  void store_nontemporal(const std::vector<Operand>& in, int64_t alignment) {
    const Operand address = cast("ptrtoint", in[0], {DType::Int64});
    const Operand rest = binary("and", address, constant(address.type, alignment - 1));
    const Operand aligned{in[2].type, binary("icmp eq", rest, constant(rest.type, 0)).name};
    branch(binary("and", in[2], aligned), [&](bool past_cache) {
      if (!past_cache) return store({in[0], in[1]});
      line("store " + in[1].typed() + ", " + in[0].typed() + ", align " + to_string(alignment) +
           ", !nontemporal !{i32 1}");
    });
  }

  void loop(const Instruction& instruction, const std::vector<Operand>& in) {
    const std::string name = fresh("loop");
    const Operand& own = operands_[instruction.operands[3].id] = {in[0].type, "%" + name + ".i"};
    const auto continue_if_below = [&](const Operand& value, const std::string& target) {
      line("br i1 " + binary("icmp slt", value, in[1]).name + ", label %" + target + ", label %" +
           name + ".end");
    };
    continue_if_below(in[0], name + ".start");
    label(name + ".start");
    line("br label %" + name);
    label(name);
    line(own.name + " = phi " + llvm_type(own.type) + " [" + in[0].name + ", %" + name +
         ".start], [" + own.name + ".next, %" + name + ".latch]");
    print(instruction.body);
    line("br label %" + name + ".latch");
    label(name + ".latch");
    line(own.name + ".next = add nsw " + own.typed() + ", " + in[2].name);
    continue_if_below({own.type, own.name + ".next"}, name);
    label(name + ".end");
  }

  void branch(const Operand& condition, llvm::function_ref<void(bool taken)> side) {
    const std::string name = fresh("if");
    line("br " + condition.typed() + ", label %" + name + ", label %" + name + ".else");
    for (const bool taken : {true, false}) {
      label(taken ? name : name + ".else");
      side(taken);
      line("br label %" + name + ".end");
    }
    label(name + ".end");
  }

  Operand allocate(const std::string& what, int alignment) {
    const std::string name = fresh("%cell");
    allocas_ += "  " + name + " = alloca " + what + ", align " + to_string(alignment) + "\n";
    return {{.pointer = true}, name};
  }

  void print(const Region& region) {
    for (const Value value : region) {
      std::vector<Operand> in;
      for (const Value used : function_[value].operands) in.push_back(operand(used));
      Operand result = print(value, in);
      if (carried_masks_.contains(value)) result = emit(result.type, "freeze " + result.typed());
      if (!result.name.empty()) operands_[value.id] = std::move(result);
    }
  }

  Operand print(Value value, const std::vector<Operand>& in) {
    const Instruction& instruction = function_[value];
    const Type type = instruction.type;
    const DType element = in.empty() ? type.element : in[0].type.element;
    const auto either = [&](const char* real, const char* integer, const char* natural = nullptr) {
      const char* name = is_float(element)                 ? real
                         : is_unsigned(element) && natural ? natural
                                                           : integer;
      return Operand{type, binary(name, in[0], in[1]).name};
    };
    switch (instruction.opcode) {
      case Opcode::Argument: {
        const Operand slot = emit({.pointer = true}, "getelementptr i64, ptr %arguments, i64 " +
                                                         to_string(instruction.imm));
        return emit(type, "load " + llvm_type(type) + ", " + slot.typed() + ", align 8");
      }
      case Opcode::Local:
        // Of its own type, a single element can live in a register.
        if (instruction.imm == 1) return {type, allocate(scalar_text(element), 8).name};
        return {type,
                allocate("[" + to_string(instruction.imm * size_of(element)) + " x i8]", 64).name};
      case Opcode::FirstBlock: return {type, "%first"};
      case Opcode::EndBlock: return {type, "%end"};
      case Opcode::Copy: return in[0];
      case Opcode::Add: return either("fadd", "add");
      case Opcode::Sub: return either("fsub", "sub");
      case Opcode::Mul: return either("fmul", "mul");
      case Opcode::Div: return either("fdiv", "sdiv");
      case Opcode::UDiv: return binary("udiv", in[0], in[1]);
      case Opcode::MulHigh: {
        const Type wide = type.with(DType::Int64);
        const Operand a = cast("zext", in[0], wide);
        const Operand product = binary("mul", a, cast("zext", in[1], wide));
        return cast("trunc", binary("lshr", product, constant(wide, 32)), type);
      }
      case Opcode::And: return binary("and", in[0], in[1]);
      case Opcode::Or: return binary("or", in[0], in[1]);
      case Opcode::Xor: return binary("xor", in[0], in[1]);
      case Opcode::Shl: return binary("shl", in[0], in[1]);
      case Opcode::Shr: return either(nullptr, "ashr", "lshr");
      case Opcode::UShr: return binary("lshr", in[0], in[1]);
      case Opcode::NativeMax:
      case Opcode::NativeMin: {
        const char* test = instruction.opcode == Opcode::NativeMax ? "fcmp ogt" : "fcmp olt";
        return select({type.with(DType::Bool), binary(test, in[0], in[1]).name}, in[0], in[1]);
      }
      case Opcode::Neg: return emit(type, "fneg " + in[0].typed());
      case Opcode::Call: {
        const std::string& name = instruction.name;
        return emit(
            type,
            call(llvm_type(type),
                 instruction.imm == kExactCall ? "llvm." + name + "." + mangled(type) : name, in));
      }
      case Opcode::Eq: return either("fcmp oeq", "icmp eq");
      case Opcode::Ne: return either("fcmp une", "icmp ne");
      case Opcode::Lt: return either("fcmp olt", "icmp slt", "icmp ult");
      case Opcode::Le: return either("fcmp ole", "icmp sle", "icmp ule");
      case Opcode::ULt: return either(nullptr, "icmp ult");
      case Opcode::Select: return select(in[0], in[1], in[2]);
      case Opcode::Convert: return convert(in[0], type);
      case Opcode::Bitcast:
        if (type.pointer) return cast("inttoptr", in[0], type);
        return cast(is_half(element)        ? "zext"
                    : is_half(type.element) ? "trunc"
                                            : "bitcast",
                    in[0], type);
      case Opcode::Shuffle: return shuffle(in, instruction.picks);
      case Opcode::Permute: return permute(in);
      case Opcode::Any: {
        const std::string bits = "i" + to_string(in[0].type.lanes);
        return emit(type, "icmp ne " + bits + " " +
                              emit({}, "bitcast " + in[0].typed() + " to " + bits).name + ", 0");
      }
      case Opcode::Offset:
        return emit(type, std::string("getelementptr ") + scalar_text(type.element) + ", " +
                              in[0].typed() + ", " + in[1].typed());
      case Opcode::Load: return load(instruction, in);
      case Opcode::Store: store(in); return {};
      case Opcode::NontemporalStore: store_nontemporal(in, instruction.imm); return {};
      case Opcode::Prefetch:
        // For reading, into the second cache, which can have more lines on their way than the
        // first.
        line(call("void", "llvm.prefetch.p0",
                  {in[0], constant({DType::Int32}, 0), constant({DType::Int32}, 2),
                   constant({DType::Int32}, 1)}));
        return {};
      case Opcode::Fence: line("fence seq_cst"); return {};
      case Opcode::Variable: {
        Operand cell = allocate(llvm_type(type), 8);
        line("store " + in[0].typed() + ", " + cell.typed());
        return cell;
      }
      case Opcode::Get: return emit(type, "load " + llvm_type(type) + ", " + in[0].typed());
      case Opcode::Set: line("store " + in[1].typed() + ", " + in[0].typed()); return {};
      case Opcode::For: loop(instruction, in); return {};
      case Opcode::If:
        branch(in[0], [&](bool taken) { print(taken ? instruction.body : instruction.otherwise); });
        return {};
      case Opcode::Constant:
      case Opcode::Iota:
      case Opcode::Thread:
      case Opcode::Barrier:
      case Opcode::Atomic:
      case Opcode::Claim:
      case Opcode::Await:
      case Opcode::Break:
      case Opcode::Vote:
      case Opcode::Exchange:
      case Opcode::LoopIndex:
      case Opcode::Cast:
      case Opcode::Min:
      case Opcode::Max:
      case Opcode::FloorDiv:
      case Opcode::MagicDiv:
      case Opcode::DivByScalar:
      case Opcode::CompareQuotient:
      case Opcode::VectorCall:
      case Opcode::StridedLoad:
      case Opcode::SpacedLoad:
      case Opcode::RecordGather:
      case Opcode::WindowGather:
      case Opcode::NearbyGather:
      case Opcode::TransposedStore:
      case Opcode::PrefetchRange: break;
    }
    internal_error("an instruction has no form on the CPU");
  }

  const Function& function_;
  const Target& target_;
  std::vector<Operand> operands_;
  /// How many loops are around each comparison of a whole register, and those that inner loops use.
  std::map<Value, int> comparisons_;
  std::set<Value> carried_masks_;
  std::set<std::string> declarations_;
  std::string allocas_;
  std::string code_;
  int names_ = 0;
};

}  // namespace

std::string print_llvm(const Function& function, const Target& target) {
  return LlvmPrinter(function, target).run();
}

}  // namespace detfuse::codegen
