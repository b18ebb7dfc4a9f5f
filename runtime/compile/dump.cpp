#include "runtime/compile/dump.h"

#include <llvm/ADT/StringExtras.h>

#include <cerrno>
#include <fstream>

#include "codegen/analysis/kernel_name.h"
#include "ir/support/error.h"
#include "runtime/support/environment.h"

namespace detfuse::runtime {
namespace {

namespace fs = std::filesystem;

constexpr size_t kMaxNameLength = 64;

[[noreturn]] void refuse(const fs::path& path, std::error_code error) {
  throw ArgumentError("DETFUSE_DUMP: cannot write '" + path.string() + "': " + error.message());
}

}  // namespace

Dump::Dump(std::string_view program, std::string_view target) {
  const fs::path root = environment("DETFUSE_DUMP");
  if (root.empty()) return;
  // The name is the user's text, and must not lead out of the folder.
  std::string name;
  for (const char c : program.substr(0, kMaxNameLength)) name += llvm::isAlnum(c) ? c : '_';
  name.append(".").append(target).append(".");

  std::error_code error;
  fs::create_directories(root, error);
  // Making a folder is atomic, so threads and processes each get one of their own.
  for (int number = 1; !error; ++number) {
    folder_ = root / (name + std::to_string(number));
    if (fs::create_directory(folder_, error)) return;
    if (error == std::errc::file_exists) error.clear();
  }
  refuse(root, error);
}

void Dump::write(std::string_view file, Text text) const {
  if (folder_.empty()) return;
  const std::string contents = text();
  std::ofstream out(folder_ / file);
  if (!(out << contents << std::flush)) refuse(folder_ / file, {errno, std::generic_category()});
}

void Dump::write(const char* stage, size_t number, const scheduler::Kernel& kernel,
                 const char* extension, Text text) const {
  if (folder_.empty()) return;
  const std::string place = (number < 10 ? "_0" : "_") + std::to_string(number) + "_";
  write(stage + place + codegen::kernel_name(kernel) + extension, text);
}

}  // namespace detfuse::runtime
