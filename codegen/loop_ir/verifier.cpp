#include "codegen/loop_ir/verifier.h"

#include <llvm/ADT/STLExtras.h>

#include "ir/support/error.h"

namespace detfuse::codegen {
namespace {

bool is_integer(Type type) {
  return !type.pointer && !is_float(type.element) && type.element != DType::Bool;
}

bool is_scalar_pointer(Type type) { return type.pointer && type.lanes == 1; }

/// Whether `type` is `full`, or a scalar that stands for all its lanes.
bool spreads_to(Type type, Type full) { return type == full || type == full.with_lanes(1); }

/// The rule for the types of each opcode. The number of operands is right.
bool has_right_types(const Function& function, const Instruction& instruction) {
  using enum Opcode;
  const Type type = instruction.type;
  llvm::SmallVector<Type, 4> in;
  for (const Value operand : instruction.operands) in.push_back(function.type_of(operand));
  const auto all_are = [&](Type wanted) { return llvm::count(in, wanted) == std::ssize(in); };
  const auto all_spread_to = [&](Type full) {
    return llvm::all_of(in, [&](Type operand) { return spreads_to(operand, full); });
  };
  // The first operand points to `data`, and any operand at `mask` is a mask for it.
  const auto accesses = [&](Type data, size_t mask) {
    return !data.pointer && data.element != DType::Bool &&
           spreads_to(in[0], {data.element, data.lanes, true}) &&
           (mask >= in.size() || spreads_to(in[mask], data.with(DType::Bool)));
  };
  const auto is_variable = [&] { return function[instruction.operands[0]].opcode == Variable; };
  const bool arithmetic = !type.pointer && !is_half(type.element);
  const Type condition{DType::Bool};

  switch (instruction.opcode) {
    case Constant: return !type.pointer;
    case Iota: return is_integer(type);
    case Argument:
      return instruction.imm >= 0 && instruction.imm < std::ssize(function.parameters) &&
             function.parameters[instruction.imm].type == type;
    case Local: return is_scalar_pointer(type) && instruction.imm >= 0;
    case FirstBlock:
    case EndBlock:
    case Thread:
    case LoopIndex: return is_integer(type) && type.lanes == 1;
    case Copy:
    case Variable: return all_are(type);
    case Add:
    case Sub:
    case Mul:
    case Div:
    case NativeMax:
    case NativeMin:
    case VectorCall: return arithmetic && all_are(type);
    case UDiv:
    case MulHigh:
    case Shl:
    case Shr:
    case UShr: return is_integer(type) && all_are(type);
    case And:
    case Or:
    case Xor: return arithmetic && !is_float(type.element) && all_are(type);
    case Neg: return arithmetic && is_float(type.element) && all_are(type);
    case Call:
      return arithmetic && all_are(type) && (type.lanes == 1 || instruction.imm == kExactCall);
    case Eq:
    case Ne:
    case Lt:
    case Le:
    case ULt: return all_are(in[0]) && !in[0].pointer && type == in[0].with(DType::Bool);
    case Select: return spreads_to(in[0], type.with(DType::Bool)) && in[1] == type && in[2] == type;
    case Convert:
    case Cast: return !in[0].pointer && type == in[0].with(type.element);
    case Bitcast: return !in[0].pointer && in[0].lanes == type.lanes;
    case Shuffle:
      return all_are(type.with_lanes(in[0].lanes)) && std::ssize(instruction.picks) == type.lanes &&
             llvm::all_of(instruction.picks, [&](int pick) {
               return pick >= 0 && pick < std::ssize(in) * in[0].lanes;
             });
    case Permute: return in[0] == type && in[1] == type && in[2] == type.with(DType::Int32);
    case Any: return type == condition && in[0].with_lanes(1) == condition;
    case Offset:
      return type.pointer && spreads_to(in[0], type) && is_integer(in[1]) &&
             spreads_to(in[1], type.with(in[1].element));
    case Load: return accesses(type, 1);
    case Store: return accesses(in[1], 2);
    case NontemporalStore: return in[0].lanes == 1 && accesses(in[1], 2) && in[2] == condition;
    case Prefetch:
    case PrefetchRange: return is_scalar_pointer(in[0]);
    case Fence:
    case Barrier: return true;
    case Get:
    case Set: return is_variable() && all_are(instruction.opcode == Get ? type : in[0]);
    case For: return all_are(in[3]) && function[instruction.operands[3]].opcode == LoopIndex;
    case If:
    case Break: return all_are(condition);
    case Atomic: return type.lanes == 1 && accesses(type, 2) && in[1] == type;
    case Claim:
    case Await: return type.lanes == 1 && is_integer(type) && accesses(type, 2) && in[1] == type;
    case Exchange: return type.lanes == 1 && in[0] == type && in[1] == Type{DType::Int32};
    case Vote: return type == Type{DType::Int32} && all_are(condition);
    case Min:
    case Max: return arithmetic && all_spread_to(type);
    case FloorDiv: return is_integer(type) && all_spread_to(type);
    case MagicDiv: return type.element == DType::Int32 && all_spread_to(type);
    case DivByScalar:
      return type.element == DType::Float32 && in[0] == type && in[1] == type.with_lanes(1);
    case CompareQuotient:
      return type.element == DType::Bool && all_spread_to(type.with(DType::Float32));
    case StridedLoad:
    case SpacedLoad:
      return in[0].lanes == 1 && accesses(type, 2) && is_integer(in[1]) && in[1].lanes == 1 &&
             (instruction.opcode == StridedLoad || function.constant_of(instruction.operands[1]));
    case RecordGather:
    case WindowGather:
    case NearbyGather: {
      const Instruction& pointers = function[instruction.operands[0]];
      return accesses(type, 1) && size_of(type.element) == 4 && pointers.opcode == Offset &&
             function.type_of(pointers.operands[0]).lanes == 1 &&
             (in.size() == 1 || in[1] == condition);
    }
    case TransposedStore: {
      const size_t rows = in[2].lanes;
      return in[0].lanes == 1 && is_integer(in[1]) && accesses(in[2], 2 + rows) &&
             in.size() <= 3 + rows &&
             static_cast<size_t>(llvm::count(llvm::drop_begin(in, 2), in[2])) == rows;
    }
  }
  return false;
}

class Verifier {
 public:
  Verifier(const Function& function, OpcodeSet legal, std::string_view stage)
      : function_(function),
        legal_(legal),
        stage_(stage),
        states_(function.instructions.size(), State::Unseen) {}

