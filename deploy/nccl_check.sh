# shellcheck shell=bash
# How lockstep-deploy checks the hosts' NCCL before it has installed anything. Sourced, not run.

OLDEST_NCCL=2.28.3
# From this version on, NCCL can choose the cable that leads to a peer.
OLDEST_NCCL_WITHOUT_A_SWITCH=2.30.7
# The worker looks here before the system's folders, and an upgrade leaves the user's files there.
NCCL_FOR_LOCKSTEP=/opt/lockstep/lib/libnccl.so.2

# Prints `VERSION FILE`. The version is that of the line which NCCL logs when it starts.
describe_nccl() {
    local line
    line=$(LC_ALL=C grep -aoE -m 1 'NCCL version [0-9]+\.[0-9]+\.[0-9]+' "$1") || line=unknown
    echo "${line##* } $1"
}

# remote_services_nccl LD_LIBRARY_PATH LD_PRELOAD describes the library that the dynamic loader
# gives to the services' user with those variables, or prints nothing.
remote_services_nccl() {
    local trace file
    trace=$(systemd-run --quiet --pipe --wait --collect --uid="$(service_user)" --property=PrivateTmp=yes \
        --setenv=LD_TRACE_LOADED_OBJECTS=1 --setenv="LD_LIBRARY_PATH=$1" \
        --setenv="LD_PRELOAD=$2 libnccl.so.2" /bin/true 2>&1) || remote_die "$trace"
    [[ $trace != *"not found"* ]] || remote_die "NCCL lacks a library:" "$(grep 'not found' <<<"$trace" | xargs)"
    file=$(sed -nE 's|^\s*(libnccl\S* => )?(/.*/libnccl[^/]*) \(0x.*|\2|p' <<<"$trace")
    [[ ! $file ]] || describe_nccl "${file%%$'\n'*}"
}

# Describes each library that lies where NVIDIA's playbook for the Spark builds it.
remote_home_nccls() {
    local file
    for file in {/root,/home/*}/nccl/build/lib/libnccl.so.2; do
        [[ ! -f $file ]] || describe_nccl "$file"
    done
}

remote_has_gpu() {
    [[ $(nvidia-smi -L 2>/dev/null) == "GPU "* ]]
}

# A Spark shows each cable as two RoCE devices. $1 is the worker's --system-root.
remote_has_two_cables() {
    local ports
    ports=$(cat "$1"/sys/class/infiniband/*/ports/*/state 2>/dev/null | grep -c ACTIVE) && ((ports > 2))
}

# is_at_least VERSION OLDEST
is_at_least() {
    [[ $1 != unknown ]] && printf '%s\n' "$2" "$1" | sort --check=quiet --version-sort
}

# uses_gpu HOST SETTINGS. Only a package with the CUDA backend has lockstep-bench.
uses_gpu() {
    case $(setting LOCKSTEP_DEVICE <<<"$2") in
    cuda) true ;;
    auto | '') [[ -e $PACKAGE/bin/lockstep-bench ]] && on_host "$1" remote_has_gpu </dev/null ;;
    *) false ;;
    esac
}

# oldest_nccl HOST SETTINGS RANKS. With one cable or none, NCCL has no cable to choose.
oldest_nccl() {
    if (($3 > 2)) && on_host "$1" remote_has_two_cables "$(setting LOCKSTEP_SYSTEM_ROOT <<<"$2")" </dev/null; then
        echo "$OLDEST_NCCL_WITHOUT_A_SWITCH"
    else
        echo "$OLDEST_NCCL"
    fi
}

# services_nccl HOST SETTINGS
services_nccl() {
    local folders
    folders=$(setting LD_LIBRARY_PATH <<<"$2")
    on_host "$1" remote_services_nccl "${folders:+$folders:}${NCCL_FOR_LOCKSTEP%/*}" \
        "$(setting LD_PRELOAD <<<"$2")" </dev/null
}

# advise_on_nccl HOST OLDEST
advise_on_nccl() {
    local version file
    while read -r version file; do
        is_at_least "$version" "$2" || continue
        say "$1: $file is $version, but the services do not load it. To give it to them, run there:" \
            "sudo install -D -m 644 $(printf %q "$file") $NCCL_FOR_LOCKSTEP"
        return
    done <<<"$(on_host "$1" remote_home_nccls </dev/null)"
    say "$1: install libnccl2 $2 or later from NVIDIA's repository, or copy such a libnccl.so.2 to $NCCL_FOR_LOCKSTEP"
}

# check_nccl HOST SETTINGS RANKS prints the version that the host's worker will load, if it needs
# one. If that will not do, it says why and how to mend it, and fails.
check_nccl() {
    local host=$1 oldest found version file
    (($3 > 1)) && uses_gpu "$host" "$2" || return 0
    oldest=$(oldest_nccl "$@")
    found=$(services_nccl "$host" "$2") || return
    read -r version file <<<"$found"
    if [[ ! $found ]]; then
        say "$host: the user lockstep finds no libnccl.so.2, which several GPUs need"
    elif is_at_least "$version" "$oldest"; then
        say "$host: NCCL $version, in $file"
        echo "$version"
        return
    elif [[ $oldest == "$OLDEST_NCCL" ]]; then
        say "$host: the version of $file is $version, and Lockstep needs $oldest or later"
    else
        say "$host: the version of $file is $version, and $3 nodes without a switch need $oldest or later"
    fi
    advise_on_nccl "$host" "$oldest"
    return 1
}
