#include <algorithm>
#include <array>
#include <bit>
#include <cmath>
#include <fstream>
#include <thread>
#include <vector>

#include "runtime/backends.h"
#include "runtime/cpu/jit.h"
#include "runtime/support/threads.h"
#include "tests/cpp/runtime/helpers.h"

namespace detfuse::runtime {
namespace {

using testing::Each;
using testing::HasSubstr;
using testing::Not;

/// A kernel that runs `body` for each %block, with its first argument in %data.
KernelSource kernel_of(const std::string& body, const std::string& declarations = "") {
  return {"kernel", declarations + R"(
define void @kernel(ptr %arguments, i64 %first, i64 %end) {
  %counter = alloca i64
  %data = load ptr, ptr %arguments
  store i64 %first, ptr %counter
  br label %loop
loop:
  %block = load i64, ptr %counter
)" + body + R"(
  %next = add i64 %block, 1
  store i64 %next, ptr %counter
  %more = icmp slt i64 %next, %end
  br i1 %more, label %loop, label %done
done:
  ret void
})"};
}

KernelSource adding(int amount) {
  return kernel_of(R"(
  %at = getelementptr i32, ptr %data, i64 %block
  %old = load i32, ptr %at
  %new = add i32 %old, )" +
                   std::to_string(amount) + "\n  store i32 %new, ptr %at");
}

/// x * x - (1 + 2^-22), on 16 lanes.
KernelSource squaring() {
  return kernel_of(R"(
  %x = load <16 x float>, ptr %data, align 4
  %one = insertelement <16 x float> undef, float 0x3FF0000040000000, i32 0
  %all = shufflevector <16 x float> %one, <16 x float> undef, <16 x i32> zeroinitializer
  %square = fmul <16 x float> %x, %x
  %rest = fsub <16 x float> %square, %all
  store <16 x float> %rest, ptr %data, align 4)");
}

void run(const LoadedKernel& kernel, void* data, int64_t blocks, double work = 0) {
  const uint64_t arguments[] = {reinterpret_cast<uint64_t>(data)};
  backend_for({}).launch(kernel, {.blocks = blocks, .arguments = arguments, .work = work}, {});
}

std::shared_ptr<const LoadedKernel> load(const KernelSource& source) {
  return backend_for({}).load({&source, 1}).kernels.at(0);
}

void expect_parallel_addition(int amount) {
  std::vector<int> counts(10'007);
  run(*load(adding(amount)), counts.data(), std::ssize(counts), 1e9);
  EXPECT_THAT(counts, Each(amount));
}

class Cpu : public testing::Test {
  ScopedCache disk_;
};

TEST_F(Cpu, RunsEachBlockOnceWhateverTheWork) {
  const auto kernel = load(adding(1));
  for (const int64_t blocks : {0, 1, 2, 3, 1001}) {
    for (const double work : {0.0, 1e9}) {
      std::vector<int> counts(blocks + 1);
      run(*kernel, counts.data(), blocks, work);
      EXPECT_EQ(std::ranges::count(counts, 1), blocks);
      EXPECT_EQ(counts.back(), 0);
    }
  }
}

TEST_F(Cpu, CompilesKernelsOfTheSameNameTogether) {
  const std::vector sources = {adding(10), adding(200), adding(3000)};
  int sum = 0;
  for (const auto& kernel : backend_for({}).load(sources).kernels) run(*kernel, &sum, 1);
  EXPECT_EQ(sum, 3210);
}

TEST_F(Cpu, LinksTheMathsAndCLibraries) {
  std::vector<double> values(1000, 0.5);
  run(*load(kernel_of(R"(
  %x = load double, ptr %data
  %y = call double @erf(double %x)
  %z = call double @llvm.exp.f64(double %y)
  %filled = call ptr @memset(ptr %data, i32 0, i64 8000)
  store double %z, ptr %data)",
                      "declare double @erf(double)\ndeclare double @llvm.exp.f64(double)\n"
                      "declare ptr @memset(ptr, i32, i64)")),
      values.data(), 1);
  EXPECT_DOUBLE_EQ(values.front(), std::exp(std::erf(0.5)));
  EXPECT_EQ(values.back(), 0);
}

TEST_F(Cpu, ReportsBadSourceAsABugAndGoesOnWorking) {
  EXPECT_ERROR(load({"kernel", "define nonsense"}), InternalError, "invalid LLVM IR for kernel");
  EXPECT_ERROR(load(kernel_of("%a = add i32 %b, 1\n%b = add i32 1, 1")), InternalError, "dominate");
  EXPECT_ERROR(load(kernel_of("call void @absent()", "declare void @absent()")), InternalError,
               "absent");
  expect_parallel_addition(4);
}

TEST_F(Cpu, TakesCallsFromSeveralNewThreadsAtOnce) {
  std::vector<std::jthread> threads;
  for (int i = 0; i < 4; ++i) threads.emplace_back(expect_parallel_addition, 50 + i % 2);
}

TEST_F(Cpu, CompilesAndRunsInAChildForkedAfterParallelWork) {
  expect_parallel_addition(5);
  EXPECT_TRUE(child_passed(start_child([] {
    expect_parallel_addition(5);
    expect_parallel_addition(6);
  })));
}

TEST_F(Cpu, AllocatesInAChildForkedWhileAnotherThreadDoes) {
  const std::jthread busy([](const std::stop_token& stop) {
    while (!stop.stop_requested()) backend_for({}).allocate(100, {});
  });
  for (int i = 0; i < 20; ++i) {
    ASSERT_TRUE(child_passed(start_child([] { backend_for({}).allocate(100, {}); })));
  }
}

TEST_F(Cpu, CompilesInAChildForkedWhileOtherThreadsDo) {
  const ScopedVariable no_disk("DETFUSE_CACHE_MB", "0");
  const auto check = [] {
    std::vector<std::jthread> busy;
    for (const int first : {1'000'000, 2'000'000}) {
      busy.emplace_back([first](const std::stop_token& stop) {
        for (int i = first; !stop.stop_requested(); ++i) load(adding(i));
      });
    }
    for (int i = 0; i < 10; ++i) {
      ASSERT_TRUE(child_passed(start_child([] { expect_parallel_addition(8); })));
    }
  };
  // The first forks then meet the JIT's own start.
  EXPECT_PASSES_AFRESH(check());
}

TEST_F(Cpu, KernelsThatNoOneHoldsAreCapped) {
  const auto bytes_of_code = [] {
    size_t bytes = 0;
    std::ifstream maps("/proc/self/maps");
    for (std::string line; std::getline(maps, line);) {
      size_t begin = 0;
      size_t end = 0;
      std::array<char, 5> access{};
      std::sscanf(line.c_str(), "%zx-%zx %4s", &begin, &end, access.data());
      if (access[2] == 'x') bytes += end - begin;
    }
    return bytes;
  };
  const ScopedVariable no_disk("DETFUSE_CACHE_MB", "0");
  cpu::Jit jit("");
  OneImage toolchain(jit, adding(1));
  KernelCache cache(toolchain, 8);
  std::vector<size_t> code{bytes_of_code()};
  for (int i = 1; i <= 200; ++i) {
    cache.load(std::vector<KernelSource>{{"kernel", std::to_string(i)}});
    if (i == 8 || i == 200) code.push_back(bytes_of_code());
  }
  EXPECT_GT(code[1], code[0]);
  EXPECT_EQ(code[2], code[1]);
}

TEST_F(Cpu, RunsInASecondProcessWithoutCompiling) {
  const KernelSource source = adding(77);
  for (const bool first : {true, false}) {
    EXPECT_TRUE(child_passed(start_child([&] {
      EXPECT_EQ(backend_for({}).load({&source, 1}).compiled, first);
      expect_parallel_addition(77);
    })));
  }
}

TEST(Jit, NeverContractsUnderAnyInstructionSet) {
  for (const char* isa : {"sse2", "sse4", "avx2", "avx512"}) {
    cpu::Jit jit(isa);
    std::array<float, 16> values;
    values.fill(std::nextafter(1.0F, 2.0F));
    run(*jit.link("kernel", jit.compile(squaring())), values.data(), 1);
    EXPECT_THAT(values, Each(0.0F)) << isa;
  }
}

TEST(Jit, NamesAnUnknownInstructionSet) {
  EXPECT_ERROR(cpu::Jit("mmx"), ArgumentError, "DETFUSE_CPU_ISA must be");
}

#ifdef __x86_64__
TEST(Jit, UsesVectorsOfExactlyTheTargetsWidth) {
  const bool avx2 = __builtin_cpu_supports("avx2");
  const bool avx512 = __builtin_cpu_supports("avx512bw");
  const int widest = avx512 ? 64 : (avx2 ? 32 : 16);
  for (const auto& [isa, limit] : {std::pair("sse2", 16), {"avx2", 32}, {"avx512", 64}, {"", 64}}) {
    SCOPED_TRACE(isa);
    const cpu::Jit jit(isa);
    const int bytes = std::min(limit, widest);
    EXPECT_EQ(jit.target().vector_bytes, bytes);
    const std::string assembly = jit.assembly(squaring());
    EXPECT_EQ(assembly.find("%zmm") != std::string::npos, bytes == 64);
    if (bytes == 32) {
      EXPECT_THAT(assembly, HasSubstr("%ymm"));
    }
    EXPECT_THAT(assembly, Not(HasSubstr("(%rsp)"))) << "variables must live in registers";
  }
}

TEST(Jit, UnderSse2EmitsNothingNewerAndHasItsOwnCacheKey) {
  cpu::Jit jit("sse2");
  EXPECT_FALSE(jit.target().converts_half);
  EXPECT_THAT(jit.assembly(squaring()), Not(HasSubstr("vmulps")));
  EXPECT_NE(jit.identity(), cpu::Jit("").identity());
}
#endif

}  // namespace
}  // namespace detfuse::runtime
