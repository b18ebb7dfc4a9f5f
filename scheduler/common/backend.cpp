#include "scheduler/common/backend.h"

#include "ir/core/rewrite.h"
#include "ir/support/error.h"
#include "scheduler/fusion/pieces.h"

namespace detfuse::scheduler {

using namespace ir;

namespace {

llvm::ArrayRef<Schedule> schedules_for(const Tensor& stage, const Backend& backend) {
  switch (stage.kind) {
    case Tensor::Kind::Scatter: return backend.scatters;
    case Tensor::Kind::Sort: return backend.sorts;
    case Tensor::Kind::Scan: return backend.scans;
    case Tensor::Kind::Suppress: return backend.suppressions;
    case Tensor::Kind::Input:
    case Tensor::Kind::InputList:
    case Tensor::Kind::Choice:
    case Tensor::Kind::Map:
    case Tensor::Kind::Buffer: break;
  }
  internal_error("a group's stage has no schedules");
}

size_t loops_bounded_by_data(const Kernel& kernel) {
  return llvm::count_if(nodes_of(expressions_of(kernel.body)), [](Expr e) {
    return e.is(Op::Reduce) && llvm::any_of(nodes_of(e[0]), [](Expr x) { return x.is(Op::Read); });
  });
}

std::vector<Kernel> try_in_order(llvm::ArrayRef<Schedule> schedules, Request request) {
  std::vector<Kernel> kernels;
  std::vector<Declined> declined;
  for (const Schedule& schedule : schedules) {
    if (request.calls.equals(0)) break;
    Outcome outcome = schedule.apply(request);
    const Expr taken = request.calls & outcome.takes;
    for (Kernel& kernel : outcome.kernels) {
      kernel.when = kernel.when && kernel.when != taken ? kernel.when & taken : taken;
      // A schedule may have had a group of its own scheduled, such as the keys of a sort.
      if (kernel.schedule.empty()) {
        kernel.schedule = schedule.name;
        kernel.declined = declined;
        const size_t loops = request.group.stage ? 0 : loops_bounded_by_data(kernel);
        if (loops > 0)
          kernel.description += "; loops with bounds from data: " + std::to_string(loops);
      }
      kernels.push_back(std::move(kernel));
    }
    request.calls = request.calls & ~outcome.takes;
    declined.push_back({schedule.name, outcome.reason});
  }
  ensure(request.calls.equals(0), "no schedule takes some of a group's calls");
  return kernels;
}

}  // namespace

const Tensor* Setting::add_local(Kernel& kernel, DType type, int64_t size) {
  auto found = llvm::find_if(locals, [&](const Tensor* local) {
    return local->type == type && local->shape[0].equals(size) &&
           !llvm::is_contained(kernel.locals, local);
  });
  if (found == locals.end()) {
    found = locals.insert(found, context.buffer("tile", type, context.integer(size)));
  }
  return kernel.locals.emplace_back(*found);
}

Outcome Request::decline(const char* reason) const { return {literal(calls, 0), reason, {}}; }

Outcome Request::accept(std::vector<Kernel> kernels) const {
  return {literal(calls, 1), "", std::move(kernels)};
}

Outcome Request::accept(Kernel kernel) const {
  Outcome outcome = accept(std::vector<Kernel>());
  outcome.kernels.push_back(std::move(kernel));
  return outcome;
}

Outcome Request::accept_if(Expr condition, const char* reason,
                           llvm::function_ref<std::vector<Kernel>(Expr)> build) const {
  const Expr taken = calls & condition;
  return taken.equals(0) ? decline(reason) : Outcome{condition, reason, build(taken)};
}

std::vector<Kernel> schedule_group(const Group& group, Expr needed, Setting& setting,
                                   const Epilogue* epilogue) {
  Context& context = setting.context;
  if (group.stage == nullptr) {
    std::vector<Kernel> kernels;
    for (const Group& piece : pieces_of(group, setting.layouts, setting.facts)) {
      if (count_of(context, piece.axes).equals(0)) continue;
      llvm::append_range(kernels, try_in_order(setting.backend.maps, {piece, needed, setting}));
    }
    return kernels;
  }
  Expr has_elements = context.boolean(false);
  for (const Tensor* output : group.outputs)
    has_elements = has_elements | gt(product(context, output->shape), 0);
  return try_in_order(schedules_for(*group.stage, setting.backend),
                      {group, needed & has_elements, setting, epilogue});
}

}  // namespace detfuse::scheduler
