# A throwaway Redis 8 from conda-forge, on loopback, behind a password.

start_redis() {
  local folder=$1 port password
  micromamba create -y -q -p "$folder" -c conda-forge 'redis-server>=8'
  port=$(free_port)
  password=$(new_password)
  export REDIS_URL="redis://:$password@127.0.0.1:$port" NEARBENCH_TEST_REDIS=1
  printf 'bind 127.0.0.1\nport %s\nrequirepass %s\nsave ""\ndir %s\nloglevel warning\n' "$port" "$password" "$folder" \
    >"$folder/redis.conf"
  "$folder/bin/redis-server" "$folder/redis.conf" &
  redis_process=$!
}

stop_redis() {
  if [ -n "${redis_process:-}" ]; then kill "$redis_process" || true; fi
}
