#pragma once

#include <optional>
#include <string>

namespace cudouble {

/// What the double needs to know of a compilation. The wrapper of NVRTC appends it to each image,
/// so it reaches cuModuleLoadData by whatever way the image does, a disk cache included.
struct Dossier {
  std::string source;
  /// "13.0".
  std::string nvrtc_version;
  /// With ptxas's report.
  std::string log;
  /// The PTX lines that start with a dot: its target, and each kernel's name and launch bounds.
  std::string directives;
};

/// `image` is a cubin, or PTX without its terminator. The result is still valid as such.
std::string attach(std::string image, const Dossier& dossier);

bool is_cubin(const void* image);
/// Nothing if `image` did not come from `attach`.
std::optional<Dossier> detach(const void* image);

}  // namespace cudouble
