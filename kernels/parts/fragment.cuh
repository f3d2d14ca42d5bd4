// Where a thread's values of an MMA's result lie in its warp's 16 rows.
#pragma once

#include "ptx/thread.cuh"

namespace tilery {

/// Of its first value.
TILERY_DEVICE int lane_row() { return static_cast<int>(ptx::lane_index() / 4); }
TILERY_DEVICE int lane_column() { return static_cast<int>(ptx::lane_index() % 4 * 2); }

/// Of any value, from there. The second row lies 8 below the first.
TILERY_DEVICE constexpr int row_of(int index) { return index / 2 % 2; }
TILERY_DEVICE constexpr int column_of(int index) { return index / 4 * 8 + index % 2; }

}  // namespace tilery
