#include "codegen/loop_ir/builder.h"

#include <llvm/ADT/SmallString.h>

#include "ir/support/error.h"

namespace detfuse::codegen {

Builder::Builder() { open_.push_back({++blocks_, {}}); }

Function Builder::finish() {
  function_.body = std::move(open_[0].values);
  remove_dead_code(function_);
  return std::move(function_);
}

Value Builder::add(Instruction instruction, Depth depth) {
  function_.instructions.push_back(std::move(instruction));
  depths_.push_back(depth);
  return {static_cast<int>(depths_.size()) - 1};
}

Value Builder::pure(Instruction instruction, Depth floor, int epoch) {
  const Type type = instruction.type;
  llvm::SmallString<64> key;
  const auto add_to_key = [&key](auto... parts) {
    (key.append(llvm::StringRef(reinterpret_cast<const char*>(&parts), sizeof(parts))), ...);
  };
  add_to_key(instruction.opcode, type.element, type.lanes, type.pointer, instruction.imm, epoch);
  for (const Value operand : instruction.operands) {
    floor = std::max(floor, depth_of(operand));
    add_to_key(operand.id);
  }
  ensure(floor < open_.size(), "a value is used outside its block");
  add_to_key(-serial(floor));
  for (const int pick : instruction.picks) add_to_key(pick);
  key += instruction.name;
  Value& value = made_[key];
  if (value) return value;
  const bool placed = instruction.opcode != Opcode::Constant && instruction.opcode != Opcode::Iota;
  value = add(std::move(instruction), floor);
  if (placed) open_[floor].values.push_back(value);
  return value;
}

Value Builder::effect(Opcode opcode, Type type, Values operands, int64_t imm) {
  const Value value =
      add({.opcode = opcode, .type = type, .operands = std::move(operands), .imm = imm}, depth());
  return open_.back().values.emplace_back(value);
}

Value Builder::constant(ir::Number value, DType type) {
  return pure({.type = {type}, .imm = static_cast<int64_t>(ir::to_storage(value, type))});
}

Value Builder::like(Value like, double value) {
  const DType type = type_of(like).element;
  return constant(ir::convert(ir::Number::of(value), DType::Float64, type), type);
}

void Builder::match_lanes(Values& operands) {
  int lanes = 1;
  for (const Value operand : operands) lanes = std::max(lanes, lanes_of(operand));
  for (Value& operand : operands) operand = splat(operand, lanes);
}

Value Builder::op(Opcode opcode, Values operands) {
  match_lanes(operands);
  Type type = type_of(operands[0]);
  ensure(type == type_of(operands.back()), "operands of an instruction differ in type");
  if (opcode >= Opcode::Eq && opcode <= Opcode::Below) type.element = DType::Bool;
  return pure({.opcode = opcode, .type = type, .operands = std::move(operands)});
}

Value Builder::call(std::string name, Values operands, bool exact) {
  match_lanes(operands);
  const Type type = type_of(operands[0]);
  if (exact || type.lanes == 1) {
    return pure({.opcode = Opcode::Call,
                 .type = type,
                 .operands = std::move(operands),
                 .imm = exact,
                 .name = std::move(name)});
  }
  Values results;
  for (int i = 0; i < type.lanes; ++i) {
    Values scalars;
    for (const Value operand : operands) scalars.push_back(lane(operand, i));
    results.push_back(call(name, scalars, false));
  }
  return shuffle(results, type.lanes, [](int i) { return i; });
}

Value Builder::select(Value condition, Value a, Value b) {
  if (!condition) return a;
  const int lanes = std::max({lanes_of(condition), lanes_of(a), lanes_of(b)});
  a = splat(a, lanes);
  return pure(
      {.opcode = Opcode::Select, .type = type_of(a), .operands = {condition, a, splat(b, lanes)}});
}

Value Builder::convert(Value value, DType type) {
  if (type_of(value).element == type) return value;
  return pure({.opcode = Opcode::Convert, .type = type_of(value).with(type), .operands = {value}});
}

Value Builder::bitcast(Value value, Type type) {
  return pure(
      {.opcode = Opcode::Bitcast, .type = type.with_lanes(lanes_of(value)), .operands = {value}});
}

Value Builder::both(Value a, Value b) {
  if (!a || !b || a == b) return a ? a : b;
  return op(Opcode::And, {a, b});
}

Value Builder::offset(Value pointer, Value elements) {
  const Type type = type_of(pointer).with_lanes(std::max(lanes_of(pointer), lanes_of(elements)));
  return pure({.opcode = Opcode::Offset, .type = type, .operands = {pointer, elements}});
}

Value Builder::shuffle(Values sources, std::vector<int> picks) {
  const Type type = type_of(sources[0]).with_lanes(static_cast<int>(picks.size()));
  if (sources.size() == 1) {
    if (type.lanes == 1 && lanes_of(sources[0]) == 1) return sources[0];
    if (function_[sources[0]].opcode == Opcode::Constant) {
      return pure({.type = type, .imm = function_[sources[0]].imm});
    }
  }
  return pure({.opcode = Opcode::Shuffle,
               .type = type,
               .operands = std::move(sources),
               .picks = std::move(picks)});
}

Value Builder::shuffle(Values sources, int lanes, llvm::function_ref<int(int)> pick) {
  std::vector<int> picks(lanes);
  for (int i = 0; i < lanes; ++i) picks[i] = pick(i);
  return shuffle(std::move(sources), std::move(picks));
}

Value Builder::splat(Value value, int lanes) {
  if (lanes_of(value) == lanes) return value;
  ensure(lanes_of(value) == 1, "vectors differ in their lanes");
  return shuffle({value}, std::vector<int>(lanes));
}

void Builder::set(Value variable, Value value) {
  effect(Opcode::Set, {}, {variable, splat(value, lanes_of(variable))});
}

std::vector<Value> Builder::nested(llvm::function_ref<void()> action) {
  open_.push_back({++blocks_, {}});
  if (action) action();
  std::vector<Value> values = std::move(open_.back().values);
  open_.pop_back();
  return values;
}

void Builder::loop(Value begin, Value end, Value step, llvm::function_ref<void(Value)> body,
                   bool is_tail) {
  const Value index = add({.opcode = Opcode::For,
                           .type = type_of(begin),
                           .operands = {begin, end, step},
                           .imm = is_tail},
                          depth() + 1);
  std::vector<Value> values = nested([&] { body(index); });
  function_.instructions[index.id].body = std::move(values);
  open_.back().values.push_back(index);
}

void Builder::branch(Value condition, llvm::function_ref<void()> then,
                     llvm::function_ref<void()> otherwise) {
  std::vector<Value> first = nested(then);
  std::vector<Value> second = nested(otherwise);
  Instruction& instruction = function_.instructions[effect(Opcode::If, {}, {condition}).id];
  instruction.body = std::move(first);
  instruction.otherwise = std::move(second);
}

void Builder::at(Depth depth, llvm::function_ref<void()> action) {
  const auto first = open_.begin() + static_cast<ptrdiff_t>(depth) + 1;
  std::vector<Block> deeper(std::make_move_iterator(first), std::make_move_iterator(open_.end()));
  open_.erase(first, open_.end());
  action();
  std::move(deeper.begin(), deeper.end(), std::back_inserter(open_));
}

}  // namespace detfuse::codegen
