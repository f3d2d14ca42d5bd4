// How the portable GEMM gets its inputs: the warps that multiply also load.
#pragma once

#include "gemm/portable_loaders.cuh"
#include "gemm/work.cuh"
#include "parts/scale_fetcher.cuh"
#include "parts/staging.cuh"
#include "ptx/mbarrier.cuh"

namespace tilery {

/// A step takes one barrier of the whole CTA, unless the kernel `drifts`. It then takes these two, which no warp waits
/// for where it arrives. So while one warp of a scheduler waits, the other still multiplies.
struct StepBarriers {
  ptx::Mbarrier landed;
  ptx::Mbarrier begun;  // By all warps, which frees the stage before.
};

/// The stage that is being read, and the parity of its barriers.
struct RingPlace {
  u32 stage;
  u32 parity;
};

/// The launch provides as many stages as it uses.
template <GemmConfig C>
struct PortableShared {
  TILERY_DEVICE PortableShared()
      : scales(&ptx::dynamic_shared<ScaleSlot<C>>()),
        barriers(reinterpret_cast<StepBarriers*>(scales + C.scale_slots())),
        ticket(reinterpret_cast<u32*>(barriers + (C.drifts() ? C.most_stages() : 0))),
        stages(reinterpret_cast<GemmStage<C>*>(reinterpret_cast<char*>(scales) + C.shared_bytes(0))) {}

  /// For the whole CTA. Returns the place before the first step.
  [[nodiscard]] TILERY_DEVICE RingPlace set_up(u32 stage_count) const {
    if constexpr (C.drifts()) {
      if (ptx::thread_index() < stage_count) {
        barriers[ptx::thread_index()].landed.init(C.threads());
        barriers[ptx::thread_index()].begun.init(C.threads() / warp_threads);
      }
      ptx::sync_cta();
    }
    return {.stage = stage_count - 1, .parity = 1};
  }

  /// Only between the last step of one tile and the first load of the next.
  [[nodiscard]] TILERY_DEVICE Staging& staging(u32 warp) const { return reinterpret_cast<Staging*>(stages)[warp]; }

  ScaleSlot<C>* scales;
  StepBarriers* barriers;
  u32* ticket;
  GemmStage<C>* stages;
};

/// The steps of one tile. With cp.async, all other stages are on their way while one is read. Without, there are two,
/// and the next step waits in registers.
template <GemmConfig C>
class PortableRing {
 public:
  /// No warp may still be using the stages. It goes on from the `place` if it drifts.
  template <class AnyWork>
  TILERY_DEVICE PortableRing(const GemmParams& p, const PortableShared<C>& shared, const AnyWork& work,
                             RingPlace& place)
      : PortableRing(p, shared, work, operands_of<C>(p, work), place) {
    if constexpr (!C.drifts()) place_.stage = stages_ - 1;
    const Corner corner = corner_of<C>(p, work);
    a_.aim(p.batch, corner);
    b_.aim(p.batch, corner);
    if constexpr (C.grouped()) {
      k_offset_ = work.entry.k - work.k_begin * C.tile_k();
      has_scales_ = work.entry.trail_k != C.tile_k();
    }
    if constexpr (C.scales != Scales::none) {
      a_scales_.aim(p.batch, corner);
      b_scales_.aim(p.batch, corner);
      fetch_scales();
    }
    if constexpr (ptx::has_async_copies) {
      TILERY_ROLLED
      for (u32 stage = after(place_.stage); stage != place_.stage; stage = after(stage)) load(stage);
    } else {
      fetch();
    }
  }

  /// For the whole CTA, once it has finished with the stage before.
  TILERY_DEVICE u32 wait_full() {
    free_stage_ = place_.stage;
    const u32 stage = place_.stage = after(place_.stage);
    if (C.scales_each_step() || (C.scales == Scales::at_end && steps_read_ == 0)) {
      a_scales_.put(shared_.scales[steps_read_ % 2], has_scales_);
      b_scales_.put(shared_.scales[steps_read_ % 2], has_scales_);
    }
    ++steps_read_;
    if constexpr (C.drifts()) {
      place_.parity ^= stage == 0 ? 1 : 0;
      ptx::sync_warp();
      shared_.barriers[stage].begun.arrive_if(ptx::lane_index() == 0);
      shared_.barriers[stage].landed.wait(place_.parity);
    } else if constexpr (ptx::has_async_copies) {
      ptx::wait_for_copy_groups<most_stages - 2>(stages_ - 2);
      ptx::sync_cta();
      if constexpr (!C.spreads_loads()) load(free_stage_);
    } else {
      begin(stage);
      ptx::sync_cta();
      fetch();
    }
    if constexpr (C.scales_each_step()) fetch_scales();
    return stage;
  }

