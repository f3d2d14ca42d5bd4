#include "runtime/counter_pool.h"

#include <atomic>
#include <bit>
#include <functional>
#include <map>
#include <span>
#include <tuple>
#include <utility>
#include <vector>

#include "runtime/cuda_scopes.h"
#include "runtime/driver.h"

namespace tilery {
namespace {

constexpr std::size_t slab_bytes = 2 << 20;  // One page of device memory.
constexpr std::size_t slab_counters = slab_bytes / sizeof(std::uint32_t);
constexpr std::size_t least_spares = 16;

/// Never freed, like loaded kernels.
std::uint32_t* allocate_zeroed_slab() {
  const RelaxedCapture relaxed;
  const Owned<CUstream> stream = create_stream();
  // Memory from the pool could have been freed on the caller's stream, and would make this one wait for that.
  CUdeviceptr slab = 0;
  cuda().allocate_now(&slab, slab_bytes);
  cuda().fill(slab, 0, slab_bytes, stream.get());
  cuda().synchronize_stream(stream.get());
  return std::bit_cast<std::uint32_t*>(slab);
}

/// Runs `action` once the graph, its copies and its executables are gone, and their launches have ended. That happens
/// on a thread of the driver, which may not call CUDA.
void when_gone(CUgraph graph, std::function<void()> action) {
  using Action = std::function<void()>;
  const CUhostFn run = [](void* pointer) { (*std::unique_ptr<Action>(static_cast<Action*>(pointer)))(); };
  auto held = std::make_unique<Action>(std::move(action));
  const RelaxedCapture relaxed;
  CUuserObject object = nullptr;
  cuda().create_user_object(&object, held.get(), run, 1, CU_USER_OBJECT_NO_DESTRUCTOR_SYNC);
  std::ignore = held.release();
  const CUresult result = cuda().give_to_graph.unchecked(graph, object, 1, CU_GRAPH_USER_OBJECT_MOVE);
  if (result != CUDA_SUCCESS) cuda().release_user_object.unchecked(object, 1);
  cuda().give_to_graph.check(result);
}

}  // namespace

/// Who has which block. It calls no CUDA function, as the driver's thread may be waiting for its lock.
class CounterPool::Blocks {
 public:
  [[nodiscard]] std::size_t spares() const { return spare_count_.load(std::memory_order_relaxed); }

  /// Null if it has none.
  std::uint32_t* find(std::uint64_t stream) {
    const std::scoped_lock lock(mutex_);
    const auto found = owned_.find(stream);
    return found != owned_.end() ? found->second : nullptr;
  }

  /// Gives the stream's block, which is another if a second thread was faster.
  std::uint32_t* assign(std::uint64_t stream, std::uint32_t* block) {
    const std::scoped_lock lock(mutex_);
    return owned_.try_emplace(stream, block).first->second;
  }

  /// From what is left of the capture's latest block. Null if that is too little.
  std::uint32_t* carve(std::uint64_t capture, std::size_t count) {
    const std::scoped_lock lock(mutex_);
    const auto found = rests_.find(capture);
    if (found == rests_.end() || found->second.size() < count) return nullptr;
    return std::exchange(found->second, found->second.subspan(count)).data();
  }

  void set_rest(std::uint64_t capture, std::span<std::uint32_t> rest) {
    const std::scoped_lock lock(mutex_);
    rests_[capture] = rest;
  }

  void forget(std::uint64_t capture) {
    const std::scoped_lock lock(mutex_);
    rests_.erase(capture);
  }

  void add_spare(std::uint32_t* block) {
    const std::scoped_lock lock(mutex_);
    spares_.push_back(block);
    ++spare_count_;
  }

  /// Null if there is none.
  std::uint32_t* take_spare() {
    const std::scoped_lock lock(mutex_);
    if (spares_.empty()) return nullptr;
    std::uint32_t* const block = spares_.back();
    spares_.pop_back();
    --spare_count_;
    return block;
  }

 private:
  std::mutex mutex_;
  std::map<std::uint64_t, std::uint32_t*> owned_;
  std::map<std::uint64_t, std::span<std::uint32_t>> rests_;
  std::vector<std::uint32_t*> spares_;
  std::atomic<std::size_t> spare_count_ = 0;
};

CounterPool::CounterPool(CUcontext context) : context_(context), blocks_(std::make_shared<Blocks>()) {}

void CounterPool::reserve() {
  if (blocks_->spares() < least_spares) grow_if_below(least_spares);
}

std::uint32_t* CounterPool::take(CUstream stream, int count) {
  const ContextScope scope(context_);
  CUstreamCaptureStatus status = CU_STREAM_CAPTURE_STATUS_NONE;
  cuuint64_t capture = 0;
  CUgraph graph = nullptr;
  cuda().capture_info(stream, &status, &capture, &graph, nullptr, nullptr);
  if (status == CU_STREAM_CAPTURE_STATUS_ACTIVE) return take_in_capture(capture, graph, count);
  if (status != CU_STREAM_CAPTURE_STATUS_NONE) throw_failure("the capture", CUDA_ERROR_STREAM_CAPTURE_INVALIDATED);

  // A handle would not do: a destroyed stream may still be at work when a new one gets its handle.
  unsigned long long id = 0;
  cuda().stream_id(stream, &id);
  if (std::uint32_t* const block = blocks_->find(id)) return block;
  std::uint32_t* const spare = take_spare();
  std::uint32_t* const block = blocks_->assign(id, spare);
  if (block != spare) blocks_->add_spare(spare);
  return block;
}

// Each captured launch gets its own. Which of them may overlap cannot be told from their streams: a capture's parallel
// branches may come from streams that had the same handle.
std::uint32_t* CounterPool::take_in_capture(std::uint64_t capture, CUgraph graph, int count) {
  if (std::uint32_t* const counters = blocks_->carve(capture, count)) return counters;
  std::uint32_t* const spare = take_spare();
  when_gone(graph, [blocks = blocks_, capture, spare] {
    blocks->forget(capture);
    blocks->add_spare(spare);
  });
  blocks_->set_rest(capture, std::span(spare, Driver::counter_count).subspan(count));
  return spare;
}

std::uint32_t* CounterPool::take_spare() {
  for (;;) {
    if (std::uint32_t* const block = blocks_->take_spare()) return block;
    grow_if_below(1);
  }
}

void CounterPool::grow_if_below(std::size_t spares) {
  const std::scoped_lock lock(growth_mutex_);
  if (blocks_->spares() >= spares) return;
  const ContextScope scope(context_);
  std::uint32_t* const slab = allocate_zeroed_slab();
  for (std::size_t first = 0; first < slab_counters; first += Driver::counter_count) blocks_->add_spare(slab + first);
}

}  // namespace tilery
