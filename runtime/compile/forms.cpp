#include "runtime/compile/forms.h"

#include "ir/core/rewrite.h"
#include "scheduler/analysis/cost.h"
#include "scheduler/analysis/reductions.h"

namespace detfuse::runtime {
namespace {

using Constant = Variant::Constant;
using Constants = Variant::Constants;
using codegen::IndexWidth;

/// Past this many combinations of summed axes' lengths, only the example's has forms of its own.
constexpr size_t kMaxCombinations = 16;

size_t rank_of(const ir::Parameter& parameter) {
  const ir::Tensor* tensor = parameter.tensor;
  return tensor ? tensor->rank() - (tensor->is_list() ? 1 : 0) : 0;
}

/// The packed symbols that some sum of floats uses, as in its length or that of its result.
llvm::DenseSet<int64_t> summed_symbols(const ir::Program& program) {
  std::vector<ir::Expr> expressions;
  std::vector<ir::Expr> loops;
  for (uint32_t id = 0; id < program.context->tensor_count(); ++id) {
    const ir::Tensor& tensor = *program.context->tensor(id);
    llvm::append_range(expressions, tensor.expressions());
    if (tensor.kind == ir::Tensor::Kind::Scan && is_float(tensor.type) &&
        tensor.combiner == ir::Combiner::Sum)
      llvm::append_range(loops, tensor.axes);
  }
  for (const ir::Expr e : ir::nodes_of(expressions)) {
    if (e.is(ir::Op::Reduce) && scheduler::sums_floats(e)) loops.push_back(e);
  }
  llvm::DenseSet<int64_t> symbols;
  while (!loops.empty()) {
    for (const ir::Expr e : ir::nodes_of(std::exchange(loops, {}))) {
      if (!e.is(ir::Op::Symbol) || !symbols.insert(e->imm).second) continue;
      if (const ir::Expr definition = ir::definition_of(*e.get())) loops.push_back(definition);
    }
  }
  return symbols;
}

/// Each size that some variant fixes, once for each value.
Constants fixable_sizes(const ir::Program& program, llvm::ArrayRef<scheduler::LikelySize> likely) {
  Constants sizes;
  const auto add = [&](int parameter, int axis, int64_t size) {
    const Constant constant{{parameter, ir::SymbolRef::Field::Size, axis}, size};
    if (!llvm::is_contained(sizes, constant)) sizes.push_back(constant);
  };
  for (const ir::Parameter& parameter : program.parameters) {
    const ir::Tensor* input = parameter.tensor;
    if (input == nullptr || input->is_list()) continue;
    for (int axis = 0; axis < static_cast<int>(input->rank()); ++axis) {
      llvm::SmallVector<int64_t> shape(input->rank(), 1);
      for (; shape[axis] <= scheduler::kMaxUnrolled; ++shape[axis]) {
        if (scheduler::short_channel_axis(input->type, shape) == axis)
          add(input->parameter, axis, shape[axis]);
      }
    }
  }
  for (const scheduler::LikelySize& size : likely) add(size.parameter, size.axis, size.size);
  return sizes;
}

/// All ways to fix some of the symbols of `sizes`, or none if there are too many.
std::vector<Constants> combinations_of(const Constants& sizes) {
  std::vector<Constants> all(1);
  for (const Constant& size : sizes) {
    for (size_t i = 0, end = all.size(); i < end; ++i) {
      if (llvm::is_contained(llvm::make_first_range(all[i]), size.first)) continue;
      Constants longer = all[i];
      longer.push_back(size);
      all.push_back(std::move(longer));
    }
    if (all.size() > kMaxCombinations) return {};
  }
  return all;
}

bool includes(const Constants& all, const Constants& some) {
  return llvm::all_of(some, [&](const Constant& one) { return llvm::is_contained(all, one); });
}

}  // namespace

bool Form::serves(Arguments arguments, const Variant& wanted) const {
  return includes(wanted.constants, variant.constants) && variant.admits(arguments);
}

std::vector<Form> forms_around(const Variant& example, const ir::Program& program,
                               llvm::ArrayRef<scheduler::LikelySize> likely) {
  const llvm::DenseSet<int64_t> symbols = summed_symbols(program);
  Constants summed = fixable_sizes(program, likely);
  llvm::erase_if(summed,
                 [&](const Constant& size) { return !symbols.contains(size.first.pack()); });
  // The example's constants that the program does not have already, and those of them in a sum.
  Constants own;
  Constants own_summed;
  for (const Constant& size : example.constants) {
    const ir::Expr extent = program.parameters[size.first.parameter].tensor->shape[size.first.axis];
    if (!extent.is(ir::Op::Symbol) || extent->imm != size.first.pack() ||
        llvm::is_contained(own, size))
      continue;
    own.push_back(size);
    if (llvm::is_contained(summed, size)) own_summed.push_back(size);
  }
  std::vector<Constants> combinations = combinations_of(summed);
  if (combinations.empty()) combinations = {own_summed, {}};
  llvm::stable_sort(combinations,
                    [](const Constants& a, const Constants& b) { return a.size() > b.size(); });

  Variant row_major;
  Variant strided;
  for (const ir::Parameter& parameter : program.parameters) {
    row_major.layouts.push_back(scheduler::Layout::row_major(rank_of(parameter)));
    strided.layouts.emplace_back();
  }
  std::vector<Form> forms;
  const auto add = [&](Variant variant, const Constants& constants, IndexWidth width) {
    variant.constants = constants;
    Form form{std::move(variant), width};
    if (!llvm::is_contained(forms, form)) forms.push_back(std::move(form));
  };
  for (const Constants& fixed : combinations) {
    // Row-major arguments are too common to be left to the last form.
    if (example.layouts != row_major.layouts) add(row_major, fixed, IndexWidth::Narrow);
    const bool is_examples = fixed.size() == own_summed.size() && includes(own_summed, fixed);
    if (is_examples && own.size() > fixed.size()) add(example, own, IndexWidth::Narrow);
    add(example, fixed, IndexWidth::Narrow);
    if (is_examples) add(example, fixed, IndexWidth::Wide);
    add(strided, fixed, IndexWidth::Wide);
  }
  return forms;
}

bool is_variant_of(const Variant& variant, const ir::Program& program) {
  if (variant.layouts.size() != program.parameters.size()) return false;
  for (const auto [layout, parameter] : llvm::zip(variant.layouts, program.parameters)) {
    const size_t rank = rank_of(parameter);
    const auto axes = scheduler::Layout::row_major(rank).order;
    const bool is_dense =
        std::is_permutation(axes.begin(), axes.end(), layout.order.begin(), layout.order.end()) &&
        rank > 0 && layout.unit_axis == layout.order.back();
    const bool is_strided =
        layout.order.empty() && layout.unit_axis >= -1 && layout.unit_axis < static_cast<int>(rank);
    if (!is_dense && !is_strided) return false;
  }
  return llvm::all_of(variant.constants, [&](const Constant& size) {
    if (static_cast<size_t>(size.first.parameter) >= program.parameters.size()) return false;
    const ir::Tensor* input = program.parameters[size.first.parameter].tensor;
    return input && !input->is_list() && static_cast<size_t>(size.first.axis) < input->rank();
  });
}

}  // namespace detfuse::runtime
