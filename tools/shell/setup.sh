# shellcheck shell=bash
# Finds what the scripts need, and installs what is missing. Sourced, not run.

ROOT=$(cd "$(dirname "${BASH_SOURCE[0]}")/../.." && pwd -P)
CACHE=${XDG_CACHE_HOME:-$HOME/.cache}/lockstep
VENV=$CACHE/venv
PYTHON_PINS=tests/requirements.txt
BAZEL_VERSION=$(<"$ROOT/.bazelversion")
BUILDIFIER_VERSION=8.5.1
LLGUIDANCE_VERSION=1.9.1

BUILD_PACKAGES=(
    gcc g++ libc6-dev patchelf protobuf-c-compiler
    libevent-dev libibverbs-dev libjansson-dev libpcre2-dev libprotobuf-c-dev libxxhash-dev libzmq3-dev
    libexif-dev libgif-dev libjpeg-dev libpng-dev libsodium-dev libwebp-dev
)

say() {
    printf 'lockstep: %s\n' "$*" >&2
}

die() {
    say "$@"
    exit 1
}

have() {
    command -v "$1" >/dev/null
}

has_gpu() {
    have nvidia-smi && [[ $(nvidia-smi -L 2>/dev/null) == "GPU "* ]]
}

# Runs a command while no other script is installing the thing called $1.
with_lock() {
    mkdir -p "$CACHE" && (flock 9 && "${@:2}") 9>"$CACHE/$1.lock"
}

apt_get() {
    local as_root=()
    if ((EUID != 0)); then
        have sudo || die "that needs root, and there is no sudo; install them and run this again"
        as_root=(sudo)
    fi
    "${as_root[@]}" env DEBIAN_FRONTEND=noninteractive \
        apt-get -qq -o DPkg::Lock::Timeout=300 "$@" >&2
}

install_packages() {
    say "installing with apt-get: $*"
    apt_get update || say "apt-get update failed; trying the lists that are there"
    apt_get install -y --no-install-recommends "$@"
}

need_packages() {
    if ! have apt-get; then
        say "this is not Debian or Ubuntu; assuming that it has the equivalents of: $*"
        return
    fi
    local package missing=()
    for package in "$@"; do
        [[ $(dpkg-query -W -f '${db:Status-Status}' "$package" 2>/dev/null) == installed* ]] ||
            missing+=("$package")
    done
    ((${#missing[@]} > 0)) || return 0
    with_lock apt install_packages "${missing[@]}" || die "could not install ${missing[*]}"
}

# For programs whose Debian package has the same name.
need_programs() {
    local program missing=()
    for program in "$@"; do
        have "$program" || missing+=("$program")
    done
    ((${#missing[@]} == 0)) || need_packages "${missing[@]}"
}

# Where tools/bazel/cuda_toolkit.bzl looks.
cuda_home() {
    if [[ -v CUDA_HOME ]]; then
        echo "$CUDA_HOME"
    elif have nvcc; then
        dirname "$(dirname "$(realpath "$(command -v nvcc)")")"
    else
        echo /usr/local/cuda
    fi
}

has_cuda_toolkit() {
    [[ -x $(cuda_home)/bin/nvcc ]]
}

need_nccl_header() {
    local top
    for top in "$(cuda_home)"{,/targets/"$(uname -m | sed s/aarch64/sbsa/)"-linux} /usr /usr/local; do
        [[ ! -f $top/include/nccl.h ]] || return 0
    done
    say "the CUDA build needs NCCL; CUDA_HOME=none builds for the CPU alone"
    need_packages libnccl-dev
}

install_from_conda_forge() {
    local name=$1 version=$2 conda
    for conda in micromamba mamba conda; do
        have "$conda" || continue
        say "installing $name $version from conda-forge into $CACHE/$name"
        "$conda" create -y -q -p "$CACHE/$name" --override-channels -c conda-forge \
            "$name=$version" >&2
        return
    done
    return 1
}

# pinned_release NAME VERSION MACHINE prints that release's hash and source, if it is listed.
pinned_release() {
    awk -v wanted="$*" '$1 " " $2 " " $3 == wanted { print $4, $5 }' "$ROOT/tools/shell/releases.txt"
}

install_from_release() {
    local name=$1 version=$2 program=$CACHE/$1/bin/$1 sha256 url
    read -r sha256 url < <(pinned_release "$name" "$version" "$(uname -m)") ||
        die "tools/shell/releases.txt lists no $name $version for $(uname -m)"
    need_packages ca-certificates curl
    say "downloading $url to $program"
    curl --fail --location --silent --show-error --create-dirs -o "$program.part" "$url" &&
        sha256sum --check --quiet <<<"$sha256  $program.part" >&2 &&
        chmod +x "$program.part" && mv "$program.part" "$program"
}

# install_program NAME VERSION leaves $CACHE/NAME/bin/NAME at that version.
install_program() {
    local name=$1 version=$2 stamp=$CACHE/$1/.installed-$2
    [[ ! -e $stamp ]] || return 0
    if [[ $("$CACHE/$name/bin/$name" --version 2>/dev/null) != *"$version"* ]]; then
        # Bazel leaves read-only folders behind.
        [[ ! -e $CACHE/$name ]] || chmod -R u+w "$CACHE/$name"
        rm -rf "${CACHE:?}/$name"
        install_from_conda_forge "$name" "$version" ||
            { rm -rf "${CACHE:?}/$name" && install_from_release "$name" "$version"; } || return
    fi
    touch "$stamp"
}

need_bazel() {
    if have bazel && [[ $(cd "$ROOT" && bazel --version 2>/dev/null) == *" $BAZEL_VERSION"* ]]; then
        BAZEL=(bazel)
        return
    fi
    local prefix=$CACHE/bazel
    with_lock bazel install_program bazel "$BAZEL_VERSION" ||
        die "could not install Bazel $BAZEL_VERSION; put it on PATH and run this again"
    BAZEL=("$prefix/bin/bazel")
    # conda-forge's wrapper does just this, but it also splits arguments at their spaces.
    if [[ -x $prefix/bin/bazel-real ]]; then
        BAZEL=(env "JAVA_HOME=$prefix/lib/jvm" "$prefix/bin/bazel-real"
            --output_user_root "$prefix/share/bazel")
    fi
}

# unpack_wheel NAME VERSION MACHINE FOLDER. pip fetches the wheel, because only pip reads pip's
# mirror and proxy settings.
unpack_wheel() {
    local name=$1 version=$2 work=$4 sha256 platform
    read -r sha256 platform < <(pinned_release "$name" "$version" "$3") ||
        die "tools/shell/releases.txt lists no $name $version for $3"
    python3 -m pip --version &>/dev/null || need_packages python3-pip ca-certificates
    say "downloading $name $version into ${work%/*}"
    rm -rf "$work" && mkdir -p "$work" &&
        echo "$name==$version --hash=sha256:$sha256" >"$work/pin.txt" &&
        python3 -m pip download --quiet --no-deps --only-binary :all: --platform "$platform" \
            --python-version 3.11 --require-hashes --requirement "$work/pin.txt" --dest "$work" >&2 &&
        python3 -m zipfile --extract "$work"/*.whl "$work"
}

# install_llguidance MACHINE FOLDER takes the library and its licence out of its makers' wheel.
install_llguidance() {
    local folder=$2 work=$2/download
    [[ ! -f $folder/libllguidance.so ]] || return 0
    unpack_wheel llguidance "$LLGUIDANCE_VERSION" "$1" "$work" &&
        mv "$work"/*.dist-info/licenses/LICENSE "$folder/LICENSE" &&
        mv "$work/llguidance/_lib.abi3.so" "$folder/libllguidance.so" && rm -rf "$work"
}

# need_llguidance MACHINE exports the library's path as LOCKSTEP_LLGUIDANCE, unless the user has
# set that to a build of their own.
need_llguidance() {
    local machine=$1
    if [[ ${LOCKSTEP_LLGUIDANCE:-} ]]; then
        [[ -f $LOCKSTEP_LLGUIDANCE ]] || die "LOCKSTEP_LLGUIDANCE: $LOCKSTEP_LLGUIDANCE is not a file"
    else
        LOCKSTEP_LLGUIDANCE=$CACHE/llguidance/$LLGUIDANCE_VERSION-$machine/libllguidance.so
        with_lock llguidance install_llguidance "$machine" "${LOCKSTEP_LLGUIDANCE%/*}" ||
            die "could not fetch llguidance; set LOCKSTEP_LLGUIDANCE to a libllguidance.so of your own"
    fi
    LOCKSTEP_LLGUIDANCE=$(realpath "$LOCKSTEP_LLGUIDANCE")
    export LOCKSTEP_LLGUIDANCE
}

# Afterwards run_bazel can build the programs.
need_build_tools() {
    need_packages "${BUILD_PACKAGES[@]}"
    ! has_cuda_toolkit || need_nccl_header
    need_bazel
    need_llguidance "$(uname -m)"
}

run_bazel() {
    (cd "$ROOT" && "${BAZEL[@]}" "$@")
}

# Sets BUILDIFIER.
need_buildifier() {
    BUILDIFIER=$(command -v buildifier) && return
    BUILDIFIER=$CACHE/buildifier/bin/buildifier
    with_lock buildifier install_program buildifier "$BUILDIFIER_VERSION" ||
        die "could not install $BUILDIFIER; put buildifier on PATH and run this again"
}

# Installing the package that has promtool would start a Prometheus server, so it is only unpacked.
# Debian 12 has the program in `prometheus`, and later releases in `promtool`.
unpack_promtool() {
    local folder=$CACHE/promtool package
    local packages='?or(?exact-name(prometheus),?exact-name(promtool))'
    [[ ! -x $folder/bin/promtool ]] || return 0
    say "unpacking promtool into $folder"
    apt_get update || say "apt-get update failed; trying the lists that are there"
    rm -rf "$folder" && mkdir -p "$folder/download" && cd "$folder/download" &&
        apt-get -qq -o APT::Sandbox::User=root download "$packages" >&2 || return
    for package in *.deb; do
        dpkg-deb --extract "$package" . || return
    done
    install -D -t ../bin usr/bin/promtool && rm -rf "$folder/download"
}

# Afterwards promtool is on PATH, unless this is not Debian or Ubuntu.
need_promtool() {
    ! have promtool && have apt-get || return 0
    with_lock apt unpack_promtool || die "could not unpack promtool; put it on PATH and run this again"
    PATH+=:$CACHE/promtool/bin
}

need_system_python() {
    python3 -c 'import ensurepip' 2>/dev/null || need_packages python3 python3-venv ca-certificates
    python3 -c 'import sys; sys.exit(sys.version_info < (3, 11))' ||
        die "the tests need python3 to be 3.11 or later"
}

install_python_environment() {
    local pins=$ROOT/$PYTHON_PINS stamp=$VENV/installed.txt
    if "$VENV/bin/python" -c 'import pip' 2>/dev/null; then
        ! cmp -s "$pins" "$stamp" || return 0
    else
        python3 -m venv --clear "$VENV" || return
    fi
    say "installing the Python packages of $PYTHON_PINS into $VENV"
    "$VENV/bin/python" -m pip install --quiet --constraint "$pins" uv >&2 || return
    # uv is several times faster, but only pip reads pip's mirror and proxy settings.
    "$VENV/bin/uv" pip install --quiet --no-deps --python "$VENV" --cache-dir "$VENV/downloads" \
        --requirement "$pins" >&2 ||
        "$VENV/bin/python" -m pip install --quiet --no-deps --requirement "$pins" >&2 || return
    rm -rf "$VENV/downloads"
    cp "$pins" "$stamp"
}

# Afterwards $VENV/bin has python, pytest, ruff and mypy.
need_python_environment() {
    need_system_python
    with_lock venv install_python_environment || die "could not install the Python environment"
}

# make_debian TARGET MMDEBSTRAP_FLAG... leaves this machine's release of Debian in TARGET, a folder
# or a .tar file. It is made again when the flags change.
make_debian() {
    local target=$1 release
    [[ $(cat "$target.flags" 2>/dev/null) != "${*:2}" ]] || return 0
    release=$(sed -n 's/^VERSION_CODENAME=//p' /etc/os-release)
    say "unpacking Debian packages into $target"
    rm -rf "$target" "$target.flags"
    mmdebstrap --quiet "${@:2}" "$release" "$target" >&2 && echo "${*:2}" >"$target.flags"
}

need_debian() {
    grep -qx ID=debian /etc/os-release || die "this needs a Debian machine"
    need_programs mmdebstrap
    with_lock debian make_debian "$@" || die "could not make $1"
}
