#include "scheduler/common/suppress.h"
#include "ir/core/rewrite.h"
#include "scheduler/cpu/schedules.h"

namespace detfuse::scheduler::cpu {

using namespace ir;

namespace {

class SerialSuppressor : Suppressor {
 public:
  SerialSuppressor(const Group& group, Setting& setting) : Suppressor(group, setting) {}

  Kernel run() {
    kernel_ = new_kernel(group_, segments_, 1);
    alive_ = setting_.add_local(kernel_, DType::Int32, kTileCandidates);
    const Tensor* counter = setting_.add_local(kernel_, DType::Int64, 1);
    const auto set_count = [&](Expr value) { return Store{counter, zero_, {value}, {}}; };
    const auto for_candidates = [&](Expr from, Store store) {
      return serial_loop(j_, from, tiles_.end, setting_.cpu_lanes(), {std::move(store)});
    };

    const Expr i = context_.axis(j_[1]);
    const Expr place = count_var();
    const Statements keep{Store{out_, entry(place), {i}, {}}, set_count(place + 1),
                          for_candidates(i + 1, cull(conflict(i)))};
    const Loop resolve = serial_loop(
        i, tiles_.begin, tiles_.end, 1,
        {Let{place, read(counter, zero_)}, Branch{is_alive(i) & lt(place, limit_), keep, {}}});
    const Expr count = count_var();
    const Expr any = context_.var(tiles_.begin, tiles_.end);
    const Statements tile{
        for_candidates(tiles_.begin, set_alive(eligible())),
        Branch{reduce(Combiner::Max, any, is_alive(any)),
               {for_candidates(tiles_.begin, cull(conflicts_with_kept(zero_, count))), resolve},
               {}}};
    const Expr rest = context_.axis(limit_);
    llvm::append_range(
        kernel_.body,
        Statements{
            set_count(zero_),
            serial_loop(tiles_.piece, zero_, tiles_.piece[1], 1,
                        {Let{count, read(counter, zero_)}, Branch{lt(count, limit_), tile, {}}}),
            serial_loop(rest, min(limit_, max(0, read(counter, zero_))), limit_,
                        setting_.cpu_lanes(),
                        {Store{out_, entry(rest), {context_.integer(-1)}, {}}})});
    kernel_.description = "suppress, in tiles of " + std::to_string(kTileCandidates);
    return std::move(kernel_);
  }

 private:
  Expr is_alive(Expr candidate) const { return alive_at(candidate - tiles_.begin); }
  Store set_alive(Expr value) const { return set_alive_at(j_ - tiles_.begin, value); }
  Store cull(Expr doomed) const { return set_alive(is_alive(j_) & ~setting_.flatten(doomed)[0]); }
  Expr conflict(Expr i) const { return substitute(group_.values[0], i_, i); }
  Expr conflicts_with_kept(Expr from, Expr to) const {
    const Expr place = context_.var(from, to);
    return reduce(Combiner::Max, place, conflict(kept_at(place)));
  }
};

}  // namespace

Outcome suppress(const Request& request) {
  return request.accept(SerialSuppressor(request.group, request.setting).run());
}

}  // namespace detfuse::scheduler::cpu
