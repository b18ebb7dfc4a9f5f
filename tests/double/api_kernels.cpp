// The driver's calls for modules and launches.

#include <llvm/ADT/ScopeExit.h>
#include <llvm/ADT/SmallVector.h>
#include <llvm/ADT/StringRef.h>
#include <llvm/Support/MathExtras.h>
#include <llvm/Support/Regex.h>

#include <algorithm>
#include <chrono>
#include <cstring>

#include "tests/double/driver.h"
#include "tests/double/grid.h"

using namespace cudouble;

namespace {

constexpr int kMaxThreads = 1024;
constexpr int kRegistersPerBlock = 65536;
constexpr int kDefaultSharedBytes = 48 << 10;
/// What sm_75 allows, the least of any GPU that CUDA 13 knows.
constexpr int kOptInSharedBytes = 64 << 10;
constexpr size_t kMaxParameterBytes = 4096;
constexpr size_t kModuleBytes = 64 << 10;
constexpr size_t kResidentThreads = 2048;

/// Counts the time until its result is destroyed.
auto time_emulation(Driver& driver) {
  return llvm::make_scope_exit([&driver, start = std::chrono::steady_clock::now()] {
    driver.counters.emulation_nanoseconds +=
        std::chrono::nanoseconds(std::chrono::steady_clock::now() - start).count();
  });
}

/// The number that the group of `pattern` first matches.
int number_in(llvm::StringRef text, llvm::StringRef pattern, int fallback = 0) {
  llvm::SmallVector<llvm::StringRef, 2> match;
  return llvm::Regex(pattern).match(text, &match) ? std::stoi(match[1].str()) : fallback;
}

void check_compatibility(const Dossier& dossier, bool cubin) {
  const int target = number_in(dossier.directives, "\\.target sm_([0-9]+)");
  const int sm = settings().sm;
  require(target <= sm && (!cubin || target / 10 == sm / 10), CUDA_ERROR_NO_BINARY_FOR_GPU,
          "the image is for another architecture");
  const int nvrtc = 1000 * number_in(dossier.nvrtc_version, "([0-9]+)\\.") +
                    10 * number_in(dossier.nvrtc_version, "\\.([0-9]+)");
  const int driver = settings().driver_version;
  if (cubin) {
    require(nvrtc / 1000 <= driver / 1000, CUDA_ERROR_INVALID_IMAGE, "the cubin is too new");
  } else {
    require(nvrtc <= driver, CUDA_ERROR_UNSUPPORTED_PTX_VERSION, "the PTX is too new");
  }
}

Function describe(const std::shared_ptr<Module>& module, const std::string& name) {
  const auto [before, after] =
      llvm::StringRef(module->dossier.directives).split(".entry " + name + "(");
  require(!after.empty(), CUDA_ERROR_NOT_FOUND, "the module has no kernel of that name");
  const llvm::StringRef report =
      llvm::StringRef(module->dossier.log).split("entry function '" + name + "'").second;

  // Registers are given to whole warps, in units of 8 for each lane.
  const int registers = (number_in(report, "([0-9]+) registers", 1) + 7) / 8 * 8;
  const int bound = number_in(after.split(".entry").first, "\\.maxntid ([0-9]+)", kMaxThreads);
  const int shared = number_in(report, "([0-9]+) bytes smem");
  return {.module = module,
          .name = name,
          .max_threads = std::min({kMaxThreads, bound, kRegistersPerBlock / registers / 32 * 32}),
          .local_bytes = number_in(report, "([0-9]+) bytes stack frame"),
          .shared_bytes = shared,
          .max_dynamic_shared_bytes = kDefaultSharedBytes - shared};
}

Function& function_at(Driver& driver, CUfunction handle) {
  Function& function = *driver.functions.at(handle);
  require(&function.module->context == &driver.context(), CUDA_ERROR_INVALID_HANDLE,
          "a function of another context");
  require(function.module->loaded, CUDA_ERROR_INVALID_HANDLE, "a function of an unloaded module");
  return function;
}

void check_limits(const Function& function, Triple blocks, Triple threads, int64_t dynamic_shared) {
  const auto limit = [](bool met, const char* reason) {
    require(met, CUDA_ERROR_INVALID_VALUE, reason);
  };
  limit(blocks.x <= INT32_MAX && blocks.y <= 65535 && blocks.z <= 65535, "the grid is too large");
  limit(threads.x <= kMaxThreads && threads.y <= kMaxThreads && threads.z <= 64 &&
            threads.volume() <= kMaxThreads,
        "the block is too large");
  limit(blocks.volume() != 0 && threads.volume() != 0, "a launch has an extent of 0");
  limit(dynamic_shared <= function.max_dynamic_shared_bytes, "too much shared memory");
  require(static_cast<int>(threads.volume()) <= function.max_threads,
          CUDA_ERROR_LAUNCH_OUT_OF_RESOURCES, "the block is too large for this kernel");
}

std::vector<uint64_t> copy_arguments(const HostKernel& kernel, void** parameters) {
  std::vector<uint64_t> words;
  size_t offset = 0;
  for (const uint32_t* size = kernel.parameter_sizes; *size != 0; ++size) {
    require(*size <= sizeof(uint64_t) || size[1] == 0, CUDA_ERROR_NOT_SUPPORTED,
            "the double takes over 8 bytes only in a kernel's last parameter");
    offset = llvm::alignTo(offset, std::min<size_t>(*size, sizeof(uint64_t))) + *size;
    require(parameters && offset <= kMaxParameterBytes, CUDA_ERROR_INVALID_VALUE,
            "the parameters are missing or too large");
    const size_t index = words.size();
    words.resize(index + llvm::divideCeil(*size, sizeof(uint64_t)));
    std::memcpy(&words[index], parameters[index], *size);
  }
  return words;
}

}  // namespace

CUresult cuModuleLoadData(CUmodule* handle, const void* image) {
  return serve([&](Driver& driver) {
    Context& context = driver.context();
    std::optional<Dossier> dossier = detach(image);
    require(dossier.has_value(), CUDA_ERROR_INVALID_IMAGE,
            "the image did not come from libcudouble_nvrtc.so");
    check_compatibility(*dossier, is_cubin(image));
    driver.forbid_unsafe_call("loading a module");
    driver.inject(kCudoubleModuleLoad);
    driver.require_memory(kModuleBytes);
    context.module_bytes += kModuleBytes;
    ++driver.counters.module_loads;
    *handle = driver.modules.add(std::make_shared<Module>(Module{context, std::move(*dossier)}));
  });
}

CUresult cuModuleUnload(CUmodule handle) {
  return serve_surely([&](Driver& driver) {
    Module& module = *driver.modules.at(handle);
    require(&module.context == &driver.context(), CUDA_ERROR_INVALID_HANDLE,
            "a module of another context");
    driver.forbid_unsafe_call("unloading a module");
    module.context.module_bytes -= kModuleBytes;
    module.loaded = false;
    module.dossier = {};
    driver.modules.remove(handle);
  });
}

CUresult cuModuleGetFunction(CUfunction* handle, CUmodule module, const char* name) {
  return serve([&](Driver& driver) {
    const std::shared_ptr<Module>& found = driver.modules.at(module);
    require(&found->context == &driver.context(), CUDA_ERROR_INVALID_HANDLE,
            "a module of another context");
    *handle = driver.functions.add(std::make_shared<Function>(describe(found, name)));
  });
}

CUresult cuFuncGetAttribute(int* value, CUfunction_attribute attribute, CUfunction handle) {
  return serve([&](Driver& driver) {
    const Function& function = function_at(driver, handle);
    const bool local = attribute == CU_FUNC_ATTRIBUTE_LOCAL_SIZE_BYTES;
    require(local || attribute == CU_FUNC_ATTRIBUTE_MAX_THREADS_PER_BLOCK, CUDA_ERROR_NOT_SUPPORTED,
            "the double lacks this function attribute");
    *value = local ? function.local_bytes : function.max_threads;
  });
}

CUresult cuFuncSetAttribute(CUfunction handle, CUfunction_attribute attribute, int value) {
  return serve([&](Driver& driver) {
    Function& function = function_at(driver, handle);
    require(attribute == CU_FUNC_ATTRIBUTE_MAX_DYNAMIC_SHARED_SIZE_BYTES, CUDA_ERROR_NOT_SUPPORTED,
            "the double lacks this function attribute");
    require(value >= 0 && value <= kOptInSharedBytes - function.shared_bytes,
            CUDA_ERROR_INVALID_VALUE, "more shared memory than the device has");
    function.max_dynamic_shared_bytes = value;
  });
}

CUresult cuLaunchKernel(CUfunction handle, unsigned grid_x, unsigned grid_y, unsigned grid_z,
                        unsigned block_x, unsigned block_y, unsigned block_z, unsigned shared_bytes,
                        CUstream stream_handle, void** parameters, void** extra) {
  return serve([&](Driver& driver) {
    Stream& stream = driver.stream(stream_handle);
    Function& function = function_at(driver, handle);
    require(!extra, CUDA_ERROR_NOT_SUPPORTED, "the double takes no packed parameters");
    const Triple blocks{grid_x, grid_y, grid_z};
    const Triple threads{block_x, block_y, block_z};
    check_limits(function, blocks, threads, shared_bytes);
    driver.inject(kCudoubleLaunch);
    size_t& reserved = stream.context.local_bytes;
    if (const size_t needed = function.local_bytes * kResidentThreads; needed > reserved) {
      driver.require_memory(needed - reserved);
      reserved = needed;
    }

    const HostKernel*& kernel = function.compiled[driver.profiling];
    if (!kernel) {
      const auto timer = time_emulation(driver);
      kernel = &compile_for_host(function.module->dossier.source, function.name, driver.profiling);
    }
    Grid grid{
        kernel,       blocks, threads, copy_arguments(*kernel, parameters), stream.context.device,
        driver.seed++};
    std::shared_ptr<CudoubleProfile> profile;
    if (driver.profiling) {
      profile = driver.profiles.emplace_back(std::make_shared<CudoubleProfile>());
      function.name.copy(profile->name, sizeof profile->name - 1);
      profile->blocks = blocks.volume();
      profile->threads_per_block = threads.volume();
      grid.profile = profile.get();
    }

    stream.submit([&driver, &function, grid = std::move(grid), profile] {
      const auto timer = time_emulation(driver);
      const auto close = llvm::make_scope_exit([&] { driver.memory.close(); });
      try {
        if (!function.module->loaded) throw Fault{CUDA_ERROR_LAUNCH_FAILED, "it was unloaded"};
        run_grid(grid, driver.memory);
      } catch (Fault& fault) {
        fault.reason = function.name + ": " + fault.reason;
        throw;
      }
    });
    ++driver.counters.launches;
  });
}
