#include "tests/double/image.h"

#include <elf.h>
#include <llvm/ADT/StringExtras.h>

#include <algorithm>
#include <cstring>
#include <tuple>

namespace cudouble {
namespace {

constexpr llvm::StringLiteral kMarker = "\n// cudouble ";

/// The driver is not told an image's size. A cubin ends with its two tables of headers.
size_t cubin_size(const void* image) {
  Elf64_Ehdr header;
  std::memcpy(&header, image, sizeof header);
  return std::max(header.e_shoff + size_t{header.e_shnum} * header.e_shentsize,
                  header.e_phoff + size_t{header.e_phnum} * header.e_phentsize);
}

}  // namespace

std::string attach(std::string image, const Dossier& dossier) {
  if (is_cubin(image.c_str())) image.resize(cubin_size(image.data()));
  image += kMarker;
  for (const auto* field :
       {&dossier.source, &dossier.nvrtc_version, &dossier.log, &dossier.directives}) {
    image += llvm::toHex(*field) + " ";
  }
  return image + '\n' + '\0';
}

bool is_cubin(const void* image) {
  return std::strncmp(static_cast<const char*>(image), ELFMAG, SELFMAG) == 0;
}

std::optional<Dossier> detach(const void* image) {
  const char* const text =
      static_cast<const char*>(image) + (is_cubin(image) ? cubin_size(image) : 0);
  llvm::StringRef fields = llvm::StringRef(text).split(kMarker).second;
  if (fields.empty()) return std::nullopt;
  Dossier dossier;
  for (auto* field : {&dossier.source, &dossier.nvrtc_version, &dossier.log, &dossier.directives}) {
    llvm::StringRef digits;
    std::tie(digits, fields) = fields.split(' ');
    if (!llvm::tryGetFromHex(digits, *field)) return std::nullopt;
  }
  return dossier;
}

}  // namespace cudouble
