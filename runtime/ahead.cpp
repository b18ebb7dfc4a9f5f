#include "runtime/ahead.h"

#include <llvm/ADT/StringExtras.h>

#include <list>

#include "ir/support/interrupt.h"
#include "runtime/cache/kernel_cache.h"

namespace detfuse::runtime {
namespace {

using scheduler::Counts;

/// The distinct kernels of all that calls on `machine` can choose.
std::vector<KernelSource> sources_of(const Compilable& source, llvm::ArrayRef<Form> forms,
                                     const Machine& machine) {
  std::vector<KernelSource> sources;
  std::set<std::string> keys;
  for (const Counts counts : {Counts::Read, Counts::Kept, Counts::Padded}) {
    if (!source.allows(counts, machine.platform)) continue;
    for (const Form& form : forms) {
      ir::poll_interrupt();
      Executable executable = source.build(form, machine, counts);
      for (KernelSource& kernel : executable.sources) {
        if (keys.insert(KernelArchive::key_for(kernel)).second)
          sources.push_back(std::move(kernel));
      }
    }
  }
  return sources;
}

}  // namespace

std::string compile_ahead(const Compilable& source, const Variant& example,
                          std::span<const std::string> targets) {
  // A bad name is refused before any work is done, and two names of one target count once.
  std::map<std::string, std::pair<const Platform*, CrossCompiler>> compilers;
  for (const std::string& name : targets) {
    auto found = cross_compiler_named(name);
    const std::string target = found.second.kind.target;
    compilers.emplace(target, std::move(found));
  }

  const std::vector<Form> forms = forms_around(example, source.program, source.likely_sizes);
  KernelArchive archive{example, {}};
  std::list<std::vector<std::string>> images;
  for (const auto& [platform, cross] : llvm::make_second_range(compilers)) {
    const std::vector<KernelSource> sources = sources_of(source, forms, {*platform, cross.target});
    images.push_back(images_of(*cross.compiler, sources));
    archive.shelves.push_back({cross.kind, {}});
    for (const auto [kernel, image] : llvm::zip(sources, images.back()))
      archive.shelves.back().images.emplace(KernelArchive::key_for(kernel), image);
  }
  return archive.encode();
}

StoredKernels::StoredKernels(const Compilable& source, std::shared_ptr<const std::string> bytes)
    : source_(source), bytes_(std::move(bytes)), archive_(KernelArchive::decode(*bytes_)) {
  if (archive_ && is_variant_of(archive_->example, source.program))
    forms_ = forms_around(archive_->example, source.program, source.likely_sizes);
}

std::optional<Choice> StoredKernels::choose(Arguments arguments, const Variant& wanted,
                                            const Backend& backend, Counts counts,
                                            codegen::IndexWidth least) {
  const auto found = shelf_for(backend);
  if (!found) return std::nullopt;
  const Shelf* const shelf = found->first;
  const Machine machine{backend.platform(), found->second};
  for (const Form& form : forms_) {
    if (form.width < least || !form.serves(arguments, wanted)) continue;
    const auto& [executable, images] = executables_.get({shelf, &form, counts}, [&] {
      Stored stored{source_.build(form, machine, counts), {}};
      for (const KernelSource& kernel : stored.executable.sources) {
        const auto image = shelf->images.find(KernelArchive::key_for(kernel));
        if (image == shelf->images.end()) break;
        stored.images.push_back(image->second);
      }
      return stored;
    });
    // The archive is of another program or build, whose later forms would be slower at best.
    if (images.size() != executable.sources.size()) break;
    Choice choice{&executable, evaluate(executable.tape, arguments), &images};
    if (executable.fits(choice.values)) return choice;
  }
  return std::nullopt;
}

Backend::LoadedKernels StoredKernels::link(const Choice& choice, Backend& backend) {
  Backend::LoadedKernels loaded;
  for (size_t i = 0; i < choice.images->size(); ++i) {
    const llvm::StringRef image = (*choice.images)[i];
    loaded.kernels.push_back(linked_.get({image.data(), &backend}, [&] {
      return backend.link(choice.executable->sources[i].name, image.str());
    }));
  }
  return loaded;
}

std::string StoredKernels::why_unused(const Backend& backend) const {
  if (bytes_->empty()) return "they are used only with trust_kernels";
  if (!archive_) return "they are from another version of detfuse";
  if (shelf_for(backend)) {
    return "they are for other types, for other numbers that shape the graph, or for sizes that "
           "broadcast in another way; or they are from another build of detfuse";
  }
  std::vector<std::string> kinds;
  for (const Shelf& shelf : archive_->shelves) {
    kinds.push_back(shelf.kind.target);
    if (backend.target_for({shelf.kind.target, 0}))
      kinds.back() += " with a driver of CUDA " + std::to_string(shelf.kind.version) + " or later";
  }
  return "they are for " + llvm::join(kinds, ", ") + ", and the device is " +
         backend.target().name();
}

auto StoredKernels::shelf_for(const Backend& backend) const
    -> std::optional<std::pair<const Shelf*, Target>> {
  if (!archive_) return std::nullopt;
  for (const Shelf& shelf : llvm::reverse(archive_->shelves)) {
    if (const auto target = backend.target_for(shelf.kind)) return {{&shelf, *target}};
  }
  return std::nullopt;
}

}  // namespace detfuse::runtime
