"""The ledger of requests, and the figures drawn from it."""
