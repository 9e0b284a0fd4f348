# shellcheck shell=bash
# How lockstep-deploy copies a checkpoint to the hosts. Sourced, not run.
#
# rsync runs as the user who logs in, and writes only into a staging folder inside the model's
# folder. An interrupted copy goes on from there. Root then moves the whole files into place, and
# never over a file that is there already.

STAGING=.lockstep-copy

# Prints a file's size and a hash of both its ends. That tells one checkpoint from another, and a
# whole file from a cut one, without reading hundreds of gigabytes.
file_signature() {
    local hash
    hash=$({ head -c 1M "$1" && tail -c 1M "$1"; } | md5sum) || return
    echo "$(stat -Lc %s "$1") ${hash%% *}"
}

# Follows symbolic links, of which a snapshot in Hugging Face's cache is made. Hidden files belong
# to the tool that downloaded the checkpoint.
find_visible() {
    find -L "$1" -mindepth 1 -name '.*' -prune -o "${@:2}" -printf '%P\n'
}

refuse_unfinished_download() {
    local folder=$1 index=$1/model.safetensors.index.json name
    [[ -f $folder/config.json ]] ||
        die "--copy: $folder has no config.json; in Hugging Face's cache, give a folder under snapshots/"
    while IFS= read -r name; do
        [[ -f $folder/$name ]] || die "--copy: $folder lacks $name; finish the download first"
    done < <(
        find_visible "$folder" -type l
        if [[ -f $index ]]; then
            grep -oE '[^"]+\.safetensors"' "$index" | tr -d '"' | sort -u
        else
            echo model.safetensors
        fi
    )
}

# Prints `BYTES HASH NAME` for each file of the checkpoint in this machine's folder $1.
list_checkpoint() {
    local name names signature
    command -v rsync >/dev/null || die "--copy needs rsync on this machine: sudo apt-get install rsync"
    refuse_unfinished_download "$1"
    names=$(find_visible "$1" -type f | sort) || die "--copy: cannot list $1"
    while IFS= read -r name; do
        signature=$(file_signature "$1/$name") || die "--copy: cannot read $1/$name"
        echo "$signature $name"
    done <<<"$names"
}

# remote_missing_files FOLDER STAGING reads such a list, and prints the names that FOLDER lacks. It
# fails if they cannot be added.
remote_missing_files() {
    local folder=$1 bytes hash name staged needed=0 free lacks_any=false
    while read -r bytes hash name; do
        if [[ ! -e $folder/$name && ! -L $folder/$name ]]; then
            echo "$name"
            lacks_any=true
            staged=$(stat -c %s "$folder/$2/$name" 2>/dev/null) || staged=0
            needed=$((needed + (bytes > staged ? bytes - staged : 0)))
        elif [[ $(file_signature "$folder/$name") != "$bytes $hash" ]]; then
            remote_die "$folder/$name differs from the file to copy; move it away, or give another --model"
        fi
    done
    $lacks_any || return 0
    command -v rsync >/dev/null || remote_die "--copy needs rsync: sudo apt-get install rsync"
    free=$(df --block-size=1 --output=avail "$(nearest_existing "$folder")" | tail -n 1)
    ((needed <= free)) || remote_die "the copy needs $(numfmt --to=si --suffix=B "$needed") more" \
        "in $folder, where $(numfmt --to=si --suffix=B $((free))) are free"
}

# remote_open_staging FOLDER STAGING
remote_open_staging() {
    local login=${SUDO_USER:-root}
    umask 022
    [[ -d $1 ]] || install -d -o "$login" "$1"
    mkdir -p "$1/$2"
    chown -R "$login" "$1/$2"
}

# remote_close_staging FOLDER STAGING moves the files that standard input names into FOLDER.
remote_close_staging() {
    local name
    umask 022
    sync --file-system "$1/$2"
    while IFS= read -r name; do
        mkdir -p "$(dirname "$1/$name")"
        mv --no-clobber --no-target-directory "$1/$2/$name" "$1/$name"
    done
    rm -rf "${1:?}/${2:?}"
}

# missing_files HOST LIST FOLDER
missing_files() {
    on_host "$1" remote_missing_files "$3" "$STAGING" <<<"$2" || die "$1: cannot take the checkpoint"
}

# copy_checkpoint HOST LIST SOURCE FOLDER
copy_checkpoint() {
    local host=$1 source=$3 folder=$4 names
    names=$(missing_files "$host" "$2" "$folder")
    if [[ ! $names ]]; then
        say "$host: has the checkpoint in $folder"
        return
    fi
    say "$host: copying $(wc -l <<<"$names") files of the checkpoint to $folder"
    on_host "$host" remote_open_staging "$folder" "$STAGING" </dev/null || die "$host: cannot write to $folder"
    # --inplace keeps a cut file, of which the next run sends only what is missing or wrong. Without
    # the ./ before it, rsync would take a name that begins with # for a comment.
    rsync --rsh="${SSH[*]}" --protect-args --copy-links --times --inplace --perms --chmod=D755,F644 \
        --info=progress2 --human-readable --files-from=- "$source/" "$host:$folder/$STAGING/" \
        <<<"./${names//$'\n'/$'\n'./}" >&2 || die "$host: the copy stopped; run this again, and it goes on"
    # A folder counts as a checkpoint once it has config.json, so that file goes last.
    { grep -vxF config.json <<<"$names" || true; grep -xF config.json <<<"$names" || true; } |
        on_host "$host" remote_close_staging "$folder" "$STAGING" || die "$host: cannot finish the copy"
}