  /// `owner` is the For or the If that has the region; null for the function's body.
  void check(const Region& region, Value owner) {
    for (const Value value : region) {
      require(exists(value), owner, "has a region that lists no instruction of the function");
      require(!owner || value < owner, value, "was made after the instruction that it is in");
      check(value, owner);
      states_[value.id] = State::Known;
    }
    Value last;
    for (const Value value : region) {
      states_[value.id] = State::Gone;
      if (function_[value].motion() == Motion::Pure || function_[value].opcode == Opcode::Copy)
        continue;
      require(last < value, value, "is out of order");
      last = value;
    }
  }

 private:
  enum class State : uint8_t { Unseen, Known, Gone };

  bool exists(Value value) const { return value && value.id < std::ssize(states_); }

  void require(bool condition, Value value, const char* fault) const {
    if (condition) return;
    const std::string subject =
        value ? "v" + std::to_string(value.id) + " (" + info_of(function_[value].opcode).name + ")"
              : "the function";
    internal_error("after " + std::string(stage_) + ", " + subject + " of " + function_.name + " " +
                   fault);
  }

  void check_types(Value value) const {
    require(function_.type_of(value).lanes >= 1 && has_right_types(function_, function_[value]),
            value, "has wrong types");
  }

  void check(Value value, Value owner) {
    const Instruction& instruction = function_[value];
    const Opcode opcode = instruction.opcode;
    require(legal_.contains(opcode), value, "is not legal here");
    require(instruction.motion() != Motion::Literal && opcode != Opcode::LoopIndex, value,
            "must be in no region");
    require(states_[value.id] == State::Unseen, value, "is listed twice");
    check_operands(value);
    check_types(value);
    require(opcode != Opcode::Break || (owner && function_[owner].opcode == Opcode::For), value,
            "is not directly in a loop");
    require((instruction.body.empty() || opcode == Opcode::For || opcode == Opcode::If) &&
                (instruction.otherwise.empty() || opcode == Opcode::If),
            value, "cannot have that region");

    if (opcode == Opcode::For) {
      const Value index = instruction.operands[3];
      check_types(index);
      require(states_[index.id] == State::Unseen, value, "shares its index with another loop");
      states_[index.id] = State::Known;
      check(instruction.body, value);
      states_[index.id] = State::Gone;
    } else if (opcode == Opcode::If) {
      check(instruction.body, value);
      check(instruction.otherwise, value);
    }
  }

  void check_operands(Value value) const {
    const Instruction& instruction = function_[value];
    const OpcodeInfo& info = info_of(instruction.opcode);
    const size_t count = instruction.operands.size();
    require(count >= info.least_operands && count <= info.most_operands, value,
            "has a wrong number of operands");
    for (size_t i = 0; i < count; ++i) {
      const Value operand = instruction.operands[i];
      require(operand && operand < value, value, "has an operand that was not made before it");
      const OpcodeInfo& source = info_of(function_[operand].opcode);
      require(source.gives_value, value, "has an operand that gives no value");
      if (source.motion == Motion::Literal) {
        check_types(operand);
      } else if (instruction.opcode != Opcode::For || i != 3) {
        require(states_[operand.id] == State::Known, value, "has an operand that is out of scope");
      }
      const bool takes_variable =
          i == 0 && (instruction.opcode == Opcode::Get || instruction.opcode == Opcode::Set);
      require(takes_variable || function_[operand].opcode != Opcode::Variable, value,
              "uses a variable without a get");
    }
  }

  const Function& function_;
  const OpcodeSet legal_;
  const std::string_view stage_;
  std::vector<State> states_;
};

}  // namespace

void verify(const Function& function, OpcodeSet legal, std::string_view stage) {
  Verifier(function, legal, stage).check(function.body, {});
}

}  // namespace detfuse::codegen
