#include "csrc/saved/container.h"

#include <llvm/ADT/StringExtras.h>
#include <llvm/Support/CRC.h>
#include <llvm/Support/Endian.h>
#include <llvm/Support/MathExtras.h>

#include "csrc/saved/limits.h"

namespace detfuse::saved {
namespace {

namespace endian = llvm::support::endian;

constexpr std::string_view kMagic = "\211detfuse";
constexpr size_t kVersionAt = 8;
constexpr size_t kChecksumAt = 12;
constexpr size_t kSizeAt = 16;
constexpr size_t kSectionNameBytes = 8;
/// Also the size of a section's name and size together.
constexpr size_t kSectionAlignment = 16;

uint32_t checksum_of(std::string_view file) {
  return llvm::crc32(llvm::arrayRefFromStringRef(file.substr(kSizeAt)));
}

}  // namespace

std::string pack(const Contents& contents) {
  std::string file(kMagic);
  file.resize(kHeaderBytes);
  const auto add = [&](std::string_view name, std::string_view bytes) {
    const size_t start = file.size();
    const size_t end = llvm::alignTo(start + kSectionAlignment + bytes.size(), kSectionAlignment);
    require_at_most(end, kMaxFileBytes, "bytes");
    file.append(name).resize(start + kSectionAlignment);
    endian::write64le(&file[start + kSectionNameBytes], bytes.size());
    file.append(bytes).resize(end);
  };
  add("record", contents.record);
  add("about", contents.description);
  for (const std::string_view array : contents.arrays) add("array", array);
  if (!contents.kernels.empty()) add("kernels", contents.kernels);
  endian::write32le(&file[kVersionAt], kFileVersion);
  endian::write64le(&file[kSizeAt], file.size());
  endian::write32le(&file[kChecksumAt], checksum_of(file));
  return file;
}

uint64_t size_of_file(std::string_view start) {
  if (start.empty()) throw ArgumentError("the file is empty");
  if (!kMagic.starts_with(start.substr(0, kMagic.size()))) {
    throw ArgumentError("this is not a file that detfuse saved: it starts with " + excerpt(start));
  }
  if (start.size() < kHeaderBytes) throw ArgumentError("the file is cut short, within its header");
  const uint32_t version = endian::read32le(&start[kVersionAt]);
  if (version > kFileVersion) {
    throw ArgumentError("the file was saved by a newer detfuse: its format is " +
                        std::to_string(version) + ", and this one reads up to " +
                        std::to_string(kFileVersion));
  }
  if (version == 0) damaged("its format is 0");
  const uint64_t stated = endian::read64le(&start[kSizeAt]);
  require_at_most(stated, kMaxFileBytes, "bytes");
  if (stated < kHeaderBytes) damaged("its size is less than its header's");
  return stated;
}

void check_header(std::string_view start, uint64_t size) {
  const uint64_t stated = size_of_file(start);
  if (size != stated) {
    throw ArgumentError(
        std::string(size < stated ? "the file is cut short" : "the file is damaged") + ": it has " +
        std::to_string(size) + " bytes, but was saved with " + std::to_string(stated));
  }
}

Contents unpack(std::string_view bytes, std::shared_ptr<void> owner) {
  check_header(bytes.substr(0, kHeaderBytes), bytes.size());
  if (endian::read32le(&bytes[kChecksumAt]) != checksum_of(bytes)) {
    throw ArgumentError("the file is damaged: its checksum does not match");
  }
  Contents contents{.owner = std::move(owner)};
  for (llvm::StringRef rest = bytes.substr(kHeaderBytes); !rest.empty();) {
    if (rest.size() < kSectionAlignment) damaged("it ends within a section");
    const llvm::StringRef name = rest.take_front(kSectionNameBytes).rtrim('\0');
    const uint64_t size = endian::read64le(rest.data() + kSectionNameBytes);
    rest = rest.drop_front(kSectionAlignment);
    if (size > rest.size()) damaged("it ends within a section");
    const std::string_view section = rest.take_front(size);
    rest = rest.substr(llvm::alignTo(size, kSectionAlignment));
    if (name == "record") contents.record = section;
    if (name == "about") contents.description = section;
    if (name == "array") contents.arrays.push_back(section);
    if (name == "kernels") contents.kernels = section;
    require_at_most(contents.arrays.size(), kMaxParameters, "captured arrays");
  }
  return contents;
}

}  // namespace detfuse::saved
