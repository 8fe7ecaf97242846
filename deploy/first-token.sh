#!/bin/sh
# On the first start only, write an admin's token to the file $1. It is never printed, as logs travel.
set -eu

tokens=$(sagaplan token list --json)
if [ "$tokens" = "[]" ]; then
    umask 077
    sagaplan token add admin --role admin >"$1"
    echo "Read the first token with: docker compose exec api cat $1"
fi
