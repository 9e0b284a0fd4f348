# shellcheck shell=bash
# Sets up cross-building for Arm64. Sourced after setup.sh.

SYSROOT=$CACHE/arm64
CROSS_COMPILER=$CACHE/arm64-gcc
CROSS_CUDA_HOME=$CACHE/arm64-cuda
CUDA_RUNTIME_VERSION=13.0.96

# write_wrapper FILE COMMAND... makes a script that runs COMMAND, with its own arguments after those.
write_wrapper() {
    mkdir -p "${1%/*}"
    printf '#!/usr/bin/env bash\nexec %s"$@"\n' "$(printf '%q ' "${@:2}")" >"$1"
    chmod +x "$1"
}

# Bazel takes a compiler's system headers from the compiler itself, not from flags.
need_cross_compiler() {
    local libraries
    libraries=$(printf '%s\n' "${BUILD_PACKAGES[@]}" libcmocka-dev | grep '^lib' | paste -sd,)
    need_packages gcc-aarch64-linux-gnu g++-aarch64-linux-gnu qemu-user
    need_debian "$SYSROOT" --mode=chrootless --variant=extract --architectures=arm64 "--include=$libraries"
    # A link with an absolute path would lead to this machine's own files.
    find "$SYSROOT" -name '*.so' -lname '/*' -printf '%l %p\n' | while read -r target link; do
        ln -sfr "$SYSROOT$target" "$link"
    done
    write_wrapper "$CROSS_COMPILER" aarch64-linux-gnu-gcc "--sysroot=$SYSROOT"
}

install_cross_cuda_runtime() {
    local work=$CROSS_CUDA_HOME/download stamp=$CROSS_CUDA_HOME/.installed-$CUDA_RUNTIME_VERSION
    [[ ! -e $stamp ]] || return 0
    unpack_wheel nvidia-cuda-runtime "$CUDA_RUNTIME_VERSION" aarch64 "$work" &&
        install -D -m 644 -t "$CROSS_CUDA_HOME/lib" "$work"/nvidia/*/lib/libcudart_static.a &&
        rm -rf "$work" && touch "$stamp"
}

# Makes a toolkit for Arm64 out of this machine's. nvcc, the GPU's code and the headers are the same
# for every host, so only the host compiler and the runtime library differ.
need_cross_cuda() {
    local home release=${CUDA_RUNTIME_VERSION%.*}
    home=$(cuda_home)
    [[ $("$home/bin/nvcc" --version 2>/dev/null) == *"release $release,"* ]] ||
        die "cross-building the CUDA worker needs the CUDA toolkit $release"
    with_lock arm64-cuda install_cross_cuda_runtime || die "could not fetch the CUDA runtime for Arm64"
    ln -sfn "$home/include" "$CROSS_CUDA_HOME/include"
    write_wrapper "$CROSS_CUDA_HOME/bin/nvcc" "$home/bin/nvcc" --compiler-bindir=aarch64-linux-gnu-g++ \
        "--target-directory=$(uname -m)-linux" "--compiler-options=--sysroot=$SYSROOT"
}
