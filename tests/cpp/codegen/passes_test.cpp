#include <llvm/ADT/StringRef.h>

#include "codegen/cpu/cache_hints.h"
#include "codegen/cpu/gathers.h"
#include "codegen/cuda/horizontal_fusion.h"
#include "codegen/cuda/native_instructions.h"
#include "codegen/cuda/parameters.h"
#include "codegen/cuda/quotient_tests.h"
#include "codegen/cuda/spaced_loads.h"
#include "codegen/passes/casts.h"
#include "codegen/passes/dead_code.h"
#include "codegen/passes/float_division.h"
#include "codegen/passes/integer_division.h"
#include "codegen/passes/min_max.h"
#include "codegen/passes/rewrite.h"
#include "codegen/passes/sink.h"
#include "codegen/passes/strided_loads.h"
#include "codegen/passes/transposed_stores.h"
#include "codegen/passes/vector_calls.h"
#include "ir/core/context.h"
#include "tests/cpp/codegen/loop_ir_fixture.h"

// These tests show the form that each pass leaves. arithmetic_test.cpp and the scheduler's tests
// run such forms, and compare their results with the interpreter's.
namespace detfuse::codegen {
namespace {

using enum Opcode;
using testing::HasSubstr;
using testing::Not;

class Passes : public LoopIrTest {
 protected:
  /// The pointers of a gather of 8 lanes.
  Value scattered() {
    const Value base = buffer();
    return b.offset(base, unknown(DType::Int32, 8));
  }
  static size_t count(const std::string& text, const char* words) {
    return llvm::StringRef(text).count(words);
  }

  ir::Context context;
};

TEST_F(Passes, TheBuilderHoistsAndMergesAllButLoadsOfDifferentEpochs) {
  const Value p = buffer();
  const Value x = b.load(p, 1, {}, 0, {});
  for_each_step([&](Value) {
    for (const int epoch : {1, 1, 2}) b.load(p, 1, {}, 0, {b.depth(), epoch});
    for (int i = 0; i < 2; ++i) b.store(p, b.op(Mul, {x, x}), {}, 0);
  });
  EXPECT_EQ(text_of(b.finish()), R"(
v0 = local(#64)
v1 = load(v0)
v2 = mul(v1, v1)
v3 = for(0, 10, 1)
  v4 = load(v0)
  v5 = load(v0)
  store(v0, v2)
  store(v0, v2)
)");
}

TEST_F(Passes, ARewriteHoistsWhatARuleAddsToWhereTranslationWouldHavePutIt) {
  const Value p = buffer(DType::Int32);
  const Value x = b.load(p, 1, {}, 0, {});
  for_each_step([&](Value i) {
    b.op(Shl, x, 1);
    b.store(p, b.op(Sub, {i, x}), {}, 0);
    b.op(Shl, x, 2);
  });
  const auto add_negation = [](Builder& b, const Instruction& sub) {
    return b.op(Add, {sub.operands[0], b.op(Mul, sub.operands[1], -1)});
  };
  EXPECT_EQ(text_of(rewrite(b.finish(), {Sub}, add_negation)), R"(
v0 = local(#64)
v1 = load(v0)
v2 = shl(v1, 1)
v3 = mul(v1, -1)
v4 = shl(v1, 2)
v5 = for(0, 10, 1)
  v6 = add(v5, v3)
  store(v0, v6)
)");
}

TEST_F(Passes, ARewriteNeverMovesALoadOutOfItsRegionOrPastAStore) {
  const Value p = buffer();
  b.branch(condition(), [&] {
    for (const int epoch : {1, 2}) b.store(p, b.op(Neg, {b.load(p, 1, {}, 0, {1, epoch})}), {}, 0);
    for (int i = 0; i < 2; ++i) b.load(p, 1, {}, 0, b.here());
  });
  const Function before = b.finish();
  const auto keep_all = [](Builder&, const Instruction&) { return std::optional<Value>(); };
  EXPECT_EQ(text_of(rewrite(before, {Neg}, keep_all)), text_of(before));
}

TEST_F(Passes, DeadCodeTakesItsParametersWithIt) {
  const auto size = [&](int n) {
    return b.argument({.value = context.integer(n), .type = {DType::Int32}});
  };
  b.op(Mul, size(5), 2);
  const Value p = buffer(DType::Int32);
  b.store(p, size(7), {}, 0);
  EXPECT_EQ(text_of(remove_dead_code(b.finish())), R"(
parameter #0 = 7
v0 = local(#64)
v1 = argument(#0)
store(v0, v1)
)");
}

TEST_F(Passes, ArithmeticSinksIntoABranchButNotIntoALoop) {
  const Value p = buffer();
  const Value x = b.load(p, 1, {}, 0, {});
  b.branch(b.op(Eq, {x, x}),
           [&] { for_each_step([&](Value) { b.store(p, b.op(Neg, {x}), {}, 0); }); });
  EXPECT_EQ(text_of(sink_into_branches(b.finish())), R"(
v0 = local(#64)
v1 = load(v0)
v2 = eq(v1, v1)
if(v2)
  v3 = neg(v1)
  v4 = for(0, 10, 1)
    store(v0, v3)
)");
}

TEST_F(Passes, AMinimumTestsForNanOnlyWhereItCanOccur) {
  const Value x = unknown();
  b.pseudo(Min, DType::Float32, {x, unknown()});
  b.pseudo(Max, DType::Float32, {x, b.constant_like(x, 1.5)});
  EXPECT_EQ(text_of(expand_min_max(b.finish())), R"(
v0 = local(#64)
v1 = load(v0)
v2 = local(#64)
v3 = load(v2)
v4 = lt(v1, v3)
v5 = select(v4, v1, v3)
v6 = eq(v1, v1)
v7 = select(v6, v5, v1)
v8 = lt(v1, 1.5)
v9 = select(v8, 1.5, v1)
)");
}

TEST_F(Passes, IntegerDivisionByAConstantTestsNothing) {
  const Value x = unknown(DType::Int32);
  b.pseudo(FloorDiv, DType::Int32, {x, integer(8)}, kSignedDividend);
  b.pseudo(FloorDiv, DType::Int32, {x, integer(3)});
  b.pseudo(FloorDiv, DType::Int32, {x, integer(5)}, kSignedDividend);
  b.pseudo(MagicDiv, DType::Int32, {x, integer(99), integer(4)});
  EXPECT_EQ(text_of(expand_integer_division(b.finish())), R"(
v0 = local(#64)
v1 = load(v0)
v2 = shr(v1, 3)
v3 = udiv(v1, 3)
v4 = shr(v1, 31)
v5 = xor(v1, v4)
v6 = udiv(v5, 5)
v7 = xor(v6, v4)
v8 = mul_high(v1, 99)
v9 = add(v8, v1)
v10 = ushr(v9, 4)
)");
}

TEST_F(Passes, IntegerDivisionByDataNeverDividesByZero) {
  const Value x = unknown(DType::Int32);
  b.pseudo(FloorDiv, DType::Int32, {x, unknown(DType::Int32)});
  EXPECT_THAT(text_of(expand_integer_division(b.finish())), testing::EndsWith(R"(
v4 = eq(v3, 0)
v5 = select(v4, 1, v3)
v6 = udiv(v1, v5)
v7 = select(v4, 0, v6)
)"));
}

TEST_F(Passes, ADivisorThatALoopSharesIsInvertedOutsideIt) {
  const Value p = buffer();
  const Value y = unknown();
  for_each_step([&](Value i) {
    keep(b.pseudo(DivByScalar, DType::Float32, {b.load(b.offset(p, i), 32, {}, 0, {}), y}));
  });
  const std::string text = text_of(expand_float_division(b.finish()));
  EXPECT_THAT(text, HasSubstr("\nv3 = div(1, v2)\n"));
  EXPECT_EQ(count(text, "call(fma"), 2);
}

TEST_F(Passes, ACastToAnIntegerSaturates) {
  b.pseudo(Cast, DType::Int8, {unknown()});
  EXPECT_THAT(text_of(expand_casts(kAvx2, b.finish())),
              testing::AllOf(HasSubstr("le(127, v1)"), HasSubstr("native_max(v1, -128)"),
                             HasSubstr("eq(v1, v1)")));
}

TEST_F(Passes, AHalfIsTakenApartOnlyIfTheTargetCannotConvertIt) {
  b.pseudo(Cast, DType::Float32, {unknown(DType::Float16)});
  const Function function = b.finish();
  EXPECT_THAT(text_of(expand_casts(kAvx2, function)), testing::EndsWith("v2 = convert(v1)\n"));
  EXPECT_THAT(text_of(expand_casts({.converts_half = false}, function)), Not(HasSubstr("convert")));
}

TEST_F(Passes, ALibraryFunctionIsCalledForEachLane) {
  b.library_call("erf", {unknown(DType::Float64, 2)});
  EXPECT_THAT(text_of(scalarise_calls(b.finish())), testing::EndsWith(R"(
v2 = shuffle(v1, #0)
v3 = call(erf, v2)
v4 = shuffle(v1, #1)
v5 = call(erf, v4)
v6 = shuffle(v3, v5, #0, #1)
)"));
}

TEST_F(Passes, AStridedLoadIsAGatherUnlessItOnlyRunsBackward) {
  const Value p = buffer();
  const Value mask = condition(2);
  for (const int stride : {5, -1}) b.load(StridedLoad, {p, integer(stride)}, 2, mask, 0, {});
  EXPECT_THAT(text_of(expand_strided_loads(b.finish())), testing::EndsWith(R"(
v4 = mul(iota, 5)
v5 = offset(v0, v4)
v6 = load(v5, v3, #4)
v7 = offset(v0, -1)
v8 = shuffle(v3, #1, #0)
v9 = load(v7, v8, #4)
v10 = shuffle(v9, #1, #0)
)"));
}

TEST_F(Passes, ATransposedStoreWritesOneColumnForEachLane) {
  const Value p = buffer();
  b.append(TransposedStore, {},
           {p, integer(9), unknown(DType::Float32, 2), unknown(DType::Float32, 2)});
  EXPECT_THAT(text_of(remove_dead_code(expand_transposed_stores(b.finish()))), testing::EndsWith(R"(
v5 = shuffle(v2, v4, #0, #2)
v6 = shuffle(v2, v4, #1, #3)
store(v0, v5, #4)
v7 = offset(v0, 9)
store(v7, v6, #4)
)"));
}

TEST_F(Passes, AShortStrideIsLoadedWithoutPassingItsLastElement) {
  const Value p = buffer();
  for (const int stride : {2, 9}) b.load(StridedLoad, {p, integer(stride)}, 8, {}, 0, {});
  EXPECT_EQ(text_of(load_short_strides(b.finish()), {StridedLoad}), R"(
v0 = local(#64)
v1 = offset(v0, 0)
v2 = load(v1, #4)
v3 = offset(v0, 7)
v4 = load(v3, #4)
v5 = shuffle(v2, v4, #0, #2, #4, #6, #9, #11, #13, #15)
v6 = strided_load(v0, 9)
)");
}

TEST_F(Passes, TheFieldsOfARecordShareOneLoadForEachLane) {
  const Value pointers = scattered();
  for (int field = 0; field < kQuad; ++field) b.load(RecordGather, {pointers}, 8, {}, field, {});
  // One more load gives the indices.
  EXPECT_EQ(count(text_of(expand_gathers(b.finish())), "load("), 8 + 1);
}

TEST_F(Passes, AWindowIsOneMaskedLoadUnlessALaneStrays) {
  b.load(WindowGather, {scattered()}, 8, {}, 0, b.here());
  const std::string text = text_of(expand_gathers(b.finish()));
  EXPECT_THAT(text, testing::ContainsRegex(R"(if\(v[0-9]+\)
  v[0-9]+ = load\(v3, #4\)
  set.*
else
  v[0-9]+ = load\(v[0-9]+, v[0-9]+, #4\)
  v[0-9]+ = permute)"));
}

TEST_F(Passes, NearbyLanesArePickedFromTwoOrFourRegisters) {
  b.load(NearbyGather, {scattered()}, 8, {}, 0, b.here());
  const std::string text = text_of(expand_gathers(b.finish()));
  EXPECT_EQ(count(text, "permute("), 2);
  EXPECT_THAT(text, testing::ContainsRegex(R"(
    v[0-9]+ = load\(v3, #4\))"));
}

TEST_F(Passes, LocalsButForScalarsGrowByTwoRegisters) {
  buffer();
  b.append(Local, {DType::Float32, 1, true}, {}, 1);
  EXPECT_EQ(text_of(pad_locals(kAvx2, b.finish())), "\nv0 = local(#80)\nv1 = local(#1)\n");
}

TEST_F(Passes, ARangeIsPrefetchedALineAtATime) {
  b.append(PrefetchRange, {}, {buffer()}, 17);
  EXPECT_THAT(text_of(split_prefetches(b.finish())), testing::EndsWith(R"(
v1 = offset(v0, 0)
prefetch(v1)
v2 = offset(v0, 16)
prefetch(v2)
)"));
}

TEST_F(Passes, OnlyAFunctionWithNontemporalStoresEndsInAFence) {
  EXPECT_EQ(text_of(fence_nontemporal_stores(Builder().finish())), "\n");
  const Values operands{buffer(), unknown(DType::Float32, 8), condition()};
  for_each_step([&](Value) { b.append(NontemporalStore, {}, operands, 32); });
  EXPECT_THAT(text_of(fence_nontemporal_stores(b.finish())), testing::EndsWith("#32)\nfence()\n"));
}

TEST_F(Passes, AGpuTakesOnlyTheInstructionsThatItGetsRight) {
  const Value x = unknown();
  const Value n = b.pseudo(Cast, DType::Int32, {x});
  b.pseudo(Cast, DType::Int8, {x});
  b.pseudo(Max, DType::Int32, {n, integer(0)});
  b.pseudo(Min, DType::Float32, {x, x}, kZeroSignsAgree);
  b.pseudo(Min, DType::Float32, {x, x});
  EXPECT_THAT(text_of(use_native_instructions(b.finish()), {Cast, Min}), testing::EndsWith(R"(
v2 = convert(v1)
v3 = cast(v1)
v4 = native_max(v2, 0)
v5 = call(minimum, v1, v1, #1)
v6 = min(v1, v1)
)"));
}

TEST_F(Passes, AQuotientTestDividesOnlyInItsSlowBranch) {
  const Values operands{unknown(), unknown(), unknown()};
  keep(b.pseudo(CompareQuotient, DType::Bool, operands, kAbove | kOrEqual));
  const std::string text = text_of(sink_into_branches(expand_quotient_tests(b.finish())));
  EXPECT_EQ(count(text, "div("), 1);
  EXPECT_THAT(text, testing::ContainsRegex(R"(if\(v[0-9]+\)
  v[0-9]+ = div\(v1, v3\)
  v[0-9]+ = le\(v5, )"));
}

TEST_F(Passes, SpacedLanesAreLoadedAGroupAtATime) {
  b.load(SpacedLoad, {buffer(), integer(32)}, 8, {}, 16, {});
  EXPECT_THAT(text_of(expand_spaced_loads(b.finish())), testing::EndsWith(R"(
v1 = offset(v0, 0)
v2 = load(v1, #16)
v3 = offset(v0, 32)
v4 = load(v3, #16)
v5 = shuffle(v2, v4, #0, #1, #2, #3, #4, #5, #6, #7)
)"));
}

TEST_F(Passes, ShortListsGetTheRoomThatOtherParametersLeave) {
  const auto items = [](const Function& function, int sm) {
    return reserve_short_lists({.sm = sm}, function).short_list_items;
  };
  Function function;
  EXPECT_EQ(items(function, 90), 0);
  function.parameters.push_back({.kind = Parameter::Kind::Address,
                                 .tensor = context.input_list("list", 0, DType::Float32, 2)});
  EXPECT_EQ(items(function, 90), 16);
  EXPECT_EQ(items(function, 60), 0);
  function.parameters.resize(kMaxCudaParameters - 3 * function.parameters[0].table_columns());
  EXPECT_EQ(items(function, 90), 3);
}

TEST_F(Passes, FusedKernelsEachCountTheirBlocksFromZero) {
  const Value p = buffer(DType::Int32);
  b.store(p, b.append(FirstBlock, {DType::Int32}), {}, 0);
  const Function part = b.finish();
  const std::vector<LaunchPart> parts{{part, context.integer(3)}, {part, context.integer(5)}};
  EXPECT_EQ(text_of(fuse_horizontally("both", 1, parts)), R"(
parameter #0 = 3
parameter #1 = 5
v0 = first_block()
v1 = argument(#0)
v2 = ult(v0, v1)
if(v2)
  v3 = local(#64)
  v4 = copy(v0)
  store(v3, v4)
v5 = argument(#0)
v6 = sub(v0, v5)
v7 = argument(#1)
v8 = ult(v6, v7)
if(v8)
  v9 = local(#64)
  v10 = copy(v6)
  store(v9, v10)
)");
}

}  // namespace

}  // namespace detfuse::codegen
