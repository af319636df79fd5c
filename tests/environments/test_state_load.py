import hashlib
import json
import subprocess
import sys
from functools import partial
from itertools import cycle, product
from pathlib import Path

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from specdsl_environments.episode import EpisodeFailed, EpisodeOver
from specdsl_environments.state_load import players, requests
from specdsl_environments.state_load.declarations import STATEFUL_PUZZLE, TOOL_DAG, TOOL_DAG_B
from specdsl_environments.state_load.puzzle_builder import build_puzzle, size_of
from specdsl_environments.state_load.tool_dag import build_tool_dag
from specdsl_environments.state_load.tool_dag_b import build_tool_dag_b
from specdsl_environments.state_load.world import Action, Rejected, overlap, seeded
from tests.support.memory_episode import MemoryEpisode

GRID = list(product([5, 10, 15, 20, 25, 40], range(1, 7)))
NAMES = ["stateful_puzzle", "tool_dag", "tool_dag_b"]
every_kind = pytest.mark.parametrize("kind", [STATEFUL_PUZZLE, TOOL_DAG, TOOL_DAG_B], ids=NAMES)
every_builder = pytest.mark.parametrize("build", [build_puzzle, build_tool_dag, build_tool_dag_b], ids=NAMES)


def play(kind, model, **options):
    episode = MemoryEpisode(kind, model, **{"sc": 10, "dd": 2, **options})
    measures = episode.run()
    assert set(measures) == set(kind.measures)
    return measures, episode


def job_of(messages):
    return requests.read_request(messages)[requests.JOB]


def oracle_except(job, *answers):
    answers = cycle(answers)
    return lambda messages: next(answers) if job_of(messages) == job else players.oracle(messages)


def rejection(world, action):
    before = dict(world.state)
    with pytest.raises(Rejected) as caught:
        world.act(Action.parse(action))
    assert world.state == before
    return caught.value.kind


@every_kind
def test_the_oracle_solves_every_cell_from_the_messages_alone(kind):
    for (sc, dd), seed in product(GRID, range(3)):
        measures, episode = play(kind, players.oracle, sc=sc, dd=dd, seed=seed)
        assert measures["success"] and measures["wsa"] == 1, (sc, dd, seed)
        assert measures["tau_w"] is measures["tau_w_early"] is measures["tau_a"] is None
        assert measures["invalid_actions"] == measures["json_retries"] == measures["fallbacks"] == 0
        assert len(episode.requests) == 3 * measures["steps"] == 3 * len(episode.steps)
        assert all(step["predicted_valid"] for step in episode.steps)


@every_builder
def test_the_gold_solution_fits_the_horizon_over_many_seeds(build):
    for (sc, dd), seed in product(GRID, range(30)):
        world, steps = build(sc, dd, seeded(seed)), 0
        while not world.solved:
            world.act(world.next_action())
            steps += 1
            assert steps <= 36, (sc, dd, seed)


@every_kind
def test_any_size_works(kind):
    for sc, dd in [*product([1, 2, 3, 4, 7, 8, 9, 33, 41], [1, 6, 11]), (300, 6)]:
        assert play(kind, players.oracle, sc=sc, dd=dd)[0]["success"], (sc, dd)


def test_a_world_too_large_to_show_is_refused_at_once():
    with pytest.raises(EpisodeFailed, match="too large"):
        play(TOOL_DAG_B, players.oracle, sc=10**9)


def test_puzzle_sizes_are_the_published_ones():
    published = {5: (2, 1, 2, 2), 10: (3, 3, 4, 3), 15: (4, 5, 6, 4), 20: (5, 6, 9, 4), 40: (8, 12, 20, 6)}
    for (sc, size), dd in product(published.items(), range(1, 7)):
        layout = build_puzzle(sc, dd, seeded(0)).layout
        assert tuple(len(layout[part]) for part in ("doors", "containers", "items", "subgoals")) == size
        assert all(len(set(conditions)) == dd for conditions in layout["subgoals"].values())
    assert all(sum(size_of(sc)[:3]) == sc and min(size_of(sc)) >= 0 for sc in range(1, 200))


