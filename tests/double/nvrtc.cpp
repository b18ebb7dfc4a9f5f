// Passes every call on to the real NVRTC, and attaches a dossier to each image that comes back.

#pragma GCC visibility push(default)
#include <nvrtc.h>
#pragma GCC visibility pop

#include <dlfcn.h>
#include <llvm/ADT/StringExtras.h>
#include <llvm/Support/ErrorHandling.h>

#include <algorithm>
#include <cstdlib>
#include <filesystem>
#include <string>
#include <vector>

#include "tests/double/image.h"

#define REAL(name) reinterpret_cast<decltype(&(name))>(dlsym(real_library(), #name))

struct _nvrtcProgram {
  nvrtcProgram real = nullptr;
  cudouble::Dossier dossier;
  std::string cubin;
  std::string ptx;
};

namespace {

std::string version_of(void* library) {
  int major = 0;
  int minor = 0;
  reinterpret_cast<decltype(&nvrtcVersion)>(dlsym(library, "nvrtcVersion"))(&major, &minor);
  return std::to_string(major) + "." + std::to_string(minor);
}

void* real_library() {
  static void* const library = [] {
    void* const opened = dlopen(CUDOUBLE_NVRTC, RTLD_NOW | RTLD_LOCAL);
    if (!opened) llvm::report_fatal_error(dlerror(), /*gen_crash_diag=*/false);
    // NVRTC opens its built-ins by bare name, and its folder may not be on the loader's path.
    const auto folder = std::filesystem::canonical(CUDOUBLE_NVRTC).parent_path();
    dlopen((folder / ("libnvrtc-builtins.so." + version_of(opened))).c_str(), RTLD_NOW);
    return opened;
  }();
  return library;
}

template <typename GetSize, typename Get>
std::string fetch(nvrtcProgram program, GetSize get_size, Get get) {
  size_t size = 0;
  get_size(program->real, &size);
  std::string bytes(size, '\0');
  if (size != 0) get(program->real, bytes.data());
  return bytes;
}

std::string up_to_terminator(const std::string& bytes) { return bytes.substr(0, bytes.find('\0')); }

nvrtcResult give_size(const std::string& bytes, size_t* size) {
  *size = bytes.size();
  return NVRTC_SUCCESS;
}

nvrtcResult give(const std::string& bytes, char* out) {
  std::ranges::copy(bytes, out);
  return NVRTC_SUCCESS;
}

}  // namespace

nvrtcResult nvrtcVersion(int* major, int* minor) { return REAL(nvrtcVersion)(major, minor); }
const char* nvrtcGetErrorString(nvrtcResult status) { return REAL(nvrtcGetErrorString)(status); }
nvrtcResult nvrtcGetNumSupportedArchs(int* count) { return REAL(nvrtcGetNumSupportedArchs)(count); }
nvrtcResult nvrtcGetSupportedArchs(int* archs) { return REAL(nvrtcGetSupportedArchs)(archs); }

nvrtcResult nvrtcCreateProgram(nvrtcProgram* program, const char* source, const char* name,
                               int count, const char* const* headers, const char* const* names) {
  nvrtcProgram real = nullptr;
  const nvrtcResult status = REAL(nvrtcCreateProgram)(&real, source, name, count, headers, names);
  if (status != NVRTC_SUCCESS) return status;
  *program = new _nvrtcProgram{real, {source, version_of(real_library()), {}, {}}, {}, {}};
  return status;
}

nvrtcResult nvrtcDestroyProgram(nvrtcProgram* program) {
  const nvrtcResult status = REAL(nvrtcDestroyProgram)(&(*program)->real);
  delete *program;
  *program = nullptr;
  return status;
}

nvrtcResult nvrtcCompileProgram(nvrtcProgram program, int count, const char* const* options) {
  std::vector<const char*> all(options, options + count);
  if (const char* extra = std::getenv("CUDOUBLE_NVRTC_OPTION"); extra && *extra)
    all.push_back(extra);
  const nvrtcResult status =
      REAL(nvrtcCompileProgram)(program->real, static_cast<int>(all.size()), all.data());
  if (status != NVRTC_SUCCESS) return status;
  program->cubin = fetch(program, REAL(nvrtcGetCUBINSize), REAL(nvrtcGetCUBIN));
  program->ptx = fetch(program, REAL(nvrtcGetPTXSize), REAL(nvrtcGetPTX));
  cudouble::Dossier& dossier = program->dossier;
  for (const llvm::StringRef line : llvm::split(program->ptx, '\n')) {
    if (line.substr(0, 1) == ".") dossier.directives.append(line).push_back('\n');
  }
  dossier.log =
      up_to_terminator(fetch(program, REAL(nvrtcGetProgramLogSize), REAL(nvrtcGetProgramLog)));
  if (program->cubin.empty()) {
    program->ptx = cudouble::attach(up_to_terminator(program->ptx), dossier);
  } else {
    program->cubin = cudouble::attach(program->cubin, dossier);
  }
  return status;
}

nvrtcResult nvrtcGetProgramLogSize(nvrtcProgram program, size_t* size) {
  return REAL(nvrtcGetProgramLogSize)(program->real, size);
}
nvrtcResult nvrtcGetProgramLog(nvrtcProgram program, char* out) {
  return REAL(nvrtcGetProgramLog)(program->real, out);
}
nvrtcResult nvrtcGetPTXSize(nvrtcProgram program, size_t* size) {
  return give_size(program->ptx, size);
}
nvrtcResult nvrtcGetPTX(nvrtcProgram program, char* out) { return give(program->ptx, out); }
nvrtcResult nvrtcGetCUBINSize(nvrtcProgram program, size_t* size) {
  return give_size(program->cubin, size);
}
nvrtcResult nvrtcGetCUBIN(nvrtcProgram program, char* out) { return give(program->cubin, out); }
