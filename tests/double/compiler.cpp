#include "tests/double/compiler.h"

#include <dlfcn.h>
#include <llvm/ADT/ScopeExit.h>
#include <llvm/ADT/StringExtras.h>
#include <llvm/Support/Program.h>
#include <llvm/Support/Regex.h>
#include <llvm/Support/SHA256.h>

#include <cstdlib>
#include <filesystem>
#include <fstream>
#include <sstream>
#include <vector>

#include "tests/double/status.h"

namespace cudouble {
namespace {

namespace fs = std::filesystem;

[[noreturn]] void fail(const std::string& reason) { throw Refusal{CUDA_ERROR_UNKNOWN, reason}; }

// Found at load, since the loader's name for this library may be relative to the working folder.
const fs::path kOwnPath = [] {
  Dl_info info{};
  dladdr(reinterpret_cast<void*>(&compile_for_host), &info);
  return fs::absolute(info.dli_fname);
}();

std::string read_shim() {
  const fs::path path = kOwnPath.parent_path() / "shim.inc";
  std::ostringstream text;
  if (!(text << std::ifstream(path).rdbuf())) fail("cannot read " + path.string());
  return text.str();
}

/// Without optimisation a compile is short, each access in the source stays one access of the same
/// width, and code stays in source order, which the profiler relies on. The sanitisers only serve
/// to insert calls; their libraries are not linked, and the calls are renamed for the monitor.
std::vector<std::string> command(bool traced) {
  std::vector<std::string> words = {
      CUDOUBLE_GXX,
      "-std=c++17",
      "-O0",
      "-w",
      "-pipe",
      "-fPIC",
      "-shared",
      "-nostdlib",
      "-ffp-contract=off",
      "-fexcess-precision=fast",
      "-fno-exceptions",
      "-fno-stack-protector",
      "-fvisibility=hidden",
      "-fno-sanitize-recover=all",
      "-fsanitize=thread,bounds,signed-integer-overflow,shift-exponent,integer-divide-by-zero",
      "--param=tsan-instrument-func-entry-exit=0",
      "--param=tsan-distinguish-volatile=1"};
  if (traced) words.emplace_back("-fsanitize-coverage=trace-pc");
  std::string wraps = "-Wl,--wrap=__tsan_init,--wrap=__sanitizer_cov_trace_pc";
  for (const char* width : {"1", "2", "4", "8", "16", "_range"}) {
    for (const char* kind : {"read", "write", "volatile_read", "volatile_write"}) {
      wraps.append(",--wrap=__tsan_").append(kind).append(width);
    }
  }
  for (const char* check : {"out_of_bounds", "shift_out_of_bounds", "add_overflow", "sub_overflow",
                            "mul_overflow", "negate_overflow", "divrem_overflow"}) {
    wraps.append(",--wrap=__ubsan_handle_").append(check).append("_abort");
  }
  words.push_back(wraps);
  return words;
}

/// With a call in each pair of braces that CudoubleProfile::warp_entries counts.
std::string with_entries_counted(llvm::StringRef source) {
  const llvm::Regex opening("^ *(if|for|else|} else)( .*)? [{]$");
  std::string text;
  for (const llvm::StringRef line : llvm::split(source, '\n'))
    text.append(line).append(opening.match(line) ? " cudouble_enter(__LINE__);\n" : "\n");
  return text;
}

/// Other processes may be building the same library, so it appears under its name only when whole.
void build(std::vector<std::string> words, const std::string& text, const fs::path& library) {
  std::error_code error;
  fs::create_directories(library.parent_path(), error);
  std::string scratch = library.parent_path() / "partial-XXXXXX";
  if (!mkdtemp(scratch.data())) fail("cannot write to " + library.parent_path().string());
  const auto cleanup = llvm::make_scope_exit([&] { fs::remove_all(scratch, error); });

  const std::string input = scratch + "/kernel.cpp";
  const std::string output = scratch + "/kernel.so";
  std::ofstream(input) << text;
  words.insert(words.end(), {input, "-o", output, kOwnPath, "-lgcc"});
  const std::vector<llvm::StringRef> arguments(words.begin(), words.end());
  if (llvm::sys::ExecuteAndWait(arguments[0], arguments) != 0) fail("g++ rejected a kernel");
  fs::rename(output, library, error);
}

}  // namespace

const HostKernel& compile_for_host(const std::string& source, const std::string& name,
                                   bool traced) {
  static const std::string& shim = *new std::string(read_shim());
  const std::string text = shim + "#line 1 \"kernel.cu\"\n" +
                           (traced ? with_entries_counted(source) : source) + "\nCUDOUBLE_EXPORT(" +
                           name + ")\n";
  const std::vector<std::string> words = command(traced);
  const std::string all = llvm::join(words, " ") + "\n" + text;
  const std::string key = llvm::toHex(llvm::SHA256::hash(llvm::arrayRefFromStringRef(all)), true);

  const char* const folder = std::getenv("CUDOUBLE_CACHE_DIR");
  const fs::path path =
      (folder && *folder ? fs::absolute(folder) : kOwnPath.parent_path() / "kernels") /
      (key + ".so");
  if (std::error_code error; !fs::exists(path, error)) build(words, text, path);
  void* const library = dlopen(path.c_str(), RTLD_NOW | RTLD_LOCAL);
  void* const kernel = library ? dlsym(library, "cudouble_export") : nullptr;
  if (!kernel) fail(dlerror());
  return *static_cast<const HostKernel*>(kernel);
}

}  // namespace cudouble
