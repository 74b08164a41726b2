# shellcheck shell=bash
# A throwaway server, reachable only through a Unix socket in a private folder.

# Sets SERVER_DIR to a new folder that only the server's user can enter, and that is removed at exit.
make_server_dir() {
  SERVER_DIR=$(mktemp -d "$PRIVATE_ROOT/server.XXXXXX")
  at_exit rm -rf "$SERVER_DIR"
  if is_root; then chown postgres: "$SERVER_DIR"; fi
}

# Drops every variable that could lead a client or a server to the user's own cluster.
forget_connection() {
  local name
  for name in "${!PG@}"; do
    [[ $name == PG_* || $name == PGRX_* ]] || unset "$name"
  done
}

# PostgreSQL refuses to run as root. OpenCL drivers keep their compiled kernels under HOME.
as_server_user() {
  local switch=()
  if is_root; then switch=(setpriv --reuid postgres --regid postgres --init-groups); fi
  "${switch[@]}" env -C "$SERVER_DIR" -u XDG_CACHE_HOME -u RUST_BACKTRACE HOME="$SERVER_DIR" "$@"
}

# A quarter of the memory that the machine, or the container, has.
shared_buffers_kb() {
  local total limit
  total=$(awk '$1 == "MemTotal:" { print $2 }' /proc/meminfo)
  limit=$(cat /sys/fs/cgroup/memory.max 2>/dev/null) || true
  if [[ $limit =~ ^[0-9]+$ ]] && ((limit / 1024 < total)); then total=$((limit / 1024)); fi
  echo $((total / 4))
}

# The benchmark's case `connections` needs max_connections of 220 or more.
server_settings() {
  local cores
  cores=$(nproc)
  cat <<SETTINGS
listen_addresses = ''
unix_socket_directories = '$SERVER_DIR'
dynamic_library_path = '$SERVER_DIR/lib:\$libdir'
jit = off
shared_buffers = $(shared_buffers_kb)kB
work_mem = 64MB
maintenance_work_mem = 1GB
max_wal_size = 8GB
max_connections = $((cores + 220))
max_worker_processes = $((2 * cores + 8))
max_parallel_workers = $((2 * cores))
max_parallel_workers_per_gather = $cores
SETTINGS
}

stop_server() {
  if ((EXIT_STATUS != 0)); then
    say "The end of the server's log"
    tail -n 20 "$SERVER_DIR/log" >&2
  fi
  as_server_user pg_ctl --silent --mode immediate stop
}

# Starts a server, with the extension as now installed in PREFIX, and points PG* and PATH at it until exit. It has
# a copy of the library, so that a later build does not reach its new sessions.
start_server() {
  make_server_dir
  say "Starting a throwaway server in $SERVER_DIR"
  install -D -t "$SERVER_DIR/lib" "$("$PG_CONFIG" --pkglibdir)/opencl_ext.so"
  forget_connection
  export PGDATA=$SERVER_DIR/data PGHOST=$SERVER_DIR PGUSER=postgres PGDATABASE=postgres
  PATH=$(dirname "$PG_CONFIG"):$PATH

  as_server_user initdb --username postgres --auth trust --no-locale --encoding UTF8 --no-sync >/dev/null
  server_settings | as_server_user tee -a "$PGDATA/postgresql.conf" >/dev/null
  at_exit stop_server
  as_server_user pg_ctl --silent --wait --log "$SERVER_DIR/log" start
}
