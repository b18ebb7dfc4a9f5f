#include "hosts/libtorch/kernels.h"

#include "hosts/libtorch/functions.h"
#include "hosts/results.h"

namespace detfuse::libtorch {
namespace {

void call(const Function& function, const Schema& schema, const Arguments& given,
          size_t result_count, Word* stack) {
  std::vector<DLTensor> tensors;
  tensors.reserve(given.tensors.size());
  for (const Tensor& tensor : given.tensors) tensors.push_back(describe(tensor, schema.name));
  const DetfuseArguments arguments{.size = sizeof(DetfuseArguments),
                                   .tensors = tensors.data(),
                                   .tensor_count = tensors.size(),
                                   .integers = given.integers.data(),
                                   .integer_count = given.integers.size(),
                                   .reals = given.reals.data(),
                                   .real_count = given.reals.size()};
  const DetfuseCallOptions options{.size = sizeof(DetfuseCallOptions),
                                   .stream = stream_for(tensors),
                                   .allocator = &kAllocator,
                                   .return_early = 1};
  hosts::Results results(result_count);
  require_ok(
      detfuse_call(function.get(), &arguments, &options, results.tensors.data(), result_count));
  std::vector<Tensor> returned;
  returned.reserve(result_count);
  for (const auto* result : results.tensors) returned.push_back(to_tensor(*result, options.stream));
  put_results(schema, std::move(returned), stack);
}

std::string key_for(const Schema& schema) { return schema.name + '('; }

void add_number(std::string& key, int64_t number) { key.append(std::to_string(number)) += ','; }

std::string_view text_of(const DetfuseOperand& operand) { return {operand.text, operand.count}; }

Function function_of(std::string_view record) {
  return kept_function(std::string("record ").append(record), [&](DetfuseFunction** function) {
    return detfuse_load_record(record.data(), record.size(), function);
  });
}

void require_overload(const table::NamedOp& op, const Schema& schema, const Arguments& arguments) {
  if (!op.rank) return;
  const int32_t rank = describe(arguments.tensors.front(), schema.name).ndim;
  if (rank == *op.rank) return;
  throw std::runtime_error("detfuse::" + schema.name + ": " + schema.parameters.front().name +
                           " must have " + std::to_string(*op.rank) + " axes, got " +
                           std::to_string(rank) + ": a batch or one image needs another overload");
}

}  // namespace

void run_fused(const Schema& schema, Word* stack) {
  const Arguments arguments(schema, stack);
  const Function function = function_of(text_of(arguments.operands.front()));
  const DetfuseFunctionInfo* info = nullptr;
  require_ok(detfuse_describe(function.get(), &info));
  call(function, schema, arguments, info->result_count, stack);
}

void run_fused_backward(const Schema& schema, Word* stack) {
  enum : uint8_t { kRecord, kTensors, kIntegers, kReals, kOutputs, kGrads, kParameters };
  Arguments arguments(schema, stack);
  const std::string_view record = text_of(arguments.operands[kRecord]);
  const size_t own = arguments.operands[kIntegers].count;
  const auto positions = std::span<const int64_t>(arguments.integers).subspan(own);
  const auto outputs = positions.first(arguments.operands[kOutputs].count);
  const auto parameters = positions.subspan(outputs.size());
  if (arguments.operands[kGrads].count != outputs.size()) {
    throw std::runtime_error(
        "detfuse::fused_backward: each position of an output needs a gradient");
  }

  std::string key = key_for(schema);
  add_number(key, std::ssize(outputs));
  for (const int64_t position : positions) add_number(key, position);
  key.append(")").append(record);
  const Function function = kept_function(key, [&](DetfuseFunction** backward) {
    return detfuse_load_backward(function_of(record).get(), outputs.data(), outputs.size(),
                                 parameters.data(), parameters.size(), backward);
  });
  const size_t result_count = parameters.size();
  arguments.integers.resize(own);
  call(function, schema, arguments, result_count, stack);
}

void run_named(const table::NamedOp& op, const Schema& schema, Word* stack, size_t result_count) {
  const Arguments arguments(schema, stack);
  require_overload(op, schema, arguments);
  // With the schema, an operand's count gives its form: an optional is None if it is 0.
  std::string key = key_for(schema);
  for (const DetfuseOperand& operand : arguments.operands) {
    add_number(key, static_cast<int64_t>(operand.count));
    if (operand.form == DetfuseOperand::Text) key += text_of(operand);
  }
  const Function function = kept_function(key, [&](DetfuseFunction** loaded) {
    std::vector<DetfuseOperand> operands = arguments.operands;
    if (op.none_at) {
      operands.insert(operands.begin() + static_cast<ptrdiff_t>(*op.none_at),
                      {.form = DetfuseOperand::None});
    }
    const std::string name = op.op ? op.op : schema.name.substr(0, schema.name.find('.'));
    return detfuse_load_op(name.c_str(), operands.data(), operands.size(), result_count, loaded);
  });
  call(function, schema, arguments, result_count, stack);
}

}  // namespace detfuse::libtorch
