def choose_by_pilot(problem, settings, given, rows, strata, rng):
    return settings, problem.start(settings, rows)
