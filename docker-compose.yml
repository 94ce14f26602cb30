# ZooKeeper and three brokers: `docker compose up --wait`.
#
# Clients on this machine use 127.0.0.1:9092,127.0.0.1:9093,127.0.0.1:9094 (OUTSIDE).
# The brokers, and clients in this network, use broker-1:19092 and so on (INSIDE).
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
    # An ApiVersions request. The port opens early, but a broker answers only once it is ready.
    test:
      - CMD
      - python
      - -c
      - |
        import socket, struct
        broker = socket.create_connection(("127.0.0.1", 19092), timeout=4)
        broker.sendall(struct.pack(">ihhih", 10, 18, 0, 1, -1))
        assert broker.recv(4096)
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

volumes:
  zookeeper-snapshots:
  zookeeper-log:
  broker-1:
  broker-2:
  broker-3:
