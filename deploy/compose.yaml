# A pool on this machine's engine, with Prometheus and Grafana. docs/deployment.md has the steps.
#
# All three use the host's network. The pool then sees who calls it, and can turn leased containers
# away. The other two listen on loopback, which no leased container can reach.
services:
  pool:
    image: swe-pool
    build:
      context: ..
      dockerfile: deploy/Dockerfile
    restart: unless-stopped
    network_mode: host
    stop_grace_period: 3m
    # Any SWE_POOL_* setting can stand in this file, and DOCKER_AUTH_CONFIG for pulls.
    env_file: .env
    environment:
      SWE_POOL_READ_TOKEN: ${SWE_POOL_READ_TOKEN:?set it in deploy/.env}
    group_add:
      - "${DOCKER_GID:?set it in deploy/.env to the group id of the Docker socket}"
    read_only: true
    cap_drop: [ALL]
    security_opt: ["no-new-privileges:true"]
    volumes:
      - ${DOCKER_SOCKET:-/var/run/docker.sock}:/var/run/docker.sock
      - state:/state
      - scratch:/tmp
      # An empty volume lies on the engine's disk, so it shows the pool how full that is.
      # With the containerd store, the pool's meter looks at containerd's disk too.
      - engine-disk:${DOCKER_ROOT:-/var/lib/docker}:ro
    logging: &logging
      driver: local

  prometheus:
    image: prom/prometheus:v3.5.0
    restart: unless-stopped
    network_mode: host
    entrypoint: [/bin/sh, /etc/prometheus/start.sh]
    command:
      - --config.file=/etc/prometheus/prometheus.yml
      - --storage.tsdb.path=/prometheus
      - --storage.tsdb.retention.size=2GB
      - --web.listen-address=127.0.0.1:9090
    environment:
      SWE_POOL_READ_TOKEN: ${SWE_POOL_READ_TOKEN:?set it in deploy/.env}
    volumes:
      - ./prometheus:/etc/prometheus:ro
      - prometheus:/prometheus
    logging: *logging

  grafana:
    image: grafana/grafana:12.1.0
    restart: unless-stopped
    network_mode: host
    environment:
      GF_SERVER_HTTP_ADDR: 127.0.0.1
      GF_SECURITY_ADMIN_PASSWORD: ${GRAFANA_PASSWORD:?set it in deploy/.env}
      GF_DASHBOARDS_DEFAULT_HOME_DASHBOARD_PATH: /etc/grafana/dashboards/swe-pool.json
    volumes:
      - ./grafana/provisioning:/etc/grafana/provisioning:ro
      - ./grafana/dashboards:/etc/grafana/dashboards:ro
      - grafana:/var/lib/grafana
    logging: *logging

volumes:
  state: {}
  scratch: {}
  engine-disk: {}
  prometheus: {}
  grafana: {}
