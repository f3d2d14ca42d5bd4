#include "runtime/compiler.h"

#include <gmock/gmock.h>
#include <gtest/gtest.h>

#include <filesystem>

#include "support/tiny_kernel.h"
#include "tilery/error.h"

namespace tilery::test {
namespace {

using testing::AllOf;
using testing::HasSubstr;
using testing::Not;
using testing::ThrowsMessage;

KernelSource source_of(const std::string& text) { return {.name = "kernel", .text = text, .arch = "sm_90a"}; }

TEST(Compiler, GivesTheCubinThePtxAndTheReportEveryTime) {
  for (int time = 0; time < 2; ++time) {
    const CompiledKernel kernel = compile(tiny_kernel());
    EXPECT_TRUE(kernel.cubin.starts_with("\177ELF"));
    EXPECT_THAT(kernel.ptx, AllOf(HasSubstr(".target sm_90a"), HasSubstr(".entry tiny")));
    EXPECT_THAT(kernel.log, AllOf(HasSubstr("registers"), HasSubstr("0 bytes spill stores")));
    EXPECT_EQ((kernel.ptx + kernel.log).find('\0'), std::string::npos);
  }
}

TEST(Compiler, AddsLineInfoOnlyOnRequest) {
  EXPECT_THAT(compile(tiny_kernel()).ptx, Not(HasSubstr(".loc")));
  EXPECT_THAT(compile(tiny_kernel(), true).ptx, HasSubstr(".loc"));
}

TEST(Compiler, DoesNotFuseMultiplyAndAdd) {
  const auto kernel = compile(source_of(R"(extern "C" __global__ void kernel(float* x) { *x = x[1] * x[2] + x[3]; })"));
  EXPECT_THAT(kernel.ptx, AllOf(HasSubstr("mul.rn.f32"), Not(HasSubstr("fma"))));
}

TEST(Compiler, ServesTheEmbeddedHeaders) {
  const KernelSource source = source_of(R"(
    #include "ptx/tensor_map.h"
    #include "tilery/enums.h"
    #include "tilery/enums.h"
    static_assert(sizeof(tilery::TensorMap) == 128 && tilery::bf16 == tilery::DType::bf16);
  )");
  EXPECT_NO_THROW(compile(source));
}

TEST(Compiler, ErrorsCarryTheLog) {
  struct Case {
    KernelSource source;
    const char* message;
  };
  for (const Case& test : {
           Case{source_of("__device__ int value = undeclared;"), "\"undeclared\" is undefined"},
           Case{source_of("#include \"absent.h\""), "absent.h"},
           Case{source_of("int unmarked() { return 0; }"), "host function"},
           Case{{.name = "kernel", .text = "", .arch = "sm_1"}, "gpu-architecture"},
       }) {
    EXPECT_THAT([&] { compile(test.source); },
                ThrowsMessage<Error>(AllOf(HasSubstr("kernel for " + test.source.arch), HasSubstr(test.message))));
  }
}

TEST(Compiler, ServesVoltaOrNamesTheVersionThatDoes) {
  KernelSource source = tiny_kernel();
  source.arch = "sm_70";
  if (nvrtc_info().major == 12) {
    EXPECT_THAT(compile(source).ptx, HasSubstr(".target sm_70"));
    return;
  }
  EXPECT_THAT([&] { compile(source); },
              ThrowsMessage<Unavailable>(
                  AllOf(HasSubstr("needs an NVRTC 12"), HasSubstr("tilery[cu12]"), HasSubstr("TILERY_NVRTC"))));
}

TEST(Compiler, NamesItsLibrary) {
  const NvrtcInfo info = nvrtc_info();
  EXPECT_GE(info.major, 12);
  EXPECT_TRUE(std::filesystem::is_regular_file(info.path));
}

}  // namespace
}  // namespace tilery::test
