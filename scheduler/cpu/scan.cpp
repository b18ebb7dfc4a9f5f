#include "scheduler/common/scan.h"
#include "scheduler/cpu/schedules.h"

namespace detfuse::scheduler::cpu {

using namespace ir;

namespace {

constexpr int64_t kScanTile = 4096;

class SerialScanner final : public Scanner {
 public:
  SerialScanner(const Group& group, Setting& setting)
      : Scanner(group, setting, kScanTile, 1, setting.cpu_lanes()) {}

 private:
  void store_total(const Tensor* values) override {
    append({Branch{
        context_.boolean(true), {total(over(values, zero_, tiles_.end - tiles_.begin))}, {}}});
  }

  void scan_tile(const Tensor* values) override {
    const Tensor* running = local(1);
    const Expr before = over_totals(zero_, tiles_.piece);
    const Expr next =
        combine(combiner_, read(running, zero_), cast(read(values, x_ - tiles_.begin), type_));
    append({Store{running, zero_, {ordered_ ? nothing() : before}, {}},
            serial_loop(
                x_, tiles_.begin, tiles_.end, 1,
                {result(ordered_ ? before + next : next), Store{running, zero_, {next}, {}}})});
  }
};

}  // namespace

Outcome scan(const Request& request) {
  return request.accept(SerialScanner(request.group, request.setting).run());
}

}  // namespace detfuse::scheduler::cpu
