"""Runs a hand-written kernel in the emulator, and then the same kernel without its barrier."""

import numpy as np

import tilery as ty

# Reverses 64 numbers through shared memory. Each of the two warps reads what the other wrote.
REVERSE = """
.version 8.0
.target sm_90a
.address_size 64

.visible .entry reverse(.param .u64 values) {
  .shared .align 4 .b8 staged[256];
  .reg .b32 %thread, %value, %base, %slot;
  .reg .b64 %element;

  mov.u32 %thread, %tid.x;
  mov.u32 %base, staged;
  ld.param.u64 %element, [values];
  mad.wide.u32 %element, %thread, 4, %element;

  ld.global.b32 %value, [%element];
  mad.lo.u32 %slot, %thread, 4, %base;
  st.shared.b32 [%slot], %value;
  bar.sync 0;
  mad.lo.s32 %slot, %thread, -4, %base;
  ld.shared.b32 %value, [%slot + 252];
  st.global.b32 [%element], %value;
  ret;
}
"""

gpu = ty.emulate("sm_90a")
values = np.arange(64, dtype=np.int32)
gpu.launch(REVERSE, values, block=64)
np.testing.assert_array_equal(values, np.arange(64)[::-1])
print("With the barrier: passed")

try:
    gpu.launch(REVERSE.replace("bar.sync 0;", ""), values, block=64)
except ty.KernelFault as fault:
    print(f"Without it: a fault of kind {fault.kind!r}\n{fault}")
