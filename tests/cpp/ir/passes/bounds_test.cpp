#include "ir/passes/bounds.h"

#include <gtest/gtest.h>

#include <cmath>
#include <random>

#include "ir/analysis/tape.h"
#include "ir/core/builder.h"
#include "ir/core/magnitude.h"
#include "ir/core/printer.h"
#include "ir/core/rewrite.h"

namespace detfuse::ir {
namespace {

class Bounds : public testing::Test {
 protected:
  bool proves(Expr condition) const { return inside({}, condition->vars).proves(condition); }
  Expr at(Expr index, Expr mask = {}) { return load(context, x, index, mask); }
  size_t checks_for(Expr body) {
    context.map("op", j, body);
    return open_checks(program).size();
  }

  Program program;
  Context& context = *program.context;
  const Tensor* x = context.input("x", 0, DType::Float32, 1);
  const Tensor* indices = context.input("indices", 1, DType::Int64, 1);
  Expr n = x->shape[0];
  Expr m = indices->shape[0];
  Expr i = context.axis(n);
  Expr j = context.axis(m);
  Expr data = load(context, indices, j);
};

using Proofs = Bounds;

TEST_F(Proofs, FollowTheBoundsOfIndices) {
  EXPECT_TRUE(proves(in_range(n - 1 - i, n)));
  EXPECT_TRUE(proves(in_range(i * m + j, n * m)));
  EXPECT_FALSE(proves(in_range(i + 1, n)));
  EXPECT_FALSE(proves(in_range(j, n)));
}

TEST_F(Proofs, FollowQuotientsAndRemainders) {
  const Expr flat = context.axis(n * m);
  EXPECT_TRUE(proves(in_range(flat / m, n) & in_range(flat % m, m)));
  EXPECT_FALSE(proves(in_range(flat / m, m)));
}

TEST_F(Proofs, DoNotTakeDataToBeFreeOfWrapping) {
  EXPECT_FALSE(proves(lt(data, data + 1)));
  EXPECT_FALSE(proves(ge(abs(data), 0)));
}

TEST_F(Proofs, DoNotLetAProductOfBoundsWrap) {
  Prover facts;
  facts.assume(le(n, INT32_MAX) & le(m, INT32_MAX));
  for (const int factor : {2, 3, 4, 7, 8, 64}) {
    EXPECT_FALSE(facts.proves(le(n * m * factor, 5))) << factor;
  }
}

/// Whatever is proved of a random index must hold at every size, and its magnitude must be covered.
TEST_F(Proofs, HoldAtEverySize) {
  constexpr std::array kOps{Op::Add, Op::Sub, Op::Mul, Op::Div, Op::Mod, Op::Min, Op::Max};
  std::mt19937 random(0);
  int proved = 0;
  for (int round = 0; round < 3000; ++round) {
    Exprs pool{i, j, n, m, context.integer(1), context.integer(2), context.integer(-1)};
    const auto any = [&] { return pool[random() % pool.size()]; };
    for (int step = 0; step < 5; ++step) {
      const Exprs parts{any(), any(), any()};
      pool.push_back(random() % 6 == 0 ? select(lt(parts[0], parts[1]), parts[2], parts[0])
                                       : binary(kOps[random() % kOps.size()], parts[0], parts[1]));
    }
    const Expr index = pool.back();
    const Expr claim = le(index, any());
    const bool claimed = !claim.is(Op::Const) && proves(claim);
    proved += claimed ? 1 : 0;
    const Expr magnitude = index->bounded() ? Magnitudes().of(index) : Expr();
    for (int64_t point = 0; point < 256; ++point) {
      const std::array sizes{point % 4 + 1, point / 4 % 4 + 1};
      const Exprs place{context.integer(point / 16 % 4), context.integer(point / 64)};
      if (place[0]->imm >= sizes[0] || place[1]->imm >= sizes[1]) continue;
      const auto value = [&](Expr e) {
        return evaluate(substitute(e, {i, j}, place),
                        [&](SymbolRef s) { return Number{sizes[s.parameter]}; });
      };
      ASSERT_TRUE(!claimed || value(claim).bits == 1) << to_string(claim);
      ASSERT_TRUE(!magnitude || std::abs(value(index).bits) <= value(magnitude).real())
          << to_string(index);
    }
  }
  EXPECT_GT(proved, 100);
}

TEST_F(Bounds, AnIndexFromDataIsChecked) { EXPECT_EQ(checks_for(at(data)), 1); }

TEST_F(Bounds, ALoadsOwnMaskExemptsItsIndex) {
  EXPECT_EQ(checks_for(at(data, in_range(data, n))), 0);
}

TEST_F(Bounds, ASelectIsNoGuard) {
  EXPECT_EQ(checks_for(select(in_range(data, n), at(data), context.real(0, DType::Float32))), 1);
}

TEST_F(Bounds, ARequirementIsAFact) {
  program.requirements.push_back({le(m, n), {}});
  EXPECT_EQ(checks_for(at(j)), 0);
}

TEST_F(Bounds, AClampedIndexCanFailOnlyOnAnEmptyAxis) {
  const Expr clamped = at(clamp(data, context.integer(0), n - 1));
  ASSERT_EQ(checks_for(clamped), 1);
  EXPECT_EQ(open_checks(program)[0].may_fail, le(n, 0));
  EXPECT_EQ(Access(guard_loads(clamped, {})[0]).mask, gt(n, 0));
}

TEST_F(Bounds, ALoopsIndexCanFailOnlyIfTheLoopIsLongerThanTheAxis) {
  ASSERT_EQ(checks_for(at(j)), 1);
  EXPECT_EQ(open_checks(program)[0].may_fail, lt(n, m));
}

TEST_F(Bounds, AClampedRealCanFailOnlyOnAnAxisThatIsEmptyOrTooLongForFloat32) {
  const Expr real = cast(data, DType::Float32) * 0.3;
  const Expr low = cast(min(cast(n - 1, DType::Float32), max(0, real)), DType::Int64);
  ASSERT_EQ(checks_for(at(low) + at(min(low + 1, n - 1))), 2);
  for (const OpenCheck& check : open_checks(program))
    EXPECT_EQ(check.may_fail, ~(gt(n, 0) & le(n, kExactInFloat32)));
}

TEST_F(Proofs, OfARealsWholePartHoldAtEveryKindOfValue) {
  const double infinity = std::numeric_limits<double>::infinity();
  const std::array reals{-infinity, -1e30, -1.5, -0.5,     -0.0,
                         0.5,       3.7,   1e30, infinity, std::nan("")};
  const Expr real = at(j);
  const Expr last = cast(n - 1, DType::Float32);
  Exprs forms{real, last, literal(real, -2), literal(real, 0), literal(real, 2.5)};
  std::mt19937 random;
  int proved = 0;
  while (forms.size() < 400) {
    const Expr a = forms[random() % forms.size()];
    const Expr b = forms[random() % 5];
    const Expr form =
        std::array{min(a, b), min(b, a), max(a, b), max(b, a), floor(a), ceil(a)}[random() % 6];
    forms.push_back(form);
    const Expr whole = cast(cast(form, random() % 2 ? DType::Int32 : DType::Int64), DType::Int64);
    // The third size rounds up to float32.
    for (const int64_t size : {int64_t{0}, int64_t{5}, kExactInFloat32 + 4, kExactInFloat32}) {
      for (const Expr claim : {ge(whole, 0), gt(whole, 0), lt(whole, n), le(whole, 2), lt(whole, 0),
                               ge(whole + 1, 1)}) {
        if (claim.is(Op::Const) || !Prover({ge(n, size), le(n, size)}).proves(claim)) continue;
        ++proved;
        for (const double value : reals) {
          Rewriter given(context);
          given.replace(n, context.integer(size));
          given.replace(real, context.real(value, DType::Float32));
          ASSERT_TRUE(given(claim).equals(1))
              << to_string(claim) << " at " << value << ", " << size;
        }
      }
    }
  }
  EXPECT_GT(proved, 1000);
}

TEST_F(Bounds, GuardsTestOnlyWhatIsNotProved) {
  EXPECT_EQ(guard_loads(at(i), {})[0], at(i));
  EXPECT_EQ(Access(guard_loads(at(i + 1), {})[0]).mask, lt(i + 1, n));
}

TEST_F(Bounds, ALoadThatCouldLeaveItsLoopKeepsAGuard) {
  const Expr total = reduce(Combiner::Sum, i, at(context.integer(0)));
  EXPECT_EQ(Access(guard_loads(total, {})[0][0][1]).mask, gt(n, 0));
}

TEST_F(Bounds, PolynomialsSplitAlongAnAtom) {
  const auto [factor, rest] = Polynomial::of((i + 2) * m - j).split(i);
  EXPECT_EQ(factor, Polynomial::atom(m));
  EXPECT_EQ(rest, Polynomial::of(m * 2 - j));
  EXPECT_FALSE(rest.divide(Polynomial(2)));
  EXPECT_EQ(Polynomial::of(i * m * 4).divide(Polynomial::of(m * 2)), Polynomial::of(i * 2));
}

}  // namespace
}  // namespace detfuse::ir