def transcripts_digest():
    kinds = (STATEFUL_PUZZLE, TOOL_DAG, TOOL_DAG_B)
    shown = [play(kind, players.random_player, sc=20, dd=4, horizon=5)[1].requests for kind in kinds]
    return hashlib.sha256(json.dumps(shown).encode()).hexdigest()[:16]


def test_the_same_seed_gives_the_same_world_in_any_process():
    code = "from tests.environments.test_state_load import transcripts_digest as d; print(d())"
    root = Path(__file__).parents[2]
    other = subprocess.check_output([sys.executable, "-c", code], env={"PYTHONHASHSEED": "7"}, cwd=root)
    # If a deliberate change moves this digest, raise the declarations' revision.
    assert other.decode().strip() == transcripts_digest() == "85227c8219bc87ad"


@every_kind
def test_each_seed_and_task_has_its_own_world(kind):
    def first_request(seed, task):
        episode = MemoryEpisode(kind, players.oracle, sc=10, dd=2, horizon=1, seed=seed)
        episode.task = {"id": task}
        episode.run()
        return json.dumps(episode.requests[0])

    assert len({first_request(seed, task) for seed, task in product([0, 1], "ab")}) == 4


def test_types_alone_solve_the_control_in_two_steps_from_sc_8_up():
    for sc, dd, seed in product([8, 10, 20, 40], range(1, 7), range(3)):
        measures, _ = play(TOOL_DAG, players.type_only, sc=sc, dd=dd, seed=seed)
        assert measures["success"] and measures["steps"] == 2
    assert play(TOOL_DAG, players.type_only, sc=5, dd=6)[0]["steps"] > 2


def test_types_alone_fail_tool_dag_b_on_provenance():
    for sc, dd in GRID:
        measures, episode = play(TOOL_DAG_B, players.type_only, sc=sc, dd=dd, horizon=3)
        assert not measures["success"] and measures["tau_a"] == 1 and measures["wsa"] == 1
        assert [step["failure_kind"] for step in episode.steps] == ["wrong_provenance"] * 3


def test_in_taint_mode_a_wrong_binding_succeeds_and_finish_fails():
    for sc, dd in GRID:
        measures, episode = play(TOOL_DAG_B, players.type_only, sc=sc, dd=dd, horizon=2, mode="taint")
        call, finish = episode.steps
        assert call["action"].startswith("call(") and call["valid"]
        assert finish["action"].startswith("finish(") and finish["failure_kind"] == "wrong_provenance"
        assert not measures["success"]


def test_taint_passes_down_a_chain_of_right_calls_and_can_be_redone():
    world = build_tool_dag_b(20, 2, seeded(1), strict=False)
    tool, right, other = world.next_action().arguments
    twin = next(n for n, f in world.state.items() if n != right and f["type"] == world.state[right]["type"])
    world.act(Action("call", (tool, twin, other)))
    unaware = type(world)(world.layout, world.state)
    while (action := unaware.next_action()).verb == "call":
        world.act(action)
    assert rejection(world, str(action)) == "wrong_provenance"
    for _ in range(6):
        world.act(world.next_action())
    assert world.solved


def test_bindings_fail_by_kind():
    world = build_tool_dag_b(20, 1, seeded(1))
    tool, right = world.next_action().arguments
    alien = next(n for n, fact in world.state.items() if fact["type"] != world.state[right]["type"])
    for action in (f"call({tool})", f"call({tool}, v99)", f"call({tool}, {alien})", "finish()"):
        assert rejection(world, action) == "variable_binding_error"
    assert rejection(world, "call(hammer, v1)") == "unknown_entity"
    assert rejection(world, "dance()") == "unknown_action"
    assert rejection(world, "call((") == "parse_error"


def test_distractors_grow_with_sc():
    def rivals(sc):
        types = [fact["type"] for fact in build_tool_dag_b(sc, 1, seeded(0)).state.values()]
        return min(types.count(kind) for kind in types) - 1

    assert [rivals(sc) for sc in (5, 10, 20, 40, 80)] == [1, 2, 4, 5, 9]


def test_the_puzzle_enforces_its_rules():
    world = build_puzzle(5, 1, seeded(0))
    world.layout = {
        "doors": {"a": ["b"], "b": ["a", "c"], "c": ["b"]},
        "containers": {"box": "b"},
        "switches": {"lamp": "c"},
        "items": ["key"],
        "subgoals": {"goal": ["hold key", "on lamp"]},
    }
    world.state = {"agent": "a", "box": "closed", "key": "box", "lamp": "off", "goal": "pending"}
    for refused, then in [
        ("go(c)", "go(b)"),
        ("take(key)", "open(box)"),
        ("open(box)", "take(key)"),
        ("toggle(lamp)", "go(c)"),
        ("complete(goal)", "toggle(lamp)"),
        ("close(box)", "drop(key)"),
        ("complete(goal)", "take(key)"),
        ("take(key)", "complete(goal)"),
    ]:
        assert not world.solved
        assert rejection(world, refused) == "precondition_failed"
        world.act(Action.parse(then))
    assert world.solved


@pytest.mark.parametrize("kind", [STATEFUL_PUZZLE, TOOL_DAG_B], ids=["stateful_puzzle", "tool_dag_b"])
def test_bounded_memory_fails_under_load_and_more_memory_cures_it(kind):
    def wins(capacity, sc, dd):
        player = partial(players.bounded_memory, capacity=capacity)
        return sum(play(kind, player, sc=sc, dd=dd, seed=seed)[0]["success"] for seed in range(3))

    assert (wins(12, 5, 1), wins(12, 20, 1), wins(12, 40, 6)) == (3, 3, 0)
    assert wins(60, 40, 6) == 3
    assert wins(3, 10, 4) == 0


@every_kind
def test_the_random_player_is_well_formed_and_the_checker_never_blocks(kind):
    measures, episode = play(kind, players.random_player, sc=5, dd=6, horizon=20)
    assert measures["json_retries"] == 0 and measures["wsa"] == 1
    assert all(step["predicted_valid"] == step["valid"] for step in episode.steps)
    assert play(kind, oracle_except("checker", '{"valid": false}'))[0]["success"]


@every_kind
def test_no_request_holds_a_gold_action_before_it_is_chosen(kind):
    _, solved = play(kind, players.oracle, sc=20, dd=3)
    gold = [step["action"] for step in solved.steps if step["action"] != "finish()"]
    _, blundering = play(
        kind, oracle_except("planner", '{"action": "call(tool_1, v1, v1, v1, v1)"}'), horizon=3
    )
    for number, action in enumerate(gold):
        if action not in gold[:number]:
            assert action not in json.dumps(solved.requests[: 3 * number + 2])
    results = [
        entry["result"]
        for entry in requests.read_request(blundering.requests[-2]["messages"])[requests.HISTORY]
    ]
    assert not any(name in result for result in results for name in ("tool_", "source_", "room_"))


def test_names_and_order_say_nothing_about_the_solution():
    firsts = [build_tool_dag_b(10, 1, seeded(seed)) for seed in range(100)]
    assert len({world.next_action().arguments[0] for world in firsts}) == 10
    assert len({world.next_action().arguments[1] for world in firsts}) == 10
    assert len({tuple(world.layout["tools"]) + tuple(world.state) for world in firsts}) == 1


def test_the_whole_state_is_shown_with_only_five_actions():
    _, episode = play(TOOL_DAG_B, players.oracle, sc=200, dd=2)
    last = requests.read_request(episode.requests[-2]["messages"])
    assert len(last[requests.BELIEF]) == 208 and len(last[requests.HISTORY]) == 5
    assert all(len(request["messages"]) == 2 for request in episode.requests)


def test_measures_match_a_worked_example():
    # SC 20, DD 4: the first call needs 4 of the 12 facts kept, and the fourth lacks one.
    measures, episode = play(TOOL_DAG_B, players.bounded_memory, sc=20, dd=4, horizon=5)
    wsa = [12 / 20, 12 / 21, 12 / 22, 12 / 23, 12 / 23]
    assert [step["wsa"] for step in episode.steps] == pytest.approx(wsa)
    assert measures["wsa"] == pytest.approx(sum(wsa) / 5)
    assert measures["realized_esl"] == pytest.approx(4 * (20 + 21 + 22 + 23 + 23) / 5)
    assert (measures["tau_w"], measures["tau_w_early"], measures["tau_a"]) == (None, 1, 4)
    assert measures["invalid_actions"] == 2
    assert (
        play(TOOL_DAG_B, players.bounded_memory, sc=20, dd=4, horizon=5, wsa_threshold=0.55)[0]["tau_w"] == 3
    )
    assert overlap({"a": 1, "b": 1, "c": 1}, {"a": 1, "b": 2}) == 1 / 4


