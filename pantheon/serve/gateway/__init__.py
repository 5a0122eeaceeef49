"""The messaging gateway: one process that answers people where they already write."""
