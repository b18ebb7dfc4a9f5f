#include "runtime/compile/kernel_archive.h"

#include <llvm/Support/DataExtractor.h>
#include <llvm/Support/LEB128.h>
#include <llvm/Support/raw_ostream.h>

#include "ir/support/error.h"
#include "runtime/cache/kernel_cache.h"

namespace detfuse::runtime {
namespace {

/// The number after the version rises when the bytes that follow change within one version.
constexpr llvm::StringLiteral kFirstLine = "detfuse " DETFUSE_VERSION " kernels 1\n";

}  // namespace

std::string KernelArchive::key_for(const KernelSource& source) { return key_of("", source); }

std::string KernelArchive::encode() const {
  std::string bytes = kFirstLine.str();
  llvm::raw_string_ostream out(bytes);
  const auto number = [&](auto value) { llvm::encodeSLEB128(static_cast<int64_t>(value), out); };
  const auto text = [&](llvm::StringRef value) {
    number(value.size());
    out << value;
  };

  number(example.layouts.size());
  for (const scheduler::Layout& layout : example.layouts) {
    number(layout.order.size());
    llvm::for_each(layout.order, number);
    number(layout.unit_axis);
  }
  number(example.constants.size());
  for (const auto& [symbol, size] : example.constants) {
    number(symbol.parameter);
    number(symbol.axis);
    number(size);
  }
  number(shelves.size());
  for (const Shelf& shelf : shelves) {
    text(shelf.kind.target);
    number(shelf.kind.version);
    number(shelf.images.size());
    for (const auto& [key, image] : shelf.images) {
      text(key);
      text(image);
    }
  }
  out.flush();
  return bytes;
}

std::optional<KernelArchive> KernelArchive::decode(llvm::StringRef bytes) {
  if (!bytes.consume_front(kFirstLine)) return std::nullopt;
  llvm::DataExtractor data(bytes, /*IsLittleEndian=*/true, /*AddressSize=*/8);
  // After its first failure, this gives zeros and empty strings.
  llvm::DataExtractor::Cursor cursor(0);
  const auto number = [&] { return data.getSLEB128(cursor); };
  const auto small = [&] { return static_cast<int>(number()); };
  const auto text = [&] { return data.getBytes(cursor, number()); };
  const auto repeat = [&](auto read) {
    for (int64_t left = number(); left > 0 && cursor; --left) read();
  };

  KernelArchive archive;
  repeat([&] {
    scheduler::Layout& layout = archive.example.layouts.emplace_back();
    repeat([&] { layout.order.push_back(static_cast<uint8_t>(number())); });
    layout.unit_axis = small();
  });
  repeat([&] {
    const ir::SymbolRef symbol{small(), ir::SymbolRef::Field::Size, small()};
    archive.example.constants.emplace_back(symbol, number());
  });
  repeat([&] {
    Shelf& shelf = archive.shelves.emplace_back();
    shelf.kind = {text().str(), small()};
    repeat([&] {
      std::string key = text().str();
      shelf.images.emplace(std::move(key), text());
    });
  });
  if (llvm::errorToBool(cursor.takeError()) || !data.eof(cursor))
    throw ArgumentError("the kernels that were compiled ahead are damaged");
  return archive;
}

}  // namespace detfuse::runtime