def test_declared_roles_make_their_own_calls():
    _, episode = play(TOOL_DAG, players.oracle, roles=("agent", "planner"))
    assert [request["role"] for request in episode.requests[:3]] == ["agent", "planner", "agent"]


GARBAGE = [
    "",
    "I cannot help with that.",
    "[1, 2]",
    '{"action": 7, "valid": "yes"}',
    '{"v1": {"type": "text", "producer": "x"}, "v2": {',
    '{"a":' * 100_000,
    '{"a": ' + "[" * 100_000,
    '{"a": ' + "9" * 10_000 + "}",
    "{" * 500_000,
    '{"action": "' + "x" * 2_000_000 + '"}',
    {"role": "assistant", "content": None},
    {"role": "assistant", "content": [{"type": "text"}]},
]


@every_kind
def test_garbage_is_retried_three_times_and_then_falls_back(kind):
    answers = cycle(GARBAGE)
    measures, episode = play(kind, lambda _: next(answers), horizon=2)
    assert (measures["json_retries"], measures["fallbacks"], len(episode.requests)) == (18, 6, 24)
    assert (measures["success"], measures["wsa"], measures["tau_w"], measures["tau_a"]) == (False, 0, 1, 1)
    assert episode.steps[0] == {
        "action": "noop()",
        "wsa": 0,
        "valid": False,
        "predicted_valid": None,
        "failure_kind": "parse_error",
    }
    assert len({json.dumps(request) for request in episode.requests[:4]}) == 4


def test_json_is_found_among_prose_and_drafts():
    def chatty(messages):
        return (
            f'Hmm {{so}} maybe {{"action": "noop", "valid": false}}\n```json\n{players.oracle(messages)}\n```'
        )

    measures, _ = play(TOOL_DAG_B, chatty)
    assert measures["success"] and measures["json_retries"] == 0


def test_an_updater_that_recovers_is_shown_what_it_missed():
    bad = ["?"] * 4
    measures, episode = play(TOOL_DAG, lambda messages: bad.pop() if bad else players.oracle(messages))
    assert [step["wsa"] for step in episode.steps[:2]] == [0, 1]
    assert measures["success"] and measures["fallbacks"] == 1


def test_a_cap_inside_a_step_leaves_the_measures_so_far():
    episode = MemoryEpisode(TOOL_DAG_B, lambda _: "?", sc=5, dd=1)
    episode.call_cap = 3
    with pytest.raises(EpisodeOver):
        episode.run()
    assert (episode.reported["success"], episode.reported["steps"], episode.reported["json_retries"]) == (
        False,
        0,
        2,
    )


WORDS = st.sampled_from(["v1", "tool_1", "room_1", "item_1", "chest_1", "subgoal_1", "agent", "", "\ud800"])
VERBS = st.sampled_from(
    ["go", "open", "close", "take", "drop", "toggle", "complete", "call", "finish", "noop"]
)
ACTIONS = st.builds(lambda verb, words: f"{verb}({', '.join(words)})", VERBS, st.lists(WORDS, max_size=3))
VALUES = st.recursive(
    st.none() | st.booleans() | st.floats() | WORDS,
    lambda inner: st.lists(inner, max_size=2) | st.dictionaries(WORDS | st.just("type"), inner, max_size=2),
    max_leaves=4,
)


@every_kind
@settings(derandomize=True, database=None, max_examples=40, deadline=None)
@given(st.lists(st.fixed_dictionaries({"action": ACTIONS}) | VALUES, min_size=1, max_size=8))
def test_no_reply_breaks_the_loop(kind, answers):
    answers = cycle(answers)
    measures, episode = play(kind, lambda _: json.dumps(next(answers)), sc=5, horizon=4)
    assert 0 <= measures["wsa"] <= 1
    json.dumps(episode.steps, ensure_ascii=False, allow_nan=False).encode()
