# GRAPHOPT_API_KEYS=... docker compose up --build --scale worker=4
# More settings go in graphopt.env, beside this file.
name: graphopt

x-graphopt: &graphopt
  build: .
  init: true
  restart: unless-stopped
  environment:
    GRAPHOPT_REDIS_URL: redis://redis:6379/0
    GRAPHOPT_API_KEYS: ${GRAPHOPT_API_KEYS:?set it to one or more keys, separated by commas}
  env_file:
    - path: graphopt.env
      required: false
  volumes:
    - blobs:/data
  depends_on:
    redis:
      condition: service_healthy

services:
  api:
    <<: *graphopt
    command: [graphopt, serve, --host, 0.0.0.0, --port, "8000"]
    ports:
      - "8000:8000"
    stop_grace_period: 70s

  worker:
    <<: *graphopt
    command: [graphopt, worker]
    deploy:
      replicas: 2
    # A worker has no port. It exits if it cannot go on, and graphopt_workers counts those alive.
    healthcheck:
      disable: true
    stop_grace_period: 15m

  redis:
    image: redis:7
    restart: unless-stopped
    command: [redis-server, --appendonly, "yes", --appendfsync, always, --maxmemory-policy, noeviction]
    volumes:
      - redis:/data
    healthcheck:
      test: [CMD, redis-cli, ping]
      interval: 5s

volumes:
  blobs:
  redis:
