"""What the actors do. Each module is a group of moves, which share one `Schedule`."""


class Moves:
    def __init__(self, schedule):
        self.schedule, self.random, self.setting = schedule, schedule.random, schedule.setting
        self.stage, self.model, self.ask = schedule.stage, schedule.stage.model, schedule.stage.ask

    def pick(self, among):
        """Mostly one of the latest."""
        return among[-self.random.choice((1, 1, self.random.randint(1, len(among))))]
