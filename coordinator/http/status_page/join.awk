# Prints a page with each style sheet and script that it names in place of the line that names it.

function include(tag, name,    folder, line, outcome) {
    folder = FILENAME
    sub(/[^\/]*$/, "", folder)
    print "<" tag ">"
    while ((outcome = getline line < (folder name)) > 0)
        print line
    print "</" tag ">"
    if (outcome < 0) {
        print FILENAME ": cannot read " name > "/dev/stderr"
        exit 1
    }
}

BEGIN { FS = "\"" }
/^<link rel="stylesheet" href=/ { include("style", $4); next }
/^<script src=/ { include("script", $2); next }
{ print }
