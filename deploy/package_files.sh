# shellcheck shell=bash
# What deploy/package and the scripts in a package share. Sourced, not run.

MANIFEST=share/lockstep/files.txt

package_files() {
    [[ -f $1/$MANIFEST ]] || return 0
    grep -E '^(bin|lib|share/lockstep)/' "$1/$MANIFEST" | grep -vF ../ || true
}

refuse_incomplete() {
    local file
    while read -r file; do
        [[ -f $1/$file && -r $1/$file ]] || die "$1/$file is missing or unreadable; use a whole package"
    done <"$1/$MANIFEST"
}

# refuse_to_overwrite PACKAGE FOLDER stops if a file of the user's own is in the way.
refuse_to_overwrite() {
    local file earlier
    earlier=$(package_files "$2")
    while read -r file; do
        if [[ -e $2/$file || -L $2/$file ]] && ! grep -qxF "$file" <<<"$earlier"; then
            die "$2/$file is not from an earlier install; move it away"
        fi
    done <"$1/$MANIFEST"
}

# replace_package PACKAGE FOLDER. The list goes in before the files that it names, so an interrupted
# install can be run again.
replace_package() {
    local file
    [[ ! $1 -ef $2 ]] || return 0
    while read -r file; do
        [[ $file == "$MANIFEST" ]] || rm -f "$2/$file"
    done < <(package_files "$2")
    install -D -m 644 "$1/$MANIFEST" "$2/$MANIFEST"
    while read -r file; do
        install -D -m "$([[ $file == bin/* ]] && echo 755 || echo 644)" "$1/$file" "$2/$file"
    done <"$1/$MANIFEST"
}
