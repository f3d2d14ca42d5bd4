// What a fake cannot show: that NVIDIA's driver accepts our calls. Skipped unless GPU 0 is a Hopper.
#include <gmock/gmock.h>
#include <gtest/gtest.h>

#include <chrono>
#include <set>
#include <thread>

#include "../support/scratch.h"
#include "runtime/compiler.h"
#include "runtime/cuda_scopes.h"
#include "runtime/driver.h"
#include "runtime/machine.h"

namespace tilery::test {
namespace {

using testing::Each;

constexpr unsigned ctas = 16;
constexpr std::size_t result_bytes = ctas * sizeof(unsigned);

/// Each CTA reports the size of its cluster, by way of the last byte of its shared memory.
KernelSource cluster_size_kernel(const std::string& name) {
  return {.name = name,
          .text = R"(extern "C" __global__ void )" + name + R"((unsigned* sizes) {
    extern __shared__ volatile unsigned char shared[];
    unsigned cluster_ctas, shared_bytes;
    asm("mov.u32 %0, %%cluster_nctarank;" : "=r"(cluster_ctas));
    asm("mov.u32 %0, %%dynamic_smem_size;" : "=r"(shared_bytes));
    shared[shared_bytes - 1] = cluster_ctas;
    asm volatile("griddepcontrol.wait;" ::: "memory");
    sizes[blockIdx.x] = shared[shared_bytes - 1];
  })",
          .arch = "sm_90a"};
}

class RealDriver : public testing::Test {
 protected:
  void SetUp() override {
    const MachineInfo machine = machine_info();
    if (machine.gpus.empty() || machine.gpus[0].capability != 90) GTEST_SKIP() << "needs a Hopper GPU";
    driver = driver_for(Device::cuda());
  }

  [[nodiscard]] LaunchShape shape(unsigned cluster_ctas) const {
    return {.ctas = ctas,
            .cluster_ctas = cluster_ctas,
            .shared_bytes = static_cast<unsigned>(driver->gpu().shared_bytes_per_cta)};
  }

  void launch(Kernel kernel, unsigned cluster_ctas, void* sizes, Stream stream = nullptr) const {
    driver->launch(kernel, shape(cluster_ctas), std::as_bytes(std::span(&sizes, 1)), stream, {});
  }

  [[nodiscard]] std::vector<unsigned> read(const DeviceBuffer& buffer) const {
    std::vector<unsigned> sizes(ctas);
    driver->copy(sizes.data(), buffer.data(), result_bytes);
    return sizes;
  }

  Scratch scratch;
  std::shared_ptr<Driver> driver;
};

TEST(RealDriverKernel, Compiles) { EXPECT_NO_THROW(compile(cluster_size_kernel("kernel"))); }

TEST_F(RealDriver, LaunchesClustersWithAllSharedMemory) {
  const Kernel kernel = driver->load(cluster_size_kernel("launched"));
  const DeviceBuffer sizes(*driver, result_bytes);
  for (const int cluster_ctas : {1, 2, 4, 8}) {
    launch(kernel, cluster_ctas, sizes.data());
    EXPECT_THAT(read(sizes), Each(cluster_ctas));
    EXPECT_THAT(driver->resident_clusters(kernel, shape(cluster_ctas)),
                testing::AllOf(testing::Gt(0), testing::Le(driver->gpu().sm_count / cluster_ctas)));
  }
}

TEST_F(RealDriver, AColdCallCanBeCaptured) {
  const DeviceBuffer sizes(*driver, result_bytes);
  const auto enqueue = [&](Stream stream) {
    const Kernel kernel = driver->load(cluster_size_kernel("captured"));
    driver->resident_clusters(kernel, shape(2));
    const DeviceBuffer workspace(*driver, result_bytes, stream);
    launch(kernel, 1, workspace.data(), stream);
    launch(kernel, 2, sizes.data(), stream);
  };
  EXPECT_THAT(driver->time_us(enqueue, 3), testing::AllOf(testing::SizeIs(3), Each(testing::Gt(0))));
  EXPECT_THAT(read(sizes), Each(2));
}

