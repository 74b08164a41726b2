# shellcheck shell=bash
# Which PostgreSQL installation a script works with.

NEWEST_IN_CONDA=18

# The major versions that Cargo.toml has a feature for, newest first.
supported_versions() { sed -nE 's/^pg([0-9]+) = .*/\1/p' "$REPO/Cargo.toml" | sort -rn; }

major_version() { "$1" --version | sed -E 's/^PostgreSQL ([0-9]+).*/\1/'; }

require_supported() {
  grep -qx "$1" <<<"$(supported_versions)" ||
    die "PostgreSQL $1 is not supported; these are: $(supported_versions | tac | xargs)"
}

system_has() { [[ -x /usr/lib/postgresql/$1/bin/postgres ]]; }

use_system() {
  ensure_packages "postgresql-$1"
  PG_CONFIG=/usr/lib/postgresql/$1/bin/pg_config
}

use_conda() {
  conda_can_supply "$1" ||
    die "PostgreSQL $1 is not installed, and apt does not offer it. Add the PostgreSQL project's apt repository," \
      "put micromamba on PATH to have it fetched from conda-forge, or name a pg_config program in PG_CONFIG"
  ensure_conda "$1" "postgresql=$1"
  PG_CONFIG=$(conda_folder "$1")/bin/pg_config
}

# Points PG_CONFIG at the first of these versions that is installed, or else the first that can be.
use_any_of() {
  local version
  for version; do if system_has "$version"; then use_system "$version"; return; fi; done
  if (($# > 1)) || ! conda_has "$1"; then
    update_package_lists
    for version; do if apt_offers "postgresql-$version"; then use_system "$version"; return; fi; done
  fi
  use_conda "$(($# > 1 ? NEWEST_IN_CONDA : $1))"
}

# Checks the installation that PG_CONFIG names; if it is not set, points it at the system's.
ensure_postgres() {
  local versions
  if [[ -z ${PG_CONFIG:-} ]]; then
    mapfile -t versions < <(supported_versions)
    use_any_of "${versions[@]}"
  fi
  "$PG_CONFIG" --version &>/dev/null || die "cannot run $PG_CONFIG, which must be a pg_config program"
  require_supported "$(major_version "$PG_CONFIG")"
  # As root, servers run as the user "postgres", whom this package makes.
  if is_root && ! id postgres &>/dev/null; then ensure_packages postgresql-common; fi
}
