# A whole cluster on one host. See docs/operating.md.
name: hone

x-hone: &hone
  image: hone
  build:
    context: ..
    dockerfile: deploy/Dockerfile
  # The owner of keys/, since a secret from a file keeps its owner and mode.
  user: ${HONE_UID:?set it to the output of id -u}
  restart: unless-stopped
  init: true

x-worker: &worker
  <<: *hone
  depends_on: [coordinator]
  environment:
    HONE_SERVER: coordinator:7070
    HONE_TLS_CA: /run/secrets/server.crt
    HONE_TOKEN_FILE: /run/secrets/worker.token
  secrets: [server.crt, worker.token]
  # Everything on this host takes turns on its cores, through a file in here.
  volumes: ["/dev/shm:/dev/shm"]

services:
  postgres:
    image: postgres:15
    restart: unless-stopped
    environment:
      POSTGRES_USER: hone
      POSTGRES_PASSWORD: ${PGPASSWORD:?choose a password for the database}
    volumes: ["database:/var/lib/postgresql/data"]
    healthcheck:
      test: [CMD, pg_isready, --host=127.0.0.1, --username=hone]
      interval: 2s
      retries: 30

  coordinator:
    <<: *hone
    command:
      [hone-coordinator, --listen=0.0.0.0:7070, --http=0.0.0.0:7071, --credentials=/run/secrets]
    depends_on:
      postgres:
        condition: service_healthy
    environment:
      # This connection stays on the project's own network, within one host.
      HONE_DB: postgresql://hone@postgres/hone?sslmode=disable
      PGPASSWORD: ${PGPASSWORD}
    secrets: [server.crt, server.key, tokens]
    volumes: ["/dev/shm:/dev/shm"]
    ports: ["7070:7070", "7071:7071"]

  builder:
    <<: *worker
    command: [hone-builder]

  runner:
    <<: *worker
    command: [hone-runner]

  # It starts only with --profile gpu, and needs NVIDIA's container toolkit on the host.
  gpu-runner:
    <<: *worker
    profiles: [gpu]
    command: [hone-runner, --device=cuda]
    deploy:
      resources:
        reservations:
          devices: [{driver: nvidia, count: all, capabilities: [gpu]}]

volumes:
  database:

secrets:
  server.crt: {file: keys/server.crt}
  server.key: {file: keys/server.key}
  tokens: {file: keys/tokens}
  worker.token: {file: keys/worker.token}
