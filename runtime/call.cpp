#include "runtime/call.h"

#include <atomic>

#include "codegen/loop_ir/magic.h"
#include "ir/support/error.h"
#include "runtime/allocation.h"
#include "runtime/compile/check_report.h"
#include "runtime/deferred.h"
#include "runtime/memory/caching_allocator.h"
#include "runtime/overlap.h"
#include "runtime/posted_checks.h"
#include "runtime/sort_step.h"
#include "runtime/support/format.h"

namespace detfuse::runtime {
namespace {

constexpr size_t kAlignment = scheduler::BufferPlan::kAlignment;
/// A result may hold on to this many bytes besides twice its own.
constexpr int64_t kSpareBytes = 4096;

std::atomic<uint64_t> launch_count{0};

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

/// Adds `rows` rows to `words`, and says whether they hold the list's table.
bool append_short_table(std::span<const Array> items, size_t rows,
                        llvm::SmallVectorImpl<uint64_t>& words) {
  const size_t end = words.size() + rows * ir::ItemColumn::count(items.front().rank());
  const bool fits = items.size() <= rows;
  if (fits) llvm::append_range(words, table_of(items));
  words.resize(end);
  return fits;
}

size_t aligned_words(size_t words) { return llvm::alignTo(words * sizeof(uint64_t), kAlignment); }

bool passes_table(const Executable& executable, const Executable::Step& step) {
  return step.operands.size() > executable.platform.max_parameters;
}

/// What a call takes for its report and its tables.
int64_t bytes_besides_scratch(const Executable& executable, Arguments arguments) {
  size_t bytes = aligned_words(executable.report_words);
  for (const auto& [position, most_items] : executable.short_lists) {
    const std::span<const Array> list = arrays_of(arguments[position]);
    if (list.size() > most_items)
      bytes += aligned_words(list.size() * ir::ItemColumn::count(list.front().rank()));
  }
  for (const Executable::Step& step : executable.steps) {
    if (passes_table(executable, step)) bytes += aligned_words(step.operands.size());
  }
  return static_cast<int64_t>(bytes);
}

/// The words of the report that hold the first `known` counts.
Backend::Part counts_part(const Executable& executable, size_t known) {
  return {executable.first_count * sizeof(int64_t), known * sizeof(int64_t)};
}

/// The words of the report that a whole call writes for the host: its counts, and the checks that
/// it makes. As a rule they lie side by side.
ReportParts written_parts(const Executable& executable, Executable::Values values) {
  ReportParts parts{counts_part(executable, executable.capacities.size())};
  for (const Executable::Check& check : executable.checks) {
    if (values[check.when].bits == 0) continue;
    const size_t start = check.word * sizeof(int64_t);
    if (parts.back().start + parts.back().bytes != start) parts.push_back({start, 0});
    parts.back().bytes += ir::CheckStatus::kWords * sizeof(int64_t);
  }
  return parts;
}

std::vector<int64_t> download_report(const LoadedExecutable& loaded, const void* report,
                                     llvm::ArrayRef<Backend::Part> parts, Stream stream) {
  const NvtxRange range("read sizes and checks");
  std::vector<int64_t> words(loaded.executable->report_words);
  loaded.backend->download_parts(words.data(), report, {parts.data(), parts.size()}, stream);
  return words;
}

/// The arguments' shapes and strides, without their memory.
std::vector<Argument> without_owners(Arguments arguments) {
  std::vector<Argument> copies(arguments.begin(), arguments.end());
  const auto disown = [](Array& a) {
    a = Array(a.data(), a.dtype(), a.shape(), a.strides(), a.device());
  };
  for (Argument& argument : copies) {
    if (auto* array = std::get_if<Array>(&argument)) disown(*array);
    if (auto* list = std::get_if<std::vector<Array>>(&argument)) llvm::for_each(*list, disown);
  }
  return copies;
}

}  // namespace

uint64_t Call::launches() { return launch_count; }

Call::Call(const LoadedExecutable& loaded, Arguments arguments, TapeValues values, Stream stream,
           Allocator* allocator)
    : range_(loaded.executable->program.name.c_str()),
      loaded_(loaded),
      executable_(*loaded.executable),
      backend_(*loaded.backend),
      arguments_(arguments),
      values_(std::move(values)),
      stream_(stream),
      allocator_(allocator),
      outputs_(executable_.outputs.size()) {
  raise_known_failure();
  backend_.release_finished(stream_);
  for (const Argument& argument : arguments) borrow(arrays_of(argument));
}

/// However the call ends, what it has queued may still use the arrays that it borrowed, and its
/// mailbox.
Call::~Call() {
  Backend::Owners held;
  if (mailbox_) held.push_back(std::move(mailbox_));
  for (const Array* array : borrowed_) {
    backend_.record_use(array->data(), stream_);
    if (backend_.needs_holding(*array, stream_)) held.push_back(array->owner());
  }
  if (!held.empty()) backend_.hold(std::move(held), stream_);
}

void Call::borrow(std::span<const Array> arrays) {
  for (const Array& array : arrays) {
    if (array.stream() == stream_ && !backend_.needs_holding(array, stream_)) continue;
    const auto is_ordered = [&](const Array* other) { return other->stream() == array.stream(); };
    if (llvm::none_of(borrowed_, is_ordered)) backend_.order(array.stream(), stream_);
    borrowed_.push_back(&array);
  }
}

std::optional<std::vector<Array>> Call::run(const CallOptions& options) {
  const std::vector<size_t>& known = executable_.schedule.known_counts;
  const size_t counts = executable_.capacities.size();
  // The default stream cannot be captured, so the driver need not be asked.
  const bool may_be_captured = stream_ != Stream();
  if (counts > 0 && may_be_captured)
    backend_.refuse_capture(stream_, "wait for a size from data, which a padded call avoids");
  const bool captured =
      may_be_captured && counts == 0 && makes_checks() && backend_.is_capturing(stream_);
  if (!captured && (counts > 0 || makes_checks()))
    mailbox_ = backend_.mailbox(executable_.report_words, stream_);
  for (size_t phase = 0; phase < known.size(); ++phase) {
    if (phase > 0)
      read_report(known[phase], {counts_part(executable_, known[phase])}, /*drains=*/false);
    if (!executable_.fits(values_)) return std::nullopt;
    run_phase(phase);
  }
  const bool trims = known.back() < counts;
  if (!trims && !makes_checks()) {
    mailbox_.reset();
  } else if (captured) {
    latch_checks();
  } else if (!trims && options.defer_checks && mailbox_) {
    defer_checks();
  } else {
    // Borrowed arrays need not be held once a wait has seen the end of all work on them.
    const bool drains = !options.return_early || !borrowed_.empty();
    const std::vector<int64_t> report =
        read_report(counts, written_parts(executable_, values_), drains);
    mailbox_.reset();
    borrowed_.clear();
    raise_first_failure(executable_, values_, report);
    for (size_t i = 0; trims && i < outputs_.size(); ++i) outputs_[i] = trimmed(i);
  }
  return std::move(outputs_);
}

Padded Call::run_padded(std::span<const Array> outputs, const Array* workspace) {
  int64_t needed = 0;
  if (workspace != nullptr) {
    needed = bytes_besides_scratch(executable_, arguments_) +
             values_[executable_.workspace_bytes[0]].bits;
    if (workspace->numel() < needed) {
      throw ArgumentError(executable_.program.name + ": the workspace has " +
                          std::to_string(workspace->numel()) + " bytes, but these arguments need " +
                          std::to_string(needed));
    }
    workspace_ = workspace;
    borrow({workspace, 1});
    borrow(outputs);
  }
  for (size_t i = 0; i < outputs.size(); ++i) {
    const Array& given = outputs[i];
    const std::vector<int64_t> shape = sizes_at(values_, executable_.outputs[i].capacity);
    int64_t elements = 1;
    for (const int64_t size : shape)
      elements = static_cast<int64_t>(llvm::SaturatingMultiply<uint64_t>(elements, size));
    if (given.dtype() != executable_.outputs[i].type || given.device() != loaded_.device ||
        !given.is_contiguous() ||
        static_cast<uint64_t>(given.numel()) < static_cast<uint64_t>(elements) ||
        address_of(given.data()) % 16 != 0) {
      throw ArgumentError(
          executable_.program.name + ": output " + std::to_string(i) + " must be row-major " +
          std::string(name_of(executable_.outputs[i].type)) + " on " + loaded_.device.name() +
          ", aligned to 16 bytes, with at least " + std::to_string(elements) + " elements");
    }
    outputs_[i] =
        Array(given.data(), given.dtype(), shape, {}, given.device(), given.owner(), stream_);
  }
  if (workspace != nullptr && writes_overlap(arguments_, outputs_, *workspace, needed)) {
    throw ArgumentError(
        executable_.program.name +
        ": the outputs and the workspace must not overlap each other or an argument");
  }
  run_phase(0);

  const auto& lengths = executable_.schedule.lengths;
  int64_t* word =
      static_cast<int64_t*>(report_.get()) + executable_.report_words - lengths.size() - 1;
  const auto next_word = [&] {
    return Array(word++, DType::Int64, {}, {}, loaded_.device, report_, stream_);
  };
  Padded result{std::move(outputs_), {}, next_word(), later_check()};
  for (const auto& [output, axis] : lengths) result.lengths.push_back({output, axis, next_word()});
  return result;
}

int64_t Call::workspace_bytes(const Executable& executable, Arguments arguments,
                              Executable::Values values) {
  return bytes_besides_scratch(executable, arguments) + values[executable.most_scratch_bytes].bits;
}

void Call::run_phase(size_t phase) {
  try {
    allocate_phase(phase);
    backend_.launch_many(stream_, [this, phase](const Backend::Launcher& launcher) {
      for (const Executable::Step& step : executable_.steps) {
        if (step.kernel->phase == phase && values_[step.blocks].bits > 0) launch(step, launcher);
      }
    });
  } catch (const OutOfMemoryError& error) {
    throw OutOfMemoryError(
        executable_.program.name + " needs " +
        format_bytes(executable_.output_bytes(values_, phase)) + " for results and " +
        format_bytes(executable_.scratch_bytes(values_, phase)) + " of scratch: " + error.what());
  }
}

void Call::allocate_phase(size_t phase) {
  const size_t capacity = backend_.allocator().capacity();
  const size_t needed = static_cast<size_t>(executable_.output_bytes(values_, phase)) +
                        static_cast<size_t>(executable_.scratch_bytes(values_, phase));
  if (workspace_ == nullptr && needed > capacity) {
    throw OutOfMemoryError("out of memory on " + loaded_.device.name() + ", which has " +
                           format_bytes(capacity) + " in all");
  }
  for (size_t i = 0; workspace_ == nullptr && i < outputs_.size(); ++i) {
    const Executable::Output& output = executable_.outputs[i];
    if (output.phase != phase) continue;
    const bool is_exact =
        output.capacity == output.shape || executable_.counts == scheduler::Counts::Padded;
    outputs_[i] = empty_array(output.type, sizes_at(values_, output.capacity), loaded_.device,
                              stream_, allocator_, i, is_exact);
  }
  allocate_scratch(phase);
}

/// One block holds the report, the tables and the first phase's scratch, in that order.
void Call::allocate_scratch(size_t phase) {
  const auto allocate = [&](size_t bytes) {
    return runtime::allocate(bytes, loaded_.device, stream_, allocator_);
  };
  const size_t scratch = values_[executable_.workspace_bytes[phase]].bits;
  if (phase > 0) return scratch_.push_back(allocate(scratch));

  size_t report = aligned_words(executable_.report_words);
  const bool launches = llvm::any_of(executable_.steps, [&](const Executable::Step& step) {
    return step.kernel->phase > 0 || values_[step.blocks].bits > 0;
  });
  const size_t tables = launches ? bytes_besides_scratch(executable_, arguments_) - report : 0;
  // A padded call's status and lengths lie in its report, and must not hold on to much else.
  if (!workspace_ && executable_.counts == scheduler::Counts::Padded &&
      tables + scratch > kSpareBytes)
    report_ = allocate(std::exchange(report, 0));
  const std::shared_ptr<void> block =
      workspace_ ? std::shared_ptr<void>(workspace_->owner(), workspace_->data())
                 : allocate(report + tables + scratch);
  if (!report_) report_ = block;
  next_table_ = static_cast<char*>(block.get()) + report;
  scratch_.emplace_back(block, next_table_ + tables);
}

void Call::launch(const Executable::Step& step, const Backend::Launcher& launcher) {
  const NvtxRange range(executable_.name_of(step));
  llvm::SmallVector<uint64_t, 64> words;
  llvm::SmallVector<uint64_t, 256> short_lists;
  for (const Operand& operand : step.operands) {
    const bool by_value = operand.source == Operand::Source::Table &&
                          append_short_table(arrays_of(arguments_[operand.index]),
                                             step.short_list_items, short_lists);
    words.push_back(by_value ? 0 : word_for(operand));
  }
  llvm::append_range(words, short_lists);

  ++launch_count;
  if (step.kernel->radix_sort) return run_sort_step(loaded_, step, words);
  if (passes_table(executable_, step)) words = {upload(words)};
  launcher(*loaded_.kernels[step.source], {.blocks = values_[step.blocks].bits,
                                           .threads = step.kernel->threads(),
                                           .arguments = {words.data(), words.size()},
                                           .work = values_[step.work].real(),
                                           .local_bytes = step.local_bytes});
}

uint64_t Call::upload(llvm::ArrayRef<uint64_t> words) {
  const size_t bytes = words.size() * sizeof(uint64_t);
  void* const copy = std::exchange(next_table_, next_table_ + aligned_words(words.size()));
  backend_.upload(copy, words.data(), bytes, stream_);
  return address_of(copy);
}

uint64_t Call::word_for(Operand operand) {
  const uint32_t i = operand.index;
  switch (operand.source) {
    case Operand::Source::Input: return address_of(std::get<Array>(arguments_[i]).data());
    case Operand::Source::Table: {
      uint64_t& table = tables_[i];
      if (table == 0) table = upload(table_of(arrays_of(arguments_[i])));
      return table;
    }
    case Operand::Source::Output: return address_of(outputs_[i].data());
    case Operand::Source::Report: return address_of(report_.get()) + i * sizeof(int64_t);
    case Operand::Source::Mailbox: return mailbox_for(i);
    case Operand::Source::Tag: return mailbox_ ? mailbox_->tag() : 0;
    case Operand::Source::Scratch:
      return address_of(scratch_[operand.phase].get()) + values_[i].bits;
    case Operand::Source::Scalar: return ir::to_storage(values_[i], operand.type);
    case Operand::Source::Multiplier: return codegen::magic_for(values_[i].bits).multiplier;
    case Operand::Source::Shift: return codegen::magic_for(values_[i].bits).shift;
  }
  return 0;
}

/// Null for a check that this call skips: nothing waits for its words, so they could come after the
/// mailbox has gone to another call. Until the last phase, that may not be known.
uint64_t Call::mailbox_for(size_t word) const {
  const auto check =
      std::ranges::lower_bound(executable_.checks, word, {}, &Executable::Check::word);
  const bool is_skipped = check != executable_.checks.end() && check->word == word &&
                          values_[check->when].bits == 0 &&
                          scratch_.size() == executable_.workspace_bytes.size();
  return mailbox_ && !is_skipped ? mailbox_->address(word) : 0;
}

std::vector<int64_t> Call::read_report(size_t known, const ReportParts& parts, bool drains) {
  std::vector<int64_t> words;
  if (mailbox_) {
    const NvtxRange range("read sizes and checks");
    if (drains) {
      backend_.synchronize(stream_);
    } else {
      mailbox_->await(parts, stream_);
      backend_.release_finished(stream_);
    }
    words.resize(executable_.report_words);
    mailbox_->read(parts, words);
    raise_deferred();
  } else {
    words = download_report(loaded_, report_.get(), parts, stream_);
  }
  if (known > 0) {
    const std::span<const int64_t> counts(words.data() + executable_.first_count, known);
    loaded_.signature->check_counts(arguments_, counts);
    values_ = evaluate(executable_.tape, arguments_, counts);
  }
  return words;
}

bool Call::makes_checks() const {
  return llvm::any_of(executable_.checks, [&](const Executable::Check& check) {
    return values_[check.when].bits != 0;
  });
}

void Call::defer_checks() {
  mailbox_->mark_end(stream_);
  defer({loaded_,
         {values_.begin(), values_.end()},
         written_parts(executable_, values_),
         std::move(mailbox_)});
}

void Call::latch_checks() {
  ReportParts parts = written_parts(executable_, values_);
  llvm::erase_if(parts, [](const Backend::Part& part) { return part.bytes == 0; });
  const auto mailbox = backend_.mailbox(executable_.report_words, stream_);
  defer(
      {loaded_, {values_.begin(), values_.end()}, parts, mailbox, mailbox->life_of_graph(stream_)});
  for (const auto& [start, bytes] : parts) {
    const std::array<uint64_t, 4> words{address_of(report_.get()) + start, bytes / sizeof(int64_t),
                                        mailbox->address(start / sizeof(int64_t)), mailbox->tag()};
    ++launch_count;
    backend_.launch(*loaded_.kernels[executable_.latch], {.arguments = words}, stream_);
  }
}

std::function<void()> Call::later_check() const {
  return [loaded = loaded_, arguments = without_owners(arguments_), report = report_,
          parts = written_parts(executable_, values_), stream = stream_] {
    const std::vector<int64_t> words = download_report(loaded, report.get(), parts, stream);
    const std::span<const int64_t> counts(words.data() + loaded.executable->first_count,
                                          loaded.executable->capacities.size());
    loaded.signature->check_counts(arguments, counts);
    raise_first_failure(*loaded.executable, evaluate(loaded.executable->tape, arguments, counts),
                        words);
  };
}

Array Call::trimmed(size_t output) const {
  const Array& whole = outputs_[output];
  Array start(whole.data(), whole.dtype(), sizes_at(values_, executable_.outputs[output].shape), {},
              whole.device(), whole.owner(), stream_);
  const int64_t size = size_of(whole.dtype());
  if (whole.numel() * size <= 2 * start.numel() * size + kSpareBytes) return start;
  Array copy =
      empty_array(whole.dtype(), start.shape(), whole.device(), stream_, allocator_, output);
  backend_.copy(copy.data(), start.data(), start.numel() * size, stream_);
  return copy;
}

}  // namespace detfuse::runtime
