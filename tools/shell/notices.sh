# shellcheck shell=bash
# Gathers the licences of the code that a package carries, from where that code was taken. Sourced
# after setup.sh.

# open_notices FOLDER starts FOLDER/NOTICE, to which the add_ functions append.
open_notices() {
    notices=$1
    install -D -m 644 -t "$notices" "$ROOT/LICENSE" "$ROOT/NOTICE"
    cat >>"$notices/NOTICE" <<'END'

This package also carries others' code, under their own licences. Each entry names its files, what
they hold, and its notice in this folder. The licences that a notice cites from
/usr/share/common-licenses are in licenses/common. The files in lib/ are unchanged but for their
run path, and may be replaced by other builds of the same libraries.
END
}

# add_notice FILES DESCRIPTION [NAME LICENCE_FILE]. A package can be made without a licence file, as
# on a system that is not Debian's, but whoever passes it on must then add that notice.
add_notice() {
    local notice="none was found on the machine that built this package"
    if [[ -f ${4:-} ]]; then
        notice=licenses/$3.txt
        install -D -m 644 "$4" "$notices/$notice"
    else
        say "found no licence for $1; add it before you pass this package on"
    fi
    printf '\n%s\n    holds: %s\n    notice: %s\n' "$1" "$2" "$notice" >>"$notices/NOTICE"
}

# Where /lib is a link to /usr/lib, dpkg knows a file by only one of its two paths.
debian_package_of() {
    local path
    path=$(realpath "$1")
    { dpkg-query --search "$path" || dpkg-query --search "${path#/usr}"; } 2>/dev/null | sed -n '$s/: \/.*//p'
}

# add_debian_notice FILES ORIGINAL fails if no Debian package owns the file ORIGINAL.
add_debian_notice() {
    local package description copyright common
    package=$(debian_package_of "$2") || return
    # shellcheck disable=SC2016 # These are dpkg-query's fields.
    description=$(dpkg-query --show --showformat \
        '${Package} ${Version}, from the source package ${source:Package} ${source:Version}' "$package")
    copyright=/usr/share/doc/${package%:*}/copyright
    add_notice "$1" "$description" "${package%:*}" "$copyright"
    for common in /usr/share/common-licenses/*; do
        ! grep -qsF "$common" "$copyright" || install -D -m 644 -t "$notices/licenses/common" "$common"
    done
}

# add_llguidance_notice FILES ORIGINAL
add_llguidance_notice() {
    local version=$LLGUIDANCE_VERSION
    [[ $2 == "$(realpath -m "$CACHE")"/llguidance/* ]] || version="of the builder's own"
    add_notice "$1" "llguidance $version, with the Rust crates that it links" llguidance "${2%/*}/LICENSE"
}

# add_cuda_notice FILES. A toolkit comes as Debian packages, from NVIDIA's installer or as wheels.
add_cuda_notice() {
    local home runtime licence
    home=$(cuda_home)
    runtime=$(find -L "$home" -maxdepth 4 -name libcudart_static.a -print -quit)
    ! add_debian_notice "$1" "$runtime" || return 0
    licence=$(find -L "$home" -maxdepth 4 \( -name EULA.txt -o -path '*cuda_runtime*/License.txt' \) -print -quit)
    add_notice "$1" "NVIDIA's CUDA runtime, linked statically" cuda-runtime "$licence"
}
