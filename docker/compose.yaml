# The team server. Copy env.example to .env and fill in the passwords first; see docs/server.md.
name: pdlightning

services:
  postgres:
    image: postgres:15
    restart: unless-stopped
    environment:
      POSTGRES_DB: mlflow
      POSTGRES_USER: mlflow
      POSTGRES_PASSWORD: ${POSTGRES_PASSWORD:?set it in docker/.env}
    volumes:
      - database:/var/lib/postgresql/data
    healthcheck:
      test: [CMD, pg_isready, --host, 127.0.0.1, --username, mlflow]
      interval: 5s
      retries: 12

  mlflow:
    build:
      context: .
      dockerfile: server.Dockerfile
    restart: unless-stopped
    depends_on:
      postgres:
        condition: service_healthy
    environment:
      PGHOST: postgres
      PGDATABASE: mlflow
      PGUSER: mlflow
      PGPASSWORD: ${POSTGRES_PASSWORD:?set it in docker/.env}
      MLFLOW_AUTH_ADMIN_PASSWORD: ${MLFLOW_AUTH_ADMIN_PASSWORD:?set it in docker/.env}
      SERVER_HOST: 0.0.0.0 # inside the container; `ports` decides who can reach it
      SERVER_NAMES: ${SERVER_NAMES:-}
      SERVER_PERMISSION: ${SERVER_PERMISSION:-EDIT}
      SERVER_WORKERS: ${SERVER_WORKERS:-4}
    ports:
      - ${SERVER_BIND:-127.0.0.1}:${SERVER_PORT:-5000}:5000
    volumes:
      - artifacts:/data
    healthcheck:
      test: [CMD, python, -c, "import urllib.request; urllib.request.urlopen('http://127.0.0.1:5000/health')"]
      interval: 10s
      timeout: 10s
      start_period: 90s

  # docker compose run --rm train train experiments/quickstart.yaml data.root=/data
  train:
    profiles: [train]
    build:
      context: ..
      dockerfile: docker/train.Dockerfile
    depends_on:
      mlflow:
        condition: service_healthy
    init: true
    shm_size: 2gb
    stop_grace_period: 2m # to save and send the last checkpoint
    environment:
      MLFLOW_TRACKING_URI: http://mlflow:5000
      MLFLOW_TRACKING_USERNAME: ${MLFLOW_TRACKING_USERNAME:-}
      MLFLOW_TRACKING_PASSWORD: ${MLFLOW_TRACKING_PASSWORD:-}
    volumes:
      - ${DATA:-./data}:/data:ro
      - pending:/home/trainer/mlruns
      - cache:/home/trainer/.cache
    deploy:
      resources:
        reservations:
          devices:
            - driver: nvidia
              count: all
              capabilities: [gpu]

volumes:
  database:
  artifacts:
  pending:
  cache:
