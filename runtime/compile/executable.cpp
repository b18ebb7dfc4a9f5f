#include "runtime/compile/executable.h"

#include "codegen/cuda/parameters.h"
#include "codegen/loop_ir/printer.h"
#include "ir/core/builder.h"
#include "ir/core/printer.h"
#include "ir/passes/specialise.h"
#include "ir/support/error.h"
#include "runtime/compile/dump.h"
#include "scheduler/analysis/audit.h"
#include "scheduler/kernel/printer.h"

namespace detfuse::runtime {
namespace {

using codegen::Parameter;

std::vector<Parameter> parameters_of(const scheduler::RadixSort& sort) {
  std::vector<const ir::Tensor*> tensors = sort.words;
  tensors.insert(tensors.end(), {sort.order, sort.scratch});
  std::vector<Parameter> parameters;
  parameters.reserve(tensors.size() + 4);
  for (const ir::Tensor* tensor : tensors) {
    parameters.push_back(
        {.kind = Parameter::Kind::Address, .tensor = tensor, .type = {tensor->type}});
  }
  for (const ir::Expr size : {sort.segments, sort.count, sort.order->shape.back(), sort.room}) {
    parameters.push_back({.value = size, .type = {DType::Int64}});
  }
  return parameters;
}

/// Dumps the loop IR after each step of lowering that changes it. `number` is the kernel's.
codegen::Lowered lower_and_dump(const scheduler::Kernel& kernel, size_t number,
                                const Target& target, codegen::IndexWidth width, const Dump& dump) {
  if (!dump.is_on()) return codegen::lower(kernel, target, width);
  std::string last;
  int files = 0;
  return codegen::lower(
      kernel, target, width, [&](std::string_view step, const codegen::Function& function) {
        std::string text = print_loops(function);
        if (text == last) return;
        last = std::move(text);
        std::string ending = ++files < 10 ? ".0" : ".";
        ending.append(std::to_string(files)).append("_").append(step).append(".txt");
        dump.write("5_lowered", number, kernel, ending.c_str(), [&] { return last; });
      });
}

int64_t saturated(double bytes) {
  return ir::convert(ir::Number::of(bytes), DType::Float64, DType::Int64).bits;
}

}  // namespace

std::vector<int64_t> sizes_at(Executable::Values values, const Executable::Slots& slots) {
  std::vector<int64_t> sizes;
  sizes.reserve(slots.size());
  for (const Executable::Slot slot : slots) sizes.push_back(values[slot].bits);
  return sizes;
}

Executable::Executable(const ir::Program& original, const Variant& variant,
                       const Platform& platform, const Target& target, codegen::IndexWidth width,
                       scheduler::Counts counts)
    : variant(variant),
      program(ir::specialise(original, variant.constants)),
      platform(platform),
      target(target),
      width(width),
      counts(counts) {
  const Dump dump(program.name, target.name());
  dump.write("1_program.txt", [&] { return ir::to_string(original); });
  dump.write("2_specialised.txt", [&] { return ir::to_string(program); });
  schedule = scheduler::schedule(program, variant.layouts, target, counts);
  dump.write("3_fused.txt", [&] { return scheduler::to_string(schedule.groups); });
  lay_out_report();
  std::vector<ir::Expr> peaks;
  for (const scheduler::Kernel& kernel : schedule.kernels) add_steps(kernel, peaks, dump);
  peak = tape.add(ir::largest(*program.context, std::move(peaks)));
  workspace_bytes = add_all(schedule.buffers.bytes);
  if (counts == scheduler::Counts::Padded)
    most_scratch_bytes = tape.add(schedule.buffers.most_bytes);
  for (const ir::Count& count : program.counts) capacities.push_back(tape.add(count.capacity));
  for (size_t i = 0; i < program.outputs.size(); ++i) {
    const ir::Tensor* output = schedule.outputs[i];
    const size_t phase =
        llvm::lower_bound(schedule.known_counts, ir::counts_needed(output->shape)) -
        schedule.known_counts.begin();
    outputs.push_back(
        {output->type, add_all(output->shape), phase, add_all(program.outputs[i]->shape)});
  }
  for (const auto& check : schedule.checks) {
    checks.push_back({&check.check, tape.add(check.when), add_all(check.status.extents),
                      words_[check.status.tensor]});
  }
  llvm::stable_sort(checks, [](const Check& a, const Check& b) { return a.word < b.word; });
  if (posts_report() && !checks.empty() && program.counts.empty()) {
    latch = sources.size();
    sources.push_back(platform.latch_source());
  }
}

/// What the usual call writes has no gaps, so that one copy fetches it and reads nothing unwritten:
/// the counts, and then the checks that every call makes.
void Executable::lay_out_report() {
  // Kernels take a stage to be aligned to 16 bytes, unless it is a scalar, as the counts are.
  static_assert(ir::CheckStatus::kWords % 2 == 0);
  report_words = first_count = program.counts.size() % 2;
  const auto place = [&](const ir::Tensor* tensor) {
    words_[tensor] = report_words;
    report_words += product(*program.context, tensor->shape)->imm;
  };
  const llvm::ArrayRef<const ir::Tensor*> all = schedule.report;
  llvm::for_each(all.take_front(program.counts.size()), place);
  for (const bool always : {true, false}) {
    for (const auto& check : schedule.checks) {
      if (check.when.equals(1) == always) place(check.status.tensor);
    }
  }
  llvm::for_each(all.drop_front(program.counts.size() + schedule.checks.size()), place);
}

void Executable::add_steps(const scheduler::Kernel& kernel, std::vector<ir::Expr>& peaks,
                           const Dump& dump) {
  const size_t number = peaks.size() + 1;
  Step step;
  dump.write("4_scheduled", number, kernel, ".txt", [&] { return scheduler::to_string(kernel); });
  step.kernel = &kernel;
  const ir::Exprs levels = blocks_by_level(kernel);
  const ir::Expr blocks = ir::as_tree(ir::Op::Add, {levels.begin(), levels.end()});
  step.work = tape.add(kernel.work);
  for (const ir::Tensor* local : kernel.locals)
    step.local_bytes += local->shape[0]->imm * size_of(local->type);
  std::vector<Parameter> parameters;
  if (kernel.radix_sort && kernel.body.empty()) {
    peaks.push_back(program.context->real(0, DType::Float64));
  } else {
    codegen::Lowered lowered = lower_and_dump(kernel, number, target, width, dump);
    if (posts_report()) add_mailboxes(lowered.function);
    const auto& [function, own_peak] = lowered;
    dump.write("5_lowered", number, kernel, ".txt", [&] { return print_loops(lowered.function); });
    const std::string text = platform.print(function, target);
    dump.write("6_source", number, kernel, platform.source_extension, [&] { return text; });
    step.source = llvm::find_if(sources, [&](const KernelSource& s) { return s.text == text; }) -
                  sources.begin();
    if (step.source == sources.size()) sources.push_back({function.name, text});
    peaks.push_back(select(gt(blocks, 0), own_peak, literal(own_peak, 0)));
    parameters = function.parameters;
    step.short_list_items = function.short_list_items;
  }
  if (kernel.radix_sort) llvm::append_range(parameters, parameters_of(*kernel.radix_sort));
  for (const scheduler::LaunchRange& range : launches_of(kernel)) {
    for (const scheduler::Kernel& guest : kernel.guests) {
      if (guest.apart && guest.level == step.level) add_steps(guest, peaks, dump);
    }
    step.blocks = tape.add(range.blocks);
    step.operands.clear();
    for (const Parameter& parameter : parameters)
      step.operands.push_back(operand_for(parameter, range, step.level));
    steps.push_back(step);
    ++step.level;
  }
  for (const Operand& operand : step.operands) {
    if (operand.source != Operand::Source::Table) continue;
    size_t& most = short_lists.try_emplace(operand.index, step.short_list_items).first->second;
    most = std::min(most, step.short_list_items);
  }
}

/// The host takes the first value that is posted for a word, so it must be the word's last too.
void Executable::add_mailboxes(codegen::Function& function) const {
  std::vector<Parameter>& parameters = function.parameters;
  const size_t own = parameters.size();
  for (size_t i = 0; i < own; ++i) {
    if (!parameters[i].written || words_.count(parameters[i].tensor) == 0) continue;
    ensure(parameters[i].tensor->kind == ir::Tensor::Kind::Map,
           "a word of the report must be a Map's, which is stored once");
    Parameter mailbox = parameters[i];
    mailbox.kind = Parameter::Kind::Mailbox;
    parameters.push_back(mailbox);
  }
  if (parameters.size() == own) return;
  parameters.push_back({.kind = Parameter::Kind::Tag, .type = {DType::Int64}});
  function.short_list_items = codegen::short_list_items(function, target);
}

Executable::Slots Executable::add_all(llvm::ArrayRef<ir::Expr> exprs) {
  Slots slots;
  for (const ir::Expr e : exprs) slots.push_back(tape.add(e));
  return slots;
}

Executable::Operand Executable::operand_for(const Parameter& parameter,
                                            const scheduler::LaunchRange& range, size_t level) {
  using Source = Operand::Source;
  const auto operand = [&](Source source, auto index, size_t phase = 0) {
    return Operand{source, parameter.type.element, static_cast<uint32_t>(index),
                   static_cast<uint32_t>(phase)};
  };
  switch (parameter.kind) {
    case Parameter::Kind::Scalar: return operand(Source::Scalar, tape.add(parameter.value));
    case Parameter::Kind::Multiplier: return operand(Source::Multiplier, tape.add(parameter.value));
    case Parameter::Kind::Shift: return operand(Source::Shift, tape.add(parameter.value));
    case Parameter::Kind::Mailbox: return operand(Source::Mailbox, words_[parameter.tensor]);
    case Parameter::Kind::Tag: return operand(Source::Tag, 0);
    case Parameter::Kind::FirstBlock: return operand(Source::Scalar, tape.add(range.first));
    case Parameter::Kind::Awaited: return operand(Source::Scalar, tape.add(range.awaited));
    case Parameter::Kind::Level:
      return operand(Source::Scalar, tape.add(literal(range.first, level)));
    case Parameter::Kind::Address: break;
  }
  const ir::Tensor* tensor = parameter.tensor;
  if (scheduler::is_tripwire(*tensor))
    return {Source::Scalar, DType::Int64, tape.add(program.context->integer(0))};
  if (tensor->parameter >= 0)
    return operand(tensor->is_list() ? Source::Table : Source::Input, tensor->parameter);
  if (const auto place = schedule.buffers.places.lookup(tensor); place.offset) {
    return operand(Source::Scratch, tape.add(place.offset), place.phase);
  }
  if (words_.count(tensor) != 0) return operand(Source::Report, words_[tensor]);
  const auto output = llvm::find(schedule.outputs, tensor);
  ensure(output != schedule.outputs.end(), "a kernel uses a tensor that is stored nowhere");
  return operand(Source::Output, output - schedule.outputs.begin());
}

const char* Executable::name_of(const Step& step) const {
  return step.kernel->radix_sort && step.kernel->body.empty() ? "radix_sort"
                                                              : sources[step.source].name.c_str();
}

int64_t Executable::scratch_bytes(Values values, size_t last_phase) const {
  double bytes = 0;
  for (size_t phase = 0; phase < workspace_bytes.size() && phase <= last_phase; ++phase) {
    bytes += static_cast<double>(values[workspace_bytes[phase]].bits);
  }
  return saturated(bytes);
}

int64_t Executable::output_bytes(Values values, size_t last_phase) const {
  double total = 0;
  for (const Output& output : outputs) {
    if (output.phase > last_phase) continue;
    double bytes = size_of(output.type);
    for (const Slot size : output.capacity) bytes *= static_cast<double>(values[size].bits);
    total += bytes;
  }
  return saturated(total);
}

}  // namespace detfuse::runtime
