#!/bin/sh
# Make the namespace unless it exists. The server opens its port some time before it takes requests.
set -eu

namespace() {
    temporal operator namespace "$@" --namespace "$TEMPORAL_NAMESPACE"
}

for _ in $(seq 60); do
    if namespace describe >/dev/null 2>&1 || namespace create --retention 720h; then
        exit 0
    fi
    sleep 2
done
echo "Temporal at $TEMPORAL_ADDRESS did not make the namespace. Read: docker compose logs temporal" >&2
exit 1
