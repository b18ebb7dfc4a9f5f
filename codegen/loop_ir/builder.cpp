#include "codegen/loop_ir/builder.h"

#include "ir/support/error.h"

namespace detfuse::codegen {
namespace {

/// The top bits are clear, since a DenseMap keeps the largest keys for itself.
uint64_t hash_of(const Instruction& instruction, Builder::RegionId region) {
  uint64_t hash = 0;
  const auto mix = [&hash](auto... parts) {
    ((hash = (hash ^ hash >> 29 ^ static_cast<uint64_t>(parts)) * 0x9E3779B97F4A7C15), ...);
  };
  mix(instruction.opcode, instruction.type.element, instruction.type.lanes, instruction.imm,
      instruction.epoch, region);
  for (const Value operand : instruction.operands) mix(operand.id);
  for (const int pick : instruction.picks) mix(pick);
  return hash >> 2;
}

bool can_merge(const Instruction& instruction) {
  const Motion motion = instruction.motion();
  return motion == Motion::Literal || motion == Motion::Pure ||
         (motion == Motion::Load && instruction.epoch != kNoEpoch);
}

}  // namespace

Builder::Builder(std::string name, int threads)
    : function_{.name = std::move(name), .threads = threads}, regions_(1), open_{kBody} {}

Function Builder::finish() {
  function_.body = close(kBody);
  return std::move(function_);
}

void Builder::reserve(size_t instructions) {
  function_.instructions.reserve(instructions);
  depths_.reserve(instructions);
  made_.reserve(instructions);
}

Value Builder::place(Instruction&& instruction, Depth depth) {
  const bool listed =
      instruction.motion() != Motion::Literal && instruction.opcode != Opcode::LoopIndex;
  const Value value = function_.add(std::move(instruction));
  depths_.push_back(depth);
  if (listed) regions_[open_[depth]].values.push_back(value);
  return value;
}

Value Builder::add(Instruction instruction, Depth floor) {
  // A For names its index, which is deeper than the For itself.
  if (instruction.opcode == Opcode::For) return place(std::move(instruction), depth());
  for (const Value operand : instruction.operands) floor = std::max(floor, depth_of(operand));
  ensure(floor < open_.size(), "a value is used outside its region");
  if (!can_merge(instruction)) return place(std::move(instruction), floor);
  const RegionId region = open_[floor];
  // Instructions that differ but have the same hash take the keys that follow it.
  for (uint64_t key = hash_of(instruction, region);; ++key) {
    auto& [value, home] = made_[key];
    if (!value) {
      home = region;
      return value = place(std::move(instruction), floor);
    }
    if (home == region && function_[value] == instruction) return value;
  }
}

Value Builder::append(Opcode opcode, Type type, Values operands, int64_t imm) {
  return add({opcode, type, std::move(operands), imm}, depth());
}

Value Builder::constant(ir::Number value, DType type) {
  return add({.type = {type}, .imm = static_cast<int64_t>(ir::to_storage(value, type))});
}

Value Builder::constant_like(Value model, double value) {
  const DType type = type_of(model).element;
  return constant(ir::convert(ir::Number::of(value), DType::Float64, type), type);
}

Value Builder::argument(const Parameter& parameter) {
  const void* subject =
      parameter.tensor ? static_cast<const void*>(parameter.tensor) : parameter.value.get();
  Value& value = arguments_[{parameter.kind, subject, parameter.type.element}];
  if (value) return value;
  function_.parameters.push_back(parameter);
  return value = add({Opcode::Argument, parameter.type, {}, std::ssize(function_.parameters) - 1});
}

int Builder::most_lanes(const Values& operands) const {
  int lanes = 1;
  for (const Value operand : operands) lanes = std::max(lanes, lanes_of(operand));
  return lanes;
}

void Builder::match_lanes(Values& operands) {
  const int lanes = most_lanes(operands);
  for (Value& operand : operands) operand = splat(operand, lanes);
}

Value Builder::op(Opcode opcode, Values operands) {
  match_lanes(operands);
  Type type = type_of(operands[0]);
  ensure(type == type_of(operands.back()), "operands of an instruction differ in type");
  if (opcode >= Opcode::Eq && opcode <= Opcode::ULt) type.element = DType::Bool;
  return add({opcode, type, std::move(operands)});
}

Value Builder::pseudo(Opcode opcode, DType type, Values operands, int64_t imm) {
  const int lanes = most_lanes(operands);
  return add({opcode, {type, lanes}, std::move(operands), imm});
}

Value Builder::exact_call(std::string name, Values operands) {
  match_lanes(operands);
  const Type type = type_of(operands[0]);
  return add({.opcode = Opcode::Call,
              .type = type,
              .operands = std::move(operands),
              .imm = kExactCall,
              .name = std::move(name)});
}

Value Builder::library_call(std::string name, Values operands) {
  match_lanes(operands);
  const Type type = type_of(operands[0]);
  return add({.opcode = type.lanes == 1 ? Opcode::Call : Opcode::VectorCall,
              .type = type,
              .operands = std::move(operands),
              .name = std::move(name)});
}

Value Builder::select(Value condition, Value a, Value b) {
  if (!condition) return a;
  const int lanes = most_lanes({condition, a, b});
  a = splat(a, lanes);
  return add({Opcode::Select, type_of(a), {condition, a, splat(b, lanes)}});
}

Value Builder::and_masks(Value a, Value b) {
  if (!a || !b || a == b) return a ? a : b;
  return op(Opcode::And, {a, b});
}

Value Builder::convert(Value value, DType type) {
  if (type_of(value).element == type) return value;
  return add({Opcode::Convert, type_of(value).with(type), {value}});
}

Value Builder::bitcast(Value value, Type type) {
  return add({Opcode::Bitcast, type.with_lanes(lanes_of(value)), {value}});
}

Value Builder::shuffle(Values sources, std::vector<int> picks) {
  const Type type = type_of(sources[0]).with_lanes(static_cast<int>(picks.size()));
  if (sources.size() == 1) {
    if (type.lanes == 1 && lanes_of(sources[0]) == 1) return sources[0];
    if (function_[sources[0]].opcode == Opcode::Constant) {
      return add({.type = type, .imm = function_[sources[0]].imm});
    }
  }
  return add({.opcode = Opcode::Shuffle,
              .type = type,
              .operands = std::move(sources),
              .picks = std::move(picks)});
}

Value Builder::shuffle(Values sources, int lanes, llvm::function_ref<int(int)> pick) {
  std::vector<int> picks(lanes);
  for (int i = 0; i < lanes; ++i) picks[i] = pick(i);
  return shuffle(std::move(sources), std::move(picks));
}

Value Builder::shuffle_mask(Value mask, int lanes, llvm::function_ref<int(int)> pick) {
  return mask && lanes_of(mask) > 1 ? shuffle({mask}, lanes, pick) : mask;
}

Value Builder::concatenate(Values parts) {
  const int lanes = static_cast<int>(parts.size()) * lanes_of(parts[0]);
  return shuffle(std::move(parts), lanes, [](int i) { return i; });
}

Value Builder::splat(Value value, int lanes) {
  if (lanes_of(value) == lanes) return value;
  ensure(lanes_of(value) == 1, "vectors differ in their lanes");
  return shuffle({value}, std::vector<int>(lanes));
}

Value Builder::offset(Value pointer, Value elements) {
  const Type type = type_of(pointer).with_lanes(most_lanes({pointer, elements}));
  return add({Opcode::Offset, type, {pointer, elements}});
}

Value Builder::load(Opcode opcode, Values operands, int lanes, Value mask, int64_t imm,
                    LoadPlace place) {
  const Type type{type_of(operands[0]).element, lanes};
  if (mask) operands.push_back(mask);
  return add({opcode, type, std::move(operands), imm, place.epoch}, place.floor);
}

void Builder::store(Value pointer, Value data, Value mask, int64_t alignment) {
  Values operands{pointer, data};
  if (mask) operands.push_back(mask);
  append(Opcode::Store, {}, std::move(operands), alignment);
}

void Builder::set(Value variable, Value value) {
  append(Opcode::Set, {}, {variable, splat(value, lanes_of(variable))});
}

void Builder::loop(Value begin, Value end, Value step, llvm::function_ref<void(Value)> body,
                   int64_t imm) {
  Value index;
  Region inside = nested([&] { body(index = append(Opcode::LoopIndex, type_of(begin))); });
  add({.opcode = Opcode::For,
       .operands = {begin, end, step, index},
       .imm = imm,
       .body = std::move(inside)});
}

void Builder::branch(Value condition, llvm::function_ref<void()> then,
                     llvm::function_ref<void()> otherwise) {
  add({.opcode = Opcode::If,
       .operands = {condition},
       .body = nested(then),
       .otherwise = nested(otherwise)},
      depth());
}

Region Builder::nested(llvm::function_ref<void()> action) {
  const RegionId region = new_region(open_.back());
  open_.push_back(region);
  if (action) action();
  open_.pop_back();
  return close(region);
}

void Builder::at(Depth depth, llvm::function_ref<void()> action) {
  const RegionId current = open_.back();
  open_.resize(depth + 1);
  action();
  move_to(current);
}

Builder::RegionId Builder::new_region(RegionId parent) {
  regions_.push_back({parent, regions_[parent].depth + 1});
  return static_cast<RegionId>(regions_.size()) - 1;
}

void Builder::move_to(RegionId region) {
  if (open_.back() == region) return;
  open_.resize(regions_[region].depth + 1);
  for (; region != kNoRegion; region = regions_[region].parent)
    open_[regions_[region].depth] = region;
}

}  // namespace detfuse::codegen
