"""What is derived from the journal: the database and the documents."""
