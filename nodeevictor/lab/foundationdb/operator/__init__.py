"""A stand-in for the FoundationDB operator. It knows the database only through fdbcli."""
