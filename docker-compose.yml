# ZooKeeper and three brokers: `docker compose up --wait`.
#
# Clients on this machine use 127.0.0.1:9092,127.0.0.1:9093,127.0.0.1:9094 (OUTSIDE).
# The brokers, and clients in this network, use broker-1:19092 and so on (INSIDE).
# The schema registry is at http://127.0.0.1:8081, and in this network at port 8081 of each broker.
# The console is at http://127.0.0.1:9080, and /metrics at port 9080 of each broker.
#
# `docker compose --profile spark up --wait` adds a Spark master and a worker.
# docs/manual/spark-deploying.md shows how `docker compose run --rm spark JOB` runs a job on them.
name: klamm

x-broker: &broker
  build: .
  command: [serve]
  restart: unless-stopped
  # Time to hand leadership over and to flush.
  stop_grace_period: 60s
  depends_on:
    zookeeper:
      condition: service_healthy
  healthcheck:
    # Without --local, one broker's failure would make the others unhealthy too.
    test: [CMD, klamm, health, --local, --bootstrap-server, "127.0.0.1:19092"]
    interval: 5s
    timeout: 5s
    retries: 3
    start_period: 60s

# KAFKA_FOO_BAR sets the property foo.bar.
x-environment: &environment
  KAFKA_ZOOKEEPER_CONNECT: zookeeper:2181
  KAFKA_LISTENERS: INSIDE://0.0.0.0:19092,OUTSIDE://0.0.0.0:9092
  KAFKA_LISTENER_SECURITY_PROTOCOL_MAP: INSIDE:PLAINTEXT,OUTSIDE:PLAINTEXT
  KAFKA_INTER_BROKER_LISTENER_NAME: INSIDE
  KAFKA_DEFAULT_REPLICATION_FACTOR: "3"
  KAFKA_MIN_INSYNC_REPLICAS: "2"
  KAFKA_SCHEMA_REGISTRY_PORT: "8081"
  KAFKA_SCHEMA_REGISTRY_HOST: 0.0.0.0
  # Like the listeners above, it has no login, and is published on loopback only.
  KAFKA_SCHEMA_REGISTRY_AUTHENTICATION_METHOD: NONE
  # So is the console. For a login, put KAFKA_HTTP_PASSWORD in place of the last two lines.
  KAFKA_HTTP_PORT: "9080"
  KAFKA_HTTP_HOST: 0.0.0.0
  KAFKA_HTTP_AUTHENTICATION_METHOD: NONE
  KAFKA_HTTP_RECORDS_ENABLE: "true"

# The driver and the executors must see the same checkpoints and tables, so they share /data.
x-spark: &spark
  build:
    context: .
    target: spark
  volumes:
    - spark-data:/data

services:
  zookeeper:
    image: zookeeper:3.9
    restart: unless-stopped
    environment:
      ZOO_ADMINSERVER_ENABLED: "false"
      ZOO_AUTOPURGE_PURGEINTERVAL: "1"
    healthcheck:
      test:
        - CMD
        - bash
        - -c
        - exec 3<>/dev/tcp/127.0.0.1/2181 && printf srvr >&3 && grep -q Mode <&3
      interval: 5s
      timeout: 5s
      retries: 3
      start_period: 60s
    volumes:
      - zookeeper-snapshots:/data
      - zookeeper-log:/datalog

  broker-1:
    <<: *broker
    environment:
      <<: *environment
      KAFKA_BROKER_ID: "1"
      KAFKA_ADVERTISED_LISTENERS: INSIDE://broker-1:19092,OUTSIDE://127.0.0.1:9092
    ports:
      - 127.0.0.1:9092:9092
      - 127.0.0.1:8081:8081
      - 127.0.0.1:9080:9080
    volumes:
      - broker-1:/var/lib/klamm

  broker-2:
    <<: *broker
    environment:
      <<: *environment
      KAFKA_BROKER_ID: "2"
      KAFKA_ADVERTISED_LISTENERS: INSIDE://broker-2:19092,OUTSIDE://127.0.0.1:9093
    ports:
      - 127.0.0.1:9093:9092
    volumes:
      - broker-2:/var/lib/klamm

  broker-3:
    <<: *broker
    environment:
      <<: *environment
      KAFKA_BROKER_ID: "3"
      KAFKA_ADVERTISED_LISTENERS: INSIDE://broker-3:19092,OUTSIDE://127.0.0.1:9094
    ports:
      - 127.0.0.1:9094:9092
    volumes:
      - broker-3:/var/lib/klamm

  spark-master:
    <<: *spark
    profiles: [spark]
    restart: unless-stopped
    entrypoint: [spark-class, org.apache.spark.deploy.master.Master]
    command: [--host, spark-master]
    healthcheck:
      test: [CMD, bash, -c, exec 3<>/dev/tcp/spark-master/7077]
      interval: 5s
      timeout: 5s
      retries: 3
      start_period: 60s

  spark-worker:
    <<: *spark
    profiles: [spark]
    restart: unless-stopped
    entrypoint: [spark-class, org.apache.spark.deploy.worker.Worker]
    command: [--work-dir, /tmp/work, "spark://spark-master:7077"]
    depends_on:
      spark-master:
        condition: service_healthy

  # One job, for `docker compose run`. It has a profile of its own, so that `up` leaves it out.
  spark:
    <<: *spark
    profiles: [spark-job]
    init: true

volumes:
  spark-data:
  zookeeper-snapshots:
  zookeeper-log:
  broker-1:
  broker-2:
  broker-3:
