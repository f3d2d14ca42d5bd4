from tilery import _core
from tilery._cli import options, output


def _kernels(gpu: _core.Gpu) -> str:
    return "" if gpu.is_hopper else "; portable kernels" if gpu.has_kernels else "; too old, no kernels"


def info(as_json: options.Json = False) -> None:
    """Show the driver, GPUs, compiler and kernel cache that Tilery finds."""
    machine = _core.machine_info()
    if as_json:
        gpu_fields = ("name", "capability", "sm_count", "l2_bytes", "memory_bytes", "is_hopper", "has_kernels")
        output.print_json(
            {
                "version": _core.version,
                "driver_version": machine.driver_version or None,
                "driver_problem": machine.driver_problem or None,
                "gpus": [{field: getattr(gpu, field) for field in gpu_fields} for gpu in machine.gpus],
                "nvrtc_version": machine.nvrtc_version or None,
                "nvrtc_path": machine.nvrtc_path or None,
                "nvrtc_problem": machine.nvrtc_problem or None,
                "cache_directory": machine.cache_directory or None,
                "cached_kernels": machine.cached_kernels,
            }
        )
        return

    fields = {"tilery": _core.version, "driver": machine.driver_problem or f"CUDA {machine.driver_version}"}
    for index, gpu in enumerate(machine.gpus):
        memory = f"{gpu.memory_bytes / 2**30:.0f} GiB, {gpu.l2_bytes / 2**20:.0f} MiB of L2"
        fields[f"cuda:{index}"] = f"{gpu.name}, sm_{gpu.capability}, {gpu.sm_count} SMs, {memory}{_kernels(gpu)}"
    fields["nvrtc"] = machine.nvrtc_problem or f"{machine.nvrtc_version} ({machine.nvrtc_path})"
    fields["cache"] = f"{machine.cache_directory or 'none'} ({machine.cached_kernels} kernels)"
    output.print_fields(fields)
