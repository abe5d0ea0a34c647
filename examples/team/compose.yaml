# Headwater's daemon and Dagster, with PostgreSQL and an S3 server for `[storage]`, on one Linux
# host. Everything listens on 127.0.0.1. docs/team.md has the steps.
name: headwater

x-bucket-credentials: &bucket-credentials
  AWS_ACCESS_KEY_ID: headwater
  AWS_SECRET_ACCESS_KEY: ${BUCKET_SECRET:?}

services:
  database:
    image: postgres:17
    environment:
      POSTGRES_USER: headwater
      POSTGRES_PASSWORD: ${PGPASSWORD:?}
    ports: ["127.0.0.1:5432:5432"]
    volumes: ["database:/var/lib/postgresql/data"]
    healthcheck:
      test: [CMD, pg_isready, --host=127.0.0.1, --username=headwater]
      interval: 5s
    restart: unless-stopped

  s3:
    image: chrislusf/seaweedfs:4.18
    # Its master and filer ask for no password, so they stay on the container's own loopback.
    command: >-
      server -s3 -ip=127.0.0.1 -ip.bind=127.0.0.1 -s3.ip.bind=0.0.0.0 -s3.port.iceberg=0
      -master.telemetry=false
    environment: *bucket-credentials
    ports: ["127.0.0.1:8333:8333"]
    volumes: ["s3:/data"]
    healthcheck:  # it also creates the bucket, the first time
      test:
        - CMD-SHELL
        - >-
          echo s3.bucket.list | weed shell | grep -w feedback ||
          { echo s3.bucket.create -name feedback | weed shell; false; }
      interval: 10s
      retries: 12
    restart: unless-stopped

  headwater:
    build: ../..
    command: [ui]
    network_mode: host  # `ui` listens on loopback only
    init: true
    user: ${PROJECT_OWNER:?}
    environment:
      <<: *bucket-credentials
      AWS_DEFAULT_REGION: us-east-1
      PGPASSWORD: ${PGPASSWORD:?}
      HEADWATER_KEY: ${HEADWATER_KEY:?}
      HEADWATER_CONSOLE_TOKEN: ${HEADWATER_CONSOLE_TOKEN:?}
    volumes: ["${PROJECT:?}:/project", "cache:/cache"]
    depends_on:
      database: {condition: service_healthy}
      s3: {condition: service_healthy}
    restart: unless-stopped

volumes:
  cache:
  database:
  s3:
