# PostgreSQL, Temporal and its UI, two workers and the API. docs/deployment.md has the steps.
name: sagaplan

x-password: &password "${POSTGRES_PASSWORD:?set it once with: echo POSTGRES_PASSWORD=$$(openssl rand -hex 24) >> .env}"

x-lasting: &lasting
  restart: unless-stopped
  logging:
    driver: local

x-environment: &environment
  SAGAPLAN_DATABASE_URL: postgresql://sagaplan:${POSTGRES_PASSWORD:-}@postgres:5432/sagaplan
  SAGAPLAN_HOME: /var/lib/sagaplan
  SAGAPLAN_LOG_FORMAT: ${SAGAPLAN_LOG_FORMAT:-json}
  SAGAPLAN_TEMPORAL_UI_URL: ${SAGAPLAN_TEMPORAL_UI_URL:-http://localhost:${SAGAPLAN_UI_PORT:-8233}}
  TEMPORAL_ADDRESS: temporal:7233
  TEMPORAL_NAMESPACE: default

x-sagaplan: &sagaplan
  build:
    context: .
    args:
      EXTRAS: ${SAGAPLAN_EXTRAS:-tracing}
  user: ${SAGAPLAN_UID:-10001:10001}
  init: true
  cap_drop: [ALL]
  security_opt: [no-new-privileges:true]
  # For a model on the host. Docker Desktop knows this name by itself, and Docker on Linux does not.
  extra_hosts: ["host.docker.internal:host-gateway"]
  env_file:
    - path: .env
      required: false
  environment: *environment
  depends_on:
    setup: {condition: service_completed_successfully}
    temporal-namespace: {condition: service_completed_successfully}

x-temporal-job: &temporal-job
  image: temporalio/admin-tools:1.31.2
  restart: on-failure:5
  entrypoint: [/bin/sh]
  volumes: [./deploy/temporal:/deploy:ro]

services:
  api:
    <<: [*sagaplan, *lasting]
    command: [serve, --host, 0.0.0.0, --port, "8000", --no-worker]
    ports: ["127.0.0.1:${SAGAPLAN_API_PORT:-8000}:8000"]
    volumes: ["${SAGAPLAN_PROJECT:-demo}:/project", "token:/token"]
    healthcheck:
      test: [CMD, python, -c, "import http.client as h; c = h.HTTPConnection('127.0.0.1', 8000); c.request('GET', '/readyz'); exit(c.getresponse().status != 200)"]
      interval: 10s
      timeout: 10s
      start_period: 60s

  worker:
    <<: [*sagaplan, *lasting]
    command: [worker, --grace, 30s]
    stop_grace_period: 45s
    deploy:
      replicas: ${SAGAPLAN_WORKERS:-2}
    environment:
      <<: *environment
      SAGAPLAN_METRICS_PORT: "9464"
    volumes: ["${SAGAPLAN_PROJECT:-demo}:/project"]
    healthcheck:
      test: [CMD, python, -c, "import http.client as h; c = h.HTTPConnection('127.0.0.1', 9464); c.request('GET', '/metrics'); exit(b'sagaplan_store_up 1' not in c.getresponse().read())"]
      interval: 15s
      timeout: 10s
      start_period: 60s

  # Makes the schema and the first token. It mounts the project first, so that Docker fills `demo` only once.
  setup:
    <<: *sagaplan
    entrypoint: [/bin/sh]
    command: [/deploy/first-token.sh, /token/admin]
    volumes: ["${SAGAPLAN_PROJECT:-demo}:/project", "token:/token", "./deploy/first-token.sh:/deploy/first-token.sh:ro"]
    depends_on:
      postgres: {condition: service_healthy}

  postgres:
    <<: *lasting
    image: postgres:16.10-bookworm
    # Each sagaplan process may open 16 connections, and each of Temporal's four services 30.
    command: [postgres, -c, max_connections=400]
    shm_size: 256m
    environment:
      POSTGRES_USER: sagaplan
      POSTGRES_PASSWORD: *password
    volumes: [postgres:/var/lib/postgresql/data]
    healthcheck:
      # Over TCP, as the server that runs during the first start listens only on its socket.
      test: [CMD, pg_isready, --host, 127.0.0.1, --username, sagaplan]
      interval: 3s
      timeout: 3s
      retries: 40

  temporal-schema:
    <<: *temporal-job
    command: [/deploy/schema.sh]
    environment:
      SQL_PASSWORD: *password
    depends_on:
      postgres: {condition: service_healthy}

  temporal:
    <<: *lasting
    image: temporalio/server:1.31.2
    environment:
      DB: postgres12
      DB_PORT: "5432"
      POSTGRES_SEEDS: postgres
      POSTGRES_USER: sagaplan
      POSTGRES_PWD: *password
      BIND_ON_IP: 0.0.0.0
      LOG_LEVEL: warn
      DYNAMIC_CONFIG_FILE_PATH: /deploy/tuning.yaml
    ports: ["127.0.0.1:${SAGAPLAN_TEMPORAL_PORT:-7233}:7233"]
    volumes: [./deploy/temporal:/deploy:ro]
    healthcheck:
      test: [CMD, nc, -z, 127.0.0.1, "7233"]
      interval: 3s
      timeout: 3s
      retries: 60
    depends_on:
      temporal-schema: {condition: service_completed_successfully}

  temporal-namespace:
    <<: *temporal-job
    command: [/deploy/namespace.sh]
    environment:
      TEMPORAL_ADDRESS: temporal:7233
      TEMPORAL_NAMESPACE: default
    depends_on:
      temporal: {condition: service_healthy}

  temporal-ui:
    <<: *lasting
    image: temporalio/ui:2.53.0
    environment:
      TEMPORAL_ADDRESS: temporal:7233
      TEMPORAL_CSRF_COOKIE_INSECURE: "true"
    ports: ["127.0.0.1:${SAGAPLAN_UI_PORT:-8233}:8080"]
    healthcheck:
      test: [CMD, nc, -z, 127.0.0.1, "8080"]
      interval: 10s
      timeout: 3s
      retries: 12
    depends_on:
      temporal: {condition: service_healthy}

volumes:
  demo:
  postgres:
  token:
