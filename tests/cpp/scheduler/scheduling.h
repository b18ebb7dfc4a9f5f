#pragma once

#include "ir/passes/copy.h"
#include "ir/passes/specialise.h"
#include "scheduler/schedule.h"
#include "tests/cpp/support/fixture.h"

namespace detfuse::test {

/// For tests of what the scheduler makes. Nothing is compiled, so any target will do.
class Scheduling : public Fixture {
 protected:
  /// For row-major arguments. The result lasts as long as the test.
  scheduler::ScheduledProgram schedule(const std::vector<Value>& outputs, const Target& target) {
    const ir::Program& program =
        programs_.emplace_back(ir::specialise(ir::without_surrogates(graph.program(outputs))));
    std::vector<scheduler::Layout> layouts;
    for (const ir::Parameter& parameter : program.parameters)
      layouts.push_back(scheduler::Layout::row_major(parameter.tensor->rank()));
    return scheduler::schedule(program, layouts, target, scheduler::Counts::Read);
  }

  const Target cpu{.vector_bytes = 32};
  const Target gpu = Target::named_gpu(90);

 private:
  std::vector<ir::Program> programs_;
};

}  // namespace detfuse::test
