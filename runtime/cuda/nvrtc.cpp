#include "runtime/cuda/nvrtc.h"

#include <dlfcn.h>
#include <llvm/ADT/ScopeExit.h>
#include <llvm/ADT/StringExtras.h>

#include <algorithm>
#include <filesystem>
#include <map>

#include "ir/support/error.h"
#include "runtime/support/environment.h"
#include "runtime/support/threads.h"

/// The function of that name in `library_`.
#define DETFUSE_NVRTC(name) reinterpret_cast<decltype(&(name))>(symbol(library_, #name))

namespace detfuse {
namespace runtime::cuda {
namespace {

namespace fs = std::filesystem;

struct Libraries {
  const Nvrtc& adopt(void* library) { return opened.try_emplace(library, library).first->second; }

  ForkSafeMutex mutex;
  std::vector<fs::path> extra_folders;
  std::map<void*, Nvrtc> opened;
  /// By the newest major version allowed, and the architecture.
  std::map<std::pair<int, int>, const Nvrtc*> choices;
};

Libraries& libraries() {
  static auto* const instance = new Libraries;
  return *instance;
}

void* symbol(void* library, const char* name) {
  void* const address = dlsym(library, name);
  if (!address) throw DeviceError(std::string("NVRTC has no ") + name);
  return address;
}

void* open_library(const fs::path& path) { return dlopen(path.c_str(), RTLD_NOW | RTLD_LOCAL); }

/// Null if there is none of that major version.
void* find_library(int major, const std::vector<fs::path>& extra_folders) {
  std::vector<fs::path> folders = {""};  // A bare name is looked for on the loader's path.
  if (const fs::path home = environment("CUDA_HOME"); !home.empty()) {
    folders.insert(folders.end(), {home / "lib64", home / "lib"});
  }
  folders.insert(folders.end(), extra_folders.begin(), extra_folders.end());
  folders.emplace_back("/usr/local/cuda/lib64");
  for (const fs::path& folder : folders) {
    if (void* library = open_library(folder / ("libnvrtc.so." + std::to_string(major))))
      return library;
  }
  return nullptr;
}

const Nvrtc& choose_nvrtc(Libraries& known, int newest_major, int sm) {
  if (const std::string chosen = environment("DETFUSE_NVRTC"); !chosen.empty()) {
    if (void* library = open_library(chosen)) return known.adopt(library);
    throw DeviceError(std::string("cannot open DETFUSE_NVRTC: ") + dlerror());
  }
  const Nvrtc* newest = nullptr;
  for (int major = newest_major; major >= Nvrtc::kOldestMajor; --major) {
    void* const library = find_library(major, known.extra_folders);
    if (!library) continue;
    const Nvrtc& found = known.adopt(library);
    if (sm == Nvrtc::kAnyGpu || found.architectures().front() <= sm) return found;
    if (!newest) newest = &found;
  }
  if (newest) return *newest;
  throw DeviceError("NVRTC (libnvrtc.so." + std::to_string(newest_major) +
                    ") was not found: set CUDA_HOME to a CUDA toolkit, or run pip install " +
                    (newest_major == 12 ? "nvidia-cuda-nvrtc-cu12" : "nvidia-cuda-nvrtc"));
}

}  // namespace

const Nvrtc& Nvrtc::get(int driver_major, int sm) {
  Libraries& known = libraries();
  const std::lock_guard lock(known.mutex);
  const int newest = std::min(driver_major, kNewestMajor);
  const Nvrtc*& choice = known.choices[{newest, sm}];
  if (!choice) choice = &choose_nvrtc(known, newest, sm);
  if (choice->major_ > driver_major) {
    throw DeviceError("NVRTC " + choice->version() + " is too new for a driver of CUDA " +
                      std::to_string(driver_major));
  }
  return *choice;
}

const Nvrtc& Nvrtc::for_target(const std::string& target) {
  int wanted = kAnyGpu;
  llvm::to_integer(llvm::StringRef(target).split('_').second, wanted, 10);
  const Nvrtc& nvrtc = get(kNewestMajor, wanted);
  std::vector<std::string> known;
  for (const int sm : nvrtc.architectures()) known.push_back("sm_" + std::to_string(sm));
  if (!llvm::is_contained(known, target)) {
    throw ArgumentError("NVRTC " + nvrtc.version() + " has no target '" + target +
                        "' (valid: " + llvm::join(known, ", ") + ")");
  }
  return nvrtc;
}

Nvrtc::Nvrtc(void* library) : library_(library) {
  check(DETFUSE_NVRTC(nvrtcVersion)(&major_, &minor_));
  int count = 0;
  check(DETFUSE_NVRTC(nvrtcGetNumSupportedArchs)(&count));
  architectures_.resize(count);
  check(DETFUSE_NVRTC(nvrtcGetSupportedArchs)(architectures_.data()));
  std::ranges::sort(architectures_);

  options_ = {"--std=c++17", "--fmad=false", "--modify-stack-limit=false", "--ptxas-options=-v"};
  // NVRTC's own cache would initialise the driver, and lose ptxas's report on a hit.
  if (std::pair(major_, minor_) >= std::pair(12, 9)) options_.push_back("--no-cache");

  Dl_info info{};
  dladdr(symbol(library_, "nvrtcVersion"), &info);
  std::error_code ignored;
  file_ = fs::canonical(info.dli_fname, ignored);
  // NVRTC opens its built-ins by bare name, and a wheel's folder is not on the loader's path.
  open_library(file_.parent_path() / ("libnvrtc-builtins.so." + version()));

  // The version leaves out the patch level, which the file's name and size stand in for.
  identity_ = "NVRTC " + version() + " " + file_.filename().string() + " " +
              std::to_string(fs::file_size(file_, ignored));
  for (const char* option : options_) identity_.append(" ").append(option);
}

std::string Nvrtc::version() const { return std::to_string(major_) + "." + std::to_string(minor_); }

CompiledCuda Nvrtc::compile(const std::string& source, const std::string& architecture) const {
  nvrtcProgram program = nullptr;
  check(DETFUSE_NVRTC(nvrtcCreateProgram)(&program, source.c_str(), "kernel.cu", 0, {}, {}));
  const auto destroy = DETFUSE_NVRTC(nvrtcDestroyProgram);
  const auto cleanup = llvm::make_scope_exit([&] { destroy(&program); });

  const auto fetch = [&](auto get_size, auto get) {
    size_t size = 0;
    check(get_size(program, &size));
    std::string bytes(size, '\0');
    if (size != 0) check(get(program, bytes.data()));
    return bytes;
  };
  const auto fetch_text = [&](auto get_size, auto get) {
    const std::string bytes = fetch(get_size, get);
    return bytes.substr(0, bytes.find('\0'));
  };

  const std::string architecture_option = "--gpu-architecture=" + architecture;
  std::vector<const char*> options = options_;
  options.push_back(architecture_option.c_str());
  const nvrtcResult status =
      DETFUSE_NVRTC(nvrtcCompileProgram)(program, static_cast<int>(options.size()), options.data());

  CompiledCuda result;
  result.log = fetch_text(DETFUSE_NVRTC(nvrtcGetProgramLogSize), DETFUSE_NVRTC(nvrtcGetProgramLog));
  if (status != NVRTC_SUCCESS && !result.log.empty()) {
    throw DeviceError("NVRTC could not compile a kernel for " + architecture + ":\n" + result.log);
  }
  check(status);
  result.ptx = fetch_text(DETFUSE_NVRTC(nvrtcGetPTXSize), DETFUSE_NVRTC(nvrtcGetPTX));
  result.cubin = fetch(DETFUSE_NVRTC(nvrtcGetCUBINSize), DETFUSE_NVRTC(nvrtcGetCUBIN));
  return result;
}

void Nvrtc::check(nvrtcResult status) const {
  if (status == NVRTC_SUCCESS) return;
  const std::string message =
      std::string("NVRTC reported ") + DETFUSE_NVRTC(nvrtcGetErrorString)(status);
  if (status == NVRTC_ERROR_OUT_OF_MEMORY) throw OutOfMemoryError(message);
  throw DeviceError(message);
}

}  // namespace runtime::cuda

void add_nvrtc_search_folder(const std::string& folder) {
  auto& known = runtime::cuda::libraries();
  const std::lock_guard lock(known.mutex);
  known.extra_folders.emplace_back(folder);
}

}  // namespace detfuse
