def agent(messages):
    arm, task = messages[-1]["content"].split()
    return "yes" if arm == "hinted" or int(task) % 5 == 0 else "no"


def grader(messages):
    return "tie"
