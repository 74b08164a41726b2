# shellcheck shell=bash
# The Rust toolchain and cargo-pgrx, in the versions that Cargo.toml names.

manifest_version() { sed -nE "s/^$1 = \"=?([0-9.]+)\"$/\1/p" "$REPO/Cargo.toml"; }

target_folder() {
  env -C "$REPO" cargo metadata --no-deps --format-version 1 | sed -E 's/.*"target_directory":"([^"]*)".*/\1/'
}

cargo_is_recent() {
  local version
  version=$(cargo --version 2>/dev/null | cut -d ' ' -f 2) || return 1
  printf '%s\n' "$(manifest_version rust-version)" "$version" | sort --version-sort --check=quiet
}

use_rustup() {
  local cargo_bin=$1
  PATH=$cargo_bin:$PATH
  export RUSTUP_TOOLCHAIN=stable
  if ! command -v rustup >/dev/null; then
    say "Installing rustup and stable Rust in $cargo_bin"
    curl --proto '=https' --tlsv1.2 -fsS https://sh.rustup.rs | sh -s -- -y --no-modify-path --profile minimal
  elif ! cargo_is_recent; then
    say "Installing stable Rust with rustup"
    rustup toolchain install stable --profile minimal
  fi
}

# A newer toolchain serves this script alone; the user's default and shell profile stay as they are. conda-forge's is
# preferred, because it changes nothing outside the private folder.
ensure_rust() {
  local cargo_bin=${CARGO_HOME:-$HOME/.cargo}/bin version
  version=$(manifest_version rust-version)
  PATH=$PATH:$cargo_bin
  ! cargo_is_recent || return 0
  if conda_can_supply "rust-$version"; then
    ensure_conda "rust-$version" "rust=$version"
    PATH=$(conda_folder "rust-$version")/bin:$PATH
  else
    use_rustup "$cargo_bin"
  fi
  hash -r
  cargo_is_recent || die "Rust $version or later is needed"
}

ensure_rust_linters() {
  if ! { cargo fmt --version && cargo clippy --version; } &>/dev/null; then
    say "Installing rustfmt and clippy with rustup"
    rustup component add rustfmt clippy
  fi
}

ensure_cargo_pgrx() {
  local version root
  version=$(manifest_version pgrx)
  # A folder of its own, since the user's other projects may need another version.
  root=${XDG_CACHE_HOME:-$HOME/.cache}/opencl_ext/cargo-pgrx-$version
  PATH=$root/bin:$PATH
  [[ $(cargo pgrx --version 2>/dev/null) != "cargo-pgrx $version" ]] || return 0
  ensure_packages pkg-config
  say "Installing cargo-pgrx $version in $root"
  # It only drives cargo, so optimising it would cost minutes and gain nothing.
  CARGO_PROFILE_DEV_DEBUG=false cargo install --debug --locked --version "=$version" --root "$root" cargo-pgrx
}
