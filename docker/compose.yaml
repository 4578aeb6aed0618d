# The server, Prometheus and Grafana on one host, without a GPU: see docs/deployment.md.
name: bevserve

x-locked-down: &locked-down
  read_only: true
  cap_drop: [ALL]
  security_opt: ["no-new-privileges:true"]
  restart: unless-stopped

x-bevserve-image: &bevserve-image
  image: bevserve:${BEVSERVE_TARGET:-slim}
  pull_policy: never

services:
  bevserve:
    <<: [*locked-down, *bevserve-image]
    build:
      context: ..
      dockerfile: docker/Dockerfile
      target: ${BEVSERVE_TARGET:-slim}
    command: [--backend=cpu, --config=/models/models.yaml]
    environment:
      BEVSERVE_OTLP_ENDPOINT: ${BEVSERVE_OTLP_ENDPOINT:-}
    volumes: ["${BEVSERVE_MODELS:-../server/model}:/models:ro"]
    tmpfs: ["/tmp:exec"] # an AOTInductor package is unpacked and loaded there
    ports: ["127.0.0.1:50051:50051"]
    stop_grace_period: 25s

  prometheus:
    <<: *locked-down
    image: prom/prometheus:v3.5.0
    volumes:
      - ./prometheus.yaml:/etc/prometheus/prometheus.yml:ro
      - ../deploy/helm/bevserve/files/alerts.yaml:/etc/prometheus/alerts.yaml:ro
      - prometheus:/prometheus
    ports: ["127.0.0.1:9090:9090"]

  grafana:
    <<: *locked-down
    image: grafana/grafana:12.1.0
    environment:
      # Anyone on this host may look, and nobody can log in.
      GF_AUTH_ANONYMOUS_ENABLED: "true"
      GF_AUTH_BASIC_ENABLED: "false"
      GF_AUTH_DISABLE_LOGIN_FORM: "true"
      GF_SECURITY_DISABLE_INITIAL_ADMIN_CREATION: "true"
      GF_DASHBOARDS_DEFAULT_HOME_DASHBOARD_PATH: /dashboards/latency.json
    volumes:
      - ./grafana/datasource.yaml:/etc/grafana/provisioning/datasources/bevserve.yaml:ro
      - ./grafana/dashboards.yaml:/etc/grafana/provisioning/dashboards/bevserve.yaml:ro
      - ../deploy/helm/bevserve/files/dashboards:/dashboards:ro
      - grafana:/var/lib/grafana
    tmpfs: [/tmp]
    ports: ["127.0.0.1:3000:3000"]

  load:
    <<: [*locked-down, *bevserve-image]
    profiles: [load]
    restart: "no"
    entrypoint: [bevctl, bench, /opt/bevserve/share/bevserve/street]
    command: [--target=bevserve:50051, --model=surround, --rate=5, --seconds=3600]
    healthcheck: {disable: true}
    depends_on:
      bevserve: {condition: service_healthy}

volumes:
  prometheus:
  grafana:
