def reward(problem, response):
    return float("0" in response)
