// The parts of tilery._core. Their Python signatures are in tilery/_core.pyi.
#pragma once

#include <nanobind/nanobind.h>

namespace tilery::python {

void bind_routing(nanobind::module_& module);
void bind_views(nanobind::module_& module);
void bind_format(nanobind::module_& module);
void bind_quantized(nanobind::module_& module);
void bind_prepared(nanobind::module_& module);
void bind_sparse(nanobind::module_& module);
void bind_planar(nanobind::module_& module);
void bind_quantize(nanobind::module_& module);
void bind_gemm(nanobind::module_& module);
void bind_grouped(nanobind::module_& module);
void bind_moe(nanobind::module_& module);
void bind_attention(nanobind::module_& module);
void bind_merge_attention(nanobind::module_& module);
void bind_emulator(nanobind::module_& module);
void bind_trials(nanobind::module_& module);
void bind_grouped_trials(nanobind::module_& module);
void bind_attention_trials(nanobind::module_& module);
void bind_machine(nanobind::module_& module);
void bind_planning(nanobind::module_& module);
void bind_tuning(nanobind::module_& module);
void bind_warmup(nanobind::module_& module);

}  // namespace tilery::python
