#include "tests/cpp/support/interpreter.h"

#include <cmath>
#include <deque>
#include <map>
#include <numeric>
#include <optional>

#include "ir/core/math.h"
#include "ir/core/printer.h"
#include "ir/core/program.h"
#include "ir/core/rewrite.h"
#include "ir/support/error.h"
#include "tests/cpp/support/arrays.h"
#include "tests/cpp/support/rounding.h"
#include "tests/cpp/support/sampled_sums.h"

namespace detfuse::test {
namespace {

using ir::Combiner;
using ir::Expr;
using ir::Number;
using ir::Op;
using ir::Tensor;

/// A gradient may mask off a whole loop for most elements. Kernels skip it, but this does not.
constexpr uint64_t kMostEstimatedSteps = 20'000'000;

/// Whether `value` takes the place of `best` in an ArgMin or ArgMax.
bool improves(Combiner combiner, DType type, Number value, Number best) {
  if (!is_float(type)) {
    return combiner == Combiner::ArgMin ? value.bits < best.bits : value.bits > best.bits;
  }
  if (std::isnan(best.real()) || std::isnan(value.real())) return !std::isnan(best.real());
  return combiner == Combiner::ArgMin ? value.real() < best.real() : value.real() > best.real();
}

/// Whether `a` sorts before `b`. NaN is above all numbers.
bool precedes(DType type, Number a, Number b) {
  if (!is_float(type)) return a.bits < b.bits;
  return std::isnan(b.real()) ? !std::isnan(a.real()) : a.real() < b.real();
}

/// Values combined so far: a term of a Reduce, a cell of a Scatter or a row of a Scan.
class Accumulator {
 public:
  explicit Accumulator(const ir::Term& term, int64_t lo = 0)
      : combiner_(term.combiner),
        type_(term.value->type),
        value_(ir::identity(combiner_, type_)),
        index_(lo),
        slack_(combiner_, type_) {}

  void add(Rounded term, int64_t index = 0) {
    const Number value = term.value;
    slack_.add(term);
    if (is_arg(combiner_)) {
      if (!improves(combiner_, type_, value, value_)) return;
      value_ = value;
      index_ = index;
    } else if (combiner_ == Combiner::Sum && is_float(type_)) {
      value_ = Number::of(value_.real() + value.real());
    } else {
      const Op op = combiner_ == Combiner::Sum   ? Op::Add
                    : combiner_ == Combiner::Min ? Op::Min
                                                 : Op::Max;
      value_ = ir::apply(op, type_, type_, 0, std::array{value_, value});
    }
  }

  Rounded result() const {
    Number value = is_float(type_) ? ir::convert(value_, DType::Float64, type_) : value_;
    if (is_arg(combiner_)) value = {index_};
    return {value, slack_.of(value)};
  }

 private:
  Combiner combiner_;
  DType type_;
  Number value_;
  int64_t index_;
  CombinedSlack slack_;
};

/// A value that was out of range.
struct Miss {
  Sizes position;
  Number value;
  int64_t size;
};

std::string describe(const ir::Check& check, DType type, const Miss& miss) {
  std::string subject = check.subject;
  for (size_t axis = 0; axis < miss.position.size(); ++axis) {
    subject += axis > 0 ? ", " : "";
    subject += std::to_string(miss.position[axis]);
  }
  subject =
      miss.position.empty() ? subject.substr(0, subject.rfind('[')) : subject + check.subject_end;
  const std::string valid = miss.size == 0
                                ? "none is valid"
                                : "valid: " + std::to_string(check.wraps ? -miss.size : 0) + ".." +
                                      std::to_string(miss.size - 1);
  return check.op + ": " + subject + " is " + ir::to_string(miss.value, type) + ", but " +
         check.target + " has " + std::to_string(miss.size) + " " + check.unit + " (" + valid + ")";
}

class Interpreter {
 public:
  /// Without `library_ulps`, nothing has slack.
  Interpreter(const ir::Program& program, const std::vector<Argument>& arguments,
              std::optional<int> library_ulps)
      : program_(program), arguments_(arguments), library_ulps_(library_ulps) {}

