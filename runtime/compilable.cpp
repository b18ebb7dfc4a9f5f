#include "runtime/compilable.h"

#include "ir/passes/specialise.h"
#include "ir/support/stack.h"
#include "runtime/support/nvtx.h"

namespace detfuse::runtime {

using scheduler::Counts;

Compilable::Compilable(const ir::Program& given)
    : program(ir::specialise(given)),
      likely_sizes(scheduler::find_likely_sizes(program)),
      can_keep(!program.counts.empty() && supports(program, Counts::Kept)),
      can_pad(program.counts.empty() || supports(program, Counts::Padded)) {}

bool Compilable::allows(Counts counts, const Platform& platform) const {
  switch (counts) {
    case Counts::Read: break;
    case Counts::Kept: return can_keep && platform.reading_waits;
    case Counts::Padded: return can_pad;
  }
  return true;
}

Executable Compilable::build(const Form& form, const Machine& machine, Counts counts) const {
  const NvtxRange range("schedule");
  return ir::with_deep_stack([&] {
    return Executable(program, form.variant, machine.platform, machine.target, form.width, counts);
  });
}

}  // namespace detfuse::runtime
