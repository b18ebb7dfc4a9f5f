#include "runtime/executable.h"

#include "codegen/printers.h"
#include "ir/builder.h"
#include "ir/error.h"
#include "ir/specialise.h"
#include "runtime/check_report.h"

namespace detfuse::runtime {

Executable::Executable(const ir::Program& program, const Variant& variant, const Target& target,
                       codegen::IndexWidth width)
    : program_(ir::specialise(program, variant.constants)),
      target_(target),
      width_(width),
      schedule_(scheduler::schedule(program_, variant.layouts, target)) {
  const ir::Expr none = program_.context->integer(0);
  std::vector<ir::Expr> peaks;
  for (const scheduler::Kernel& kernel : schedule_.kernels) {
    const auto [function, peak] = codegen::lower(kernel, target, width);
    const std::string text = target.is_cuda() ? print_cuda(function) : print_llvm(function, target);
    Step& step = steps_.emplace_back();
    step.source = llvm::find_if(sources_, [&](const KernelSource& s) { return s.text == text; }) -
                  sources_.begin();
    if (step.source == sources_.size()) sources_.push_back({function.name, text});
    const ir::Expr blocks = select(kernel.when, kernel.blocks(), none);
    step.blocks = tape_.add(blocks);
    step.work = tape_.add(kernel.work);
    for (const codegen::Parameter& parameter : function.parameters)
      step.operands.push_back(operand_for(parameter));
    peaks.push_back(select(gt(blocks, 0), peak, literal(peak, 0)));
  }
  peak_ = tape_.add(ir::largest(*program_.context, std::move(peaks)));
  scratch_bytes_ = tape_.add(schedule_.buffers.bytes);
  for (const ir::Tensor* output : program_.outputs)
    output_shapes_.push_back(add_all(output->shape));
  for (const auto& check : schedule_.checks) {
    tests_.push_back({tape_.add(check.when), add_all(check.status.extents)});
  }
}

std::vector<Executable::Slot> Executable::add_all(llvm::ArrayRef<ir::Expr> exprs) {
  std::vector<Slot> slots;
  for (const ir::Expr e : exprs) slots.push_back(tape_.add(e));
  return slots;
}

Executable::Operand Executable::operand_for(const codegen::Parameter& parameter) {
  using Kind = codegen::Parameter::Kind;
  using Source = Operand::Source;
  const auto operand = [&](Source source, auto index) {
    return Operand{source, parameter.type.element, static_cast<uint32_t>(index)};
  };
  switch (parameter.kind) {
    case Kind::Scalar: return operand(Source::Scalar, tape_.add(parameter.value));
    case Kind::Multiplier: return operand(Source::Multiplier, tape_.add(parameter.value));
    case Kind::Shift: return operand(Source::Shift, tape_.add(parameter.value));
    case Kind::Address: break;
  }
  const ir::Tensor* tensor = parameter.tensor;
  if (tensor->parameter >= 0)
    return operand(tensor->is_list() ? Source::Table : Source::Input, tensor->parameter);
  if (const ir::Expr offset = schedule_.buffers.offsets.lookup(tensor)) {
    return operand(Source::Scratch, tape_.add(offset));
  }
  if (const auto output = llvm::find(program_.outputs, tensor); output != program_.outputs.end()) {
    return operand(Source::Output, output - program_.outputs.begin());
  }
  const auto check =
      llvm::find_if(schedule_.checks, [&](const auto& c) { return c.status.tensor == tensor; });
  ensure(check != schedule_.checks.end(), "a kernel uses a tensor that is stored nowhere");
  return operand(Source::Status, check - schedule_.checks.begin());
}

Plan Executable::plan(Values values) const {
  Plan plan;
  plan.name = program_.name;
  plan.target = target_.name();
  for (size_t i = 0; i < steps_.size(); ++i) {
    const scheduler::Kernel& kernel = schedule_.kernels[i];
    const KernelSource& source = sources_[steps_[i].source];
    if (const int64_t blocks = values[steps_[i].blocks].bits; blocks > 0) {
      plan.kernels.push_back({source.name, source.text, kernel.ops, kernel.reason,
                              kernel.description, blocks, kernel.threads()});
    }
  }
  for (size_t i = 0; i < tests_.size(); ++i) {
    if (values[tests_[i].when].bits != 0)
      plan.checks.push_back(describe(schedule_.checks[i].check));
  }
  plan.scratch_bytes = values[scratch_bytes_].bits;
  for (size_t i = 0; i < output_shapes_.size(); ++i) {
    double bytes = size_of(program_.outputs[i]->type);
    for (const Slot size : output_shapes_[i]) bytes *= static_cast<double>(values[size].bits);
    bytes += static_cast<double>(plan.output_bytes);
    plan.output_bytes = ir::convert(ir::Number::of(bytes), DType::Float64, DType::Int64).bits;
  }
  plan.index_bits = width_ == codegen::IndexWidth::Narrow ? 32 : 64;
  return plan;
}

std::vector<Array> Executable::allocate(Values values, Device device, Stream stream) const {
  std::vector<Array> outputs;
  outputs.reserve(output_shapes_.size());
  for (size_t i = 0; i < output_shapes_.size(); ++i) {
    std::vector<int64_t> shape;
    shape.reserve(output_shapes_[i].size());
    for (const Slot size : output_shapes_[i]) shape.push_back(values[size].bits);
    outputs.push_back(Array::empty(program_.outputs[i]->type, std::move(shape), device, stream));
  }
  return outputs;
}

}  // namespace detfuse::runtime
