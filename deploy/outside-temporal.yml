# Leaves the bundled Temporal out, for Temporal Cloud or a cluster of your own:
#   docker compose -f docker-compose.yml -f deploy/outside-temporal.yml up -d
x-outside: &outside
  environment:
    TEMPORAL_ADDRESS: ${TEMPORAL_ADDRESS:?put it in .env}
    TEMPORAL_NAMESPACE: ${TEMPORAL_NAMESPACE:-default}
    SAGAPLAN_TEMPORAL_UI_URL: ${SAGAPLAN_TEMPORAL_UI_URL:-}

services:
  api:
    <<: *outside
    depends_on: !override
      setup: {condition: service_completed_successfully}
  worker:
    <<: *outside
    depends_on: !override
      setup: {condition: service_completed_successfully}
  temporal: {profiles: [bundled]}
  temporal-schema: {profiles: [bundled]}
  temporal-namespace: {profiles: [bundled]}
  temporal-ui: {profiles: [bundled]}
