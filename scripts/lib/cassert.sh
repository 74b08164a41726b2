# shellcheck shell=bash
# A PostgreSQL with assertions, built from Debian's source package. It also overwrites memory as it frees it.

# Downloads and unpacks the source package $1 in the folder $2: in the installed version if apt still has that.
# The system's lists of packages stay as they are.
fetch_source() {
  local sources=$2/sources file options
  mkdir -p "$sources" "$2/lists/partial"
  for file in /etc/apt/sources.list /etc/apt/sources.list.d/*.{list,sources}; do
    [[ -f $file ]] || continue
    sed -E '/^deb-src /d; s/^deb /deb-src /; s/^Types:.*/Types: deb-src/' "$file" >"$sources/${file##*/}"
  done
  options=(-q -o Dir::Etc::SourceList=/dev/null -o "Dir::Etc::SourceParts=$sources" -o "Dir::State::Lists=$2/lists"
    -o "Dir::Cache=$2" -o "APT::Sandbox::User=$(id -un)")
  # A repository that has no sources makes this fail, though the others are read.
  apt-get "${options[@]}" update >&2 || true
  env -C "$2" apt-get "${options[@]}" source "$(installed_release "$1" "$1")" >&2
}

build_cassert() {
  local major=$1 folder=$2 work module
  ensure_build_packages
  ensure_packages bison flex pkg-config
  work=$(mktemp -d "$PRIVATE_ROOT/source.XXXXXX")
  at_exit rm -rf "$work"
  fetch_source "postgresql-$major" "$work"
  say "Building PostgreSQL $major with assertions in $folder"
  mkdir "$work/build"
  (
    cd "$work/build" || exit
    sh "$work/postgresql-$major"-*/configure --prefix "$folder" --enable-cassert --enable-debug --with-icu \
      --without-readline --without-zlib CFLAGS=-O1
    for module in . contrib; do make --jobs "$(nproc)" --directory "$module" install; done
  ) >"$folder.log" 2>&1 || die "the build failed; see $folder.log"
}

# Sets CASSERT to the folder of such a build, of the major version that PG_CONFIG names.
ensure_cassert() {
  local major
  major=$(major_version "$PG_CONFIG")
  CASSERT=$PRIVATE_ROOT/cassert-$major
  claim_private_root
  if [[ ! -e $CASSERT/complete ]]; then
    build_cassert "$major" "$CASSERT"
    touch "$CASSERT/complete"
  fi
}
