#!/bin/sh
# Make Temporal's two databases, or bring them up to the image's version. Each command is safe to repeat.
set -eu

prepare() {
    tool="temporal-sql-tool --plugin postgres12 --endpoint postgres --port 5432 --user sagaplan --database $1"
    $tool create-database
    $tool setup-schema --version 0.0
    $tool update-schema --schema-dir "/etc/temporal/schema/postgresql/v12/$2/versioned"
}

prepare temporal temporal
prepare temporal_visibility visibility
