# shellcheck shell=bash
# How lockstep-deploy acts on a host, and the remote_ functions that it runs there. Sourced, not run.

declare -A sudo_of=() password_of=()

# The functions that one which runs on a host may call.
REMOTE_HELPERS=(remote_die clean_text service_user nearest_existing unreadable_part file_signature describe_nccl)

# One login a host serves all its commands.
open_connections() {
    command -v ssh >/dev/null || die "there is no ssh on this machine"
    sockets=$(mktemp -d /tmp/lockstep.XXXXXX)
    SSH=(ssh -T -o ConnectTimeout=10 -o ServerAliveInterval=10 -o ControlMaster=auto
        -o "ControlPath=$sockets/%C" -o ControlPersist=600)
    trap close_connections EXIT
}

close_connections() {
    local host
    for host in "${!sudo_of[@]}"; do
        "${SSH[@]}" -O exit "$host" 2>/dev/null || true
    done
    rm -rf "$sockets"
}

# Logs in, and finds the way to root.
connect() {
    local host=$1 user
    user=$("${SSH[@]}" -n "$host" id -u) || die "$host: cannot log in with ssh"
    sudo_of[$host]=''
    [[ $user != 0 ]] || return 0
    sudo_of[$host]='sudo -n'
    ! "${SSH[@]}" -n "$host" sudo -kn true 2>/dev/null || return 0
    [[ -t 0 ]] || die "$host: needs root, sudo without a password, or a terminal to ask for one"
    IFS= read -rsp "sudo password on $host: " "password_of[$host]"
    echo >&2
    sudo_of[$host]="sudo -kS -p ''"
    "${SSH[@]}" "$host" "${sudo_of[$host]} true" <<<"${password_of[$host]}" 2>/dev/null ||
        die "$host: sudo refused that password"
}

# ssh_address HOST client|server prints that end of the connection, as the host sees it.
ssh_address() {
    local -A field=([client]=1 [server]=3)
    "${SSH[@]}" -n "$1" printenv SSH_CONNECTION | cut -d' ' -f"${field[$2]}"
}

is_this_machine() {
    [[ $(on_host "$1" remote_identity </dev/null) == "$(remote_identity 2>/dev/null)" ]]
}

# For any POSIX login shell.
quote() {
    printf "'%s' " "${@//\'/\'\\\'\'}"
}

# Passes each line on as it comes, where awk would hold a long command's progress back until its end.
label_lines() {
    local line
    while IFS= read -r line || [[ $line ]]; do
        printf '%s: %s\n' "$1" "$line"
    done
}

# on_host HOST FUNCTION ARGUMENT... runs the function there as root. Its errors get the host's name.
on_host() {
    local host=$1 script
    script="set -euo pipefail; $(declare -f "${REMOTE_HELPERS[@]}" "$2"); \"\$@\""
    {
        {
            [[ ${sudo_of[$host]} != *-kS* ]] || printf '%s\n' "${password_of[$host]}"
            cat
        } | "${SSH[@]}" "$host" "${sudo_of[$host]} $(quote bash -c "$script" bash "${@:2}")" 2>&1 >&3 |
            label_lines "$host" >&2
    } 3>&1
}

remote_die() {
    echo "$*" >&2
    exit 1
}

# Prints the processor's name, then what tells this machine from another.
remote_identity() {
    [[ -d /run/systemd/system ]] || remote_die "systemd is not running"
    echo "$(uname -m) $(uname -n) $(</proc/sys/kernel/random/boot_id)"
}

remote_read() {
    [[ ! -e $1 ]] || clean_text "$1"
}

# Reads the key or nothing, a zero byte, the settings, a zero byte, and the package as a tar file.
remote_install() {
    local key settings flags=(--no-start)
    IFS= read -rd '' key
    IFS= read -rd '' settings
    stage=$(mktemp -d /var/tmp/lockstep.XXXXXX)
    trap 'rm -rf "$stage"' EXIT
    tar -C "$stage" --no-same-owner --touch -xf -
    printf '%s\n' "$settings" >"$stage/settings"
    printf '%s\n' "$key" >"$stage/key"
    [[ ! $key ]] || flags+=(--key "$stage/key")
    "$stage/bin/lockstep-install" --settings "$stage/settings" "${flags[@]}" "$@"
}

# Prints the time, for remote_check, which is left to report a start that fails.
remote_start() {
    date +@%s.%6N
    systemctl reset-failed "$1" 2>/dev/null || true # zeroes its count of restarts
    systemctl start "$1" 2>/dev/null || true
}

# remote_check UNIT TIME fails, with the log since then, if the unit has ended since remote_start.
remote_check() {
    systemctl --quiet is-active "$1" && [[ $(systemctl show -P NRestarts "$1") == 0 ]] && return
    journalctl --quiet --unit "$1" --since "$2" --lines 10 --output cat >&2
    return 1
}

# The doctor runs as the services' user, and leaves the coordinator stopped.
remote_doctor() {
    systemctl stop lockstep-coordinator
    cd /
    SUDO_USER=lockstep /opt/lockstep/bin/lockstep-run doctor
}

remote_reach() {
    timeout 10 bash -c ": <>/dev/tcp/$1/$2" 2>/dev/null
}

# Prints the body of /health, and succeeds if the group serves.
remote_health() {
    local reply
    { exec 3<>"/dev/tcp/$1/$2"; } 2>/dev/null
    printf 'GET /health HTTP/1.0\r\n\r\n' >&3
    reply=$(timeout 10 cat <&3)
    echo "${reply#*$'\r\n\r\n'}"
    [[ $reply == HTTP/1.?" 200 "* ]]
}
