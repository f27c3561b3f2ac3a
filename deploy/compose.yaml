# NEUROND_TOKEN=... docker compose -f deploy/compose.yaml up --build
services:
  neurond:
    build: ..
    image: neurond
    environment:
      NEUROND_TOKEN: ${NEUROND_TOKEN:?set NEUROND_TOKEN to a long random secret}
      NEUROND_PREDICT_TOKEN: ${NEUROND_PREDICT_TOKEN:-}
    # Enable TLS before publishing a port on another interface; otherwise the token is sent in plaintext.
    ports: ["127.0.0.1:50051:50051", "127.0.0.1:8080:8080"]
    volumes: ["store:/data"]
    tmpfs: ["/tmp"]
    read_only: true
    cap_drop: [ALL]
    security_opt: ["no-new-privileges:true"]
    stop_grace_period: 30s
    restart: unless-stopped

volumes:
  store:
