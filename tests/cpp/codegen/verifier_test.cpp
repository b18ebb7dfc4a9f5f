#include "ir/support/error.h"
#include "tests/cpp/codegen/loop_ir_fixture.h"

namespace detfuse::codegen {
namespace {

using enum Opcode;

class LoopVerifier : public LoopIrTest {
 protected:
  /// A legal function with a loop and a branch, for each test to break.
  LoopVerifier() {
    pointer = buffer();
    first = b.load(pointer, 1, {}, 4, {});
    flag = condition();
    cell = b.variable(first);
    for_each_step([&](Value i) {
      index = i;
      inside = b.load(b.offset(pointer, i), 4, {}, 4, {});
      lane = b.lane(inside, 3);
      sum = b.op(Add, {b.get(cell), lane});
      b.set(cell, sum);
    });
    b.branch(flag, [&] { b.store(pointer, b.get(cell), {}, 4); });
    function = b.finish();
    loop = function.body[function.body.size() - 2];
    branch = function.body.back();
  }

  Instruction& at(Value value) { return function.instructions[value.id]; }
  void append(Instruction instruction) {
    function.body.push_back(function.add(std::move(instruction)));
  }

  /// The verifier's message; empty if it accepts the function.
  std::string fault(OpcodeSet legal = printable_and()) const {
    try {
      verify(function, legal, "some_pass");
    } catch (const InternalError& error) {
      return error.what();
    }
    return "";
  }
  void expect_fault(const char* words) const { EXPECT_THAT(fault(), testing::HasSubstr(words)); }

  /// Expects `instruction` to be refused at the function's end, and takes it out again.
  void expect_refused(Instruction instruction, const char* words) {
    SCOPED_TRACE(info_of(instruction.opcode).name);
    append(std::move(instruction));
    expect_fault(words);
    function.body.pop_back();
  }

  static constexpr Type kReal{DType::Float32};
  Function function;
  Value pointer, first, flag, cell, index, inside, lane, sum, loop, branch;
};

TEST_F(LoopVerifier, AcceptsALegalFunctionForEitherPrinter) {
  EXPECT_EQ(fault(OpcodeSet::printed_by(Printers::Llvm)), "");
  EXPECT_EQ(fault(OpcodeSet::printed_by(Printers::Cuda)), "");
}

TEST_F(LoopVerifier, NamesThePassAndTheInstruction) {
  at(sum).type.lanes = 2;
  EXPECT_THAT(fault(), testing::EndsWith("after some_pass, v" + std::to_string(sum.id) +
                                         " (add) of f has wrong types"));
}

TEST_F(LoopVerifier, RefusesAPseudoInstructionUnlessAPassIsToCome) {
  at(sum).opcode = Min;
  expect_fault("(min) of f is not legal here");
  EXPECT_EQ(fault(printable_and({Min})), "");
}

TEST_F(LoopVerifier, RefusesTheOtherPrintersInstructions) {
  append({Barrier});
  EXPECT_EQ(fault(OpcodeSet::printed_by(Printers::Cuda)), "");
  EXPECT_THAT(fault(OpcodeSet::printed_by(Printers::Llvm)), testing::HasSubstr("not legal"));
}

TEST_F(LoopVerifier, RefusesOperandsThatCannotBeUsed) {
  expect_refused({Neg, kReal, {sum}}, "out of scope");
  expect_refused({Copy, {DType::Int32}, {index}}, "out of scope");
  expect_refused({Neg, kReal, {function.add({Neg, kReal, {first}})}}, "out of scope");
  expect_refused({Neg, kReal, {Value()}}, "not made before it");
  expect_refused({Neg, kReal, {Value{1000}}}, "not made before it");
  expect_refused({Copy, {}, {branch}}, "gives no value");
  expect_refused({Neg, kReal, {cell}}, "without a get");
  expect_refused({Add, kReal, {first}}, "wrong number of operands");
  expect_refused({Neg, kReal, {first, first}}, "wrong number of operands");
}

TEST_F(LoopVerifier, RefusesWrongTypes) {
  const Value integer = function.add({Constant, {DType::Int32}});
  for (const Instruction& instruction : std::vector<Instruction>{
           {Add, kReal, {first, integer}},
           {Shl, kReal, {first, first}},
           {Lt, kReal, {first, first}},
           {Select, kReal, {first, first, first}},
           {Convert, kReal.with_lanes(4), {integer}},
           {Offset, {DType::Float32, 1, true}, {pointer, first}},
           {Load, {DType::Int32}, {pointer}},
           {Load, kReal, {pointer, integer}},
           {Store, {}, {first, first}},
           {Get, kReal, {first}},
           {Set, {}, {cell, integer}},
           {If, {}, {first}},
           {Argument, kReal},
           {.opcode = Shuffle, .type = kReal, .operands = {first}, .picks = {1}},
       }) {
    expect_refused(instruction, "has wrong types");
  }
}

TEST_F(LoopVerifier, RefusesInstructionsInTheWrongPlace) {
  expect_refused({Constant, kReal}, "must be in no region");
  expect_refused({Break, {}, {flag}}, "not directly in a loop");
  expect_refused({.opcode = Fence, .body = {function.add({Fence})}}, "cannot have that region");
  expect_refused({For, {}, at(loop).operands}, "shares its index");
  function.body.push_back(first);
  expect_fault("is listed twice");
  function.body.back() = Value{1000};
  expect_fault("lists no instruction");
}

TEST_F(LoopVerifier, RefusesAUseBeforeItsDefinition) {
  std::swap(*llvm::find(at(loop).body, inside), *llvm::find(at(loop).body, lane));
  expect_fault("out of scope");
}

TEST_F(LoopVerifier, RefusesAnOrderThatARewriteWouldChange) {
  std::swap(*llvm::find(function.body, loop), function.body.back());
  expect_fault("is out of order");
  std::swap(*llvm::find(function.body, branch), function.body.back());
  const Value late = function.add({Fence});
  at(branch).body.push_back(late);
  expect_fault("was made after the instruction that it is in");
}

}  // namespace

}  // namespace detfuse::codegen
