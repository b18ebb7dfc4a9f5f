#include "csrc/saved/compression.h"

#define ZLIB_CONST
#include <llvm/ADT/ScopeExit.h>
#include <zlib.h>

#include <new>
#include <vector>

#include "csrc/saved/limits.h"

namespace detfuse::saved {

std::string deflated(std::string_view bytes) {
  uLongf size = compressBound(bytes.size());
  std::string stream(size, '\0');
  if (compress(reinterpret_cast<Bytef*>(stream.data()), &size,
               reinterpret_cast<const Bytef*>(bytes.data()), bytes.size()) != Z_OK) {
    throw std::bad_alloc();
  }
  stream.resize(size);
  return stream;
}

std::string inflated(std::string_view stream, size_t most, std::string_view what) {
  require_at_most(stream.size(), kMaxFileBytes, what);
  z_stream state{};
  state.next_in = reinterpret_cast<const Bytef*>(stream.data());
  state.avail_in = static_cast<uInt>(stream.size());
  if (inflateInit(&state) != Z_OK) throw std::bad_alloc();
  const auto end = llvm::make_scope_exit([&] { inflateEnd(&state); });

  std::string bytes;
  std::vector<char> piece(64 << 10);
  for (int status = Z_OK; status != Z_STREAM_END;) {
    state.next_out = reinterpret_cast<Bytef*>(piece.data());
    state.avail_out = static_cast<uInt>(piece.size());
    status = inflate(&state, Z_NO_FLUSH);
    if (status == Z_BUF_ERROR) damaged("it is cut short");
    if (status != Z_OK && status != Z_STREAM_END) damaged("it does not inflate");
    require_at_most(state.total_out, most, what);
    bytes.append(piece.data(), piece.size() - state.avail_out);
  }
  return bytes;
}

}  // namespace detfuse::saved
