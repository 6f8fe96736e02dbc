# cp .env.example .env, set its two passwords, then: docker compose up --detach --build
# docs/operations.md has the rest.

x-service: &service
  restart: unless-stopped
  logging:
    driver: json-file
    options: {max-size: 20m, max-file: "5"}

x-connections: &connections
  REAAS_DATABASE_URL: postgresql://reaas:${POSTGRES_PASSWORD:?set it in .env}@postgres:5432/reaas
  REAAS_BROKER_URL: redis://:${REDIS_PASSWORD:?set it in .env}@redis:6379/0

x-reaas: &reaas
  <<: *service
  build:
    context: .
    args:
      TORCH_INDEX_URL: ${TORCH_INDEX_URL:-}
  init: true
  cap_drop: [ALL]
  security_opt: ["no-new-privileges:true"]
  stop_grace_period: 30s
  env_file: .env
  environment: *connections
  depends_on:
    migrate: {condition: service_completed_successfully}
    redis: {condition: service_healthy}

x-check: &check
  interval: 30s
  timeout: 20s
  retries: 3
  start_period: 60s

x-worker: &worker
  <<: *reaas
  healthcheck:
    <<: *check
    test: [CMD, reaas-server, health, worker]

x-gpu-worker: &gpu-worker
  <<: *worker
  environment:
    <<: *connections
    REAAS_DEVICE: cuda
    REAAS_WORKER_PROCESSES: "1"

services:
  postgres:
    <<: *service
    image: postgres:15
    command: [postgres, -c, max_connections=300]
    environment:
      POSTGRES_USER: reaas
      POSTGRES_DB: reaas
      POSTGRES_PASSWORD: ${POSTGRES_PASSWORD:?set it in .env}
    volumes: ["postgres:/var/lib/postgresql/data"]
    shm_size: 256m
    stop_grace_period: 60s
    healthcheck:
      <<: *check
      interval: 5s
      # Over TCP, which the image's first start keeps closed until the database exists.
      test: [CMD, pg_isready, --host, 127.0.0.1, --port, "5432", --username, reaas]

  # Redis only wakes workers and counts requests, so it keeps nothing on disk.
  redis:
    <<: *service
    image: redis:7
    command: [redis-server, --port, "6379", --save, "", --requirepass, "${REDIS_PASSWORD:?set it in .env}"]
    environment:
      REDISCLI_AUTH: ${REDIS_PASSWORD:?set it in .env}
    healthcheck:
      <<: *check
      interval: 5s
      test: [CMD, redis-cli, -e, -p, "6379", ping]

  # A bucket on this host, for the settings in .env.example. Only its S3 ports face the network.
  s3:
    <<: *service
    profiles: [s3]
    image: chrislusf/seaweedfs:4.18
    entrypoint: [weed]
    command:
      - server
      - -dir=/data
      - -ip=127.0.0.1
      - -master.peers=none
      - -master.telemetry=false
      - -master.volumeSizeLimitMB=1024
      - -volume.max=0
      - -s3
      - -s3.ip.bind=0.0.0.0
      - -s3.port=8333
      - -s3.port.iceberg=0
    working_dir: /data
    environment:
      AWS_ACCESS_KEY_ID: ${AWS_ACCESS_KEY_ID:-}
      AWS_SECRET_ACCESS_KEY: ${AWS_SECRET_ACCESS_KEY:-}
    volumes: ["s3:/data"]
    stop_grace_period: 60s
    healthcheck:
      <<: *check
      test: [CMD, wget, -q, -O, /dev/null, "http://127.0.0.1:8333/healthz"]

  migrate:
    <<: *reaas
    # Nothing can depend on a profile's service, so this waits for the bucket itself.
    command: [migrate, --wait, "120"]
    restart: "no"
    depends_on:
      postgres: {condition: service_healthy}

  api:
    <<: *reaas
    command: [api, --host, 0.0.0.0, --port, "8000"]
    ports: ["${API_ADDRESS:-127.0.0.1}:${API_PORT:-8000}:8000"]
    healthcheck:
      <<: *check
      test: [CMD, reaas-server, health, api, --port, "8000"]

  scheduler:
    <<: *reaas
    command: [scheduler]
    healthcheck:
      <<: *check
      test: [CMD, reaas-server, health, scheduler]

  # While a GPU serves `search` too, this leaves the dearest inputs to it.
  worker:
    <<: *worker
    command: [worker]
    environment:
      <<: *connections
      REAAS_DEVICE: cpu

  # One process a device. Each container sees only its own, as `cuda`.
  gpu:
    <<: *gpu-worker
    profiles: [gpu]
    command: [worker, --queue, "${GPU_QUEUE:-search}"]
    deploy:
      resources:
        reservations:
          devices: [{driver: nvidia, device_ids: ["0"], capabilities: [gpu]}]

  second-gpu:
    <<: *gpu-worker
    profiles: [second-gpu]
    command: [worker, --queue, "${SECOND_GPU_QUEUE:-search}"]
    deploy:
      resources:
        reservations:
          devices: [{driver: nvidia, device_ids: ["1"], capabilities: [gpu]}]

volumes:
  postgres:
  s3:
