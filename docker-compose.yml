# make .env && docker compose up --build --scale worker=4
# The API key is then in .env, where GRAPHOPT_EXTRAS may join it. More settings go in graphopt.env.
name: graphopt

x-graphopt: &graphopt
  build:
    context: .
    args:
      EXTRAS: ${GRAPHOPT_EXTRAS:-}
  init: true
  restart: unless-stopped
  environment:
    GRAPHOPT_REDIS_URL: redis://redis:6379/0
    GRAPHOPT_API_KEYS: ${GRAPHOPT_API_KEYS:?run make .env, or set it to keys separated by commas}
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