  std::vector<Estimate> run() {
    ensure(arguments_.size() == program_.parameters.size(), "wrong number of arguments");
    require_all_that_need(0);
    const uint32_t count = program_.context->tensor_count();
    for (uint32_t id = 0; id <= count; ++id) {
      for (const ir::Check& check : program_.checks) {
        if (check.order == id) test(check);
      }
      slacks_.emplace_back();
      if (id < count) stored_.push_back(compute(*program_.context->tensor(id)));
      if (failure_) throw BoundsError(failure_->second);
      for (size_t i = 0; i < program_.counts.size(); ++i) {
        if (program_.counts[i].tensor->id == id) require_all_that_need(i + 1);
      }
    }
    std::vector<Estimate> results;
    for (const Tensor* output : program_.outputs) {
      results.push_back({stored_[output->id][0], slacks_[output->id]});
    }
    return results;
  }

 private:
  /// A node's latest value. It is stale once one of the node's Vars has been set again.
  struct Slot {
    uint64_t time = 0;
    Rounded value;
    std::vector<Rounded> results;
    Expr expansion;
    std::vector<SampledSum> sampled_sums;
  };

  void require_all_that_need(size_t counts) {
    for (const ir::Requirement& requirement : program_.requirements) {
      if (ir::counts_needed(requirement.condition) == counts) require(requirement);
    }
  }

  void require(const ir::Requirement& requirement) {
    if (evaluate(requirement.condition).bits != 0) return;
    const ir::Message& message = requirement.message;
    std::string text = message.parts[0];
    for (size_t i = 0; i < message.values.size(); ++i) {
      const Expr value = message.values[i];
      const size_t needed = ir::counts_needed(value);
      const bool known = needed == 0 || program_.counts[needed - 1].tensor->id < stored_.size();
      text += known ? ir::to_string(evaluate(value), value->type) : "?";
      text += message.parts[i + 1];
    }
    throw ShapeError(text);
  }

  /// Of the failures of one order, a call reports that at the first position.
  void note(const ir::Check& check, DType type, const Miss& miss) {
    if (failure_ && failure_->first <= miss.position) return;
    failure_ = {miss.position, describe(check, type, miss)};
  }

  void test(const ir::Check& check) {
    for_each_position(check.axes, [&] {
      if (evaluate(check.ok).bits != 0) return;
      note(check, check.value->type, {position_, evaluate(check.value), evaluate(check.size).bits});
    });
  }

  /// The one array of a tensor, or the items of a list.
  std::vector<Array> compute(const Tensor& tensor) {
    std::vector<Array> arrays;
    misses_.clear();
    switch (tensor.kind) {
      case Tensor::Kind::Input: arrays = {std::get<Array>(arguments_[tensor.parameter])}; break;
      case Tensor::Kind::InputList: arrays = list(tensor.parameter); break;
      case Tensor::Kind::Choice:
        for (const Tensor* item : tensor.items) arrays.push_back(stored_[item->id][0]);
        break;
      case Tensor::Kind::Map: arrays = {compute_map(tensor)}; break;
      case Tensor::Kind::Scatter: arrays = {scatter(tensor)}; break;
      case Tensor::Kind::Sort: arrays = {sort(tensor)}; break;
      case Tensor::Kind::Scan: arrays = {scan(tensor)}; break;
      case Tensor::Kind::Suppress: arrays = {suppress(tensor)}; break;
      case Tensor::Kind::Buffer: internal_error("only a schedule has buffers");
    }
    if (!misses_.empty() && !program_.unchecked.contains(tensor.id)) note_misses(tensor);
    for (const Array& array : arrays) {
      ensure(array.dtype() == tensor.type && array.rank() + tensor.is_list() == tensor.rank(),
             "an argument has the wrong type or rank");
    }
    return arrays;
  }

  Array compute_map(const Tensor& map) {
    std::vector<Rounded> values;
    for_each_position(map.axes, [&] { values.push_back(measure(map.body)); });
    return store(map, values);
  }

  Array store(const Tensor& stage, const std::vector<Rounded>& values) {
    std::vector<Number> numbers;
    for (const Rounded& element : values) {
      numbers.push_back(element.value);
      if (library_ulps_) slacks_[stage.id].push_back(element.slack);
    }
    return from_numbers(stage.type, shape_of(stage), numbers);
  }

  Array scatter(const Tensor& stage) {
    const Sizes shape = shape_of(stage);
    const Expr value = stage.operands[0];
    const llvm::ArrayRef<Expr> loops = ir::ScatterParts(stage).loops;
    std::vector<Accumulator> cells(
        std::accumulate(shape.begin(), shape.end(), int64_t{1}, std::multiplies<>()),
        Accumulator({stage.combiner, value}));
    const bool weighs =
        library_ulps_ && !loops.empty() && stage.combiner == Combiner::Sum && is_float(stage.type);
    const auto add = [&] {
      Rounded item = measure(value);
      if (weighs) item.slack += slack_of_weighing(value);
      bool lands = evaluate(stage.operands[1]).bits != 0;
      int64_t cell = 0;
      for (size_t axis = 0; axis < shape.size(); ++axis) {
        const int64_t index = evaluate(stage.operands[2 + axis]).bits;
        lands = lands && index >= 0 && index < shape[axis];
        if (lands) cell = cell * shape[axis] + index;
      }
      if (lands) cells[cell].add(item);
    };
    for_each_position(stage.axes, [&] { for_each_step(loops, add); });
    std::vector<Rounded> values;
    values.reserve(cells.size());
    for (const Accumulator& cell : cells) values.push_back(cell.result());
    return store(stage, values);
  }

  double slack_of_weighing(Expr term) {
    while (term.is(Op::Select)) term = term[evaluate(term[0]).bits != 0 ? 1 : 2];
    if (!term.is(Op::Mul)) return 0;
    return slack_of_weighted_term(measure(term[0]), measure(term[1]), term->type);
  }

  void for_each_step(llvm::ArrayRef<Expr> loops, llvm::function_ref<void()> action) {
    if (loops.empty()) return action();
    const int64_t end = evaluate(loops[0][1]).bits;
    for (int64_t i = evaluate(loops[0][0]).bits; i < end; ++i) {
      set(loops[0], {{i}});
      for_each_step(loops.drop_front(), action);
    }
  }

  Array sort(const Tensor& stage) {
    const Sizes shape = shape_of(stage);
    const llvm::ArrayRef<Expr> keys = stage.operands;
    const int64_t length = evaluate(stage.axes.back()[1]).bits;
    std::vector<Rounded> table;
    std::vector<Number> positions;
    const auto before = [&](Number first, Number second) {
      for (size_t k = 0; k < keys.size(); ++k) {
        const auto [a, a_slack] = table[first.bits * keys.size() + k];
        const auto [b, b_slack] = table[second.bits * keys.size() + k];
        const double slack = a_slack + b_slack;
        if (slack > 2 * kEitherZero &&
            (slack == kUnknown || std::abs(a.real() - b.real()) <= slack))
          throw Undecided();
        if (precedes(keys[k]->type, a, b)) return true;
        if (precedes(keys[k]->type, b, a)) return false;
      }
      return first.bits < second.bits;
    };
    for_each_position(stage.axes, [&] {
      for (const Expr key : keys) table.push_back(measure(key));
      if (position_.back() + 1 < length) return;
      std::vector<Number> order;
      for (int64_t i = 0; i < length; ++i) order.push_back({i});
      std::ranges::sort(order, before);
      positions.insert(positions.end(), order.begin(), order.begin() + shape.back());
      table.clear();
    });
    return from_numbers(DType::Int64, shape, positions);
  }

  Array scan(const Tensor& stage) {
    const Accumulator empty({stage.combiner, stage.operands[0]});
    Accumulator row = empty;
    std::vector<Rounded> values;
    for_each_position(stage.axes, [&] {
      if (position_.back() == 0) row = empty;
      row.add(measure(stage.operands[0]));
      values.push_back(row.result());
    });
    return store(stage, values);
  }

  Array suppress(const Tensor& stage) {
    const Sizes shape = shape_of(stage);
    ir::Exprs items = stage.axes;
    const Expr earlier = items.end()[-2];
    items.erase(items.end() - 2);
    const int64_t length = evaluate(earlier[1]).bits;
    std::vector<Number> kept;
    std::vector<Number> positions;
    const auto conflicts = [&](Number i) {
      set(earlier, {i});
      auto of_the_mask = std::exchange(misses_, {});
      const bool result = evaluate(stage.operands[0]).bits != 0;
      misses_ = std::move(of_the_mask);
      return result;
    };
    for_each_position(items, [&] {
      if (evaluate(stage.operands[1]).bits != 0 && std::ssize(kept) < shape.back() &&
          llvm::none_of(kept, conflicts)) {
        kept.push_back({position_.back()});
      }
      if (position_.back() + 1 < length) return;
      kept.resize(shape.back(), {-1});
      llvm::append_range(positions, std::exchange(kept, {}));
    });
    return from_numbers(DType::Int64, shape, positions);
  }

  Sizes shape_of(const Tensor& stage) {
    Sizes shape;
    for (const Expr size : stage.shape) shape.push_back(evaluate(size).bits);
    return shape;
  }

  void note_misses(const Tensor& stage) {
    for (const Expr load : ir::nodes_of(stage.expressions())) {
      const auto found = misses_.find(load->id);
      if (found == misses_.end()) continue;
      const auto& [axis, miss] = found->second;
      const size_t first = load->tensor->is_list() ? 1 : 0;
      ir::Check check;
      check.op = stage.name;
      check.subject = "index[";
      check.target = load->tensor->name;
      check.unit = axis < first ? "items" : "elements on axis " + std::to_string(axis - first);
      note(check, DType::Int64, miss);
    }
  }

  /// Visits the positions in row-major order.
  void for_each_position(llvm::ArrayRef<Expr> axes, llvm::function_ref<void()> visit) {
    Sizes shape;
    for (const Expr axis : axes) {
      shape.push_back(evaluate(axis[1]).bits);
      ensure(shape.back() >= 0, "a size is negative");
    }
    position_.clear();
    if (!llvm::is_contained(shape, 0)) descend(axes, shape, visit);
  }

  void descend(llvm::ArrayRef<Expr> axes, llvm::ArrayRef<int64_t> shape,
               llvm::function_ref<void()> visit) {
    if (axes.empty()) return visit();
    for (int64_t i = 0; i < shape.front(); ++i) {
      set(axes.front(), {{i}});
      position_.push_back(i);
      descend(axes.drop_front(), shape.drop_front(), visit);
      position_.pop_back();
    }
  }

  Slot& slot(Expr e) {
    if (e->id >= slots_.size()) slots_.resize(e->id + 1);
    return slots_[e->id];
  }

  void set(Expr variable, Rounded value) {
    if (library_ulps_ && clock_ > kMostEstimatedSteps) throw Undecided();
    slot(variable).value = value;
    slot(variable).time = ++clock_;
  }

  /// For what steers the program, and so must not be in doubt.
  Number evaluate(Expr e) {
    const Rounded result = measure(e);
    if (result.slack != 0) throw Undecided();
    return result.value;
  }

  Rounded measure(Expr e) {
    Slot& own = slot(e);
    if (e.is(Op::Var) || e.is(Op::Carry)) return own.value;
    if (own.time == 0 ||
        llvm::any_of(e->vars, [&](Expr var) { return slot(var).time > own.time; })) {
      own.value = measure_afresh(e);
      if (!library_ulps_) own.value.slack = 0;
      own.time = clock_;
    }
    return own.value;
  }

  Rounded measure_afresh(Expr e) {
    if (e.is(Op::Const)) return {{e->imm}};
    if (const Expr definition = ir::definition_of(*e.get())) return measure(definition);
    if (e.is(Op::Symbol)) return {symbol(ir::SymbolRef::unpack(e->imm))};
    if (e.is(Op::Load)) return load(e);
    if (e.is(Op::Item)) return {{item_field(e)}};
    if (e.is(Op::Reduce) || e.is(Op::Fold)) {
      slot(e).results = e.is(Op::Reduce) ? reduce(e) : fold(ir::FoldParts(e));
      return {};
    }
    if (e.is(Op::Result)) {
      measure(e[0]);
      return slot(e[0]).results[e->imm];
    }
    const size_t count = e->operands.size();
    std::array<Rounded, 3> operands;
    std::array<Number, 3> values;
    for (size_t i = 0; i < count; ++i) values.at(i) = (operands.at(i) = measure(e[i])).value;
    Number result;
    if (e.is(Op::Math) && e->type == DType::Float32) {
      if (!slot(e).expansion) slot(e).expansion = ir::expand_math(e);
      result = measure(slot(e).expansion).value;
    } else {
      result = ir::apply(e->op, e->type, e[0]->type, e->imm, {values.data(), count});
    }
    double slack = slack_of(e, {operands.data(), count}, result);
    if (e.is(Op::Math) && !ir::is_expanded_math(*e.get()) &&
        static_cast<ir::MathFn>(e->imm) != ir::MathFn::Fmod) {
      slack += slack_of_ulps(result, e->type, library_ulps_.value_or(0));
    }
    return {result, slack};
  }

  const std::vector<Array>& list(int parameter) const {
    return std::get<std::vector<Array>>(arguments_[parameter]);
  }

  Number symbol(ir::SymbolRef ref) const {
    using Field = ir::SymbolRef::Field;
    const auto argument = [&]() -> const Argument& { return arguments_[ref.parameter]; };
    const auto over_items = [&](int64_t result, auto combine) {
      for (const Array& item : list(ref.parameter)) {
        if (item.rank() > 0) result = combine(result, item.shape().at(ref.axis));
      }
      return Number{result};
    };
    switch (ref.field) {
      case Field::Scalar:
        if (const double* real = std::get_if<double>(&argument())) return Number::of(*real);
        return {std::get<int64_t>(argument())};
      case Field::Size: return {std::get<Array>(argument()).shape().at(ref.axis)};
      case Field::Stride: return {std::get<Array>(argument()).strides().at(ref.axis)};
      case Field::Length: return {static_cast<int64_t>(list(ref.parameter).size())};
      case Field::Rows: return over_items(0, std::plus<>());
      case Field::Least: return over_items(INT64_MAX, std::ranges::min);
      case Field::Most: return over_items(0, std::ranges::max);
      case Field::Named: break;
      case Field::Count: {
        const uint32_t id = program_.counts[ref.parameter].tensor->id;
        if (slack_at(id, 0) != 0) throw Undecided();
        return element_at(stored_.at(id)[0], 0);
      }
    }
    internal_error("unknown symbol");
  }

  int64_t item_field(Expr e) {
    const std::vector<Array>& items = stored_[e->tensor->id];
    const int64_t number = evaluate(e[0]).bits;
    const Array& item = items.at(number);
    for (size_t axis = 0; axis < item.rank(); ++axis) {
      if (e->imm == ir::ItemColumn::size(axis)) return item.shape()[axis];
    }
    ensure(e->imm == ir::ItemColumn::kStart, "only a schedule reads addresses and strides");
    int64_t start = 0;
    for (int64_t i = 0; i < number; ++i) start += items[i].shape().at(0);
    return start;
  }

  double slack_at(uint32_t tensor, int64_t offset) const {
    return slacks_.at(tensor).empty() ? 0 : slacks_[tensor][offset];
  }

