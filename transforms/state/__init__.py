"""The bytes that a running job or a savepoint holds. Each format has its own version."""
