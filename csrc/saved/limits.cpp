#include "csrc/saved/limits.h"

#include <llvm/Support/raw_ostream.h>

namespace detfuse::saved {

void damaged(std::string_view why) {
  throw ArgumentError("the saved function is damaged, or needs a newer detfuse: " +
                      std::string(why));
}

std::string past_limit(size_t most, std::string_view what) {
  return "the saved function is damaged, or past a limit: it has over " + std::to_string(most) +
         " " + std::string(what);
}

std::string excerpt(std::string_view text) {
  constexpr size_t kShown = 40;
  std::string shown;
  llvm::raw_string_ostream out(shown);
  out << '"';
  out.write_escaped(text.substr(0, kShown), /*UseHexEscapes=*/true);
  out << (text.size() > kShown ? "\"..." : "\"");
  return out.str();
}

}  // namespace detfuse::saved