  Rounded load(Expr e) {
    const ir::Access access(e);
    llvm::SmallVector<int64_t> indices;
    for (const Expr index : access.indices) indices.push_back(evaluate(index).bits);
    const Rounded fill = measure(access.fill);
    if (evaluate(access.mask).bits == 0) return fill;

    const auto within = [&](size_t axis, int64_t size) {
      if (indices[axis] >= 0 && indices[axis] < size) return true;
      const auto [first, is_new] = misses_.try_emplace(e->id);
      if (is_new || (first->second.second.position == position_ && axis < first->second.first))
        first->second = {axis, Miss{position_, {indices[axis]}, size}};
      return false;
    };
    const std::vector<Array>& items = stored_[e->tensor->id];
    const size_t first = e->tensor->is_list() ? 1 : 0;
    if (first == 1 && !within(0, static_cast<int64_t>(items.size()))) return fill;
    const Array& array = items[first == 1 ? indices[0] : 0];
    int64_t offset = 0;
    for (size_t axis = 0; axis < array.rank(); ++axis) {
      if (!within(first + axis, array.shape()[axis])) return fill;
      offset += indices[first + axis] * array.strides()[axis];
    }
    const Tensor* source = e->tensor->items.empty() ? e->tensor : e->tensor->items[indices[0]];
    return {element_at(array, offset), slack_at(source->id, offset)};
  }

  std::vector<Rounded> reduce(Expr e) {
    const Expr var = e[0];
    const int64_t lo = evaluate(var[0]).bits;
    const int64_t hi = evaluate(var[1]).bits;
    const auto terms = terms_of(e);
    std::vector<Accumulator> accumulators;
    for (const ir::Term& term : terms) accumulators.emplace_back(term, lo);
    for (int64_t i = lo; i < hi; ++i) {
      set(var, {{i}});
      for (size_t t = 0; t < terms.size(); ++t) accumulators[t].add(measure(terms[t].value), i);
    }
    std::vector<Rounded> results;
    for (const Accumulator& accumulator : accumulators) results.push_back(accumulator.result());
    if (library_ulps_) allow_multiplying_out(e, results);
    return results;
  }

  void allow_multiplying_out(Expr loop, std::vector<Rounded>& results) {
    const auto for_each = [this](Expr var, const std::function<void()>& body) {
      const int64_t hi = evaluate(var[1]).bits;
      for (int64_t i = evaluate(var[0]).bits; i < hi; ++i) {
        set(var, {{i}});
        body();
      }
    };
    std::vector<SampledSum>& sums = slot(loop).sampled_sums;
    for (size_t t = 0; t < results.size(); ++t) {
      if (t == sums.size()) sums.emplace_back(loop[0], terms_of(loop)[t]);
      results[t].slack += sums[t].slack({[this](Expr e) { return measure(e); }, for_each});
    }
  }

  std::vector<Rounded> fold(const ir::FoldParts& parts) {
    const int64_t lo = evaluate(parts.var[0]).bits;
    const int64_t hi = evaluate(parts.var[1]).bits;
    std::vector<Rounded> state;
    for (const Expr init : parts.inits) state.push_back(measure(init));
    for (int64_t i = lo; i < hi; ++i) {
      set(parts.var, {{i}});
      for (size_t c = 0; c < state.size(); ++c) set(parts.carries[c], state[c]);
      for (size_t c = 0; c < state.size(); ++c) state[c] = measure(parts.nexts[c]);
    }
    return state;
  }

  const ir::Program& program_;
  const std::vector<Argument>& arguments_;
  const std::optional<int> library_ulps_;
  /// By tensor id.
  std::vector<std::vector<Array>> stored_;
  std::vector<std::vector<double>> slacks_;
  /// By node id. A deque, since references to slots are held while it grows.
  std::deque<Slot> slots_;
  uint64_t clock_ = 1;
  Sizes position_;
  /// By Load id, its first miss in the current stage, and on which axis.
  std::map<uint32_t, std::pair<size_t, Miss>> misses_;
  /// A position and a message.
  std::optional<std::pair<Sizes, std::string>> failure_;
};

}  // namespace

std::vector<Array> interpret(const ir::Program& program, const std::vector<Argument>& arguments) {
  std::vector<Array> results;
  for (const Estimate& result : Interpreter(program, arguments, std::nullopt).run()) {
    results.push_back(result.values);
  }
  return results;
}

std::vector<Estimate> estimate(const ir::Program& program, const std::vector<Argument>& arguments,
                               int library_ulps) {
  return Interpreter(program, arguments, library_ulps).run();
}

}  // namespace detfuse::test