  /// After `wait_full`, for each of the `copy_shares`, if the kernel `spreads_loads`.
  TILERY_DEVICE void go_on(int share) {
    if constexpr (C.drifts()) {
      if (share == 0) shared_.barriers[place_.stage].begun.wait(place_.parity);
    }
    if constexpr (ptx::has_async_copies) load_share(free_stage_, share);
  }

  /// The next barrier says as much.
  TILERY_DEVICE void release(u32 /*stage*/) {}

  /// Of the latest step.
  [[nodiscard]] TILERY_DEVICE const ScaleSlot<C>& scales() const {
    return shared_.scales[C.scales_each_step() ? (steps_read_ - 1) % 2 : 0];
  }

 private:
  static constexpr int most_stages = smaller(C.most_shared_bytes / C.stage_bytes(), C.most_stages());

  TILERY_DEVICE PortableRing(const GemmParams& p, const PortableShared<C>& shared, const Work& work,
                             const OperandParams& operands, RingPlace& place)
      : shared_(shared),
        work_(work),
        place_(place),
        stages_(ptx::has_async_copies ? p.stages : 2),
        a_(operands.inputs[0]),
        b_(operands.inputs[1]),
        a_scales_(operands.scales[0], operands.inputs[0].extent),
        b_scales_(operands.scales[1], operands.inputs[1].extent),
        unloaded_(work.steps()),
        step_(work.k_first),
        scales_step_(work.k_first) {}

  [[nodiscard]] TILERY_DEVICE u32 after(u32 stage) const { return stage + 1 == stages_ ? 0 : stage + 1; }
  [[nodiscard]] TILERY_DEVICE int k() const { return step_ * C.tile_k() + k_offset_; }

  TILERY_DEVICE void fetch() {
    if (unloaded_ <= 0) return;
    a_.fetch(k());
    b_.fetch(k());
  }

  TILERY_DEVICE void begin(u32 stage) {
    if (__builtin_expect(unloaded_-- <= 0, 0)) return;
    a_.load(shared_.stages[stage], k());
    b_.load(shared_.stages[stage], k());
    step_ = work_.after(step_);
  }

  TILERY_DEVICE void load_share(u32 stage, int share) {
    if (share == 0) begin(stage);
    a_.go_on(share, unloaded_ >= 0);
    b_.go_on(share, unloaded_ >= 0);
    if (share < copy_shares - 1) return;
    if constexpr (C.drifts()) {
      if (unloaded_ >= 0) shared_.barriers[stage].landed.arrive_after_copies();
    } else {
      ptx::commit_async_copies();  // Even none, since the wait counts groups.
    }
  }

  TILERY_DEVICE void load(u32 stage) {
#pragma unroll
    for (int share = 0; share < copy_shares; ++share) load_share(stage, share);
  }

  /// After the last step, those of the first again.
  TILERY_DEVICE void fetch_scales() {
    if (!has_scales_) return;
    a_scales_.fetch(scales_step_);
    b_scales_.fetch(scales_step_);
    scales_step_ = work_.after(scales_step_);
  }

  const PortableShared<C>& shared_;
  const Work& work_;
  RingPlace& place_;
  u32 stages_;
  PortableLoader<C, true> a_;
  PortableLoader<C, false> b_;
  ScaleFetcher<C, true> a_scales_;
  ScaleFetcher<C, false> b_scales_;
  int unloaded_;
  int step_;  // The next to load.
  int scales_step_;
  int k_offset_ = 0;        // A group may begin anywhere.
  bool has_scales_ = true;  // A group with no K has none.
  u32 free_stage_ = 0;      // The one before that which is being read.
  u32 steps_read_ = 0;
};

}  // namespace tilery
