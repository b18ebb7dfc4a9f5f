#include "tests/cpp/support/fixture.h"

#include <typeinfo>

#include "ir/analysis/verifier.h"
#include "ir/core/program.h"
#include "tests/cpp/support/guard_pages.h"
#include "tests/cpp/support/interpreter.h"
#include "tests/double/client.h"

namespace detfuse::test {
namespace {

std::string next_name(const std::vector<Argument>& arguments) {
  return std::string("arg").append(std::to_string(arguments.size()));
}

double scaled(double tolerance, DType type) {
  if (type == DType::Float64) return tolerance * 1e-7;
  if (!is_half(type) || tolerance == 0) return tolerance;
  // A sum that differs in its last bits may round to the next half value.
  return std::max(tolerance, type == DType::Float16 ? 0x1p-10 : 0x1p-7);
}

std::string identify(const Error& error) {
  return std::string(typeid(error).name()) + ": " + error.what();
}

void touch_no_guard_page(const Pipeline& pipeline, const std::vector<Argument>& arguments) {
  for (const Flush flush : {Flush::Start, Flush::End}) {
    GuardPages pages(flush);
    try {
      pipeline(pages.copy(arguments), {.allocator = &pages});
    } catch (const Error&) {
      // The plain call throws it too.
    }
  }
}

}  // namespace

void Fixture::SetUp() {
  reseed(0);
  poison_new_memory(true);
  empty_cache();
  bytes_at_start_ = memory_stats(device()).bytes_in_use;
}

void Fixture::TearDown() {
  reset();
  if (device().is_cuda() && cudouble::double_loaded()) {
    EXPECT_STREQ(CUDOUBLE(cudouble_fault)(), "");
    CUDOUBLE(cudouble_clear_fault)();
  }
  EXPECT_EQ(memory_stats(device()).bytes_in_use, bytes_at_start_) << "the test leaked memory";
  empty_cache();
  poison_new_memory(false);
}

Value Fixture::input(const Array& example) {
  Value x = graph.input_like(next_name(arguments), example);
  arguments.emplace_back(example);
  return x;
}

List Fixture::input_list(const std::vector<Array>& example) {
  List list = graph.input_list_like(next_name(arguments), example);
  arguments.emplace_back(example);
  return list;
}

Value Fixture::integer(int64_t example) {
  Value x = graph.integer(next_name(arguments), example);
  arguments.emplace_back(example);
  return x;
}

Value Fixture::real(double example) {
  Value x = graph.real(next_name(arguments), example);
  arguments.emplace_back(example);
  return x;
}

void Fixture::reset() {
  graph = Graph("test");
  arguments.clear();
}

std::vector<Argument> Fixture::on_device(const std::vector<Argument>& host_arguments) const {
  std::vector<Argument> moved = host_arguments;
  for_each_array(moved, [this](Array& array) { array = as_aligned_on(array, device()); });
  return moved;
}

std::vector<Array> Fixture::run(const ir::Program& program,
                                const std::vector<Argument>& host_arguments) {
  ir::verify(program);
  std::vector<Array> expected;
  std::string expected_error;
  try {
    expected = interpret(program, host_arguments);
  } catch (const Error& error) {
    expected_error = identify(error);
  }

  std::vector<Array> results;
  try {
    const Pipeline pipeline(program);
    if (!device().is_cuda()) touch_no_guard_page(pipeline, host_arguments);
    results = pipeline(on_device(host_arguments), {.stream = {}, .device = device()});
  } catch (const Error& error) {
    EXPECT_EQ(identify(error), expected_error) << "the reference interpreter disagrees";
    throw;
  }
  EXPECT_EQ(expected_error, "") << "only the reference interpreter threw";
  EXPECT_EQ(results.size(), program.outputs.size());
  for (size_t i = 0; i < results.size(); ++i) {
    EXPECT_EQ(results[i].device(), device());
    results[i] = results[i].to(Device::cpu());
    if (i >= expected.size()) continue;
    EXPECT_TRUE(same(results[i], expected[i], scaled(tolerance, expected[i].dtype())))
        << "output " << i << " (" << program.outputs[i]->name
        << ") differs from the reference interpreter's";
  }
  return results;
}

std::vector<Array> Fixture::run_all(const std::vector<Value>& outputs) {
  return run(graph.program(outputs), arguments);
}

Plan Fixture::explain(const std::vector<Value>& outputs) {
  return graph.compile(outputs).explain(on_device(arguments));
}

std::string name_of_device(const testing::TestParamInfo<Device>& info) {
  return info.param.is_cuda() ? "Cuda" : "Cpu";
}

}  // namespace detfuse::test
