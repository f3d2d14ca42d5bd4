// The loaders of the portable GEMM, one for each kind of input. All threads take part in each call.
#pragma once

#include "parts/gather_loader.cuh"
#include "parts/record_loader.cuh"
#include "parts/step_loader.cuh"

namespace tilery {

/// One input's tiles of a step: several if it has slabs, or if gates and ups each fill half.
template <GemmConfig C, bool IsA>
class TilesLoader {
 public:
  TILERY_DEVICE explicit TilesLoader(const InputParams& input) : input_(input) {}

  TILERY_DEVICE void aim(const BatchShape& shape, const Corner& corner) {
    const int first = IsA ? corner.row : corner.column;
#pragma unroll
    for (int i = 0; i < halves; ++i) {
      loaders_[i].aim(input_, shape, corner.batch,
                      halves > 1 ? line_in_halves<C.tile_n>(first, i * Tile::extent, input_.extent) : first);
    }
    if constexpr (halves > 1) loaders_[0].pair_with(loaders_[1]);
    copy_to_slabs();
  }

  TILERY_DEVICE void fetch(int k) {
#pragma unroll
    for (int i = 0; fetches_ahead && i < count; ++i) loaders_[i].fetch(k_of(i, k));
  }

  TILERY_DEVICE void load(GemmStage<C>& stage, int k) {
#pragma unroll
    for (int i = 0; !fetches_ahead && i < count; ++i) loaders_[i].fetch(k_of(i, k));
#pragma unroll
    for (int i = 0; i < count; ++i)
      loaders_[i].begin(reinterpret_cast<Tile*>(stage.tile(IsA, i / halves))[i % halves], k_of(i, k));
  }

  TILERY_DEVICE void go_on(int share, bool has_begun) const {
#pragma unroll
    for (int i = 0; i < count; ++i) loaders_[i].go_on(share, has_begun);
  }

 private:
  /// Copies share their registers.
  TILERY_DEVICE void copy_to_slabs() {
#pragma unroll
    for (int i = 0; i < count; ++i) loaders_[i] = loaders_[i % halves];
  }

  // A single warpgroup that holds its sums twice has no registers for both inputs, or with a wide tile for either.
  static constexpr bool fetches_ahead = !(C.promotes && C.consumers == Consumers::single && (IsA || C.tile_n > 64));
  static constexpr int halves = !IsA && C.loads_halves(IsA) ? 2 : 1;
  // With scales at each step and its parameters in memory, a kernel has no registers for two more quick loaders.
  static constexpr bool is_quick = !(halves > 1 && C.scales_each_step() && C.group_form == GroupForm::listed);
  static constexpr int count = GemmStage<C>::slabs * halves;
  static constexpr int element_bytes = size_bytes(C.has_planes() ? bf16 : C.b_input);
  using Tile = OperandTile<(IsA ? C.tile_m : C.tile_n) / halves, IsA ? C.a_k_major : C.b_k_major>;

  TILERY_DEVICE static int k_of(int i, int k) {
    return k * C.planes() + i / halves * (panel_row_bytes / element_bytes);
  }

  const InputParams& input_;
  StepLoader<Tile, C.threads(), element_bytes, is_quick> loaders_[count];
};

/// For loaders that do all in `load`.
struct AtOnce {
  TILERY_DEVICE void fetch(int /*k*/) {}
  TILERY_DEVICE void go_on(int /*share*/, bool /*has_begun*/) const {}
};

template <GemmConfig C>
struct PortableRecords : RecordLoader<C>, AtOnce {
  using RecordLoader<C>::RecordLoader;

  TILERY_DEVICE void load(GemmStage<C>& stage, int k) { RecordLoader<C>::load(stage, k, ThreadCopier<C.threads()>{}); }
};

template <GemmConfig C>
struct PortableTokens : GatherLoader<C>, AtOnce {
  using GatherLoader<C>::GatherLoader;

  TILERY_DEVICE void aim(const BatchShape& /*shape*/, const Corner& corner) { GatherLoader<C>::aim(corner); }
};

template <GemmConfig C, bool IsA>
using PortableLoader =
    Either<IsA && C.has_records(), PortableRecords<C>,
           Either<C.gathers && C.token_input() == (IsA ? 0 : 1), PortableTokens<C>, TilesLoader<C, IsA>>>;

}  // namespace tilery
