#pragma once

#include "numbers/load.cuh"
#include "parts/ring.cuh"
#include "parts/scale_places.cuh"
#include "ptx/async_copy.cuh"

namespace tilery {

/// For a whole warp: fills in one input's side of the slot that goes with each stage of a ring.
///
/// Plain fp32 scales are copied, and nothing waits for them. Others pass through registers to be converted, those of
/// several steps at once, since a step can be shorter than the way to memory.
template <GemmConfig C, bool IsA>
class ScaleLoader : public ScalePlaces<C, IsA> {
 public:
  using SlotRing = Ring<C.scales_each_step() ? C.max_stages : 1>;

  using Places = ScalePlaces<C, IsA>;
  using Places::count;

  static constexpr int arrivals = smaller(count, warp_threads);

  TILERY_DEVICE ScaleLoader(const ScaleParams& params, int extent, const SlotRing& ring, ScaleSlot<C>* slots)
      : Places(params, extent), ring_(ring), slots_(slots) {}

  /// Into L2, as many steps as there are slots.
  TILERY_DEVICE void prefetch(const Work& work) const {
    const int steps = p_->element_bytes > 0 ? smaller(slots_for(work), C.scale_slots()) : 0;
    TILERY_ROLLED
    for (int step = 0, k = work.k_first; step < steps; ++step, k = work.after(k)) {
#pragma unroll
      for (int i = 0; i < per_lane; ++i) ptx::prefetch_to_l2_if(true, address(i, k));
    }
  }

  TILERY_DEVICE void load(const Work& work) {
    if constexpr (is_cramped) {
      convert_in_pairs();
    } else if (!C.scales_each_step() || p_->element_bytes != sizeof(float) || p_->global_scale != nullptr) {
      convert(work);
    } else if (per_lane > 1 && p_->in_fours && (!C.grouped() || first_row_ % 4 == 0)) {
      copy<4>(work);
    } else {
      copy<1>(work);
    }
  }

  /// Instead, for the one step of a group that has no K, and so no scales.
  TILERY_DEVICE void load_ones() {
    const u32 slot = ring_.wait_empty();
#pragma unroll
    for (int i = 0; i < per_lane; ++i) {
      if (exists(i)) side_of(slot)[index(i)] = 1;
    }
    if (exists(0)) ring_.full(slot).arrive();
  }

  /// Shared memory must outlive the copies.
  TILERY_DEVICE static void drain() { ptx::wait_for_async_copies(); }

 private:
  using Places::p_, Places::extent_, Places::first_row_, Places::row, Places::row_address, Places::column_offset;

  static constexpr int per_lane = ceil_div(count, warp_threads);
  // Of so few registers, the parameters of a listed group take some, and so do gates.
  static constexpr bool is_cramped = C.has_records() && !C.is_blackwell() && C.loader_registers() <= 32 &&
                                     per_lane > 4 && (C.group_form == GroupForm::listed || is_gated(C.activation));
  static constexpr int spare_registers = C.has_short_steps() && !C.is_tcgen05() ? 32 : 8;
  static constexpr int steps_at_once = C.scales_each_step() ? smaller(spare_registers / per_lane, 8) : 1;

  TILERY_DEVICE static int slots_for(const Work& work) { return C.scales_each_step() ? work.steps() : 1; }
  TILERY_DEVICE static int index(int i) { return i * warp_threads + static_cast<int>(ptx::lane_index()); }
  TILERY_DEVICE static bool exists(int i) { return count % warp_threads == 0 || index(i) < count; }

  [[nodiscard]] TILERY_DEVICE const char* address(int i, int k) const {
    return row_address(row(index(i))) + column_offset(k);
  }

  [[nodiscard]] TILERY_DEVICE float* side_of(u32 slot) const { return Places::side_of(slots_[slot]); }

  template <int Width>
  TILERY_DEVICE void copy(const Work& work) {
    TILERY_ROLLED
    for (int left = work.steps(), k = work.k_first; left > 0; k = work.k_begin) {  // Twice, if K wraps round.
      const int steps = smaller(left, work.k_end - k);
      copy_run<Width>(k, steps);
      left -= steps;
    }
  }

  /// Each instruction in the loop holds up the warp that promotes on the same scheduler. Working out the addresses from
  /// K there would cost the kernel 3%.
  template <int Width>
  TILERY_DEVICE void copy_run(int k, int steps) {
    constexpr int copies = ceil_div(per_lane, Width);
    const char* from[copies];
    u32 to[copies];
    u32 bytes[copies];
#pragma unroll
    for (int i = 0; i < copies; ++i) {
      const int first = index(i) * Width;
      from[i] = ptx::settled(row_address(Width == 1 || row(first) < extent_ ? row(first) : 0) + column_offset(k));
      to[i] = ptx::settled(ptx::shared_address(side_of(0) + first));
      bytes[i] = Width == 1 ? 4 : ptx::settled(4 * larger(smaller(extent_ - row(first), Width), 0));
    }
    u32 left_in_block = p_->block_steps.divisor() - p_->block_steps.divide(k).remainder;
    TILERY_ROLLED
    for (; steps > 0; --steps) {
      const u32 slot = ring_.wait_empty();
#pragma unroll
      for (int i = 0; i < copies; ++i) {
        if (count % (Width * warp_threads) == 0 || index(i) * Width < count)
          ptx::copy_async<4 * Width>(to[i] + slot * sizeof(ScaleSlot<C>), from[i], bytes[i]);
      }
      if (exists(0)) ring_.full(slot).arrive_after_copies();
      if (--left_in_block > 0) continue;
      left_in_block = p_->block_steps.divisor();
#pragma unroll
      for (const char*& address : from) address += p_->blocks.column_stride_bytes;
    }
  }

  TILERY_DEVICE void convert(const Work& work) {
    const u32 one = ptx::bits_of(1.0F);
    const float global = this->global_scale();
    TILERY_ROLLED
    for (int left = slots_for(work), k = work.k_first; left > 0; left -= steps_at_once) {
      u32 bits[steps_at_once][per_lane];
#pragma unroll
      for (int step = 0; step < steps_at_once; ++step, k = work.after(k)) {
#pragma unroll
        for (int i = 0; i < per_lane; ++i)
          bits[step][i] = ptx::load_or(one, step < left ? p_->element_bytes : 0, address(i, k));
      }
#pragma unroll
      for (int step = 0; step < steps_at_once && step < left; ++step) {
        const u32 slot = ring_.wait_empty();
#pragma unroll
        for (int i = 0; i < per_lane; ++i) {
          if (exists(i)) side_of(slot)[index(i)] = scale_to_float(bits[step][i], p_->blocks.type) * global;
        }
        if (exists(0)) ring_.full(slot).arrive();
      }
    }
  }

  /// The one slot of a tile, with few loads in flight.
  TILERY_DEVICE void convert_in_pairs() {
    const float global = this->global_scale();
    const u32 slot = ring_.wait_empty();
#pragma unroll 2
    for (int i = 0; i < per_lane; ++i) {
      const u32 bits = ptx::load_or(ptx::bits_of(1.0F), p_->element_bytes, address(i, 0));
      side_of(slot)[index(i)] = scale_to_float(bits, p_->blocks.type) * global;
    }
    ring_.full(slot).arrive();
  }

  SlotRing ring_;
  ScaleSlot<C>* slots_;
};

}  // namespace tilery
