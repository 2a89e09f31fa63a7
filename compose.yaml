# Needs three passwords, of letters and digits, in .env. See docs/deployment.md.
name: costbook

x-costbook: &costbook
  build: .
  environment:
    COSTBOOK_DATABASE_URL: &database postgresql://costbook:${COSTBOOK_POSTGRES_PASSWORD:?see docs/deployment.md}@postgres:5432/costbook
    COSTBOOK_SERVICE_NATS_URL: nats://service:${COSTBOOK_SERVICE_PASSWORD:?see docs/deployment.md}@nats:4222
  init: true
  cap_drop: [ALL]
  security_opt: ["no-new-privileges:true"]

x-service: &service
  <<: *costbook
  restart: unless-stopped
  depends_on:
    migrate: { condition: service_completed_successfully }
    nats: { condition: service_healthy }
  healthcheck:
    test:
      - CMD
      - python
      - -c
      - import http.client as h, sys; c = h.HTTPConnection(sys.argv[1]); c.request("GET", "/readyz"); sys.exit(c.getresponse().status != 200)
      - 127.0.0.1:8000
    interval: 10s
    timeout: 5s
    start_period: 30s

services:
  postgres:
    image: postgres:17
    command:
      - postgres
      - --shared_buffers=256MB
      - --max_wal_size=4GB
      - --checkpoint_timeout=15min
      - --work_mem=16MB
      - --random_page_cost=1.1
      - --jit=off
    environment:
      POSTGRES_USER: costbook
      POSTGRES_PASSWORD: ${COSTBOOK_POSTGRES_PASSWORD:?see docs/deployment.md}
      POSTGRES_INITDB_ARGS: --encoding=UTF8 --no-locale
    volumes:
      - postgres:/var/lib/postgresql/data
    shm_size: 256mb
    restart: unless-stopped
    stop_grace_period: 1m
    healthcheck:
      # Over TCP: while the image sets up a new database, a passing server answers on the socket.
      test: [CMD, pg_isready, --host, 127.0.0.1, --port, "5432", --username, costbook]
      interval: 2s
      start_period: 2m

  nats:
    image: nats:2.12-alpine
    command:
      [nats-server, --config, /etc/nats/nats.conf, --store_dir, /data, --addr, 0.0.0.0, --port, "4222"]
    environment:
      # The inner quotes are for NATS, which would read 12ab as a malformed number.
      WORKER_PASSWORD: '"${COSTBOOK_WORKER_PASSWORD:?see docs/deployment.md}"'
      SERVICE_PASSWORD: '"${COSTBOOK_SERVICE_PASSWORD:?see docs/deployment.md}"'
    volumes:
      - ./deploy/nats.conf:/etc/nats/nats.conf:ro
      - nats:/data
    ports:
      - ${COSTBOOK_BIND_ADDRESS:-127.0.0.1}:4222:4222
    restart: unless-stopped
    healthcheck:
      test: [CMD, wget, -q, -O, /dev/null, "http://127.0.0.1:8222/healthz"]
      interval: 2s
      start_period: 1m

  migrate:
    <<: *costbook
    command: [migrate]
    depends_on:
      postgres: { condition: service_healthy }

  ledger:
    <<: *service
    command: [ledger, --host, 0.0.0.0, --port, "8000"]

  enforcer:
    <<: *service
    command: [enforcer, --host, 0.0.0.0, --port, "8000"]

  api:
    <<: *service
    command: [api, --host, 0.0.0.0, --port, "8000"]
    ports:
      - ${COSTBOOK_BIND_ADDRESS:-127.0.0.1}:8000:8000

  gateway:
    <<: *service
    command: [gateway, --host, 0.0.0.0, --port, "8000"]
    # The providers' keys and the COSTBOOK_GATEWAY_ settings. See docs/gateway.md.
    env_file: [{ path: gateway.env, required: false }]
    environment:
      COSTBOOK_DATABASE_URL: *database
      COSTBOOK_NATS_URL: nats://worker:${COSTBOOK_WORKER_PASSWORD:?see docs/deployment.md}@nats:4222
      COSTBOOK_SPOOL_DIR: /home/costbook/spool
    volumes:
      - spool:/home/costbook/spool
    ports:
      - ${COSTBOOK_BIND_ADDRESS:-127.0.0.1}:8100:8000
    # The others must outlast it, to book the calls that it finishes as it stops.
    depends_on:
      ledger: { condition: service_healthy }
      enforcer: { condition: service_healthy }
    stop_grace_period: 30s

volumes:
  postgres:
  nats:
  spool:
