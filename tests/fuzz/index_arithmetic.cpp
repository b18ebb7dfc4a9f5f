#include <llvm/ADT/Sequence.h>

#include <bitset>
#include <map>
#include <random>

#include "ir/analysis/prover.h"
#include "ir/core/builder.h"
#include "ir/core/magnitude.h"
#include "ir/core/printer.h"
#include "ir/core/rewrite.h"
#include "tests/fuzz/subjects.h"

namespace detfuse::fuzz {
namespace {

using ir::Expr;
using ir::Number;
using ir::Op;

/// Each expression is evaluated at this many points.
constexpr size_t kPoints = 96;
using Column = std::array<int64_t, kPoints>;
/// The runtime refuses a call in which index arithmetic may reach this.
constexpr long double kLargestIndex = 0x1p62L;

constexpr int64_t kEdges[] = {255,          256,       1 << 20,   (1 << 25) + 1, INT32_MAX - 1,
                              INT32_MAX,    1LL << 31, 1LL << 32, 1LL << 40,     1LL << 47,
                              ir::kMaxSize, 1LL << 61, 1LL << 62, INT64_MAX - 1, INT64_MAX};

/// An expression as the builder has simplified it, and its values as it was written.
struct Term {
  Expr e;
  Column values{};
  /// The points at which a call could evaluate it: its Vars are in range, and no size overflows.
  std::bitset<kPoints> valid = std::bitset<kPoints>().set();
  std::string written;
  /// Whether the prover is told that it holds.
  bool assumed = false;
};

class Terms {
 public:
  explicit Terms(Choices& choices) : choices_(choices), random_(choices.between(0, 255)) {
    terms_.push_back(leaf());
    while (choices.next_step()) terms_.push_back(step());
  }

  std::string describe() const {
    std::string text;
    for (size_t i = 0; i < terms_.size(); ++i) {
      text += "t" + std::to_string(i) + " = " + terms_[i].written + "   => " +
              ir::to_string(terms_[i].e) + "\n";
    }
    return text;
  }

  void examine(Features& features) {
    ir::Magnitudes magnitudes;
    for (const Term& term : terms_) {
      const Column& simplified = evaluate(term.e);

      require(term, "a wrong simplification",
              [&](size_t p) { return simplified[p] == term.values[p]; });
      require(term, "a wrong interval", [&](size_t p) {
        return ir::Interval{term.values[p], term.values[p]}.within(term.e->range);
      });
      if (!term.e->bounded()) continue;
      const Column& bound = evaluate(magnitudes.of(term.e));
      require(term, "a wrong magnitude", [&](size_t p) {
        // The bound is a float64, and may be rounded.
        return std::abs(static_cast<double>(term.values[p])) <=
               Number{bound[p]}.real() * (1 + 1e-12);
      });
    }
    try_proofs(features);
  }

 private:
  template <class Holds>
  static void require(const Term& term, const char* kind, Holds holds) {
    for (size_t p = 0; p < kPoints; ++p) {
      if (!term.valid[p] || holds(p)) continue;
      throw Mismatch{kind, term.written + " is " + std::to_string(term.values[p]) + " at point " +
                               std::to_string(p)};
    }
  }

  /// Assumes the conditions among the terms, and tries each comparison of the others.
  void try_proofs(Features& features) {
    ir::Prover prover;
    Term given = constant(1, DType::Bool);
    for (const Term& term : terms_) {
      if (term.e.is(Op::Var)) {
        prover.assume_runs(term.e);
        given.valid &= term.valid;
      }
      if (!term.assumed) continue;
      prover.assume(term.e);
      for (size_t p = 0; p < kPoints; ++p)
        given.valid[p] = given.valid[p] && term.valid[p] && term.values[p];
    }
    if (given.valid.none()) return;
    features.insert("facts that can hold");
    std::vector<Term> sides{constant(0, DType::Int64), constant(5, DType::Int64)};
    for (const Term& term : terms_) {
      if (term.e->type != DType::Bool) sides.push_back(converted(term, DType::Int64));
    }
    for (const Term& a : sides) {
      for (const Term& b : sides) {
        for (const Op op : {Op::Lt, Op::Le}) {
          Term goal = apply(op, DType::Bool, {&a, &b});
          goal.valid &= given.valid;
          // Only a proof of something false would be news, but true goals show that this can prove.
          const bool refuted = llvm::any_of(llvm::seq<size_t>(0, kPoints), [&](size_t p) {
            return goal.valid[p] && goal.values[p] == 0;
          });
          if ((!refuted && features.contains("a proof")) || !prover.proves(goal.e)) continue;
          if (refuted) goal.written = ir::to_string(goal.e);
          require(goal, "a wrong proof", [&](size_t p) { return goal.values[p] != 0; });
          if (!goal.e.is(Op::Const)) features.insert("a proof");
        }
      }
    }
  }

  /// Small at the first points, and more often huge at the later ones.
  int64_t draw(size_t point, int64_t least, int64_t most) {
    auto value = static_cast<int64_t>(random_() % (point % 2 == 0 ? 4 : 12));
    if (random_() % kPoints < point / 2) value = kEdges[random_() % std::size(kEdges)];
    return std::clamp(least < 0 && random_() % 3 == 0 ? ~value : value, least, most);
  }

  Term constant(int64_t value, DType type) {
    Term term{context_.integer(value, type)};
    term.values.fill(term.e->imm);
    term.written = std::to_string(term.e->imm);
    return term;
  }

  /// A size, a scalar argument or an element of data.
  Term leaf() {
    using Field = ir::SymbolRef::Field;
    const int parameter = static_cast<int>(terms_.size());
    const int64_t kind = choices_.pick({0, 0, 0, 1, 2});
    const DType type = kind < 2 ? DType::Int64 : any_type();
    Term term{kind < 2 ? context_.symbol({parameter, kind == 0 ? Field::Size : Field::Scalar})
                       : load(context_, context_.input("data", parameter, type, 0), {})};
    const ir::Interval range = kind == 0 ? ir::Interval{0, ir::kMaxSize} : ir::Interval::of(type);
    for (size_t p = 0; p < kPoints; ++p) term.values[p] = draw(p, range.min, range.max);
    term.written = kind == 0 ? "a size" : kind == 1 ? "a scalar" : std::string(name_of(type));
    known_[term.e.get()] = term.values;
    return term;
  }

  Term variable() {
    const Term lo = choices_.one_in(3) ? operand(DType::Int64) : constant(0, DType::Int64);
    const Term hi = operand(DType::Int64);
    Term term{context_.var(lo.e, hi.e), {}, lo.valid & hi.valid};
    for (size_t p = 0; p < kPoints; ++p) {
      term.valid[p] = term.valid[p] && lo.values[p] < hi.values[p];
      const uint64_t length = static_cast<uint64_t>(hi.values[p]) - lo.values[p];
      const uint64_t steps[] = {0, length - 1, random_() % std::max<uint64_t>(length, 1)};
      term.values[p] = static_cast<int64_t>(lo.values[p] + steps[random_() % 3]);
    }
    term.written = "var(" + lo.written + ", " + hi.written + ")";
    known_[term.e.get()] = term.values;
    return term;
  }

  DType any_type() {
    return choices_.pick({DType::Int64, DType::Int32, DType::UInt8,
                          choices_.pick({DType::Int8, DType::Int16, DType::UInt16})});
  }

  Term earlier() {
    const auto count = std::ssize(terms_);
    const int64_t i =
        count - 1 -
        choices_.between(0, choices_.one_in(2) ? count - 1 : std::min<int64_t>(count - 1, 2));
    Term term = terms_[i];
    term.written = "t" + std::to_string(i);
    term.assumed = false;
    return term;
  }

  Term operand(DType type) {
    if (!choices_.one_in(4)) return converted(earlier(), type);
    const int64_t value = choices_.one_in(4) ? kEdges[choices_.between(0, std::size(kEdges) - 1)]
                                             : choices_.between(1, 5);
    return constant(choices_.one_in(4) ? -value : value, type);
  }

  Term converted(const Term& term, DType type) {
    return term.e->type == type ? term : apply(Op::Cast, type, {&term});
  }

  Term comparison() {
    const Term a = earlier();
    const Term b = operand(a.e->type);
    const Op op = choices_.pick({Op::Lt, Op::Le, Op::Lt, Op::Le, Op::Eq, Op::Ne});
    return choices_.one_in(2) ? apply(op, DType::Bool, {&b, &a}) : apply(op, DType::Bool, {&a, &b});
  }

  Term step() {
    const int64_t kind = choices_.pick({0, 0, 0, 0, 0, 0, 0, 0, 1, 2, 2, 3, 3, 4, 4, 5, 6});
    if (kind == 2) return leaf();
    if (kind == 3) return variable();
    if (kind == 4) {
      Term fact = comparison();
      fact.written = "assume " + fact.written;
      fact.assumed = true;
      return fact;
    }
    Term a = earlier();
    if (a.e->type == DType::Bool || kind == 6) return converted(a, any_type());
    const DType type = a.e->type;
    if (kind == 1) return apply(choices_.pick({Op::Neg, Op::Abs, Op::Not}), type, {&a});
    Term b = operand(type);
    if (choices_.one_in(2)) std::swap(a, b);
    if (kind == 5) {
      const Term condition = comparison();
      return apply(Op::Select, type, {&condition, &a, &b});
    }
    const Op op = choices_.one_in(8) ? choices_.pick({Op::And, Op::Or, Op::Xor, Op::Shl, Op::Shr})
                                     : choices_.pick({Op::Add, Op::Add, Op::Sub, Op::Sub, Op::Mul,
                                                      Op::Mul, Op::Div, Op::Mod, Op::Min, Op::Max});
    return apply(op, type, {&a, &b});
  }

  Term apply(Op op, DType type, std::initializer_list<const Term*> operands) {
    Term term;
    ir::Exprs exprs;
    llvm::SmallVector<const Column*, 3> columns;
    term.written = std::string(op == Op::Cast ? name_of(type) : name_of(op));
    for (const Term* operand : operands) {
      term.written += (exprs.empty() ? "(" : ", ") + operand->written;
      exprs.push_back(operand->e);
      columns.push_back(&operand->values);
      term.valid &= operand->valid;
    }
    term.written += ")";
    term.e = context_.make(op, type, exprs);
    term.values = apply(op, type, exprs[0]->type, columns);
    for (const Expr e : ir::nodes_of(term.e)) drop_refused(e, term.valid);
    return term;
  }

  static Column apply(Op op, DType type, DType from, llvm::ArrayRef<const Column*> operands) {
    Column result;
    std::array<Number, 3> values;
    for (size_t p = 0; p < kPoints; ++p) {
      for (size_t i = 0; i < operands.size(); ++i) values[i] = {(*operands[i])[p]};
      result[p] = ir::apply(op, type, from, 0, {values.data(), operands.size()}).bits;
    }
    return result;
  }

  void drop_refused(Expr e, std::bitset<kPoints>& valid) {
    if (!e->bounded() || e.is(Op::Const) || e.is(Op::Symbol)) return;
    const bool arithmetic = e.is(Op::Add) || e.is(Op::Sub) || e.is(Op::Mul);
    const Column& own = evaluate(e);
    const Column& a = arithmetic ? evaluate(e[0]) : own;
    const Column& b = arithmetic ? evaluate(e[1]) : own;
    for (size_t p = 0; p < kPoints; ++p) {
      long double exact = a[p];
      if (arithmetic)
        exact = e.is(Op::Mul) ? exact * b[p] : e.is(Op::Add) ? exact + b[p] : exact - b[p];
      if (std::abs(exact) >= kLargestIndex) valid[p] = false;
    }
  }

  const Column& evaluate(Expr e) {
    if (const auto found = known_.find(e.get()); found != known_.end()) return found->second;
    llvm::SmallVector<const Column*, 3> operands;
    for (const Expr operand : e->operands) operands.push_back(&evaluate(operand));
    Column values;
    if (e.is(Op::Const)) {
      values.fill(e->imm);
    } else {
      values = apply(e->op, e->type, e[0]->type, operands);
    }
    return known_[e.get()] = values;
  }

  Choices& choices_;
  std::mt19937_64 random_;
  ir::Context context_;
  std::vector<Term> terms_;
  std::map<const ir::Node*, Column> known_;
};

}  // namespace

Subject index_arithmetic() {
  return {"prover", 4, 16, [](Choices& choices) { return Terms(choices).describe(); },
          [](Choices& choices, Features& features) { Terms(choices).examine(features); }};
}

}  // namespace detfuse::fuzz
