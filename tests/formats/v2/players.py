CRASHED = set()


def agent(messages):
    task, hint = messages[0]["content"].split()
    return "yes" if hint == "True" or int(task) % 2 else "no"


def grader(messages):
    return "short"


async def run(episode):
    messages = [{"role": "user", "content": f"{episode.task['id']} {episode.params.get('hint', False)}"}]
    for turn in range(2):
        reply = await episode.call("agent", messages)
        episode.step(turn=turn)
        messages += [reply.message, {"role": "user", "content": "Sure?"}]
    if episode.task["id"] == "2" and episode.id not in CRASHED:
        CRASHED.add(episode.id)
        raise RuntimeError("a crash that replay makes free")
    return {"passed": reply.text == "yes", "answer": reply.text}
