# shellcheck shell=bash
# Runs checks and counts their results. Sourced after setup.sh.
#
# A script and those that it calls share one tally, with a line a check: passed, failed, skipped,
# name. The outermost script prints the totals.

if [[ -z ${LOCKSTEP_CHECKS_DIR:-} ]]; then
    LOCKSTEP_CHECKS_DIR=$(mktemp -d)
    export LOCKSTEP_CHECKS_DIR
    trap 'rm -rf "$LOCKSTEP_CHECKS_DIR"' EXIT
    prints_totals=true
else
    prints_totals=false
fi
TALLY=$LOCKSTEP_CHECKS_DIR/tally
touch "$TALLY"
any_failed=0

begin_check() {
    printf '\n== %s\n' "$1"
    check_started=$SECONDS
}

# end_check NAME STATUS PASSED FAILED SKIPPED. A bad STATUS is a failure even if no case failed.
end_check() {
    local name=$1 status=$2 passed=$3 failed=$4 skipped=$5
    ((status == 0 || failed > 0)) || failed=1
    ((failed == 0)) || any_failed=1
    echo "$passed $failed $skipped $name ($((SECONDS - check_started)) s)" >>"$TALLY"
}

# check NAME COMMAND... counts as one case.
check() {
    local status=0
    begin_check "$1"
    ("${@:2}") || status=$?
    end_check "$1" "$status" $((status == 0)) 0 0
}

count_failures() {
    awk '{ failed += $2 } END { print failed + 0 }' "$TALLY"
}

# Runs a script that counts its own checks. It may also fail before it reaches any.
check_script() {
    local failures started=$SECONDS
    failures=$(count_failures)
    "$@" && return
    any_failed=1
    check_started=$started
    (($(count_failures) > failures)) || end_check "${*: -1}" 1 0 0 0
}

check_scripts_nicely() {
    local script
    trap "exit 130" INT # A background job would ignore Ctrl-C.
    for script in "$@"; do
        check_script nice -n 19 "$script"
    done
    exit "$any_failed"
}

# start_beside SCRIPT...: runs those scripts in turn, on the cores that the caller leaves idle.
# finish_beside waits for them, prints their output and takes over their results.
start_beside() {
    beside=$(mktemp -d -p "$LOCKSTEP_CHECKS_DIR")
    touch "$beside/tally"
    LOCKSTEP_CHECKS_DIR=$beside TALLY=$beside/tally check_scripts_nicely "$@" >"$beside/output" 2>&1 &
    beside_pid=$!
}

finish_beside() {
    wait "$beside_pid" || any_failed=1
    cat "$beside/output"
    cat "$beside/tally" >>"$TALLY"
}

# Prints the cases passed and skipped in a target's log. A test without cmocka is one case.
count_cases() {
    local folder=${1#//}
    find "$ROOT/bazel-testlogs/${folder/://}" -name test.log -exec cat {} + | awk '
        /^\[       OK \]/ { passed++ }
        /^\[  SKIPPED \].* test\(s\), listed below/ { skipped += $(NF - 3) }
        END { print (passed + skipped > 0 ? passed + 0 : 1), skipped + 0 }'
}

# check_bazel_tests NAME [FLAG...]. A target that fails counts as one failed case.
check_bazel_tests() {
    local log=$LOCKSTEP_CHECKS_DIR/bazel.log status=0 passed=0 failed=0 skipped=0
    local target outcome cases_passed cases_skipped
    begin_check "$1"
    run_bazel test --keep_going --show_progress_rate_limit=20 "${@:2}" //... | tee "$log" ||
        status=$?
    while read -r target outcome; do
        case $outcome in
        PASSED* | "(cached) PASSED"*)
            read -r cases_passed cases_skipped < <(count_cases "$target")
            passed=$((passed + cases_passed)) skipped=$((skipped + cases_skipped))
            ;;
        SKIPPED*) skipped=$((skipped + 1)) ;;
        *) failed=$((failed + 1)) ;;
        esac
    done < <(grep -E '^//[^ ]*:[^ :]+ +(\(cached\) )?[A-Z]{2}' "$log")
    end_check "$1" "$status" "$passed" "$failed" "$skipped"
}

# Installs what check_pytest needs meanwhile.
check_c_tests() {
    need_build_tools
    need_packages libcmocka-dev
    need_promtool
    need_system_python
    need_python_environment &
    local python_install=$!
    check_bazel_tests "C tests"
    wait "$python_install"
}

check_pytest() {
    local report=$LOCKSTEP_CHECKS_DIR/pytest.xml status=0 counts=(0 0 0)
    begin_check pytest
    "$VENV/bin/python" -m pytest --junitxml="$report" "$@" || status=$?
    [[ ! -f $report ]] || read -ra counts < <("$VENV/bin/python" "$ROOT/tools/count_junit.py" "$report")
    end_check pytest "$status" "${counts[@]}"
}

finish_checks() {
    if $prints_totals; then
        awk 'BEGIN { printf "\n%7s %7s %7s\n", "passes", "fails", "skips" }
            {
                passed += $1; failed += $2
                printf "%7d %7d %7d  ", $1, $2, $3
                sub(/^[0-9]+ [0-9]+ [0-9]+ /, ""); print
            }
            END { printf "\n%d passed, %d failed\n", passed, failed }' "$TALLY"
    fi
    exit "$any_failed"
}
