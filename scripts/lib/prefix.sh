# shellcheck shell=bash
# A private copy of PostgreSQL to install the extension into, so that the user's installation is never written to.
#
# PostgreSQL finds its folders relative to its programs, so a copy that keeps their layout works anywhere. The copy
# has a fixed path, because pgrx generates its bindings again whenever that changes, and lies outside the home
# folder, which the user "postgres" may not be able to enter.

lock_prefix() {
  exec {prefix_lock}>"$PREFIX.lock"
  if ! flock --nonblock "$prefix_lock"; then
    say "Waiting for another script to finish with $PREFIX"
    flock "$prefix_lock"
  fi
  at_exit unlock_prefix
}

unlock_prefix() { flock --unlock "$prefix_lock"; }

# Applies find's actions to each of the extension's files in the copy.
find_extension() { find "$PREFIX" -name 'opencl_ext*' ! -type d "$@"; }

remove_extension() { find_extension -delete; }

# conda writes an environment's path into the programs, which then look only there. It leaves room for a longer path.
relocate_conda() {
  local root=${1%/bin}
  [[ -d $root/conda-meta ]] || return 0
  ROOT=$root COPY=$PREFIX perl -0777 -i -pe \
    'my $room = length $ENV{COPY}; s{(\Q$ENV{ROOT}\E/[^\0 ]*)\0{$room}(?=\0)}{$ENV{COPY}$1}g' \
    "$PREFIX$1"/{postgres,initdb,pg_*}
}

# Debian's package of the headers is tied to a minor release of the server, so installing it can upgrade the server
# and restart its clusters. It is unpacked into the copy instead.
unpack_headers() {
  local source=$1 major=${PG_FEATURE#pg}
  [[ $("$source" --bindir) == "/usr/lib/postgresql/$major/bin" ]] ||
    die "the server's headers of $source are not installed"
  unpack_package "postgresql-server-dev-$major" "postgresql-$major" "$PREFIX"
}

copy_installation() {
  local source=$1 option folder
  say "Copying $("$source" --version) to $PREFIX"
  rm -rf "$PREFIX"
  mkdir "$PREFIX"
  for option in --bindir --pkglibdir --sharedir; do
    cp -RH --parents "$("$source" "$option")" "$PREFIX"
  done
  remove_extension
  [[ -e $("$source" --includedir-server)/postgres.h ]] || unpack_headers "$source"
  chmod -R u+w,a+rX "$PREFIX"
  relocate_conda "$("$source" --bindir)"
  for option in --includedir --pkgincludedir --includedir-server --libdir; do
    folder=$("$source" "$option")
    if [[ -e $folder && ! -e $PREFIX$folder ]]; then
      mkdir -p "$(dirname "$PREFIX$folder")"
      ln -s "$folder" "$PREFIX$folder"
    fi
  done
}

check_relocated() {
  local option
  for option in --pkglibdir --sharedir; do
    [[ $(realpath "$("$PG_CONFIG" "$option")") == "$(realpath "$PREFIX")"/* ]] ||
      die "this PostgreSQL is not relocatable: $PG_CONFIG $option points outside $PREFIX"
  done
}

# Copies the installation that PG_CONFIG names unless the copy is current, and locks it. Sets PREFIX and PG_FEATURE
# (such as pg15), and points PG_CONFIG and PGRX_HOME at the copy.
ensure_prefix() {
  local source=$PG_CONFIG bindir origin
  bindir=$("$source" --bindir)
  PG_FEATURE=pg$(major_version "$source")
  PREFIX=$PRIVATE_ROOT/$PG_FEATURE
  [[ $bindir != "$PRIVATE_ROOT"/pg* ]] ||
    die "PG_CONFIG names a private copy; it must name the original installation"

  claim_private_root
  lock_prefix
  origin=$(stat -L -c '%n %s %Y' "$bindir/postgres")
  if [[ $(cat "$PREFIX/origin" 2>/dev/null) != "$origin" || ! -x $PREFIX$bindir/postgres ]]; then
    copy_installation "$source"
    mkdir "$PREFIX/pgrx"
    printf '[configs]\n%s = "%s"\n' "$PG_FEATURE" "$PREFIX$bindir/pg_config" >"$PREFIX/pgrx/config.toml"
    echo "$origin" >"$PREFIX/origin"
  fi

  export PG_CONFIG=$PREFIX$bindir/pg_config PGRX_HOME=$PREFIX/pgrx
  export C_INCLUDE_PATH=${C_INCLUDE_PATH:+$C_INCLUDE_PATH:}$REPO/scripts/lib/include
  ln -sfn "$PG_CONFIG" "$PREFIX/pg_config"
  # Either of these would override PGRX_HOME.
  unset PGRX_PG_CONFIG_PATH PGRX_PG_CONFIG_AS_ENV
  check_relocated
}

# Builds the extension for release, with the cargo features named, and installs it into the copy. This is what
# `cargo pgrx install` does, but building that tool takes longer than building the extension.
install_extension() {
  local version scripts
  version=$(manifest_version version) scripts=$("$PG_CONFIG" --sharedir)/extension
  say "Building opencl_ext and installing it in $PREFIX"
  env -C "$REPO" cargo build --locked --release --no-default-features --features "$*" >&2
  remove_extension
  install "$(target_folder)/release/libopencl_ext.so" "$("$PG_CONFIG" --pkglibdir)/opencl_ext.so"
  # build.rs has left there the very worker that the library embeds.
  install "$(target_folder)/worker/$(rustc --print host-tuple)/worker/opencl_ext_worker" "$("$PG_CONFIG" --bindir)"
  sed "s/@CARGO_VERSION@/$version/" "$REPO/opencl_ext.control" >"$scripts/opencl_ext.control"
  install -m 644 "$REPO/sql/install.sql" "$scripts/opencl_ext--$version.sql"
  find "$REPO/sql" -maxdepth 1 -name 'opencl_ext--*--*.sql' -exec install -m 644 -t "$scripts" {} +
  install -m 644 "$REPO/LICENSE" "$scripts/opencl_ext.LICENSE"
}
