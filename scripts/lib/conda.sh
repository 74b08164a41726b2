# shellcheck shell=bash
# Programs from conda-forge, each in a private folder.

conda_folder() { echo "$PRIVATE_ROOT/conda-$1"; }

conda_has() { [[ -e $(conda_folder "$1")/complete ]]; }

conda_can_supply() { conda_has "$1" || command -v micromamba >/dev/null; }

# Installs the package $2 in the folder named $1, unless it is there.
ensure_conda() {
  local folder
  folder=$(conda_folder "$1")
  claim_private_root
  ! conda_has "$1" || return 0
  say "Installing $2 from conda-forge in $folder"
  rm -rf "$folder"
  micromamba create --quiet --yes --prefix "$folder" --override-channels --channel conda-forge "$2" >&2
  touch "$folder/complete"
}
