# shellcheck shell=bash
# Reads, checks and merges the services' settings. Sourced, not run.

# Prints a text file without what editors add to it: a byte-order mark, carriage returns and spaces
# at the ends of lines.
clean_text() {
    LC_ALL=C sed -E '1s/^\xEF\xBB\xBF//; s/[[:space:]]+$//' <"$1"
}

# systemd passes over a setting that follows the mark, so the units run this before their programs.
remove_byte_order_mark() {
    [[ $(od -An -N3 -tx1 "$1") != " ef bb bf" ]] || LC_ALL=C sed -i --follow-symlinks '1s/^...//' "$1"
}

# setting NAME prints the last value in the settings on standard input, without its quotes.
setting() {
    sed -n "s/^[[:space:]]*$1=//p" | tail -n 1 | sed -E "s/[[:space:]]+$//; s/^\"(.*)\"$/\1/; s/^'(.*)'$/\1/"
}

# Prints a file's NAME=VALUE lines. systemd would pass over a malformed line, and the programs over
# a misspelt name, so both are refused here.
read_settings() {
    local file=$1 bin=$2 text known line name number=0
    text=$(clean_text "$file" 2>/dev/null) || die "cannot read the settings file $file"
    known=$({ "$bin/lockstep" serve --help && "$bin/lockstep" doctor --help && "$bin/lockstep-worker" --help; } |
        sed -n 's/^  --\([a-z0-9-]*\).*/LOCKSTEP_\1/p' | tr a-z- A-Z_) ||
        die "the programs in $bin do not run on this machine"
    known+=$'\nLOCKSTEP_LLGUIDANCE' # The coordinator reads this variable, which has no flag.
    while read -r line; do
        number=$((number + 1)) name=${line%%=*}
        [[ $line && $line != [#\;]* ]] || continue
        [[ $line =~ ^[A-Za-z_][A-Za-z0-9_]*= ]] || die "$file, line $number, is not NAME=VALUE in UTF-8 text"
        [[ $name != LOCKSTEP_* ]] || grep -qxF "$name" <<<"$known" ||
            die "$file, line $number: $name is no flag of serve, doctor or lockstep-worker"
        printf '%s\n' "$line"
    done <<<"$text"
}

is_only_a_worker() {
    systemctl is-enabled lockstep-worker &>/dev/null && ! systemctl is-enabled lockstep-coordinator &>/dev/null
}

# Until the first install has made the user lockstep, nobody stands in for it.
service_user() {
    id -un lockstep 2>/dev/null || echo nobody
}

# Prints the path $1, or else the nearest folder above it that exists.
nearest_existing() {
    local path=$1
    while [[ ! -e $path ]]; do
        path=$(dirname "$path")
    done
    echo "$path"
}

# Prints the first thing that the services need of the checkpoint in $1 and may not read, if any.
unreadable_part() {
    local user path
    user=$(service_user) path=$(nearest_existing "$1")
    runuser -u "$user" -- test -d "$path" -a -x "$path" </dev/null || { echo "$path" && return; }
    [[ -d $1 ]] || return 0
    while IFS= read -rd '' path; do
        runuser -u "$user" -- test -r "$path" </dev/null || { echo "$path" && return; }
    done < <(find -L "$1" -mindepth 1 -name '.*' -prune -o \
        -type f \( -name '*.json' -o -name '*.safetensors' \) -print0)
}

# model_problem MODEL [WILL_BE_COPIED] prints why the services could not load MODEL, or nothing. A
# model's name, unlike a path, is left for the programs to find. It needs root.
model_problem() {
    local model=$1 will_be_copied=${2:-} path
    if [[ $model == .* ]]; then
        echo "the model $model is relative; give its whole path"
    elif [[ $model != /* || $model == /opt/lockstep/share/lockstep/demo ]]; then
        return 0
    elif [[ ! $will_be_copied && ! -f $model/config.json ]]; then
        echo "there is no checkpoint in $model; copy it there first, as lockstep-deploy --copy does"
    elif [[ $(realpath -m "$model")/ =~ ^(/var)?/tmp/ ]]; then
        echo "the services have a /tmp and /var/tmp of their own, so cannot see $model; use another folder"
    else
        path=$(unreadable_part "$model")
        [[ ! $path ]] || echo "the user lockstep cannot read $path; keep the model out of home folders, or grant access"
    fi
}

# Prints the file $1 with the NAME=VALUE lines of the file $2 in their places, or at its end.
merge_settings() {
    awk -F= '
        FILENAME == ARGV[1] { if (!($1 in given)) order[count++] = $1; given[$1] = $0; next }
        $1 in given { print given[$1]; placed[$1]; next }
        { print }
        END { for (i = 0; i < count; i++) if (!(order[i] in placed)) print given[order[i]] }' "$2" "$1"
}
