#include "codegen/cuda/horizontal_fusion.h"

#include <llvm/ADT/DenseSet.h>
#include <llvm/ADT/STLExtras.h>

#include "ir/core/builder.h"

namespace detfuse::codegen {
namespace {

using enum Opcode;

class Joiner {
 public:
  Joiner(Function& whole, llvm::ArrayRef<LaunchPart> parts) : whole_(whole), parts_(parts) {
    starts_.push_back(literal(parts[0].blocks, 0));
    for (const LaunchPart& part : parts) {
      starts_.push_back(starts_.back() + part.blocks);
      for (const Parameter& parameter : part.function.parameters) {
        if (parameter.written) written_.insert(parameter.tensor);
      }
    }
  }

  void join() { run_parts(place({FirstBlock, kInt})); }

  void chain(const ir::Tensor* counters) {
    const Value first = argument({.kind = Parameter::Kind::FirstBlock, .type = kInt});
    const Value awaited = argument({.kind = Parameter::Kind::Awaited, .type = kInt});
    const Value level = argument({.kind = Parameter::Kind::Level, .type = kInt});
    const Value all = argument(
        {.kind = Parameter::Kind::Address, .tensor = counters, .type = kWords, .written = true});
    const Value tickets = place({Offset, kWords, {all, place({Add, kInt, {level, level}})}});
    const Value done = place({Offset, kWords, {tickets, constant(1)}});
    const Value turn = place({Local, {DType::Int32, 1, true}, {}, 1});
    const Value number = place({Variable, kInt, {place({FirstBlock, kInt})}});
    branch(less(constant(0), awaited), [&] {
      in_first_thread([&] {
        const Value ticket = place({Convert, kInt, {count_up(tickets)}});
        place({Store, {}, {turn, ticket}, sizeof(int32_t)});
        await_levels_before(place({Add, kInt, {first, ticket}}), first, done);
      });
      place({Barrier});
      place({Set, {}, {number, place({Load, kInt, {turn}, sizeof(int32_t), kNoEpoch})}});
    });
    const Value own = place({Get, kInt, {number}});
    run_parts(place({Add, kInt, {first, own}}));
    branch(less(own, awaited), [&] {
      place({Barrier});
      in_first_thread([&] {
        place({Fence});
        count_up(done);
      });
    });
  }

 private:
  static constexpr Type kInt{DType::Int32};
  static constexpr Type kWord{DType::Int64};
  static constexpr Type kWords{DType::Int64, 1, true};

  void run_parts(Value block) {
    for (size_t i = 0; i < parts_.size(); ++i) {
      const LaunchPart& part = parts_[i];
      const Value own =
          starts_[i].equals(0) ? block : place({Sub, kInt, {block, size(starts_[i])}});
      Value runs = place({ULt, {}, {own, size(part.blocks)}});
      if (part.function.threads < whole_.threads)
        runs = place({And, {}, {runs, is_among_first(part.function.threads)}});
      place({.opcode = If, .operands = {runs}, .body = copy(part.function, own)});
    }
  }

  /// No block finishes before those of earlier levels, so one count tells when they all have.
  void await_levels_before(Value block, Value first, Value done) {
    Value start = constant(0);
    for (size_t i = 1; i < parts_.size(); ++i) {
      if (parts_[i].level == parts_[i - 1].level) continue;
      const Value next = size(starts_[i]);
      start = place({Select, kInt, {less(block, next), start, next}});
    }
    branch(less(first, start), [&] {
      place({Await, kWord, {done, place({Convert, kWord, {place({Sub, kInt, {start, first}})}})}});
      place({Fence});
    });
  }

  Value place(Instruction instruction) {
    return whole_.body.emplace_back(whole_.add(std::move(instruction)));
  }

  void branch(Value condition, llvm::function_ref<void()> then) {
    Region outer = std::exchange(whole_.body, {});
    then();
    Region body = std::exchange(whole_.body, std::move(outer));
    place({.opcode = If, .operands = {condition}, .body = std::move(body)});
  }

  Value constant(int64_t value, Type type = kInt) {
    return whole_.add({Constant, type, {}, value});
  }
  Value less(Value a, Value b) { return place({Lt, {}, {a, b}}); }
  Value is_among_first(int threads) { return less(place({Thread, kInt}), constant(threads)); }
  void in_first_thread(llvm::function_ref<void()> then) { branch(is_among_first(1), then); }
  Value count_up(Value counter) {
    const Value one = constant(1, kWord);
    return place({Atomic, kWord, {counter, one}, static_cast<int64_t>(ir::Combiner::Sum)});
  }

  /// What one part writes is not constant for any other.
  int64_t index_of(Parameter parameter) {
    parameter.written |= parameter.tensor && written_.contains(parameter.tensor);
    const int64_t index = llvm::find(whole_.parameters, parameter) - whole_.parameters.begin();
    if (index == std::ssize(whole_.parameters)) whole_.parameters.push_back(parameter);
    return index;
  }

  Value argument(const Parameter& parameter) {
    return place({Argument, parameter.type, {}, index_of(parameter)});
  }

  Value size(ir::Expr e) { return argument({.value = e, .type = kInt}); }

  /// Gives the body of `part`, with `block` as its block's index.
  Region copy(const Function& part, Value block) {
    const auto shifted = [first = static_cast<int>(whole_.instructions.size())](auto values) {
      for (Value& value : values) value.id += first;
      return values;
    };
    for (Instruction instruction : part.instructions) {
      instruction.operands = shifted(instruction.operands);
      instruction.body = shifted(instruction.body);
      instruction.otherwise = shifted(instruction.otherwise);
      if (instruction.opcode == FirstBlock) instruction = {Copy, kInt, {block}};
      whole_.add(std::move(instruction));
    }
    Region body = shifted(part.body);
    renumber_arguments(body, part);
    return body;
  }

  /// An Argument that is in no region is dead, and names no parameter.
  void renumber_arguments(const Region& region, const Function& part) {
    for (const Value value : region) {
      Instruction& instruction = whole_.instructions[value.id];
      if (instruction.opcode == Argument)
        instruction.imm = index_of(part.parameters[instruction.imm]);
      renumber_arguments(instruction.body, part);
      renumber_arguments(instruction.otherwise, part);
    }
  }

  Function& whole_;
  const llvm::ArrayRef<LaunchPart> parts_;
  /// The first block of each part.
  ir::Exprs starts_;
  llvm::DenseSet<const ir::Tensor*> written_;
};

}  // namespace

Function fuse_horizontally(std::string name, int threads, llvm::ArrayRef<LaunchPart> parts,
                           const ir::Tensor* counters) {
  Function whole{.name = std::move(name), .threads = threads};
  Joiner joiner(whole, parts);
  counters ? joiner.chain(counters) : joiner.join();
  return whole;
}

}  // namespace detfuse::codegen
