#include "csrc/ops/tensor/gradient.h"

#include "csrc/core/builder.h"
#include "ir/autodiff/gradient.h"
#include "ir/core/surrogate.h"
#include "ir/support/stack.h"

namespace detfuse {
namespace {

using detail::Builder;
using detail::Expr;
using detail::Indices;
using detail::Source;

/// `given` as a tensor of the output's shape.
const ir::Tensor* seed_for(Builder& b, const Source& output, const Value& given) {
  const Source whole = b.tensor(given, given.is_weak() ? output.type() : given.dtype());
  b.require_float(whole, "grad_outputs");
  const auto require = [&](Expr fits) {
    b.require(fits, "a gradient of shape ", whole.shape, " does not broadcast to its output's ",
              output.shape);
  };
  require(b.context().boolean(whole.rank() <= output.rank()));
  const Source stretched = b.stretch(whole, output.shape, require);
  const uint32_t id = b.context().tensor_count();
  const Source seed = b.map(output.shape, [&](Indices at) { return stretched.broadcast_at(at); });
  b.trace().program.exempt_from(id);
  return seed.tensor;
}

}  // namespace

std::vector<Value> grad(const std::vector<Value>& outputs, const std::vector<Value>& inputs,
                        const std::vector<Value>& grad_outputs) {
  if (inputs.empty()) return {};
  Builder b("grad", inputs);
  if (!grad_outputs.empty() && grad_outputs.size() != outputs.size()) {
    b.fail<ArgumentError>("grad_outputs needs an entry for each of ", outputs.size(),
                          " outputs, got ", grad_outputs.size());
  }
  std::vector<const ir::Tensor*> targets;
  for (const Value& input : inputs) {
    if (!input.is_tensor()) b.fail<GradientError>("inputs must be tensors, got a number");
    if (!is_float(input.dtype())) {
      b.fail<GradientError>("inputs must be floating point, got ", input.dtype());
    }
    targets.push_back(b.tensor(input).tensor);
  }
  std::vector<ir::Seed> seeds;
  for (size_t i = 0; i < outputs.size(); ++i) {
    const Source output = b.tensor(outputs[i]);
    if (!is_float(output.type())) {
      b.fail<GradientError>("outputs must be floating point, got ", output.type());
    }
    seeds.push_back(
        {output.tensor, seed_for(b, output, grad_outputs.empty() ? 1.0 : grad_outputs[i])});
  }

  // Zeros would hide the slip in `grad(y, x[0])`, which makes a tensor that `y` never read.
  for (size_t i = 0; i < targets.size(); ++i) {
    const auto precedes = [&](const ir::Seed& seed) { return seed.tensor->id < targets[i]->id; };
    if (targets[i]->is_stage() && !seeds.empty() && llvm::all_of(seeds, precedes)) {
      b.fail<GradientError>("inputs[", i,
                            "] was made after the outputs, so they cannot depend on it: ",
                            "pass the tensor that they were computed from");
    }
  }

  const std::vector<const ir::Tensor*> found =
      ir::with_deep_stack([&] { return ir::differentiate(b.trace().program, seeds, targets); });
  std::vector<Value> gradients;
  for (size_t i = 0; i < targets.size(); ++i) {
    const Expr zero = b.context().integer(0, targets[i]->type);
    gradients.push_back(found[i] ? b.value(b.source(found[i]))
                                 : b.map_value(targets[i]->shape, [&](Indices) { return zero; }));
  }
  return gradients;
}

Value detach(const Value& x) {
  if (x.is_uniform() || !is_float(x.dtype())) return x;
  Builder b("detach", x);
  if (!x.is_tensor()) return b.value(ir::detached(b.scalar(x, "x")), x.is_weak());
  return b.value(b.detached(b.tensor(x)));
}

Value with_gradient(const Value& value, const Value& surrogate) {
  Builder b("with_gradient", {value, surrogate});
  if (!is_float(value.dtype()) || !is_float(surrogate.dtype())) {
    b.fail<DTypeError>("value and surrogate must be floating point, got ", value.dtype(), " and ",
                       surrogate.dtype());
  }
  if (Builder::varies(value) || Builder::varies(surrogate)) {
    return b.value(ir::with_surrogate(b.scalar(value, "value"), b.scalar(surrogate, "surrogate")));
  }
  const Source elements = b.tensor(value);
  const Source stand_in = b.tensor(surrogate);
  b.require(has_shape(elements, stand_in.shape), "value and surrogate must have one shape, got ",
            elements.shape, " and ", stand_in.shape);
  return b.value(b.with_gradient(b.map(elements.shape, elements), [&] { return stand_in; }));
}

}  // namespace detfuse
