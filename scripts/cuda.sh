# Choosing and installing a CUDA toolkit. Versions are written as CUDA's headers write them: 12080 is 12.8.

# Each toolkit that the scripts can install, the newest first, with the oldest driver that loads its PTX.
cuda_toolkits=(13000:580 12090:575 12080:570 12060:560 12050:555 12040:550 12030:545 12020:535 12010:530 12000:525)

has_nvidia_gpu() {
    nvidia-smi -L >/dev/null 2>&1
}

cuda_name() {
    echo "$(($1 / 1000)).$(($1 % 1000 / 10))"
}

# Whether toolkit $1 suits the GPUs in $2, which has a driver's version and a compute capability on each line.
cuda_suits() {
    local toolkit oldest_driver=525 driver capability
    for toolkit in "${cuda_toolkits[@]}"; do
        if ((${toolkit%:*} <= $1)); then
            oldest_driver=${toolkit#*:}
            break
        fi
    done
    while IFS=', ' read -r driver capability; do
        [[ $driver =~ ^[0-9]+\. ]] || continue
        ((${driver%%.*} >= oldest_driver && $1 >= 12000)) || return 1
        [[ $capability =~ ^[0-9]+\.[0-9]$ ]] || continue
        # CUDA 13 dropped the cards before Turing, and 12.8 added Blackwell.
        ((${capability/./} >= 75 || $1 < 13000)) || return 1
        ((${capability/./} < 100 || $1 >= 12080)) || return 1
    done <<<"$2"
}

own_cuda_folder() {
    if (($1 >= 13000)); then echo "$kerf_cache/cuda/nvidia/cu13"; else echo "$kerf_cache/cuda-$(cuda_name "$1")"; fi
}

use_own_cuda() {
    CUDA_PATH=$(own_cuda_folder "$1")
    export CUDA_PATH CUDARC_CUDA_VERSION=$1 LD_LIBRARY_PATH=$CUDA_PATH/lib${LD_LIBRARY_PATH:+:$LD_LIBRARY_PATH}
}

# Leaves CUDA_PATH alone if it is set, or if CubeCL will find a toolkit that suits the GPUs: the first of the
# folders $@ that holds one. Otherwise it points to the newest that does, which need not be installed yet.
choose_cuda_toolkit() {
    [ -z "${CUDA_PATH:-}" ] || return 0
    local gpus= folder version toolkit
    if has_nvidia_gpu; then
        # Old drivers cannot report the compute capability.
        gpus=$(nvidia-smi --query-gpu=driver_version,compute_cap --format=csv,noheader ||
            nvidia-smi --query-gpu=driver_version --format=csv,noheader) || true
    fi
    for folder in "$@"; do
        version=$(awk '$2 == "CUDART_VERSION" { print $3; exit }' "$folder/include/cuda_runtime_api.h" 2>/dev/null) || continue
        cuda_suits "$version" "$gpus" && return
        break
    done
    for toolkit in "${cuda_toolkits[@]}"; do
        if cuda_suits "${toolkit%:*}" "$gpus"; then
            use_own_cuda "${toolkit%:*}"
            return
        fi
    done
    echo "No CUDA toolkit that Kerf can use runs on this NVIDIA driver. Install driver 525 or later, or 570 or" \
        "later for a Blackwell card, or pass --device wgpu." >&2
}

# Installs NVRTC, ptxas and the headers, if CUDA_PATH is the scripts' own folder and they are not there yet.
need_cuda_toolkit() {
    local version=${CUDARC_CUDA_VERSION:-0} name part
    [ "${CUDA_PATH:-}" = "$(own_cuda_folder "$version")" ] && [ ! -x "$CUDA_PATH/bin/ptxas" ] || return 0
    name=$(cuda_name "$version")
    echo "Installing NVIDIA's CUDA $name compilers in $CUDA_PATH." >&2
    if ((version >= 13000)); then
        install_wheels "$kerf_cache/cuda" nvidia-cuda-{nvrtc,nvcc,cccl,runtime,crt}"==$name.*"
        return
    fi
    # CUDA 12's wheels each have a folder of their own, and CubeCL needs one. ptxas marks the end, so it comes last.
    install_wheels "$CUDA_PATH/wheels" nvidia-cuda-{nvrtc,nvcc,cccl,runtime}-cu12"==$name.*"
    mkdir -p "$CUDA_PATH/lib"
    # cudarc tries this name first, so it wins over another version on the library path.
    ln -sf libnvrtc.so.12 "$CUDA_PATH/lib/libnvrtc.so"
    for part in nvrtc cccl runtime nvcc; do
        cp -Rlf "$CUDA_PATH/wheels/nvidia/cuda_$part/." "$CUDA_PATH"
    done
    rm -r "$CUDA_PATH/wheels"
}
