// The selftest's grouped GEMMs of fp32, fp64 and complex numbers.
#pragma once

#include "trial/grouped_case_list.h"

namespace tilery {

void add_float_groups(GroupedList& list, bool runs_kernels);
/// These fill a GPU.
void add_large_float_groups(GroupedList& list);
/// Every GPU has the same.
void add_double_lists(GroupedList& list, bool is_emulated);

}  // namespace tilery
