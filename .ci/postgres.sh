# A throwaway PostgreSQL with pgvector from conda-forge, on loopback, behind a password.

as_database_owner() {  # PostgreSQL refuses to run as root
  if [ "$(id -u)" = 0 ]; then (cd / && runuser -u nobody -- "$@"); else "$@"; fi
}

start_postgres() {
  postgres=$1
  micromamba create -y -q -p "$postgres" -c conda-forge postgresql pgvector
  export PGHOST=127.0.0.1 PGUSER=nearbench PGDATABASE=postgres NEARBENCH_TEST_POSTGRES=1
  PGPORT=$(free_port)
  PGPASSWORD=$(new_password)
  export PGPORT PGPASSWORD
  mkdir -m 700 "$postgres/state"
  echo "$PGPASSWORD" >"$postgres/state/password"
  if [ "$(id -u)" = 0 ]; then chown -R nobody "$postgres/state"; fi
  as_database_owner "$postgres/bin/initdb" -D "$postgres/state/data" -U "$PGUSER" -A scram-sha-256 \
    --pwfile "$postgres/state/password" --no-locale -E UTF8 >/dev/null
  as_database_owner "$postgres/bin/pg_ctl" -D "$postgres/state/data" -l "$postgres/state/log" -w \
    -o "-h 127.0.0.1 -p $PGPORT -k $postgres/state" start
  "$postgres/bin/psql" -c 'CREATE EXTENSION vector'
}

stop_postgres() {
  as_database_owner "$postgres/bin/pg_ctl" -D "$postgres/state/data" -m immediate stop >/dev/null || true
}