TEST_F(RealDriver, GraphsHaveCountersOfTheirOwnAndGiveThemBack) {
  const Kernel kernel = driver->load(cluster_size_kernel("counted"));
  const DeviceBuffer sizes(*driver, result_bytes);
  constexpr std::size_t graphs = 200;
  std::set<std::uint32_t*> blocks;
  for (std::size_t graph = 0; graph < graphs; ++graph) {
    const auto enqueue = [&](Stream stream) {
      driver->reserve_counters();
      std::uint32_t* const block = driver->counters(stream, Driver::counter_count);
      blocks.insert(block);
      launch(kernel, 1, sizes.data(), stream);
    };
    driver->time_us(enqueue, 1);
    std::this_thread::sleep_for(std::chrono::milliseconds(1));  // They come back on a thread of the driver.
  }
  EXPECT_LT(blocks.size(), graphs / 2);

  std::vector<std::uint32_t> values(Driver::counter_count, 1);
  driver->copy(values.data(), *blocks.begin(), std::span(values).size_bytes());
  EXPECT_THAT(values, Each(0));
}

TEST_F(RealDriver, DefaultStreamsHaveCountersOfTheirOwn) {
  std::set blocks{driver->counters(nullptr, Driver::counter_count),
                  driver->counters(CU_STREAM_LEGACY, Driver::counter_count),
                  driver->counters(CU_STREAM_PER_THREAD, Driver::counter_count)};
  std::jthread([&] { blocks.insert(driver->counters(CU_STREAM_PER_THREAD, Driver::counter_count)); }).join();
  EXPECT_EQ(blocks.size(), 3);
}

// The driver gives these streams the same few handles.
TEST_F(RealDriver, BranchesOnShortLivedStreamsHaveCountersOfTheirOwn) {
  const CudaFunction<decltype(cuStreamWaitEvent)> wait_for{"cuStreamWaitEvent"};
  const Kernel kernel = driver->load(cluster_size_kernel("forked"));
  const DeviceBuffer sizes(*driver, result_bytes);
  constexpr std::size_t branches = 8;
  std::set<std::uint32_t*> blocks;
  const auto enqueue = [&](Stream origin) {
    const Owned<CUevent> fork = create_event();
    const Owned<CUevent> join = create_event();
    cuda().record_event(fork.get(), origin);
    for (std::size_t i = 0; i < branches; ++i) {
      const Owned<CUstream> branch = create_stream();
      wait_for(branch.get(), fork.get(), 0);
      blocks.insert(driver->counters(branch.get(), Driver::counter_count));
      launch(kernel, 1, sizes.data(), branch.get());
      cuda().record_event(join.get(), branch.get());
      wait_for(origin, join.get(), 0);
    }
  };
  driver->time_us(enqueue, 1);
  EXPECT_EQ(blocks.size(), branches);
}

TEST_F(RealDriver, ANewThreadAllocatesAndEncodes) {
  std::jthread([this] {
    const DeviceBuffer first(*driver, 1);
    const DeviceBuffer matrix(*driver, 1024);
    EXPECT_EQ(reinterpret_cast<std::uintptr_t>(matrix.data()) % 256, 0);
    TensorMapSpec spec{.base = matrix.data(),
                       .element_bytes = 2,
                       .rank = 2,
                       .sizes = {64, 8},
                       .stride_bytes = {128},
                       .box = {64, 8},
                       .swizzle_bytes = 128};
    EXPECT_NO_THROW(driver->encode(spec));
    spec.stride_bytes[0] = 130;
    EXPECT_THROW(driver->encode(spec), Error);
  }).join();
}

TEST_F(RealDriver, RecoversFromOutOfMemory) {
  EXPECT_THROW(driver->allocate(driver->gpu().memory_bytes, nullptr), OutOfMemory);
  EXPECT_NE(DeviceBuffer(*driver, 256).data(), nullptr);
}

}  // namespace
}  // namespace tilery::test
