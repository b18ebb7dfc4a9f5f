#include "csrc/saved/file.h"

#include <algorithm>

#include "csrc/saved/compression.h"
#include "csrc/saved/disk.h"
#include "csrc/saved/limits.h"
#include "csrc/saved/state.h"
#include "ir/core/program.h"
#include "runtime/compile/signature.h"

namespace detfuse {
namespace saved {
namespace {

constexpr std::string_view kKernelBytes = "bytes of kernels";

std::vector<int64_t> integers_in(const Json& item, int64_t count) {
  std::vector<int64_t> integers;
  for (const Json& part : item.list(count)) integers.push_back(part.integer());
  return integers;
}

Array example_array(const Json& item, int64_t rank) {
  const Json::List& parts = item.list(3);
  const auto* const dtype =
      std::ranges::find(kDTypes, parts[0].text(), [](DType type) { return name_of(type); });
  if (dtype == kDTypes.end()) damaged("it has the unknown type " + excerpt(parts[0].text()));
  std::vector<int64_t> shape = integers_in(parts[1], rank);
  for (const int64_t size : shape) require_at_most(size, ir::kMaxSize, "elements on one axis");
  return Function::State::stand_in(*dtype, std::move(shape), integers_in(parts[2], rank));
}

Argument example_for(const Function::Parameter& parameter, const Json& item) {
  using Kind = Function::Parameter::Kind;
  if (parameter.kind == Kind::Tensor) return example_array(item, parameter.rank);
  if (parameter.kind == Kind::List) {
    std::vector<Array> arrays;
    for (const Json& part : item.at("list").list()) {
      arrays.push_back(example_array(part, parameter.rank));
    }
    return arrays;
  }
  if (const auto* real = item.get_if<double>()) return *real;
  return item.integer();
}

Array captured_array(const Argument& example, std::string_view bytes, const Contents& contents) {
  const auto* const like = std::get_if<Array>(&example);
  if (like == nullptr || like->numel() * size_of(like->dtype()) != std::ssize(bytes)) {
    damaged("a captured array does not have the size that is stated");
  }
  // Proofs that an index is in range rely on this.
  if (like->dtype() == DType::Bool &&
      !std::ranges::all_of(bytes, [](uint8_t x) { return x < 2; })) {
    damaged("a captured bool is neither 0 nor 1");
  }
  return {const_cast<char*>(bytes.data()), like->dtype(), like->shape(), {}, {}, contents.owner};
}

void read_contents(Function::State& state, const Contents& contents) {
  Record record(contents.record);
  require_at_most(contents.description.size(), kMaxDescriptionBytes, "bytes in its description");
  const Json description = Json::parse(contents.description);
  const Json::List& examples = description.at("examples").list(record.parameters.size());
  if (contents.arrays.size() > examples.size()) damaged("it has more arrays than parameters");
  const size_t given = examples.size() - contents.arrays.size();

  std::vector<Array> captured;
  for (size_t i = 0; i < examples.size(); ++i) {
    const Argument example = example_for(record.parameters[i], examples[i]);
    for (const Array& array : runtime::arrays_of(example))
      record.parameters[i].dtype = array.dtype();
    if (i < given) {
      state.examples.push_back(example);
    } else {
      captured.push_back(captured_array(example, contents.arrays[i - given], contents));
    }
  }
  state.adopt(std::move(record), std::move(captured));
  state.file = contents;

  std::vector<Argument> storage;
  const Pipeline& first =
      state.first.emplace(state.trace(state.complete(state.examples, {}, storage)));
  const Json::List& names = description.at("results").list(state.results.size());
  for (size_t i = 0; i < names.size(); ++i) {
    state.results[i].name = names[i].text();
    state.results[i].dtype = first.program().outputs[i]->type;
  }
}

Function opened(const Contents& contents, const LoadOptions& options) {
  auto state = std::make_shared<Function::State>();
  if (!contents.kernels.empty()) {
    state->kernels = std::make_shared<const std::string>(
        options.trust_kernels ? inflated(contents.kernels, kMaxKernelBytes, kKernelBytes) : "");
  }
  // The examples suited the function when it was saved.
  try {
    read_contents(*state, contents);
  } catch (const ArgumentError&) {
    throw;
  } catch (const OutOfMemoryError&) {
    throw;
  } catch (const Error& error) {
    damaged(error.what());
  }
  return Function(std::move(state));
}

void append_elements(const Array& array, size_t axis, const char* from, std::string& to) {
  const int64_t size = size_of(array.dtype());
  if (axis == array.rank()) {
    to.append(from, size);
    return;
  }
  for (int64_t i = 0; i < array.shape()[axis]; ++i) {
    append_elements(array, axis + 1, from + i * array.strides()[axis] * size, to);
  }
}

std::string elements_of(const Array& array) {
  std::string bytes;
  if (array.numel() == 0) return bytes;
  const Array host = array.to(Device::cpu());
  const auto* const start = static_cast<const char*>(host.data());
  if (host.is_contiguous()) {
    bytes.assign(start, host.numel() * size_of(host.dtype()));
  } else {
    append_elements(host, 0, start, bytes);
  }
  if (host.dtype() == DType::Bool) std::ranges::replace_if(bytes, std::identity(), '\1');
  return bytes;
}

}  // namespace

Function function_of(std::string_view record, std::string_view description,
                     std::span<const Array> captured) {
  size_t total = 0;
  for (const Array& array : captured) {
    total += array.numel() * size_of(array.dtype());
    require_at_most(total, kMaxFileBytes, "bytes");
  }
  std::vector<std::string> arrays;
  for (const Array& array : captured) arrays.push_back(elements_of(array));
  const auto bytes =
      std::make_shared<std::string>(pack({record, description, {arrays.begin(), arrays.end()}}));
  return opened(unpack(*bytes, bytes), {});
}

}  // namespace saved

Function Function::from_bytes(std::string_view bytes, const LoadOptions& options) {
  saved::check_header(bytes.substr(0, saved::kHeaderBytes), bytes.size());
  const auto copy = std::make_shared<std::string>(bytes);
  return saved::opened(saved::unpack(*copy, copy), options);
}

Function load(const std::filesystem::path& path, const LoadOptions& options) {
  try {
    return saved::opened(saved::read_file(path), options);
  } catch (const FileError&) {
    throw;
  } catch (const ArgumentError& error) {
    throw ArgumentError(path.string() + ": " + error.what());
  }
}

std::string Function::to_bytes(const SaveOptions& options) const {
  if (!state_->file) {
    throw ArgumentError(name() + " has no example arguments, so it cannot be saved as a file");
  }
  saved::Contents contents = *state_->file;
  std::string kernels;
  if (!options.targets.empty()) {
    const Bound bound = bind(examples());
    kernels = bound.pipeline.compile_ahead(bound.arguments, options.targets);
    saved::require_at_most(kernels.size(), saved::kMaxKernelBytes, saved::kKernelBytes);
    kernels = saved::deflated(kernels);
  }
  contents.kernels = kernels;
  return saved::pack(contents);
}

void Function::save(const std::filesystem::path& path, const SaveOptions& options) const {
  saved::replace_file(path, to_bytes(options));
}

}  // namespace detfuse
