"""The ledger: the real program, every simulator and a real broker, under a seeded schedule of faults."""
