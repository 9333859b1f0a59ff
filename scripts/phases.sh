# shellcheck shell=bash
# Runs a script's work as named phases, and tells how long each took.

phase_lines=()
failed_phases=()

minutes() { printf '%d:%02d' $(($1 / 60)) $(($1 % 60)); }

# Runs a phase whose failure lets the later ones run. Bash ignores errexit within a condition, so call it from none.
phase() { # NAME COMMAND...
  local name=$1 began=$SECONDS status verdict=ok line
  printf '\n== %s\n' "$name"
  set +e
  (
    set -e
    "${@:2}"
  )
  status=$?
  set -e
  if ((status != 0)); then
    verdict=FAILED
    failed_phases+=("$name")
  fi
  printf -v line '%-44s %-6s %6s, total %6s' "$name" "$verdict" "$(minutes $((SECONDS - began)))" "$(minutes "$SECONDS")"
  phase_lines+=("$line")
  echo "== $line"
}

# Runs a phase that the later ones need.
needed_phase() { # NAME COMMAND...
  local failures=${#failed_phases[@]}
  phase "$@"
  ((${#failed_phases[@]} == failures)) || exit 1
}

# Fails if any phase has.
summarise_phases() {
  printf '\n== Minutes and seconds\n'
  printf '%s\n' "${phase_lines[@]}"
  ((${#failed_phases[@]} == 0)) || die "failed: $(printf '"%s" ' "${failed_phases[@]}")"
}
