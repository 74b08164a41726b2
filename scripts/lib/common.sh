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

# Holds the copies of PostgreSQL, their servers, and what comes from conda-forge.
PRIVATE_ROOT=/var/tmp/opencl_ext-$EUID

# Anyone can create a name in /var/tmp, and programs are run from this one.
claim_private_root() {
  mkdir -m 755 "$PRIVATE_ROOT" 2>/dev/null || true
  [[ $(stat -c '%u %A' "$PRIVATE_ROOT") == "$EUID "d????-??-? ]] ||
    die "$PRIVATE_ROOT must be a folder that you own and that no one else can write to"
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
