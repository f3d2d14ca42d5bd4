from cuda.pathfinder import DynamicLibNotFoundError, load_nvidia_dynamic_lib


def find() -> str:
    """The path of the NVRTC that is already loaded, or that a wheel, conda or a toolkit provides; else ""."""
    try:
        return load_nvidia_dynamic_lib("nvrtc").abs_path or ""
    except DynamicLibNotFoundError:
        return ""
