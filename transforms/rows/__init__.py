"""The rows that ``ToRows`` gives."""
