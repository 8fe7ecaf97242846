"""Plans: the data model, references, tool policies, the check and the dry run."""
