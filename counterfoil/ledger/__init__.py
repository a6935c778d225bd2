"""The append-only record of intents and receipts, and the state that follows from it."""
