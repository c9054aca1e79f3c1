# shellcheck shell=bash
# What every test here asserts with.
set -euo pipefail

fail() { echo "FAILED: $*" >&2; exit 1; }

# Runs each function, and says how long it took.
cases() {
  local name began
  for name; do
    began=$SECONDS
    echo "test ${0##*/}::$name"
    "$name"
    echo "  ok, $((SECONDS - began)) s"
  done
}

expect() { "$@" || fail "expected: $*"; }
expect_not() { if "$@"; then fail "did not expect: $*"; fi; }

# prints TEXT COMMAND...
prints() {
  local output
  output=$("${@:2}") || fail "${*:2} exited with $?"
  [[ $output == "$1" ]] || fail "${*:2} printed '$output', not '$1'"
}

# says TEXT COMMAND...: it succeeds, with TEXT somewhere in its output.
says() {
  local output
  output=$("${@:2}" 2>&1) || fail "${*:2} exited with $?: $output"
  [[ $output == *"$1"* ]] || fail "${*:2} did not say '$1': $output"
}

# refuses TEXT COMMAND...: it fails, with TEXT somewhere in its output.
refuses() {
  local output
  if output=$("${@:2}" 2>&1); then fail "${*:2} succeeded: $output"; fi
  [[ $output == *"$1"* ]] || fail "${*:2} did not say '$1': $output"
}

eventually() {
  local deadline=$((SECONDS + 90))
  until "$@" >/dev/null 2>&1; do
    ((SECONDS < deadline)) || fail "waited 90 s for: $*"
    sleep 0.2
  done
}
