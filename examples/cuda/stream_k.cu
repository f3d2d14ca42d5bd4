// A plain fp32 GEMM on CUDA cores that takes its stream-K schedule from Tilery, and nothing else.
//
//   nvcc -std=c++20 -O2 -I <prefix>/include stream_k.cu -o stream_k
#include <cuda_runtime.h>
#include <tilery/scheduler.h>

#include <algorithm>
#include <cstdio>
#include <cstdlib>
#include <memory>

namespace {

using tilery::u32;

constexpr int side = 32;  // Of a tile, and of a step along K. A thread has one element of the tile.
constexpr int tile_elements = side * side;

// All are row-major: a is m x k, b is k x n and d is m x n.
constexpr int m = 330;
constexpr int n = 500;
constexpr int k = 1000;

struct Params {
  tilery::TileSchedule schedule;
  const float* a;
  const float* b;
  float* d;
  float* partial_sums;  // A tile for each slot. It may hold anything at first.
  u32* arrivals;        // One for each meeting point. They are 0 before and after a launch.
};

__device__ float multiply(const Params& p, const tilery::Work& work, int row, int column) {
  __shared__ float a[side][side];
  __shared__ float b[side][side];
  const int x = column % side;
  const int y = row % side;
  float sum = 0;
  for (int left = work.steps(), step = work.k_first; left > 0; --left, step = work.after(step)) {
    const int origin = step * side;
    a[y][x] = row < m && origin + x < k ? p.a[row * k + origin + x] : 0;
    b[y][x] = column < n && origin + y < k ? p.b[(origin + y) * n + column] : 0;
    __syncthreads();
    for (int i = 0; i < side; ++i) sum += a[y][i] * b[i][x];
    __syncthreads();
  }
  return sum;
}

// Whichever CTA arrives last adds up the parts, and only it gets true. Nobody waits, since a peer may not be resident
// yet. The parts are added by number, not by arrival, so the bits never vary.
__device__ bool reduce(const Params& p, const tilery::Work& work, float& sum) {
  const tilery::BlockParts parts = p.schedule.parts(work);
  float* const mine = p.partial_sums + threadIdx.x;
  mine[parts.slot(p.schedule.part_number(work)) * tile_elements] = sum;
  __syncthreads();

  __shared__ bool is_last;
  if (threadIdx.x == 0) {
    __threadfence();  // Publishes this CTA's sums.
    is_last = atomicInc(p.arrivals + parts.meeting_point, parts.count - 1) == parts.count - 1;  // Wraps round to 0.
    __threadfence();  // Acquires those of the others.
  }
  __syncthreads();
  if (!is_last) return false;

  sum = 0;
  for (u32 part = 0; part < parts.count; ++part) sum += mine[parts.slot(part) * tile_elements];
  return true;
}

__global__ __launch_bounds__(tile_elements) void gemm(const __grid_constant__ Params p) {
  for (const tilery::Work work : tilery::Scheduler(p.schedule, blockIdx.x, gridDim.x, 0)) {
    const int row = work.tile.m * side + threadIdx.x / side;
    const int column = work.tile.n * side + threadIdx.x % side;
    float sum = multiply(p, work, row, column);
    if (!p.schedule.is_whole(work) && !reduce(p, work, sum)) continue;
    if (row < m && column < n) p.d[row * n + column] = sum;
  }
}

tilery::TileSchedule make_schedule(u32 sms) {
  const tilery::TileCounts tiles{.batch = 1, .m = tilery::ceil_div(m, side), .n = tilery::ceil_div(n, side)};
  const tilery::TileOrder order(tiles, {}, tilery::Raster::along_n, /*swizzle=*/4);
  const tilery::KSteps steps{.count = tilery::ceil_div(k, side)};
  const u32 whole_waves = std::max(order.blocks() / sms, 1U) - 1;  // Streams the tail and one wave.
  return {order, steps, tilery::Partition::stream_k(order.blocks(), steps, sms, whole_waves, /*least_steps=*/4)};
}

void check(cudaError_t status) {
  if (status == cudaSuccess) return;
  std::fprintf(stderr, "error: %s\n", cudaGetErrorString(status));
  std::exit(1);
}

// Zeros that both the host and the GPU can reach.
template <class T>
auto allocate(u32 count) {
  T* data = nullptr;
  check(cudaMallocManaged(&data, std::max(count, 1U) * sizeof(T)));
  std::fill_n(data, count, T{});
  return std::unique_ptr<T[], decltype(&cudaFree)>(data, cudaFree);
}

bool is_right(const Params& p) {
  for (int row = 0; row < m; ++row) {
    for (int column = 0; column < n; ++column) {
      float sum = 0;
      for (int i = 0; i < k; ++i) sum += p.a[row * k + i] * p.b[i * n + column];
      if (p.d[row * n + column] != sum) return false;
    }
  }
  return true;
}

}  // namespace

int main() {
  int sms = 0;
  if (const cudaError_t status = cudaDeviceGetAttribute(&sms, cudaDevAttrMultiProcessorCount, 0)) {
    std::printf("There is no usable GPU, so the kernel was not run: %s\n", cudaGetErrorString(status));
    return 0;
  }
  const tilery::TileSchedule schedule = make_schedule(sms);
  const tilery::Partition& partition = schedule.partition();

  const auto a = allocate<float>(m * k);
  const auto b = allocate<float>(k * n);
  const auto d = allocate<float>(m * n);
  const auto partial_sums = allocate<float>(partition.slots() * tile_elements);
  const auto arrivals = allocate<u32>(partition.meeting_points());
  const Params params{schedule, a.get(), b.get(), d.get(), partial_sums.get(), arrivals.get()};

  bool passed = true;
  for (int launch = 0; launch < 2; ++launch) {  // The second finds the counters as the first left them.
    // Small integers, so that every sum is exact and the result can be compared with ==.
    std::generate_n(a.get(), m * k, [] { return std::rand() % 7 - 3; });
    std::generate_n(b.get(), k * n, [] { return std::rand() % 7 - 3; });
    gemm<<<partition.workers, tile_elements>>>(params);
    check(cudaGetLastError());
    check(cudaDeviceSynchronize());
    passed = passed && is_right(params);
  }
  std::printf("%s: %u CTAs took %u whole tiles and shared %u\n", passed ? "passed" : "FAILED", partition.workers,
              partition.whole_blocks, partition.cut_blocks());
  return passed ? 0 : 1;
}
