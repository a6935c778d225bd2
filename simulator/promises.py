"""The product's five promises."""

PROMISES = {
    1: "No write without a way back or a yes",
    2: "Rollback removes only what the ledger says was done",
    3: 'No answer is not "no effect"',
    4: "Done means read back",
    5: "The agent cannot approve itself",
}


class Broken(Exception):
    def __init__(self, promise, how):
        super().__init__(f"Promise {promise} ({PROMISES[promise]}): {how}")
