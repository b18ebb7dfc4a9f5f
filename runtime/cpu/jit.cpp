#include "runtime/cpu/jit.h"

#include <llvm/AsmParser/Parser.h>
#include <llvm/Config/llvm-config.h>
#include <llvm/ExecutionEngine/Orc/ExecutionUtils.h>
#include <llvm/ExecutionEngine/Orc/LLJIT.h>
#include <llvm/ExecutionEngine/Orc/ObjectLinkingLayer.h>
#include <llvm/IR/Dominators.h>
#include <llvm/IR/Instructions.h>
#include <llvm/IR/LegacyPassManager.h>
#include <llvm/IR/Verifier.h>
#include <llvm/Support/Process.h>
#include <llvm/Support/SourceMgr.h>
#include <llvm/Support/TargetSelect.h>
#include <llvm/Target/TargetMachine.h>
#include <llvm/Transforms/Utils/PromoteMemToReg.h>

#include <fstream>

#include "ir/support/error.h"
#include "runtime/support/threads.h"

namespace detfuse::runtime::cpu {
namespace {

namespace orc = llvm::orc;

/// Part of every cache key: raise it when `compile` would give another object for the same source.
constexpr int kRevision = 1;

#if LLVM_VERSION_MAJOR < 18
constexpr auto kObjectFile = llvm::CGFT_ObjectFile;
constexpr auto kAssemblyFile = llvm::CGFT_AssemblyFile;
#else
constexpr auto kObjectFile = llvm::CodeGenFileType::ObjectFile;
constexpr auto kAssemblyFile = llvm::CodeGenFileType::AssemblyFile;
#endif

void check(llvm::Error error) {
  if (error) internal_error("LLVM: " + llvm::toString(std::move(error)));
}

template <typename T>
T checked(llvm::Expected<T> value) {
  check(value.takeError());
  return std::move(*value);
}

/// The features that `isa_limit` turns off. LLVM also drops all that build on them.
std::vector<std::string> features_beyond(std::string_view isa_limit) {
  if (isa_limit.empty() || isa_limit == "avx512") return {};
  if (isa_limit == "avx2") return {"avx512f"};
  if (isa_limit == "sse4") return {"avx512f", "avx2", "f16c", "avx"};
  if (isa_limit == "sse2") return {"avx512f", "avx2", "f16c", "sse3"};
  throw ArgumentError("DETFUSE_CPU_ISA must be sse2, sse4, avx2 or avx512, got '" +
                      std::string(isa_limit) + "'");
}

/// With a `level`, it has nothing of the host's but the architecture.
orc::JITTargetMachineBuilder describe_host(std::string_view isa_limit,
                                           const Level* level = nullptr) {
  [[maybe_unused]] static const bool initialised =
      !llvm::InitializeNativeTarget() && !llvm::InitializeNativeTargetAsmPrinter();
  auto host = checked(orc::JITTargetMachineBuilder::detectHost());
  if (level) host.setCPU(level->cpu).setFeatures("");
  host.getOptions().AllowFPOpFusion = llvm::FPOpFusion::Strict;
  // JITLink keeps an object's sections together, so constants can be addressed relative to code.
  host.setRelocationModel(llvm::Reloc::PIC_).setCodeModel(llvm::CodeModel::Small);
  for (const std::string& feature : features_beyond(isa_limit)) {
    if (host.getTargetTriple().isX86()) host.getFeatures().AddFeature(feature, false);
  }
  // Without this, LLVM gathers with a branch for each lane on AMD's CPUs and on those it does not
  // know.
  if (host.getTargetTriple().isX86()) host.getFeatures().AddFeature("fast-gather");
  return host;
}

/// As Linux describes them for the first CPU. The C library may give a whole socket's instead.
Target::Caches host_caches() {
  Target::Caches caches;
  for (int index = 0;; ++index) {
    const std::string folder = "/sys/devices/system/cpu/cpu0/cache/index" + std::to_string(index);
    int level = 0;
    int64_t kibibytes = 0;
    if (!(std::ifstream(folder + "/level") >> level) ||
        !(std::ifstream(folder + "/size") >> kibibytes) || kibibytes <= 0)
      return caches;
    if (level == 2) caches.core_bytes = kibibytes << 10;
    if (level >= 2) caches.last_bytes = kibibytes << 10;
  }
}

bool has_feature(const orc::JITTargetMachineBuilder& host, const std::string& feature) {
  const std::vector<std::string>& features = host.getFeatures().getFeatures();
  return llvm::is_contained(features, "+" + feature) &&
         !llvm::is_contained(features, "-" + feature);
}

Target target_of(const orc::JITTargetMachineBuilder& host) {
  Target target = target_with([&](const std::string& name) { return has_feature(host, name); });
  target.caches = host_caches();
  return target;
}

std::string identity_of(const orc::JITTargetMachineBuilder& host) {
  // The name alone would not do: LLVM calls every CPU that is newer than itself "generic".
  return "LLVM " LLVM_VERSION_STRING " revision " + std::to_string(kRevision) + " " +
         host.getTargetTriple().str() + " " + host.getCPU() + " " + host.getFeatures().getString();
}

std::unique_ptr<llvm::Module> parse(const KernelSource& source, llvm::LLVMContext& context) {
#if LLVM_VERSION_MAJOR < 15
  context.enableOpaquePointers();
#endif
  std::string problems;
  llvm::raw_string_ostream out(problems);
  llvm::SMDiagnostic diagnostic;
  auto module = llvm::parseAssemblyString(source.text, diagnostic, context);
  if (!module) diagnostic.print(nullptr, out, /*ShowColors=*/false);
  if (!module || llvm::verifyModule(*module, &out)) {
    internal_error("invalid LLVM IR for " + source.name + ":\n" + out.str());
  }
  return module;
}

void promote_variables(llvm::Function& function) {
  llvm::SmallVector<llvm::AllocaInst*> variables;
  for (llvm::Instruction& instruction : function.getEntryBlock()) {
    auto* variable = llvm::dyn_cast<llvm::AllocaInst>(&instruction);
    if (variable && llvm::isAllocaPromotable(variable)) variables.push_back(variable);
  }
  llvm::DominatorTree dominators(function);
  llvm::PromoteMemToReg(variables, dominators);
}

std::string emit(orc::JITTargetMachineBuilder host, const KernelSource& source,
                 llvm::CodeGenFileType format) {
  const ForkDelay delay;
  // Neither a context nor a target machine may be shared between threads.
  llvm::LLVMContext context;
  const auto machine = checked(host.createTargetMachine());
  const std::unique_ptr<llvm::Module> module = parse(source, context);
  module->setDataLayout(machine->createDataLayout());
  for (llvm::Function& function : *module) {
    if (function.isDeclaration()) continue;
    function.setDoesNotThrow();
    // LLVM's tuning for most AVX-512 CPUs prefers halves; the scheduler has chosen the width.
    function.addFnAttr("prefer-vector-width", "512");
    promote_variables(function);
  }

  llvm::SmallString<0> bytes;
  llvm::raw_svector_ostream out(bytes);
  llvm::legacy::PassManager passes;
  ensure(!machine->addPassesToEmitFile(passes, out, nullptr, format), "LLVM cannot emit host code");
  passes.run(*module);
  return std::string(bytes);
}

class LevelCompiler final : public Compiler {
 public:
  explicit LevelCompiler(const Level& level) : machine_(describe_host("", &level)) {}

  std::string identity() override { return identity_of(machine_); }
  std::string compile(const KernelSource& source) override {
    return emit(machine_, source, kObjectFile);
  }

 private:
  orc::JITTargetMachineBuilder machine_;
};

/// LLVM's manager unmaps an object only if it has an action to run first, so each is given one.
class UnmappingManager final : public llvm::jitlink::InProcessMemoryManager {
 public:
  UnmappingManager() : InProcessMemoryManager(llvm::sys::Process::getPageSizeEstimate()) {}

  using InProcessMemoryManager::allocate;
  void allocate(const llvm::jitlink::JITLinkDylib* library, llvm::jitlink::LinkGraph& graph,
                OnAllocatedFunction on_allocated) override {
    using namespace orc::shared;
    const auto nothing = +[](const char* arguments, size_t size) {
      return WrapperFunction<SPSError()>::handle(
                 arguments, size, []() -> llvm::Error { return llvm::Error::success(); })
          .release();
    };
    const auto address = orc::ExecutorAddr::fromPtr(nothing);
    graph.allocActions().push_back(
        {{}, checked(WrapperFunctionCall::Create<SPSArgList<>>(address))});
    InProcessMemoryManager::allocate(library, graph, std::move(on_allocated));
  }
};

/// Links objects into this process, each as a library of its own so that names may repeat.
class Linker {
 public:
  explicit Linker(const orc::JITTargetMachineBuilder& host)
      : jit_(checked(orc::LLJITBuilder()
                         .setJITTargetMachineBuilder(host)
                         .setObjectLinkingLayerCreator(make_linking_layer)
                         .create())),
        system_(session().createBareJITDylib("system")) {
    // libm's dependencies are searched too, which gives memcpy and its kin.
    system_.addGenerator(checked(orc::DynamicLibrarySearchGenerator::Load("libm.so.6", '\0')));
    // Such errors also fail the look-up that caused them, and are thrown from there.
    session().setErrorReporter([this](llvm::Error error) { log_ = toString(std::move(error)); });
  }

  std::shared_ptr<const LoadedKernel> link(const std::string& name, const std::string& object) {
    const auto kernel = std::make_shared<Kernel>(*this);
    const std::lock_guard lock(mutex_);
    orc::JITDylib& library = session().createBareJITDylib(std::to_string(libraries_++));
    kernel->library = &library;
    library.addToLinkOrder(system_);
    check(jit_->addObjectFile(library, llvm::MemoryBuffer::getMemBufferCopy(object, name)));
    auto symbol = jit_->lookup(library, name);
    if (!symbol) {
      internal_error("cannot link " + name + ": " + toString(symbol.takeError()) + "\n" +
                     std::exchange(log_, {}));
    }
#if LLVM_VERSION_MAJOR < 15
    kernel->entry = llvm::jitTargetAddressToFunction<NativeKernel::Entry>(symbol->getAddress());
#else
    kernel->entry = symbol->toPtr<NativeKernel::Entry>();
#endif
    return kernel;
  }

 private:
  struct Kernel final : NativeKernel {
    explicit Kernel(Linker& owner) : linker(owner) {}
    ~Kernel() override {
      const std::lock_guard lock(linker.mutex_);
      if (library) llvm::consumeError(linker.session().removeJITDylib(*library));
    }
    Linker& linker;
    orc::JITDylib* library = nullptr;
  };

  static constexpr auto make_linking_layer =
      [](orc::ExecutionSession& session,
         const auto&...) -> llvm::Expected<std::unique_ptr<orc::ObjectLayer>> {
    return std::make_unique<orc::ObjectLinkingLayer>(session, std::make_unique<UnmappingManager>());
  };

  orc::ExecutionSession& session() { return jit_->getExecutionSession(); }

  ForkSafeMutex mutex_;
  std::string log_;
  uint64_t libraries_ = 0;
  std::unique_ptr<orc::LLJIT> jit_;
  orc::JITDylib& system_;
};

}  // namespace

struct Jit::State {
  explicit State(std::string_view isa_limit) : host(describe_host(isa_limit)), linker(host) {}
  orc::JITTargetMachineBuilder host;
  Linker linker;
};

HostCpu host_cpu() {
  orc::JITTargetMachineBuilder host = describe_host("");
  HostCpu cpu{host.getCPU()};
  for (const std::string& feature : host.getFeatures().getFeatures()) {
    if (feature.starts_with('+')) cpu.features.push_back(feature.substr(1));
  }
  llvm::sort(cpu.features);
  return cpu;
}

CrossCompiler compiler_for(const Level& level) {
  const ForkDelay delay;
  return {{level.name, kRevision}, level.target(), std::make_unique<LevelCompiler>(level)};
}

Jit::Jit(std::string_view isa_limit)
    : state_(std::make_unique<State>(isa_limit)), target_(target_of(state_->host)) {}

Jit::~Jit() = default;

std::optional<Target> Jit::target_for(const ImageKind& kind) const {
  const auto has = [this](const std::string& name) { return has_feature(state_->host, name); };
  for (const Level& level : levels()) {
    if (level.name == kind.target && kind.version == kRevision && llvm::all_of(level.features, has))
      return level.target();
  }
  return std::nullopt;
}

std::string Jit::identity() { return identity_of(state_->host); }

std::string Jit::compile(const KernelSource& source) {
  return emit(state_->host, source, kObjectFile);
}

std::string Jit::assembly(const KernelSource& source) const {
  return emit(state_->host, source, kAssemblyFile);
}

std::shared_ptr<const LoadedKernel> Jit::link(const std::string& name, const std::string& image) {
  return state_->linker.link(name, image);
}

}  // namespace detfuse::runtime::cpu
