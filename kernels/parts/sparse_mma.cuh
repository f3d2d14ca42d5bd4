#pragma once

#include "parts/promoted_sums.cuh"
#include "parts/stages.cuh"

namespace tilery {

/// One warpgroup's product for one tile, if A is 2:4 sparse. Taking A from registers would be a tenth slower.
///
/// If it promotes, that is after each two steps, which have as many products as a dense one.
template <GemmConfig C>
class SparseMma {
 public:
  using Sums = GemmSums<C>;
  using Stage = RecordsStage<C>;

  TILERY_DEVICE SparseMma(const Stage* /*stages*/, u32 first_row) : record_(first_row / SparseForm::rows) {
    if constexpr (C.promotes) sums_ = {};  // Left as it is, the product would keep its registers in the epilogue.
  }

  /// The step before must have finished, since its metadata had the same registers.
  TILERY_DEVICE void start(const Stage& stage, int step) {
    Metadata metadata;
#pragma unroll
    for (int i = 0; i < Sums::strips * words; ++i) {
      const auto* const all =
          reinterpret_cast<const u32*>(stage.records[record_ + i / words] + SparseForm::value_bytes);
      metadata[i % words][i / words] = all[i % words * warpgroup_threads + ptx::thread_index() % warpgroup_threads];
    }
    const bool accumulate = C.promotes ? step % 2 != 0 : step > 0;
    if constexpr (C.promotes) {
      if (!accumulate && step > 0) promote();
    }
    ptx::wgmma_fence();
    multiply<0>(stage, metadata, accumulate);
    multiply<1>(stage, metadata, true);
    ptx::wgmma_commit();
  }

  TILERY_DEVICE void wait() { wait_for_mma(product()); }

  TILERY_DEVICE void promote() { sums_.add(0, NoFactors{}); }

  TILERY_DEVICE Sums& finish() {
    if constexpr (C.promotes) {
      return sums_.total;
    } else {
      return sums_.finish();
    }
  }

 private:
  static constexpr int words = SparseForm{size_bytes(C.input)}.words() / warpgroup_threads;
  using Metadata = u32[words][Sums::strips];

  template <int Half>
  TILERY_DEVICE void multiply(const Stage& stage, const Metadata& metadata, bool accumulate) {
    constexpr int a_units = ptx::operand_form(bf16, false).second;  // Of a descriptor, for half a step.
    constexpr int b_units = 2 * ptx::operand_form(bf16, !C.b_k_major).second;
    ptx::sparse_wgmma<C.tile_n, C.input, C.b_input, !C.b_k_major, words == 1 ? Half : 0, C.record_bytes()>(
        product(), ptx::kept_values_descriptor(stage.records[record_]) + Half * a_units, metadata[Half % words],
        stage.b[0].descriptor(0) + Half * b_units, accumulate);
  }

  TILERY_DEVICE auto& product() {
    if constexpr (C.promotes) {
      return sums_.part;
    } else {
      return sums_.product();
    }
  }

  Either<C.promotes, PromotedSums<C>, UnpromotedSums<C>> sums_;
  u32 record_;
};

}  // namespace tilery
