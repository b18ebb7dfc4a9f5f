#include "scheduler/analysis/range_tests.h"

#include <array>

#include "ir/core/builder.h"
#include "ir/passes/bounds.h"

namespace detfuse::scheduler {

using namespace ir;

namespace {

/// Whether `e` is an `op` of an index by a size.
bool divides_by_size(Expr e, Op op) {
  return e.is(op) && e->type == DType::Int64 && !e->uniform && e[1]->uniform &&
         e[1]->range.min >= 0;
}

bool tests_upper_end(Expr test, Op op) {
  return test.is(Op::Lt) && divides_by_size(test[0], op) && test[1]->uniform &&
         test[1]->range.min >= 0;
}

bool tests_lower_end(Expr test, Op op) {
  return test.is(Op::Le) && test[0].equals(0) && divides_by_size(test[1], op);
}

/// `test`, but with a quotient that it adds to something and compares with a size on its own.
Expr with_quotient_alone(Expr test) {
  if (!test.is(Op::Lt) || !test[0].is(Op::Add) || !test[0]->bounded() || !test[1]->uniform ||
      !test[1]->bounded() || test[1]->range.min < 0)
    return test;
  const Expr sum = test[0];
  return divides_by_size(sum[1], Op::Div) && !divides_by_size(sum[0], Op::Div)
             ? lt(sum[1], test[1] - sum[0])
             : test;
}

/// Whether the host can tell if a * b wraps.
bool has_bounded_product(Expr a, Expr b) {
  return a->range.min <= INT32_MAX && a->range.max >= INT32_MIN && b->range.min <= INT32_MAX &&
         (a * b)->bounded();
}

class RangeTests {
 public:
  RangeTests(Expr condition, const Prover& facts) : tests_(conjuncts(condition)), facts_(facts) {}

  Expr merged() {
    const Exprs given = tests_;
    for (Expr& test : tests_) {
      if (!tests_upper_end(test, Op::Mod) || test[0][1] != test[1]) continue;
      if (is_positive(test[0])) {
        test = literal(test, 1);
      } else if (is_natural(test[0])) {
        test = gt(test[1], 0);
      }
    }
    for (Expr& test : tests_) {
      if (tests_lower_end(test, Op::Mod) && is_positive(test[1])) test = literal(test, 1);
      while (tests_lower_end(test, Op::Div) && is_positive(test[1])) test = ge(test[1][0], 0);
    }
    for (Expr& test : tests_) test = without_quotients(test);

    Expr all = literal(given[0], 1);
    for (const auto [test, old] : llvm::zip(tests_, given)) {
      if (test == old && !llvm::is_contained(implied_, test)) all = all & test;
    }
    const Expr unchanged = all;
    for (const auto [test, old] : llvm::zip(tests_, given)) {
      if (test == old || llvm::is_contained(implied_, test)) continue;
      Prover prover = inside(facts_, test->vars);
      prover.assume(unchanged);
      if (!prover.proves(test)) all = all & test;
    }
    return all;
  }

 private:
  bool is_natural(Expr e) const {
    if (e->range.min >= 0 || llvm::is_contained(tests_, ge(e, 0))) return true;
    return (divides_by_size(e, Op::Div) || divides_by_size(e, Op::Mod)) && is_natural(e[0]);
  }
  /// Whether the divisor of `division` is positive wherever the other tests hold.
  bool is_positive(Expr division) const {
    const Expr test = gt(division[1], 0);
    return llvm::is_contained(tests_, test) || inside(facts_, division->vars).proves(test);
  }

  Expr without_quotients(Expr test) {
    const Expr alone = with_quotient_alone(test);
    if (alone == test ? !tests_upper_end(test, Op::Div) : !alone.is(Op::Lt)) return test;
    Expr position = alone[0];
    Expr limit = alone[1];
    Exprs divisors;
    for (; divides_by_size(position, Op::Div); position = position[0]) {
      const Expr size = position[1];
      if (!is_positive(position) || !has_bounded_product(limit, size)) break;
      limit = limit * size;
      divisors.push_back(size);
    }
    // No such position is below a product with 0.
    if (is_natural(position)) {
      for (const Expr size : divisors) implied_.push_back(gt(size, 0));
    }
    return lt(position, limit);
  }

  Exprs tests_;
  Exprs implied_;
  const Prover& facts_;
};

}  // namespace

Expr merge_range_tests(Expr condition, const Prover& facts) {
  const bool divides = llvm::any_of(conjuncts(condition), [](Expr test) {
    return llvm::any_of(std::array{Op::Div, Op::Mod}, [test](Op op) {
      return with_quotient_alone(test) != test || tests_upper_end(test, op) ||
             tests_lower_end(test, op);
    });
  });
  return divides ? RangeTests(condition, facts).merged() : condition;
}

}  // namespace detfuse::scheduler
