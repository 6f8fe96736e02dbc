"""Accounts and what each has: keys, sessions, quotas, usage and webhooks."""
