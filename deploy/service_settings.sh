# shellcheck shell=bash
# Reads, checks and merges the services' settings. Sourced, not run.

# setting NAME prints the last value in the settings on standard input, without its quotes.
setting() {
    sed -n "s/^[[:space:]]*$1=//p" | tail -n 1 | sed -E "s/[[:space:]]+$//; s/^\"(.*)\"$/\1/; s/^'(.*)'$/\1/"
}

# Prints a file's NAME=VALUE lines. systemd would pass over a malformed line, and the programs over
# a misspelt name, so both are refused here.
read_settings() {
    local file=$1 bin=$2 known line name number=0
    [[ -r $file && ! -d $file ]] || die "cannot read the settings file $file"
    known=$({ "$bin/lockstep" serve --help && "$bin/lockstep" doctor --help && "$bin/lockstep-worker" --help; } |
        sed -n 's/^  --\([a-z0-9-]*\).*/LOCKSTEP_\1/p' | tr a-z- A-Z_) ||
        die "the programs in $bin do not run on this machine"
    while read -r line || [[ $line ]]; do
        number=$((number + 1)) line=${line%$'\r'} name=${line%%=*}
        [[ $line && $line != [#\;]* ]] || continue
        [[ $line =~ ^[A-Za-z_][A-Za-z0-9_]*= ]] || die "$file, line $number, is not NAME=VALUE"
        [[ $name != LOCKSTEP_* ]] || grep -qxF "$name" <<<"$known" ||
            die "$file, line $number: $name is no flag of serve, doctor or lockstep-worker"
        printf '%s\n' "$line"
    done <"$file"
}

# Prints why the services could not load the model $1, or nothing. A model's name, unlike a path, is
# left for the programs to find. It needs root, and calls no other function, as on_host requires.
model_problem() {
    local user=lockstep file
    if [[ $1 == .* ]]; then
        echo "the model $1 is relative; give its whole path"
    elif [[ $1 != /* || $1 == /opt/lockstep/share/lockstep/demo ]]; then
        return 0
    elif [[ ! -f $1/config.json ]]; then
        echo "there is no checkpoint in $1; copy it there first"
    elif [[ $(realpath "$1")/ =~ ^(/var)?/tmp/ ]]; then
        echo "the services have a /tmp and /var/tmp of their own, so cannot see $1; move it"
    else
        id "$user" &>/dev/null || user=nobody
        while IFS= read -rd '' file; do
            runuser -u "$user" -- test -r "$file" </dev/null && continue
            echo "the user lockstep cannot read $file; move it out of a home folder, or grant access"
            break
        done < <(find -L "$1" -mindepth 1 -name '.*' -prune -o \
            -type f \( -name '*.json' -o -name '*.safetensors' \) -print0)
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
