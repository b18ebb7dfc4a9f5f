#include "codegen/arithmetic.h"
#include "codegen/printers.h"
#include "ir/error.h"
#include "runtime/check_report.h"
#include "runtime/executable.h"

namespace detfuse::runtime {
namespace {

constexpr size_t kStatusBytes = ir::CheckStatus::kWords * sizeof(int64_t);

uint64_t address_of(const void* pointer) { return reinterpret_cast<uintptr_t>(pointer); }

/// The rows through which kernels see a list, as `ir::ItemColumn` lays them out.
std::vector<uint64_t> table_of(std::span<const Array> items) {
  std::vector<uint64_t> table;
  int64_t start = 0;
  for (const Array& item : items) {
    table.insert(table.end(), {address_of(item.data()), static_cast<uint64_t>(start)});
    for (size_t axis = 0; axis < item.rank(); ++axis) {
      table.push_back(item.shape()[axis]);
      table.push_back(item.strides()[axis]);
    }
    start += item.rank() > 0 ? item.shape()[0] : 0;
  }
  return table;
}

}  // namespace

/// The memory of one call, and its launches.
class Executable::Call {
 public:
  Call(const Executable& executable, Arguments arguments, Values values,
       std::span<const Array> outputs, Backend& backend, Stream stream)
      : executable_(executable),
        arguments_(arguments),
        values_(values),
        outputs_(outputs),
        backend_(backend),
        stream_(stream),
        scratch_(backend.allocate(values[executable.scratch_bytes_].bits, stream)),
        statuses_(backend.allocate(executable.tests_.size() * kStatusBytes, stream)) {}

  void launch(const Step& step, const LoadedKernel& kernel, int threads) {
    llvm::SmallVector<uint64_t, 64> words;
    for (const Operand& operand : step.operands) words.push_back(word_for(operand));
    if (executable_.target_.is_cuda() && words.size() > codegen::kMaxCudaParameters) {
      words = {upload(words)};
    }
    backend_.launch(kernel,
                    {values_[step.blocks].bits,
                     threads,
                     {words.data(), words.size()},
                     values_[step.work].real()},
                    stream_);
  }

  void raise_first_failure() const {
    const auto& checks = executable_.schedule_.checks;
    const auto is_made = [&](const Test& test) { return values_[test.when].bits != 0; };
    if (llvm::none_of(executable_.tests_, is_made)) return;
    std::vector<std::array<int64_t, ir::CheckStatus::kWords>> statuses(checks.size());
    backend_.download(statuses.data(), statuses_.get(), checks.size() * kStatusBytes, stream_);

    size_t first = checks.size();
    const auto rank = [&](size_t i) {
      return std::pair(checks[i].check.order, position_of(i, statuses[i][0]));
    };
    for (size_t i = 0; i < checks.size(); ++i) {
      if (!is_made(executable_.tests_[i]) || statuses[i][0] == ir::CheckStatus::kNoFailure) {
        continue;
      }
      if (first == checks.size() || rank(i) < rank(first)) first = i;
    }
    if (first == checks.size()) return;
    const std::vector<int64_t> position = position_of(first, statuses[first][0]);
    throw BoundsError(
        describe_failure(checks[first].check, position, {statuses[first][1]}, statuses[first][2]));
  }

 private:
  std::vector<int64_t> position_of(size_t check, int64_t flat) const {
    const std::vector<Slot>& extents = executable_.tests_[check].extents;
    std::vector<int64_t> position(extents.size());
    for (size_t axis = extents.size(); axis-- > 0;) {
      position[axis] = flat % values_[extents[axis]].bits;
      flat /= values_[extents[axis]].bits;
    }
    return position;
  }

  uint64_t upload(llvm::ArrayRef<uint64_t> words) {
    const size_t bytes = words.size() * sizeof(uint64_t);
    void* const copy = uploads_.emplace_back(backend_.allocate(bytes, stream_)).get();
    backend_.upload(copy, words.data(), bytes, stream_);
    return address_of(copy);
  }

  uint64_t word_for(Operand operand) {
    const uint32_t i = operand.index;
    switch (operand.source) {
      case Operand::Source::Input: return address_of(std::get<Array>(arguments_[i]).data());
      case Operand::Source::Table: {
        uint64_t& table = tables_[i];
        if (table == 0) table = upload(table_of(arrays_of(arguments_[i])));
        return table;
      }
      case Operand::Source::Output: return address_of(outputs_[i].data());
      case Operand::Source::Status: return address_of(statuses_.get()) + i * kStatusBytes;
      case Operand::Source::Scratch: return address_of(scratch_.get()) + values_[i].bits;
      case Operand::Source::Scalar: return ir::to_storage(values_[i], operand.type);
      case Operand::Source::Multiplier: return codegen::magic_for(values_[i].bits).multiplier;
      case Operand::Source::Shift: return codegen::magic_for(values_[i].bits).shift;
    }
    return 0;
  }

  const Executable& executable_;
  Arguments arguments_;
  Values values_;
  std::span<const Array> outputs_;
  Backend& backend_;
  Stream stream_;
  std::shared_ptr<void> scratch_;
  std::shared_ptr<void> statuses_;
  std::vector<std::shared_ptr<void>> uploads_;
  llvm::SmallDenseMap<uint32_t, uint64_t> tables_;
};

size_t Executable::run(Arguments arguments, Values values, std::span<const Array> outputs,
                       Kernels kernels, Backend& backend, Stream stream) const {
  const auto for_other_streams = [&](auto action) {
    for (const Argument& argument : arguments) {
      for (const Array& array : arrays_of(argument)) {
        if (array.stream() != stream) action(array);
      }
    }
  };
  Call call(*this, arguments, values, outputs, backend, stream);
  for_other_streams([&](const Array& array) { backend.order(array.stream(), stream); });
  size_t launches = 0;
  for (size_t i = 0; i < steps_.size(); ++i) {
    if (values[steps_[i].blocks].bits <= 0) continue;
    call.launch(steps_[i], *kernels[steps_[i].source], schedule_.kernels[i].threads());
    ++launches;
  }
  for_other_streams([&](const Array& array) { backend.record_use(array.data(), stream); });
  call.raise_first_failure();
  return launches;
}

}  // namespace detfuse::runtime
