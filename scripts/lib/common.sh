# shellcheck shell=bash
# What every script needs: the repository's root, messages, and clean-up at exit.

REPO=$(cd "$(dirname "${BASH_SOURCE[0]}")/../.." && pwd)
export REPO

# As root, servers run as another user, who must be able to read what is installed for them.
umask 022

say() { printf '==> %s\n' "$*" >&2; }

die() {
  printf 'error: %s\n' "$*" >&2
  exit 1
}

is_root() { ((EUID == 0)); }

as_root() {
  if is_root; then
    "$@"
  else
    command -v sudo >/dev/null || die "\"$*\" needs root, and sudo is not installed"
    sudo "$@"
  fi
}

exit_commands=()

# Runs a command when the script ends, however it ends; the last one registered runs first.
at_exit() { exit_commands=("$(printf '%q ' "$@")" "${exit_commands[@]}"); }

run_exit_commands() {
  export EXIT_STATUS=$?
  local command
  for command in "${exit_commands[@]}"; do
    eval "$command" || true
  done
}

trap run_exit_commands EXIT
trap 'exit 130' INT
trap 'exit 143' TERM
