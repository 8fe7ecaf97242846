from alembic import context

# `store.schema` passes a connection that is in a transaction and holds the migration lock.
context.configure(
    connection=context.config.attributes["connection"],
    transactional_ddl=True,
    version_table="sagaplan_version",
)
with context.begin_transaction():
    context.run_migrations()
