from counterfoil.cli.pause import switch

command = switch("resume", "Lift the pause that was set with the same options.", paused=False)
